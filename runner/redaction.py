"""Masks what the scanner detect-secrets takes for a secret, in code that is to be published.

Only its detectors' patterns and its measure of entropy are used. Its own loop would send what it finds to the vendor
to verify it, stop at a line's first finding, and skip lines with a pragma or the word "example".
"""

import functools
import logging
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

MASK = "***"
_Span = tuple[int, int]
# Some of the patterns take quadratic time, so a long line is read in overlapping windows.
_WINDOW, _STEP = 1000, 700
_WORD = re.compile(r"[\w+/-]{20,}", re.ASCII)
_UNBROKEN = re.compile(r"[A-Za-z0-9]{20,}")
_PIECE = re.compile(r"[A-Z]?[a-z]+")
_PRONOUNCEABLE = re.compile(
    r"(?=.*[aeiouy])(?!.*([^aeiouy]{5}|q[^u]|[jvz][^aeiouy]|x[^aeiouycpt]|[^aeiouydns][jqxz])).{3,}"
)
_NUMBER = re.compile(r"\d+([eE]\d*)?[fF]?")
_HEX = re.compile(r"[0-9a-f]+|[0-9A-F]+")
_SHA_LENGTHS = (40, 64)
# In machine learning a token is mostly a piece of text, and a pass a step of a compiler.
_ORDINARY_NAME = re.compile(r"(?i:.*token[a-z_].*|.*(pad|bos|eos|unk|sep|cls|mask|start|end|stop)_?token)|.*_pass")


class _Scanner(NamedTuple):
    vendors: list[re.Pattern[str]]
    keyword: re.Pattern[str]
    # From each pattern of a value under a telling name to the group that has the value.
    quoted: dict[re.Pattern[str], int]
    unquoted: dict[re.Pattern[str], int]
    key_start: re.Pattern[str]
    entropy: Callable[[str], float]
    hex_entropy: Callable[[str], float]


@functools.cache
def _scanner() -> _Scanner:
    show_warning = warnings.showwarning
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins import high_entropy_strings, keyword
    from detect_secrets.plugins.private_key import PrivateKeyDetector

    if warnings.showwarning is not show_warning:
        logging.captureWarnings(False)  # importing it has silenced the warnings of the whole program
    detectors = [own for own in get_mapping_from_secret_type_to_class().values() if own is not PrivateKeyDetector]
    return _Scanner(
        vendors=[pattern for detector in detectors for pattern in getattr(detector, "denylist", ())],
        keyword=re.compile(keyword.DENYLIST_REGEX, re.IGNORECASE),
        quoted={
            keyword.FOLLOWED_BY_COLON_QUOTES_REQUIRED_REGEX: 5,
            keyword.FOLLOWED_BY_EQUAL_SIGNS_QUOTES_REQUIRED_REGEX: 5,
        },
        unquoted={keyword.FOLLOWED_BY_COLON_REGEX: 4, keyword.FOLLOWED_BY_EQUAL_SIGNS_REGEX: 5},
        key_start=re.compile(PrivateKeyDetector.begin_key),
        entropy=high_entropy_strings.Base64HighEntropyString().calculate_shannon_entropy,
        hex_entropy=high_entropy_strings.HexHighEntropyString().calculate_shannon_entropy,
    )


def without_secrets(text: str, mask: str = MASK, is_yaml: bool = False) -> str:
    """It keeps its lines, and a second scan changes nothing."""
    lines = _without_private_keys(text, mask).split("\n")
    shown = "\n".join(_masked(line, mask, is_yaml) for line in lines)
    return shown.replace(f": {mask}", f": '{mask}'") if is_yaml else shown  # a bare star would begin an alias


def _without_private_keys(text: str, mask: str) -> str:
    position = 0
    while start := _scanner().key_start.search(text, position):
        body, end, rest = text[start.end() :].partition("-----END")
        if end:
            text = text[: start.end()] + re.sub(r"[A-Za-z0-9+/=]{4,}", mask, body) + end + rest
        position = start.end()
    return text


def _masked(line: str, mask: str, is_yaml: bool) -> str:
    spans = list(_random_words(line))
    for offset in range(0, len(line), _STEP):
        window = line[offset : offset + _WINDOW]
        found = (*_known_tokens(window), *_named_values(window, is_yaml))
        spans += [(offset + start, offset + end) for start, end in found]
    for start, end in reversed(_joined(spans)):
        line = line[:start] + mask + line[end:]
    return line


def _joined(spans: Iterable[_Span]) -> list[_Span]:
    joined: list[_Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def _known_tokens(line: str) -> Iterator[_Span]:
    """Such as GitHub's, AWS's or Slack's, and the password in a URL."""
    if not re.search(r"[\w+/.-]{13}|://", line):  # which spares most labels thirty patterns
        return
    for pattern in _scanner().vendors:
        for match in pattern.finditer(line):
            last = match.lastindex or 0
            # A group at the very start only tells one kind of token from another.
            start, end = match.span(last if match.start(last) > match.start() else 0)
            value = line[start:end].strip(" \t\"'=:")
            start = line.index(value, start)
            if re.search(r"\w", value):
                yield start, start + len(value)


def _named_values(line: str, is_yaml: bool) -> Iterator[_Span]:
    """Such as that of `password`."""
    scanner = _scanner()
    if not scanner.keyword.search(line):
        return
    plain = _as_plain_assignments(line)
    for name in re.finditer(r"\w+(?:[.-][kK][eE][yY]\w*)?", plain):
        keyword = scanner.keyword.search(name[0])
        if not keyword or _ORDINARY_NAME.fullmatch(name[0]):
            continue
        position = name.start() + keyword.start()
        for pattern, group in scanner.quoted.items():
            # A label that was cut short has lost its closing quote.
            if match := next(filter(None, (pattern.match(plain.replace("…", q), position) for q in "'\"")), None):
                yield match.span(group)
        for pattern, group in scanner.unquoted.items():
            match = pattern.match(plain, position)
            if match and (word := _unquoted_secret(match[group], is_yaml and plain.startswith(":", name.end()))):
                yield match.start(group), match.start(group) + len(word)


def _as_plain_assignments(line: str) -> str:
    """Python's other ways to name a text, in the form that the scanner knows. Every character keeps its place."""
    line = re.sub(r"""(\(["'][A-Z_\d]+["']),""", r"\1:", line)
    return re.sub(r""": *str(?= *=)|(?<=[= ])[bfr](?=["'])""", lambda match: " " * len(match[0]), line)


def _unquoted_secret(rest: str, is_in_yaml: bool) -> str:
    """In Python, what has no quotes is mostly a variable."""
    word = re.split(r"[\s,;&})]", rest)[0]
    is_odd = re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z\d+/=-]{8,}", word)
    return word if is_in_yaml or is_odd else ""


def _random_words(line: str) -> Iterator[_Span]:
    for word in _WORD.finditer(line):
        is_a_key = re.search(r"(?i)key\W{1,6}$", line[max(0, word.start() - 10) : word.start()])
        if _is_random(word[0], may_be_a_sha=not is_a_key):
            yield word.span()


def _is_random(word: str, may_be_a_sha: bool) -> bool:
    """The scanner's own limit of 4.5 bits misses half of Hugging Face's tokens, and a lower one takes in long names.

    A name differs in that it can be pronounced.
    """
    scanner = _scanner()
    for part in _UNBROKEN.findall(word):
        if _HEX.fullmatch(part):
            is_harmless = _NUMBER.fullmatch(part) or (may_be_a_sha and len(part) in _SHA_LENGTHS)
            if scanner.hex_entropy(part) > 3 and not is_harmless:
                return True
        elif part.isalpha() and part.islower():
            continue
        elif scanner.entropy(part) > 3.6 and _pronounceable_share(part) < (0.6 if len(part) > 30 else 0.45):
            return True
    # Base64 has signs in it, which can break it into short parts.
    has_both_cases = min(len(re.findall(letters, word)) for letters in ("[a-z]", "[A-Z]")) > len(word) / 5
    return has_both_cases and scanner.entropy(word) > 4 and _pronounceable_share(word) < 0.35


def _pronounceable_share(word: str) -> float:
    pieces = (piece.lower() for piece in _PIECE.findall(word))
    return sum(len(piece) for piece in pieces if _PRONOUNCEABLE.fullmatch(piece)) / len(word)
