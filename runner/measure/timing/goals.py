"""What a row still needs before more time cannot change what its reader learns, and how long that takes."""

import functools
import math
from collections import Counter
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from runner.analysis import verdict
from runner.analysis.scatter import effective_parents
from runner.analysis.verdict import FEWEST_FOR_AN_INTERVAL, INTERVAL_LEVEL, Judgement, Rounds
from runner.measure.timing.budget import Costs

# A change is measured this closely, or to a fifth of its own size.
_PRECISION, _SHARE_OF_A_CHANGE = math.log(1.08), 1 / 5
# The mean may yet move in the row's favour, by about this share of its margin.
_HOPE = 1 / 3
_NEW_PARENTS, _MOST_ROUNDS = (*range(16), 20, 26, 34, 48, 64), 400


class Rank(IntEnum):
    # An interval that lets the gate pass or fail.
    EVIDENCE = 0
    VERDICT = 1
    # A narrower interval around a change that has its verdict.
    PRECISION = 2


class Goal(NamedTuple):
    rank: Rank
    least_rounds: int = 0
    margin: float = math.inf
    # At which that margin is taken, after so many rounds.
    level: Callable[[int], float] = lambda rounds: INTERVAL_LEVEL
    least_parents: int = 0


class Forecast(NamedTuple):
    seconds: float
    # Under the parents that are running. The rest is for later ones.
    rounds_now: int


def goal_of(rounds: Rounds, judgement: Judgement, threshold_percent: float, comparisons: int) -> Goal | None:
    count = len(rounds.values)
    if count < FEWEST_FOR_AN_INTERVAL:
        return Goal(Rank.EVIDENCE, FEWEST_FOR_AN_INTERVAL)
    if judgement.is_withheld:
        return Goal(Rank.VERDICT, count + count // 2)
    threshold = math.log1p(threshold_percent / 100)
    size = abs(rounds.mean)
    margin = rounds.scatter.margin(INTERVAL_LEVEL)
    finest = verdict.finest_margin(threshold_percent)
    if judgement.verdict == "same":
        return None
    if judgement.verdict in verdict.CHANGED:
        wanted = max(min(size - threshold, max(_PRECISION, _SHARE_OF_A_CHANGE * size)), finest)
        return Goal(Rank.PRECISION, 0, wanted) if margin > wanted else None
    parents = rounds.parents_needed(size)
    if size > threshold:
        level = functools.partial(verdict.look_level, comparisons=comparisons)
        return Goal(Rank.VERDICT, verdict.rounds_needed(size), size, level, parents)
    if margin <= finest and count >= verdict.ROUNDS_FOR_SAME and len(set(rounds.parents)) >= parents:
        return None
    wanted = max(threshold - max(size - _HOPE * margin, 0), finest)
    return Goal(Rank.VERDICT, verdict.ROUNDS_FOR_SAME, wanted, least_parents=parents)


def for_the_gate(goal: Goal, rounds: Rounds, judgement: Judgement, threshold_percent: float) -> Goal:
    """The goal of a row that may be all that stands between the run and a pass."""
    is_open = verdict.leaves_slowdown_open(judgement.low, threshold_percent)
    if goal.rank == Rank.EVIDENCE or not is_open or is_clearly_slower(judgement, threshold_percent):
        return goal
    enough_to_pass = rounds.mean + math.log1p(verdict.tolerated_slowdown_percent(threshold_percent) / 100)
    is_nearer = rounds.mean > -math.log1p(threshold_percent / 100) and goal.margin < enough_to_pass
    return Goal(Rank.EVIDENCE, 0, enough_to_pass) if is_nearer else goal._replace(rank=Rank.EVIDENCE)


def is_clearly_slower(judgement: Judgement, threshold_percent: float) -> bool:
    return judgement.verdict == "slower" and (judgement.high or 1) < 1 / (1 + threshold_percent / 100)


def forecast(goal: Goal, rounds: Rounds, costs: Costs, parent: int, parent_seconds: float) -> Forecast:
    """Of the cheapest way to the goal. `parent` is running, and each further one costs those seconds."""
    so_far = Counter(rounds.parents)
    round_seconds = costs.stretch if rounds.are_stretches else costs.round
    best = Forecast(math.inf, 0)
    # The running parents are new to a row that has had no round under them.
    is_new = parent not in so_far
    fewest = max(int(is_new), goal.least_parents - len(so_far))
    for new in (number for number in _NEW_PARENTS if number >= fewest):
        more = _rounds_to(goal, rounds, so_far, parent, new)
        if more is None:
            continue
        now = math.ceil(more / new) if is_new else _under_the_running(so_far, parent, new, more)
        setups = new + bool(now and not is_new) if costs.shares_a_setup else more
        seconds = setups * costs.setup + more * round_seconds + (new - is_new) * parent_seconds
        if seconds < best.seconds:
            best = Forecast(seconds, now)
        elif seconds > 2 * best.seconds:
            break
    return best


def _rounds_to(goal: Goal, rounds: Rounds, so_far: Counter[int], parent: int, new_parents: int) -> int | None:
    """How many more. None if no number would do with so many new parents."""
    count = len(rounds.values)
    more = max(goal.least_rounds - count, new_parents, 1)
    while math.isfinite(goal.margin):
        now = _under_the_running(so_far, parent, new_parents, more)
        earlier = [own + now * (number == parent) for number, own in so_far.items() if number]
        unshared = [1] * so_far[0]
        parents = effective_parents([*earlier, *unshared, *((more - now) / new_parents for _ in range(new_parents))])
        if (
            rounds.scatter._replace(rounds=count + more, parents=parents).margin(goal.level(count + more))
            <= goal.margin
        ):
            break
        more += 1 + more // 3
        if more > _MOST_ROUNDS:
            return None
    return more


def _under_the_running(so_far: Counter[int], parent: int, new_parents: int, more: int) -> int:
    """How many of the further rounds go to parents that have had some, so that all get about equally many."""
    if parent not in so_far:
        return 0
    even_share = (so_far.total() + more) // (len(so_far) + new_parents)
    return max(min(even_share - so_far[parent], more - new_parents), 0) if new_parents else more
