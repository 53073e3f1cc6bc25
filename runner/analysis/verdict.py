"""From paired blocks to a speed-up, its interval and a verdict. docs/method.md explains the choices.

The unit is the round. Its processes have an offset of their own that no number of blocks averages out, so blocks only
ever serve to make one value for their round.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from runner.analysis.scatter import Scatter

Verdict = Literal["faster", "slower", "same", "inconclusive"]
CHANGED = ("slower", "faster")

# The chance of any false `faster` or `slower` in a whole report.
FALSE_ALARM_RATE = 0.05
# A row is looked at after every round and stops when it looks good, which makes a plain 95%
# interval too narrow. A constant stricter level, as in Pocock's design, brings it back to 95%.
INTERVAL_LEVEL = 0.02
FEWEST_FOR_AN_INTERVAL, FIRST_LOOK = 3, 4
# Processes can fall into a few distinct speeds, and then a few rounds can agree by chance far
# better than a t-test expects. The smaller a change, the more rounds it must survive.
# Rounds that share their processes count for less, so those must also come from so many parents.
_ROUNDS_AND_PARENTS_FOR_A_CHANGE_OF = ((1.5, FIRST_LOOK, 2), (1.15, 6, 3), (1.0, 8, 4))
ROUNDS_FOR_SAME = 6
# How slowly the false-alarm rate is spent: half of it over this many looks.
_LOOKS_TO_SPEND_HALF = 8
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
    # There would be a verdict, but for slow calls that may be the machine's or the statement's.
    is_withheld: bool = False


class Turns(NamedTuple):
    """The seconds per call in the alternating blocks of one visit."""

    base: Sequence[float]
    head: Sequence[float]
    base_went_first: bool
    # A call's time can then follow its number, so only blocks of equal numbers are alike.
    has_state: bool = False


class Rounds(NamedTuple):
    """What a row is judged by."""

    # One log speed-up for each.
    values: Sequence[float] = ()
    scatter: Scatter = Scatter()
    # The round that gave each value, and its parents.
    numbers: tuple[int, ...] = ()
    parents: tuple[int, ...] = ()
    counts_every_block: bool = False
    # What the slow blocks would add to each value, where they may be stalls or a recurring cost.
    doubt: float = 0
    # The first stretch has contradicted them. Or later ones have done so too, and stand in their place.
    needs_a_stretch: bool = False
    are_stretches: bool = False
    # The stretches have established a cost that short blocks do not show.
    has_a_hidden_cost: bool = False
    # Something runs on during the other side's turns, so only stretches of one block will do.
    must_be_unbroken: bool = False

    @property
    def mean(self) -> float:
        return sum(self.values) / len(self.values)

    def parents_needed(self, size: float) -> int:
        """For a change of this size, as the absolute value of its logarithm."""
        return _needed(size)[1] if self.scatter.shares_processes else 0


def round_value(visits: Sequence[Turns], is_random: bool) -> float:
    """The log speed-up of one round."""
    if is_random:  # the slow draws are part of the work, not outliers
        return math.log(sum(sum(visit.base) for visit in visits) / sum(sum(visit.head) for visit in visits))
    ratios: list[float] = []
    for base, head, base_went_first, has_state in visits:
        ratios += map(operator.truediv, base, head)
        if not has_state:  # each block against both of its neighbours, so that a drift pulls as many ratios up as down
            ratios += map(operator.truediv, *((base[1:], head) if base_went_first else (base, head[1:])))
    ratios.sort()
    cut = int(len(ratios) * _TRIMMED_SHARE + 0.25)
    kept = ratios[cut : len(ratios) - cut]
    return sum(map(math.log, kept)) / len(kept)


def judge(rounds: Rounds, threshold_percent: float, comparisons: int) -> Judgement:
    """`comparisons` share the false alarms."""
    if not rounds.values:
        return Judgement()
    mean, doubt = rounds.mean, rounds.doubt
    speedup = math.exp(mean)
    if len(rounds.values) < FEWEST_FOR_AN_INTERVAL:
        return Judgement(speedup=speedup)
    margin = min(rounds.scatter.margin(INTERVAL_LEVEL), 50)
    threshold = math.log1p(threshold_percent / 100)
    verdict: Verdict = "inconclusive"
    has_the_parents = len(set(rounds.parents)) >= rounds.parents_needed(abs(mean))
    if has_the_parents and abs(mean) > threshold and _is_established(abs(mean), rounds.scatter, comparisons):
        verdict = "faster" if mean > 0 else "slower"
    elif has_the_parents and abs(mean) + margin <= threshold and len(rounds.values) >= ROUNDS_FOR_SAME:
        verdict = "same"
    low, high = math.exp(mean - margin), math.exp(mean + margin)
    spread = speedup * rounds.scatter.deviation
    doubted = "faster" if mean + doubt > threshold else "slower" if mean + doubt < -threshold else "same"
    is_withheld = verdict not in ("inconclusive", doubted)
    if is_withheld or rounds.needs_a_stretch:
        low, high = min(low, low * math.exp(doubt)), max(high, high * math.exp(doubt))
    return Judgement("inconclusive" if is_withheld else verdict, speedup, low, high, spread, is_withheld)


def comparisons_in_doubt(rows: Iterable[Rounds], threshold_percent: float, comparisons: int) -> int:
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
    position = max(rounds, FIRST_LOOK) - FIRST_LOOK + _LOOKS_TO_SPEND_HALF
    return FALSE_ALARM_RATE / max(comparisons, 1) * _LOOKS_TO_SPEND_HALF / (position * (position + 1))


def level_after(rounds: int, comparisons: int) -> float:
    """The sum of a row's levels for all the looks that would come after this many rounds."""
    looks = max(rounds + 1 - FIRST_LOOK, 0)
    return FALSE_ALARM_RATE / max(comparisons, 1) * _LOOKS_TO_SPEND_HALF / (looks + _LOOKS_TO_SPEND_HALF)


def rounds_needed(size: float) -> int:
    """For a change of this size, as the absolute value of its logarithm."""
    return _needed(size)[0]


def _needed(size: float) -> tuple[int, int]:
    return next((n, parents) for factor, n, parents in _ROUNDS_AND_PARENTS_FOR_A_CHANGE_OF if size >= math.log(factor))


def tolerated_slowdown_percent(threshold_percent: float) -> float:
    return max(_TOLERATED_SLOWDOWN_PERCENT, threshold_percent)


def finest_margin(threshold_percent: float) -> float:
    """A row that is undecided with so small a margin lies on the threshold, where no time would decide it."""
    return math.log1p(threshold_percent / 100) / 3


def leaves_slowdown_open(low: float | None, threshold_percent: float) -> bool:
    """Whether an interval with this lower end allows for more than a pass tolerates. None stands for no interval."""
    return low is None or low < 1 / (1 + tolerated_slowdown_percent(threshold_percent) / 100)


def _is_established(size: float, scatter: Scatter, comparisons: int) -> bool:
    return scatter.rounds >= rounds_needed(size) and size > scatter.margin(look_level(scatter.rounds, comparisons))
