"""Making a build's text safe to publish: inert in markdown, and free of local paths and host names."""

import functools
import re
import socket
from collections import Counter
from collections.abc import Iterable

from runner.text import one_line, printable, without_credentials

# An absolute path. A division such as `a / b` or `x/2`, and the path of a URL, are none.
_PATH = re.compile(r"(?<![\w.)\]}/…<])(?<!:(?=//))(?:file://|~)?/(?:[^\s/'\"`,;:()<>|]+/)+([^\s/'\"`,;:()<>|]*)")
_LONGEST_NAME = 280
# GitHub's parser takes no more than 80 backticks for the start of a span, and counts no more than 255 of a fence.
_MOST_BACKTICKS = 60
_ACTIVE_IN_PROSE = re.compile(r"@\w|#|://|www\.|GH-\d|[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")


@functools.cache
def _host_names() -> re.Pattern[str]:
    name = socket.gethostname()
    names = "|".join(map(re.escape, dict.fromkeys((name, name.partition(".")[0]))))
    return re.compile(rf"(?<![\w-])({names})(?![\w-])")


def without_paths(text: str) -> str:
    return _PATH.sub(r"…/\1", without_credentials(text)) if "/" in text else text


class Distinct:
    """Shortens names as `code` does, but keeps those apart that differ."""

    def __init__(self, names: Iterable[str], values: Iterable[str]) -> None:
        """`values` are other texts in which paths must stay apart."""
        unique = list(dict.fromkeys(names))
        texts = {without_credentials(text) for text in (*unique, *values) if "/" in text}
        paths = {path[0] for text in texts for path in _PATH.finditer(text)}
        self._ends = Counter(end for path in paths for end in _ends_of(path))
        self._shown: dict[str, str] = {}
        times_seen = Counter[str]()
        for name in unique:
            times_seen[short := one_line(self.within(name), _LONGEST_NAME)] += 1
            self._shown[name] = short if times_seen[short] == 1 else f"{short} ({times_seen[short]})"

    def __call__(self, name: str) -> str:
        return self._shown.get(name, name)

    def within(self, text: str) -> str:
        """Each path keeps as many of its last folders as tell it from the others."""

        def shortened(path: re.Match[str]) -> str:
            ends = _ends_of(path[0])
            return "…/" + next((end for end in ends if self._ends[end] <= 1), ends[-1])

        return _PATH.sub(shortened, without_credentials(text)) if "/" in text else text


def _ends_of(path: str) -> list[str]:
    parts = path.removeprefix("file://").lstrip("~/").split("/")
    return ["/".join(parts[start:]) for start in reversed(range(len(parts)))]


def anonymous(text: str) -> str:
    """For messages from a build, which can name the machine too."""
    return _host_names().sub("HOST", without_paths(text))


def code(text: str, most: int = 300) -> str:
    """A code span, in which GitHub acts on no mention, reference or markup. `markup.table` escapes its pipes."""
    line = _without_endless_backticks(one_line(without_paths(text), most))
    if not line:
        return ""
    ticks = "`" * (_longest_backticks(line) + 1)
    padding = " " if "`" in line else ""
    return f"{ticks}{padding}{line}{padding}{ticks}"


def prose(text: str, most: int = 600) -> str:
    """A sentence of the runner's own, with names from elsewhere in it."""
    tokens = re.findall(r"`[\w -]+`[.,]?(?= |$)|\S+", one_line(without_paths(text), most))
    is_own_code = re.compile(r"`[\w -]+`[.,]?").fullmatch
    return " ".join(_quoted_word(t) if _ACTIVE_IN_PROSE.search(t) and not is_own_code(t) else t for t in tokens)


def _quoted_word(token: str) -> str:
    word = token.rstrip(".,")
    return code(word) + token[len(word) :]


def code_block(text: str, language: str = "") -> str:
    return fenced(without_paths(printable(text)).strip("\n").rstrip() + "\n", language)


def fenced(text: str, language: str) -> str:
    """The text ends with a newline. It stays as it is, down to the spaces at the ends of its lines."""
    content = _without_endless_backticks(text)
    fence = "`" * max(3, _longest_backticks(content) + 1)
    return f"{fence}{language}\n{content}{fence}"


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall(r"`+", text)), default=0)


def _without_endless_backticks(text: str) -> str:
    return re.sub(rf"(`{{{_MOST_BACKTICKS}}})`+", r"\1…", text)
