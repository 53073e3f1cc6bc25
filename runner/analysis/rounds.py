"""Whether a row's slow blocks are the machine's stalls, which are left out, or a recurring cost, which counts.

Each round has two values: one without its extreme blocks, which is precise, and the ratio of its total times, which
leaves nothing out. Stalls hit either side, so the gap between the two changes its sign. A recurring cost keeps it.
A cost that is too rare or too late for a round shows in a stretch.
"""

import math
import operator
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from runner.analysis.scatter import scatter_of, standard_deviation, t_quantile
from runner.analysis.verdict import FEWEST_FOR_AN_INTERVAL, FIRST_LOOK, INTERVAL_LEVEL, Rounds, Turns, round_value

# A gap matters above 1%, or above a tenth of a large change. In a single stretch it takes 2% to 8%.
_LEAST_GAP, _LEAST_SHARE_OF_CHANGE = 0.01, 0.1
_LEAST_GAP_OF_A_STRETCH, _GAP_THAT_ALWAYS_MATTERS = 0.02, 0.08
_LEVEL_TO_COUNT = 0.005
# In standard errors. One slow round among any number of others comes to 1, and two come to 1.5.
_ERRORS_TO_DOUBT = 1.45
# Until then, one slow round could as well be the first of many.
_ROUNDS_TO_PASS_OVER_ONE = 10
# Where leaving blocks out makes the values jump, the slow ones are no exception.
_JUMPY_DEVIATION, _JUMPY_FACTOR = 0.05, 2.5
# A stretch has processes of its own, and may be as far from the mean as a round.
_DEVIATIONS_OF_A_STRETCH, _MOST_BY_CHANCE = 2.5, 0.15
# In the mean deviations of its blocks, over the root of their number. A few very slow blocks hardly move those.
_ERRORS_OF_A_STRETCH = 5
_ERRORS_OF_A_COUNT = 3.3
_LARGE_COST, _STRETCHES_TO_DISMISS_A_LARGE_COST = 0.1, 3
_UNSEEN_COST = 0.2
_UNEVEN_FACTOR = 1.1


class Round(NamedTuple):
    """Or a stretch, as two cells have had it."""

    number: int
    parent: int
    parent_offset: float
    # Equal for rounds that share their processes, and 0 for one that has its own.
    process: int
    # Released journals have several visits in a round.
    visits: list[Turns]


def read_rounds(rounds: Sequence[Round], stretches: Sequence[Round], is_random: bool) -> Rounds:
    """The first stretch can hold costs that are paid only once, so it only asks for later ones."""
    usual = _of_the_rounds(rounds, is_random)
    if len(rounds) < FEWEST_FOR_AN_INTERVAL or not stretches:
        return usual
    first, *later = stretches
    signs = [_contradiction(first, usual)]
    trimmed_mean = statistics.fmean(round_value(own.visits, False) for own in rounds)
    are_needed = False
    if not is_random:
        gap = usual.mean - trimmed_mean
        # Slow calls that matter this much are sampled badly by short rounds.
        are_needed = abs(gap) > _LARGE_COST
        signs += [own for own in (gap, usual.doubt, _masked_cost(first)) if abs(own) > _LARGE_COST]
    effect = max(signs, key=abs)
    wanted = _STRETCHES_TO_DISMISS_A_LARGE_COST if abs(effect) > _LARGE_COST else int(bool(effect))
    if later:
        repeated = abs(statistics.median(_contradiction(own, usual) for own in later))
        masked = 0 if is_random else -statistics.median(map(_masked_cost, later))
        is_confirmed = repeated > min(abs(effect) / 2, _LARGE_COST) or masked > 2 * _LARGE_COST
        if are_needed or (is_confirmed and len(later) >= wanted) or _are_slow_on_one_side(later):
            standing = _of_the_stretches(later, is_random)
            return standing._replace(has_a_hidden_cost=_rule_out(standing, trimmed_mean))
    if len(later) < wanted:
        return usual._replace(doubt=effect, needs_a_stretch=True)
    return usual._replace(doubt=0) if len(later) >= _STRETCHES_TO_DISMISS_A_LARGE_COST else usual


def read_unbroken(in_turns: Rounds, stretches: Sequence[Round], reads_a_clock: bool, has_company: bool) -> Rounds:
    """A clock or a background task runs on during the other side's turns. A wait for the task is then hidden, and a
    cost that comes by the clock is paid too often.
    """
    unbroken = [own for own in stretches if len(own.visits[0].base) == 1]
    if unbroken and (reads_a_clock or has_company):
        return _of_the_rounds(unbroken, True)._replace(are_stretches=True, must_be_unbroken=True)
    has_slow_calls = in_turns.counts_every_block or in_turns.are_stretches
    if not (in_turns.values and (has_company or (reads_a_clock and has_slow_calls))):
        return in_turns
    # Until there is one, the turns may have hidden a slowdown, or have made one up.
    doubt = min(-in_turns.mean, 0) - _UNSEEN_COST if has_company else -in_turns.mean
    return in_turns._replace(doubt=doubt, needs_a_stretch=True, must_be_unbroken=True)


def _of_the_stretches(stretches: Sequence[Round], is_random: bool) -> Rounds:
    """By their totals, unless only their level is new and their slow blocks look like stalls."""
    gaps = [round_value(own.visits, True) - round_value(own.visits, False) for own in stretches]
    gap = statistics.fmean(gaps)
    has_a_cost = abs(gap) > _DEVIATIONS_OF_A_STRETCH * standard_deviation(gaps, gap) or _are_slow_on_one_side(stretches)
    return _of_the_rounds(stretches, is_random or has_a_cost)._replace(are_stretches=True)


def _rule_out(stretches: Rounds, trimmed_mean: float) -> bool:
    """Whether their interval leaves out the ratio of the rounds' usual blocks. Stalls too can make them stand."""
    if len(stretches.values) < FEWEST_FOR_AN_INTERVAL:
        return False
    least = math.hypot(least_gap_of_a_stretch(trimmed_mean), stretches.scatter.margin(INTERVAL_LEVEL))
    return abs(stretches.mean - trimmed_mean) > least


def least_gap_of_a_stretch(change: float) -> float:
    """From which on it matters, beside a change of this logarithm."""
    return min(max(_LEAST_GAP_OF_A_STRETCH, _LEAST_SHARE_OF_CHANGE * abs(change)), _GAP_THAT_ALWAYS_MATTERS)


def _contradiction(stretch: Round, usual: Rounds) -> float:
    """Its distance from the rounds, if it has slow blocks of its own or another level throughout. Else 0."""
    total = round_value(stretch.visits, True)
    least = least_gap_of_a_stretch(usual.mean)
    distance = total - usual.mean
    gap = total - round_value(stretch.visits, False)
    noise = _ERRORS_OF_A_STRETCH * block_noise(stretch.visits[0]) / math.sqrt(len(stretch.visits[0].base))
    if min(abs(distance), abs(gap)) > math.hypot(least, noise) and distance * gap > 0 and not usual.counts_every_block:
        return distance
    scatter = usual.scatter
    chance = math.hypot(noise, scatter.margin(INTERVAL_LEVEL), _DEVIATIONS_OF_A_STRETCH * scatter.deviation)
    return distance if abs(distance) > math.hypot(least, min(chance, _MOST_BY_CHANCE)) else 0


def _masked_cost(stretch: Round) -> float:
    """What the head's slow blocks cost, which a stall on the base may have cancelled."""
    return -math.log1p(sum(_slow_blocks(stretch)[1]))


def _are_slow_on_one_side(stretches: Sequence[Round]) -> bool:
    """By a sign test on their slow blocks, which no single stall can turn."""
    base, head = (sum(map(len, side)) for side in zip(*map(_slow_blocks, stretches), strict=True))
    return abs(base - head) > _ERRORS_OF_A_COUNT * math.sqrt(base + head)


def _slow_blocks(stretch: Round) -> tuple[list[float], list[float]]:
    """Of the base and of the head: for each that took twice its due, the excess as a share of all blocks' due."""
    (turns,) = stretch.visits
    ratio = statistics.median(map(operator.truediv, turns.base, turns.head))
    pairs = [(base, ratio * head) for base, head in zip(turns.base, turns.head, strict=True)]
    due = sum(map(min, pairs))
    of_the_base = [(base - head) / due for base, head in pairs if base > 2 * head]
    return of_the_base, [(head - base) / due for base, head in pairs if head > 2 * base]


def block_noise(turns: Turns) -> float:
    """How far the log ratio of a pair of blocks is from the median one, on average."""
    ratios = [math.log(base / head) for base, head in zip(turns.base, turns.head, strict=True)]
    middle = statistics.median(ratios)
    return sum(abs(ratio - middle) for ratio in ratios) / len(ratios)


def _of_the_rounds(rounds: Sequence[Round], counts_every_block: bool) -> Rounds:
    count = len(rounds)
    totals = [round_value(own.visits, True) for own in rounds]
    with_every_block = _with_values(rounds, totals)._replace(counts_every_block=True)
    if counts_every_block:
        return with_every_block
    trimmed = _with_values(rounds, [round_value(own.visits, False) for own in rounds])
    if count < FEWEST_FOR_AN_INTERVAL:
        return trimmed
    gaps = [total - value for total, value in zip(totals, trimmed.values, strict=True)]
    gap = sum(gaps) / count
    error = standard_deviation(gaps, gap) / math.sqrt(count)
    jumpy = max(_JUMPY_DEVIATION, _JUMPY_FACTOR * with_every_block.scatter.deviation)
    if count >= FIRST_LOOK and trimmed.scatter.deviation > jumpy:
        return with_every_block
    if abs(gap) <= max(_LEAST_GAP, _LEAST_SHARE_OF_CHANGE * abs(trimmed.mean)):
        return trimmed
    if abs(gap) > error * t_quantile(_LEVEL_TO_COUNT, count):
        return with_every_block
    is_in_doubt = count < _ROUNDS_TO_PASS_OVER_ONE or abs(gap) > _ERRORS_TO_DOUBT * error
    return trimmed._replace(doubt=gap) if is_in_doubt else trimmed


def _with_values(rounds: Sequence[Round], values: list[float]) -> Rounds:
    parents = tuple(own.parent for own in rounds)
    expected_offset = max((own.parent_offset for own in rounds), default=0)
    scatter = scatter_of(values, parents, expected_offset, [own.process for own in rounds])
    return Rounds(values, scatter, tuple(own.number for own in rounds), parents)


def is_uneven(rounds: Sequence[Sequence[float]], fewest: int = FEWEST_FOR_AN_INTERVAL) -> bool:
    """Whether one cell's usual block is far from its average one in nearly every round, which stalls would not do."""
    ratios = sorted(sum(blocks) / len(blocks) / statistics.median(blocks) for blocks in rounds)
    spared = len(ratios) // 4
    return len(ratios) >= fewest and (ratios[spared] > _UNEVEN_FACTOR or ratios[-1 - spared] < 1 / _UNEVEN_FACTOR)
