"""A pass needs evidence. The exit code and the title both go by what is missing here."""

from typing import NamedTuple

from runner.analysis.comparison import Comparison, Row
from runner.analysis.verdict import CHANGED, leaves_slowdown_open


class Gaps(NamedTuple):
    # Rows that may be slower by more than a pass tolerates, for all that is known.
    undecided: list[Row]
    # Rows whose outputs nothing answers for.
    unchecked: list[Row]
    # The places in a script whose timings gave no row.
    dropped: list[str]

    @property
    def are_open(self) -> bool:
        return bool(self.undecided or self.unchecked or self.dropped)


def gaps_of(comparison: Comparison, rows: list[Row] | None = None) -> Gaps:
    """Of one pairing's rows, or else of the whole run. A search keeps an account of its own."""
    if comparison.search:
        return Gaps([], [], [])
    if rows is None:
        rows = comparison.main_rows
    threshold = comparison.threshold_percent or 0
    timed = [row for row in rows if row.is_judged and row.rounds]
    undecided = [
        row for row in timed if leaves_slowdown_open(row.low, threshold) and not _is_clearly_slower(row, threshold)
    ]
    compared = [*rows, *comparison.rows_within(rows)]
    unchecked = [row for row in compared if row.is_judged and row.lacks_a_check]
    if comparison.allow_output_changes:
        unchecked = []
    return Gaps(undecided, unchecked, comparison.dropped_timings)


def straddles_threshold(row: Row, threshold_percent: float) -> bool:
    """Whether a faster or slower row may in truth have changed by less than the threshold."""
    if row.verdict not in CHANGED or row.low is None or row.high is None:
        return False
    least_change = row.low if row.verdict == "faster" else 1 / row.high
    return least_change <= 1 + threshold_percent / 100


def _is_clearly_slower(row: Row, threshold_percent: float) -> bool:
    return row.verdict == "slower" and not straddles_threshold(row, threshold_percent)
