"""From paired blocks to a speed-up, its interval and a verdict. docs/method.md explains the choices.

The unit is the round: a fresh process for each build. A process has an offset of its own that no
number of blocks averages out, so blocks only ever serve to make one value for their round.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Verdict = Literal["faster", "slower", "same", "inconclusive"]
CHANGED = ("slower", "faster")

# The chance of any false `faster` or `slower` in a whole report.
FALSE_ALARM_RATE = 0.05
# A row is looked at after every round and stops when it looks good, which makes a plain 95%
# interval too narrow. A constant stricter level, as in Pocock's design, brings it back to 95%.
INTERVAL_LEVEL = 0.02
FIRST_LOOK = 4
# Processes can fall into a few distinct speeds, and then a few rounds can agree by chance far
# better than a t-test expects. The smaller a change, the more rounds it must survive.
_ROUNDS_FOR_A_CHANGE_OF = ((1.5, FIRST_LOOK), (1.15, 6), (1.0, 8))
_ROUNDS_FOR_SAME = 6
# How slowly the false-alarm rate is spent: half of it over this many looks.
_LOOKS_TO_SPEND_HALF = 8
# A change is measured at least this closely, or to a fifth of its own size, before its row stops.
_PRECISION = math.log(1.08)
_TRIMMED_SHARE = 0.25
# A row without a verdict can still pass, if its interval rules out a slowdown of more than this.
_TOLERATED_SLOWDOWN_PERCENT = 10


@dataclass(frozen=True, slots=True)
class Judgement:
    verdict: Verdict = "inconclusive"
    speedup: float | None = None
    low: float | None = None
    high: float | None = None
    # The standard deviation of the speed-up from round to round.
    spread: float | None = None
    # More rounds are unlikely to change the verdict.
    is_settled: bool = False
    # There would be a verdict, but for slow calls that may be the machine's or the statement's.
    is_withheld: bool = False


class Turns(NamedTuple):
    """The seconds per call in the alternating blocks of one visit."""

    base: Sequence[float]
    head: Sequence[float]
    base_went_first: bool


def standard_deviation(values: Sequence[float], mean: float) -> float:
    """Of a sample; 0 for one value. `statistics.stdev` works in exact fractions, which large reports cannot afford."""
    return math.sqrt(sum((value - mean) ** 2 for value in values) / max(len(values) - 1, 1))


def round_value(visits: Sequence[Turns], is_random: bool) -> float:
    """The log speed-up of one round."""
    if is_random:  # the slow draws are part of the work, not outliers
        return math.log(sum(sum(visit.base) for visit in visits) / sum(sum(visit.head) for visit in visits))
    ratios: list[float] = []
    for base, head, base_went_first in visits:
        # Each block against both of its neighbours, so that a drift pulls as many ratios up as down.
        ratios += map(operator.truediv, base, head)
        ratios += map(operator.truediv, *((base[1:], head) if base_went_first else (base, head[1:])))
    ratios.sort()
    cut = int(len(ratios) * _TRIMMED_SHARE + 0.25)
    kept = ratios[cut : len(ratios) - cut]
    return sum(map(math.log, kept)) / len(kept)


def judge(values: Sequence[float], threshold_percent: float, comparisons: int, doubt: float = 0) -> Judgement:
    """`values` has one log speed-up a round, which may be off by `doubt`. `comparisons` share the false alarms."""
    rounds = len(values)
    if rounds == 0:
        return Judgement()
    mean = sum(values) / rounds
    if rounds < 3:
        return Judgement(speedup=math.exp(mean))
    deviation = standard_deviation(values, mean)
    error = deviation / math.sqrt(rounds)
    margin = min(error * t_quantile(INTERVAL_LEVEL, rounds), 50)
    size, threshold = abs(mean), math.log1p(threshold_percent / 100)
    verdict: Verdict = "inconclusive"
    is_settled = False
    if size > threshold and _is_established(size, error, rounds, comparisons):
        verdict = "faster" if mean > 0 else "slower"
        is_settled = size - margin > threshold and margin < max(_PRECISION, size / 5)
    elif size + margin <= threshold and rounds >= _ROUNDS_FOR_SAME:
        verdict, is_settled = "same", True
    speedup, low, high = math.exp(mean), math.exp(mean - margin), math.exp(mean + margin)
    doubted = "faster" if mean + doubt > threshold else "slower" if mean + doubt < -threshold else "same"
    if verdict not in ("inconclusive", doubted):
        low, high = min(low, low * math.exp(doubt)), max(high, high * math.exp(doubt))
        return Judgement("inconclusive", speedup, low, high, speedup * deviation, is_withheld=True)
    return Judgement(verdict, speedup, low, high, speedup * deviation, is_settled)


def comparisons_in_doubt(rows: Iterable[Sequence[float]], threshold_percent: float, comparisons: int) -> int:
    """Holm's step-down: a row whose change is established passes its share of the rate on to the rest.

    `comparisons` counts the whole report. Those that are not among `rows` stay in doubt.
    """
    doubtful = list(rows)
    while True:
        left = [row for row in doubtful if judge(row, threshold_percent, comparisons).verdict not in CHANGED]
        if len(left) == len(doubtful):
            return comparisons
        comparisons, doubtful = comparisons - (len(doubtful) - len(left)), left


def look_level(rounds: int, comparisons: int) -> float:
    """An equal share for each row, and alpha spending over its looks: these sum to the rate, however many."""
    position = rounds - FIRST_LOOK + _LOOKS_TO_SPEND_HALF
    return FALSE_ALARM_RATE / max(comparisons, 1) * _LOOKS_TO_SPEND_HALF / (position * (position + 1))


def level_after(rounds: int, comparisons: int) -> float:
    """The sum of a row's levels for all the looks that would come after this many rounds."""
    looks = max(rounds + 1 - FIRST_LOOK, 0)
    return FALSE_ALARM_RATE / max(comparisons, 1) * _LOOKS_TO_SPEND_HALF / (looks + _LOOKS_TO_SPEND_HALF)


def rounds_needed(size: float) -> int:
    """For a change of this size, as the absolute value of its logarithm."""
    return next(count for factor, count in _ROUNDS_FOR_A_CHANGE_OF if size >= math.log(factor))


def tolerated_slowdown_percent(threshold_percent: float) -> float:
    return max(_TOLERATED_SLOWDOWN_PERCENT, threshold_percent)


def leaves_slowdown_open(low: float | None, threshold_percent: float) -> bool:
    """Whether an interval with this lower end allows for more than a pass tolerates. None stands for no interval."""
    return low is None or low < 1 / (1 + tolerated_slowdown_percent(threshold_percent) / 100)


def _is_established(size: float, error: float, rounds: int, comparisons: int) -> bool:
    return rounds >= rounds_needed(size) and size > error * t_quantile(look_level(rounds, comparisons), rounds)


@functools.cache
def t_quantile(two_sided_level: float, rounds: int) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(rounds - 1, two_sided_level / 2))
