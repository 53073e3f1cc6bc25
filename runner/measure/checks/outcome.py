"""What the check of one pair of cells comes to."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from runner.environments.replies import Leaf
from runner.measure.checks.comparing import Mismatch, gap_of, note_on
from runner.measure.checks.envelope import Envelope
from runner.measure.checks.results import Result, ResultReader
from runner.measure.checks.values import precision_of
from runner.model.records import Accuracy, Outputs

# In float64 a call can take fifty times as long.
_LONGEST_CALL_SECONDS = 1


class Outcome(NamedTuple):
    mismatches: tuple[Mismatch, ...] = ()
    # Why it cannot be said that the results match.
    obstacle: str = ""
    remarks: tuple[str, ...] = ()
    max_error: float = 0
    is_exact: bool = False
    accuracy: Accuracy | None = None

    @property
    def result(self) -> Outputs:
        return "differ" if self.mismatches else "unchecked" if self.obstacle else "match"

    @property
    def note(self) -> str:
        return "; ".join(filter(None, (note_on(self.mismatches) if self.mismatches else self.obstacle, *self.remarks)))

    @property
    def known_error(self) -> float | None:
        is_known = math.isfinite(self.max_error) and (self.max_error or not self.obstacle)
        return self.max_error if is_known else None


def can_run_in_float64(first: Result) -> bool:
    """It would draw other numbers, or compile again."""
    content = first.content
    return not (content.draws or content.compile_seconds) and first.call_seconds < _LONGEST_CALL_SECONDS


def take_in_float64(
    reader: ResultReader, base: Result, wide: Result, leaf: Leaf, envelope: Envelope, stride: int
) -> None:
    """What is float64 already, or numpy's, has learnt nothing from that run."""
    other = wide.leaves.get(leaf.path)
    is_wider = other and (other.dtype != leaf.dtype or leaf.kind in ("number", "list") or not envelope.precision.rtol)
    if is_wider:
        envelope.exact = gap_of(reader, base, wide, leaf.path, None, stride)


def accuracy_of(
    reader: ResultReader, head: Result, wide: Result, stride: int, parts: Iterable[tuple[Leaf, Envelope]]
) -> Accuracy | None:
    """Of the part that speaks most against the head."""
    found = []
    for leaf, envelope in parts:
        if envelope.exact and precision_of(leaf).rtol and (gap := gap_of(reader, wide, head, leaf.path, None, stride)):
            found.append(envelope.accuracy(gap))
    return max(filter(None, found), key=lambda own: (own.is_much_worse, own.head_error), default=None)
