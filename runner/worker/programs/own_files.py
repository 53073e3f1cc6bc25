"""A script's own Python files. Each is read when it is needed, since a project can bring hundreds."""

from __future__ import annotations

import os
from typing import Sequence

from .reading.outline import Outline
from .reading.source import Source


class OwnFiles:
    def __init__(self, entry: str, names: Sequence[str], spans: Sequence[tuple[str, int, int]]) -> None:
        self.entry, self.spans = os.path.abspath(entry), spans
        self._names = {os.path.abspath(name): name for name in names}
        self.contents: dict[str, bytes] = {}
        for path in self._names:  # before the script can write to them
            with open(path, "rb") as stream:
                self.contents[path] = stream.read()
        self._sources: dict[str, Source] = {}
        self._outlines: dict[str, Outline] = {}

    def holds(self, path: str) -> bool:
        return path in self._names

    def is_entry(self, path: str) -> bool:
        return path == self.entry

    def name_of(self, path: str) -> str:
        return self._names[path]

    def source(self, path: str) -> Source:
        """As it is written. An outline's own is rewritten."""
        if path not in self._sources:
            self._sources[path] = self._read(path)
        return self._sources[path]

    def outline(self, path: str) -> Outline:
        if path not in self._outlines:
            self._outlines[path] = Outline(self._read(path), self.pairs_in(path))
        return self._outlines[path]

    def pairs_in(self, path: str) -> list[tuple[int, int]]:
        return [(start, stop) for name, start, stop in self.spans if name == self._names[path]]

    def would_time_something(self, name: str, start: int, stop: int) -> bool:
        path = next(path for path, own in self._names.items() if own == name)
        return bool(Outline(self._read(path), [(start, stop)]).regions)

    def _read(self, path: str) -> Source:
        return Source(self._names[path], self.contents[path])
