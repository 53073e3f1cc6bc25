"""The lines that have run, in memory that all of a case's processes share."""

from __future__ import annotations

import json
import mmap
import os
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any, BinaryIO, Iterable, NamedTuple

# Bits, since a line can have both marks.
RAN, POSSIBLE = 1, 2
# It has run, and a graph that was made of it may run again unseen.
RECORDED = RAN | POSSIBLE
_MARK = re.compile(rb"[^\0]")


class Taken(NamedTuple):
    # By the names of their files.
    ran: dict[str, list[int]]
    possible: dict[str, list[int]]
    has_gaps: bool


def address_of(descriptor: int) -> str:
    """Where another process can open a file that has no name, and so needs no removing."""
    return f"/proc/{os.getpid()}/fd/{descriptor}"


class SeenLines:
    """The file has a line of JSON, then a byte for gaps, and then a byte for each line of each file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        header = file.readline()
        # The sizes of the files, and whatever else a new interpreter needs in order to join.
        self.settings: dict[str, Any] = json.loads(header)
        self._bytes = mmap.mmap(file.fileno(), 0)
        self._gap = len(header)
        self.places: dict[str, range] = {}
        start = self._gap + 1
        for name, size in self.settings["sizes"].items():
            self.places[name] = range(start, start + size)
            start += size

    @classmethod
    def create(cls, files: Iterable[str], settings: dict[str, Any]) -> SeenLines:
        sizes = {name: len(Path(name).read_bytes().splitlines()) + 1 for name in files}
        file: Any = tempfile.TemporaryFile()  # noqa: SIM115
        file.write(json.dumps({**settings, "sizes": sizes}).encode() + b"\n")
        file.write(bytes(1 + sum(sizes.values())))
        file.flush()
        file.seek(0)
        return cls(file)

    @property
    def address(self) -> str:
        return address_of(self._file.fileno())

    def mark(self, file: str, line: int, how: int = RAN) -> None:
        place = self.places[file]
        if 0 < line < len(place) and how & ~self._bytes[place[line]]:
            self._bytes[place[line]] |= how

    def mark_gap(self) -> None:
        """Something has run that could not be followed."""
        self._bytes[self._gap] = 1

    def take(self) -> Taken:
        """What was marked since this was last asked."""
        found: dict[int, dict[str, list[int]]] = {RAN: defaultdict(list), POSSIBLE: defaultdict(list)}
        for file, place in self.places.items():
            for mark in _MARK.finditer(self._bytes[place.start : place.stop]):
                for how, lines in found.items():
                    if ord(mark[0]) & how:
                        lines[file].append(mark.start())
                self._bytes[place[mark.start()]] = 0
        has_gaps = bool(self._bytes[self._gap])
        self._bytes[self._gap] = 0
        return Taken(found[RAN], found[POSSIBLE], has_gaps)
