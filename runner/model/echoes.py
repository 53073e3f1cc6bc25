"""Finds withheld values where a build or a program has repeated them, as in its output or an error."""

import base64
import json
import re
import urllib.parse
from collections.abc import Iterable, Iterator

from runner.model.harmless import HIDDEN, StandIn, is_harmless

# What a stored file has in place of a value: the id of a key, and the value's fingerprint under that key.
REFERENCE = re.compile(r"<withheld:([0-9a-f]{8})-([0-9a-f]{20})>")
# Anything shorter turns up by chance all the time, and so does a short text inside a word.
_SHORTEST, _SHORTEST_INSIDE_A_WORD, _SHORTEST_PART = 3, 6, 8


class Echoes:
    def __init__(self, values: Iterable[str], stand_in: StandIn = lambda text: HIDDEN, shortest: int = _SHORTEST):
        self._stand_in = stand_in
        forms = {form for value in values if not REFERENCE.fullmatch(value) for form in _forms_of(value)}
        wanted = (form for form in forms if len(form) >= shortest and form != HIDDEN and not is_harmless("pin", form))
        self._forms = sorted(wanted, key=lambda form: (-len(form), form))
        self._pattern = re.compile("|".join([REFERENCE.pattern, *map(_pattern_of, self._forms)]))

    def __bool__(self) -> bool:
        return bool(self._forms)

    def masked(self, text: str) -> str:
        if not self._forms:
            return text
        text = self._pattern.sub(lambda match: match[0] if match[1] else self._stand_in(match[0]), text)
        return "…".join(map(self._without_cut_value, text.split("…")))

    def masked_bytes(self, data: bytes) -> bytes:
        return self.masked(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def _without_cut_value(self, text: str) -> str:
        """Messages and labels are cut short, which can leave the start of a value at their end."""
        for form in self._forms:
            last_stretch = max(0, len(text) - len(form))
            for start in re.compile(re.escape(form[:_SHORTEST_PART])).finditer(text, last_stretch):
                if len(form) > _SHORTEST_PART and form.startswith(rest := text[start.start() :]):
                    return text[: start.start()] + self._stand_in(rest)
        return text


def _forms_of(value: str) -> Iterator[str]:
    """As it is, as programs commonly encode it, and the parts that they split it into."""
    encoded = value.encode(errors="surrogateescape")
    yield from (value, " ".join(value.split()), repr(value)[1:-1], json.dumps(value)[1:-1])
    yield urllib.parse.quote(encoded, safe="")
    if len(value) >= _SHORTEST_INSIDE_A_WORD:
        yield base64.b64encode(encoded).decode().rstrip("=")
    items = [item.strip() for item in re.split(r"[,\n]", value)]
    parts = [part for part in re.split(r"[\s,;:=@]+", value) if len(part) >= _SHORTEST_PART]
    yield from (part for part in (*items, *parts) if not is_harmless("", part))


def _pattern_of(form: str) -> str:
    is_short = len(form) < _SHORTEST_INSIDE_A_WORD
    return rf"(?<![A-Za-z0-9]){re.escape(form)}(?![A-Za-z0-9])" if is_short else re.escape(form)
