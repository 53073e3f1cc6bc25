"""The binary search of a bisection, which knows nothing of builds or timing."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

Finding = Literal["good", "bad", "skip"]


class Bracket(NamedTuple):
    last_good: str
    first_bad: str
    # Between the two, but they could not be built or judged.
    skipped: tuple[str, ...] = ()


def narrow(good: str, between: Sequence[str], bad: str, test: Callable[[str, int], Finding]) -> Bracket:
    """`between` is in order, oldest first. `test` is also told how many are left to choose from."""
    remaining = list(between)
    skipped: set[str] = set()
    while testable := [candidate for candidate in remaining if candidate not in skipped]:
        candidate = testable[len(testable) // 2]
        position = remaining.index(candidate)
        finding = test(candidate, len(testable))
        if finding == "good":
            good, remaining = candidate, remaining[position + 1 :]
        elif finding == "bad":
            bad, remaining = candidate, remaining[:position]
        else:
            skipped.add(candidate)
    return Bracket(good, bad, tuple(remaining))
