"""Filters what a case has said at run time, such as an error or a label, since that can quote any file or variable.

A word is shown if it is in code that may be shown, or is harmless. Data can be compressed or binary, so not finding
a word there proves little: common words and ordinary numbers pass only where the caller allows them.
"""

import builtins
import functools
import re
from collections.abc import Iterable, Sequence

from runner.model.echoes import REFERENCE, Echoes
from runner.model.harmless import HIDDEN, is_harmless, is_round
from runner.workflows.public.vocabulary import common_words, own_words

_PIECE = re.compile(r"[^\W_]+")
# Pieces that are joined by signs stand or fall together, and so do the groups of a card's or a telephone's number.
_WORD = re.compile(r"\d{3,4}(?: \d{3,4}){2,}\b|[^\W_]+(?:[_.@+$#!%^&~?-]+[^\W_]+)*")
_QUOTED = re.compile(r"""(?<!\w)(b?)(['"])(.{1,1000}?)\2(?!\w)""")
_DECIMAL = re.compile(r"\d+\.\d+(e[+-]?\d+)?|\de[+-]?\d+", re.ASCII)
_VERSION = re.compile(r"\d\.\d{1,2}\.\d")
_HUMP = re.compile(r"[A-Z][a-z]+|[A-Z]+(?![a-z])|[a-z]+")
# As in `conv2d` and `float32`.
_SUFFIX = re.compile(r"(?<=[A-Za-z])([123][dD]|[12]|8|16|32|64|128)$")
_SHORTEST_IN_DATA, _MOST_DIGITS, _MOST_DIGITS_OF_A_SIZE = 4, 7, 13
_MOST_DIGITS_OF_A_FIGURE = 3


class Data:
    """What a case is known to have at hand, and may not give away."""

    def __init__(self, contents: Sequence[bytes]) -> None:
        self._contents = contents
        self.has = functools.cache(self._has)

    def _has(self, text: str) -> bool:
        wanted = text.encode(errors="replace")
        return len(text) >= _SHORTEST_IN_DATA and any(wanted in content for content in self._contents)


class WordFilter:
    def __init__(
        self, code: Iterable[str], data: Data, echoes: Echoes, *, with_common_words: bool, with_numbers: bool
    ) -> None:
        """`code` has the texts whose words may be shown."""
        self._common_words = common_words() if with_common_words else frozenset()
        self._with_numbers = with_numbers
        self._code, self._data, self._echoes = "\n".join(dict.fromkeys(code)), data, echoes
        self._words = {*_WORD.findall(self._code), *_PIECE.findall(self._code)}
        self._pieces = {piece.lower() for piece in _PIECE.findall(self._code)}
        self._is_known = functools.cache(self._decide)

    def text(self, text: str) -> str:
        text = REFERENCE.sub(HIDDEN, self._echoes.masked(text))
        text = _QUOTED.sub(self._quotation, text)
        return _WORD.sub(lambda word: word[0] if self._is_known(word[0]) else HIDDEN, text)

    def value(self, text: str) -> str:
        """That of a variable, which is shown whole or not at all."""
        is_whole = self.text(text) == text and not self._is_from_data(text)
        return text if is_whole else HIDDEN

    def _quotation(self, match: re.Match[str]) -> str:
        prefix, quote, content = match.groups()
        is_known = all(map(self._is_known, _WORD.findall(content))) and not self._is_from_data(content)
        return match[0] if is_known else f"{prefix}{quote}{HIDDEN}{quote}"

    def _is_from_data(self, text: str) -> bool:
        return text not in self._code and not is_harmless("", text) and self._data.has(text)

    def _decide(self, word: str) -> bool:
        if word in self._words or word.lower() in own_words() or is_harmless("", word):
            return True
        pieces = _PIECE.findall(word)
        is_a_code = sum(map(str.isdigit, pieces)) > 1 and not _VERSION.fullmatch(word)
        if decimal := _DECIMAL.fullmatch(word):
            digits = re.sub(r"\D", "", word.removesuffix(decimal[1] or "")).strip("0")
            is_common = self._with_numbers or len(digits) <= _MOST_DIGITS_OF_A_FIGURE
        else:
            is_common = not is_a_code and all(map(self._is_common, pieces))
        return is_common and not self._data.has(word)

    def _is_common(self, piece: str) -> bool:
        if piece.lower() in self._pieces or piece in vars(builtins) or is_harmless("", piece):
            return True
        if re.fullmatch(r"[0-9]+(x[0-9]+)*", piece):
            sizes = (size for size in piece.split("x") if size not in self._pieces and not is_harmless("", size))
            return all(self._with_numbers and _is_an_amount(size) for size in sizes)
        name = _SUFFIX.sub("", piece)
        if name.lower() in self._common_words or re.fullmatch(r"[A-Za-z]\d{0,3}|\d[dD]", name):
            return True
        humps = _HUMP.findall(name)
        return "".join(humps) == name and all(len(hump) > 1 and hump.lower() in self._common_words for hump in humps)


def _is_an_amount(digits: str) -> bool:
    """A longer one is more likely an account than a number of bytes."""
    if len(digits) > _MOST_DIGITS_OF_A_SIZE:
        return False
    return len(digits) <= _MOST_DIGITS or is_round(digits) or int(digits) % 1024 == 0
