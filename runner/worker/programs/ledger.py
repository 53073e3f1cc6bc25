"""Gives each timing of one run of a program its key, and knows a timing that is made again."""

from __future__ import annotations

import collections
import hashlib
import itertools
import json
from typing import Any, Collection, NamedTuple

from ..switches import read_settings
from .naming import Namer
from .spot import Spot

# More timings than this of one form, at one line and under one name, are the batches of one case.
_MOST_ALIKE = 32
_INCIDENTAL_SETTINGS = ("warning_filters", "log_levels", "printing", "working_folder")


class Entry(NamedTuple):
    key: str
    # How often it has been made before.
    repeats: int
    group: str


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:12]


def place_in(key: str) -> str:
    return key.partition("-")[0]


class Ledger:
    def __init__(self, namer: Namer, apart: Collection[str]) -> None:
        """At the places of `apart`, no timing is a repeat of an earlier one."""
        self._namer, self._apart, self._serials = namer, apart, itertools.count()
        self._keys: dict[str, str] = {}
        self._at_place: collections.Counter[str] = collections.Counter()
        self._groups: dict[str, list[str]] = collections.defaultdict(list)
        self.times_made: collections.Counter[str] = collections.Counter()
        # The groups that have had too many members.
        self.crowded: set[str] = set()

    def enter(self, spot: Spot, threads: int) -> Entry:
        identity, group = self._identify(spot, threads)
        if (place := digest(spot.place)) in self._apart:
            identity = digest(identity, next(self._serials))
        if identity not in self._keys and len(members := self._groups[group]) < _MOST_ALIKE:
            members.append(f"{place}-{self._at_place[place]}")
            self._at_place[place] += 1
            self._keys[identity] = members[-1]
        elif identity not in self._keys:
            self.crowded.add(group)
        key = self._keys.get(identity) or self._groups[group][0]
        self.times_made[key] += 1
        return Entry(key, self.times_made[key] - 1, group)

    def leave(self, spot: Spot, threads: int, entry: Entry) -> None:
        """What the timed code has changed itself does not make the next time another case."""
        self._keys.setdefault(self._identify(spot, threads)[0], entry.key)

    def _identify(self, spot: Spot, threads: int) -> tuple[str, str]:
        form = self._namer.form(spot.roots)
        settings = {name: value for name, value in read_settings().items() if name not in _INCIDENTAL_SETTINGS}
        values = {name: value for name, value in spot.values.items() if name not in spot.positions}
        group = digest(spot.place[0], spot.timed, values, spot.labels, spot.arguments, form.tensors, settings, threads)
        return digest(group, spot.place, spot.marks, form.others), group
