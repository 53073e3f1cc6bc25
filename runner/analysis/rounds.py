"""Whether a row's slow blocks are the machine's stalls, which are left out, or a recurring cost, which counts.

Each round has two values: one without its extreme blocks, which is precise, and the ratio of its total times, which
leaves nothing out. Stalls hit either side, so the gap between the two changes its sign. A recurring cost keeps it.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from runner.analysis.verdict import FIRST_LOOK, Turns, round_value, standard_deviation, t_quantile

# A gap matters above 1%, or above a tenth of a large change.
_LEAST_GAP, _LEAST_SHARE_OF_CHANGE = 0.01, 0.1
_LEVEL_TO_COUNT = 0.005
# In standard errors. One slow round among any number of others comes to 1, and two come to 1.5.
_ERRORS_TO_DOUBT = 1.45
# Until then, one slow round could as well be the first of many.
_ROUNDS_TO_PASS_OVER_ONE = 10
# Where leaving blocks out makes the values jump, the slow ones are no exception.
_JUMPY_DEVIATION, _JUMPY_FACTOR = 0.05, 2.5
_UNEVEN_FACTOR = 1.1


class Rounds(NamedTuple):
    # One log speed-up for each.
    values: list[float]
    counts_every_block: bool = False
    # What the slow blocks would add to each value, where they may be either.
    doubt: float = 0
    # The run's round that gave each value.
    numbers: tuple[int, ...] = ()


def read_rounds(rounds: Sequence[Sequence[Turns]], is_random: bool) -> Rounds:
    totals, count = [round_value(visits, True) for visits in rounds], len(rounds)
    if is_random:
        return Rounds(totals, True)
    trimmed = [round_value(visits, False) for visits in rounds]
    if count < 3:
        return Rounds(trimmed)
    gaps = [total - value for total, value in zip(totals, trimmed, strict=True)]
    gap, error = sum(gaps) / count, _deviation(gaps) / math.sqrt(count)
    if count >= FIRST_LOOK and _deviation(trimmed) > max(_JUMPY_DEVIATION, _JUMPY_FACTOR * _deviation(totals)):
        return Rounds(totals, True)
    if abs(gap) <= max(_LEAST_GAP, _LEAST_SHARE_OF_CHANGE * abs(sum(trimmed)) / count):
        return Rounds(trimmed)
    if abs(gap) > error * t_quantile(_LEVEL_TO_COUNT, count):
        return Rounds(totals, True)
    return Rounds(trimmed, doubt=gap if count < _ROUNDS_TO_PASS_OVER_ONE or abs(gap) > _ERRORS_TO_DOUBT * error else 0)


def is_uneven(rounds: Sequence[Sequence[float]]) -> bool:
    """Whether one cell's usual block is far from its average one in nearly every round, which stalls would not do."""
    ratios = sorted(sum(blocks) / len(blocks) / statistics.median(blocks) for blocks in rounds)
    spared = len(ratios) // 4
    return len(ratios) >= 3 and (ratios[spared] > _UNEVEN_FACTOR or ratios[-1 - spared] < 1 / _UNEVEN_FACTOR)


def _deviation(values: Sequence[float]) -> float:
    return standard_deviation(values, sum(values) / len(values))
