"""Where two floating-point outputs are not equal bit for bit: which is nearer to the same call in float64?"""

import contextlib
import math
from collections.abc import Sequence

from runner.environments.replies import RoundingError, RoundingErrors
from runner.measure.outputs import Difference, Mismatch
from runner.measure.results import Result
from runner.measure.workers import CellFailure, WorkerSet
from runner.model.matrix import Case
from runner.model.records import Accuracy
from runner.worker.bands import top_of
from runner.worker.requests import MeasureRounding

# In float64 a call can take fifty times as long.
_LONGEST_CALL_SECONDS = 1
# A much less accurate head has this many times the base's error, and is off by this many of its dtype's steps.
_FACTOR_OF_ERROR, _LEAST_STEPS = 10, 5
# A lone value can be near the truth by luck, however often the output repeats it.
_FACTOR_FOR_ONE_VALUE, _VALUES_TO_GO_BY = 200, 8
# A base that is this far off shows that the call in float64 computes something else.
_LARGEST_RELATIVE_ERROR = 0.5


def accuracy_of(workers: WorkerSet, case: Case, base: Result, head: Result, difference: Difference) -> Accuracy | None:
    """The cells must still be prepared. None where the outputs are equal, or float64 can tell nothing."""
    gaps = {path: gap for path, gap in difference.errors if 0 < gap < math.inf}
    rounded = [
        leaf for leaf in base.content.leaves if leaf.path in gaps and leaf.dtype.startswith(("float", "bf", "c"))
    ]
    if not (rounded and base.cell.build != head.cell.build and _can_repeat(case, base) and _can_repeat(case, head)):
        return None
    request = MeasureRounding(base.cell.variant, case.variant(base.cell.variant).output)
    with contextlib.suppress(CellFailure):
        before, after = (workers.ask(side.cell, request, RoundingErrors) for side in (base, head))
        return judged(before, after, gaps, difference.mismatches)
    return None


def _can_repeat(case: Case, result: Result) -> bool:
    first = result.content
    is_special = first.changed_inputs or first.draws or first.compile_seconds or case.variant(result.cell.variant).once
    return not is_special and first.seconds - first.starting_seconds < _LONGEST_CALL_SECONDS


def judged(
    base: RoundingErrors, head: RoundingErrors, gaps: dict[str, float], mismatches: Sequence[Mismatch]
) -> Accuracy | None:
    """Of the part of the output that speaks most against the head. `gaps` has how far apart the sides' parts are."""
    heads = {part.path: part for part in head.errors}
    parts = [
        _judged_part(part, heads[part.path], gaps[part.path] if base.inputs == head.inputs else 0)
        for part in base.errors
        if part.path in gaps and part.path in heads and part.error <= _LARGEST_RELATIVE_ERROR * part.magnitude
    ]
    if not parts:
        return None
    worst = max(parts, key=lambda part: (part.is_much_worse, part.head_error))
    bases = {part.path: part for part in base.errors}
    are_explained = all(own.path in bases and _is_within_rounding(own, bases[own.path]) for own in mismatches)
    is_only_rounding = are_explained and len(parts) == len(gaps) and all(part.is_only_rounding for part in parts)
    return worst.replace(is_only_rounding=is_only_rounding)


def _is_within_rounding(mismatch: Mismatch, base: RoundingError) -> bool:
    """Each error is held against the base's in values of its own size, and in larger ones only where those are few."""

    def allowed(band: int) -> float:
        values, error = 0, 0.0
        for own, number, largest in base.bands:
            if own <= band + 1 or values < _VALUES_TO_GO_BY:
                values, error = values + number, max(error, largest)
        return max((1 + _factor_for(base)) * error, _LEAST_STEPS * base.epsilon * top_of(band))

    return mismatch.error is not None and all(gap <= allowed(band) for band, gap in mismatch.by_band.items())


def _factor_for(base: RoundingError) -> float:
    return float(max(_FACTOR_OF_ERROR, _FACTOR_FOR_ONE_VALUE ** (1 / max(base.values, 1))))


def _judged_part(base: RoundingError, head: RoundingError, gap: float) -> Accuracy:
    """Each side has compared itself with its own float64. A gap that is more than both errors lies between those."""
    differ_in_float64 = gap > 1.01 * (base.error + head.error)
    head_error = gap - base.error if differ_in_float64 else head.error
    is_much_worse = head_error > max(_factor_for(base) * base.error, _LEAST_STEPS * base.epsilon * base.magnitude)
    return Accuracy(
        base_error=base.error,
        head_error=head_error,
        is_much_worse=is_much_worse,
        differ_in_float64=differ_in_float64,
        is_only_rounding=not (is_much_worse or differ_in_float64),
    )
