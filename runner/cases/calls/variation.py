"""A given call with some changes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, get_args

from runner.model.call import Call

# In the order in which they are applied.
Aspect = Literal[
    "dtype",
    "scale",
    "size",
    "broadcast",
    "layout",
    "values",
    "flag",
    "backward",
    "out",
    "in place",
    "overlap",
    "threads",
]


@dataclass(frozen=True)
class Change:
    aspect: Aspect
    # What it sets. A variation has one change for each.
    target: str
    words: str
    apply: Callable[[Call], Call] = field(compare=False, repr=False)
    # Of a change that sets a length: that, and the same change for another one.
    length: int = 0
    at: Callable[[int], "Change"] | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Variation:
    given: Call
    changes: tuple[Change, ...] = ()

    @functools.cached_property
    def call(self) -> Call:
        return functools.reduce(lambda call, change: change.apply(call), self.changes, self.given)

    @property
    def words(self) -> str:
        return ", ".join(change.words for change in self.changes) or "as given"

    def with_change(self, change: Change) -> "Variation":
        changes = (*(own for own in self.changes if own.target != change.target), change)
        order = get_args(Aspect).index
        return Variation(self.given, tuple(sorted(changes, key=lambda own: (order(own.aspect), own.target))))

    def without(self, change: Change) -> "Variation":
        return Variation(self.given, tuple(own for own in self.changes if own != change))
