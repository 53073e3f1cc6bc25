"""How long a run may measure, and how that time is dealt out to its rounds and cases.

The budget counts the visits: setups, warm-ups and blocks. Process starts, imports, compiling, the first pass and
whatever ends in a failure come on top, so that none of those can leave a run without timings.
"""

import bisect
import itertools
import statistics
from collections.abc import Sequence

from runner.measure.plan import plan_visit, setup_seconds
from runner.model.experiment import Experiment
from runner.model.matrix import Case
from runner.model.records import CellProbe

_SHORT_ROUNDS = 6
LEAST_EFFORT = 0.3
# Of the default budget.
_SECONDS_PER_GROUP = 15
_SECONDS_PER_CELL = 0.48
_CALLS_TO_AFFORD = 200
_MOST_SECONDS_PER_CELL = 3.0
ROUNDS_TO_AFFORD = 12
_SLOW_VISITS_TO_AFFORD = 9
# A small matrix can be given more for each case, and still be quick.
_SMALL_RUN_FACTOR, _SMALL_RUN_SECONDS = 4, 115
# A report that is largely inconclusive would only be run again, so it gets more time, and one that is not gets less.
LEAST_SHARE_TO_SPEND, LEAST_ROUNDS_TO_GIVE_UP = 0.4, 8
_UNDECIDED_SHARE_TO_ACCEPT = 0.1
# A row or two may lie on the threshold, where no time would decide them.
_UNDECIDED_ROWS_TO_ACCEPT, _MOST_UNDECIDED_SHARE = 2, 0.25
EXTENSION_FACTOR = 2
# A run that has lasted this long is not extended, and ends with more rows undecided.
LONG_RUN_SECONDS = 300
# The visits of `once` are little but process starts, so those do count after this many rounds of a sitting.
ROUNDS_WITH_FREE_STARTS = 16
# The first pass looks for slow calls for this long: in all, and at least and at most in one cell.
_SECONDS_TO_WATCH, _LEAST_SECONDS_TO_WATCH, _MOST_SECONDS_TO_WATCH = 6, 0.005, 3
# A case is costly beside those that take less than a fifth of its time. They get their rounds first.
_COSTLY_FACTOR, _ROUNDS_TO_RESERVE = 5, 8
_ROUNDS_TO_SIT_OUT = 2
_USUAL_STARTING_SECONDS = 45


def case_allowance(case: Case, probes: Sequence[CellProbe]) -> float:
    references = {variant.name for variant in case.variants if variant.reference}
    subjects = [probe for probe in probes if probe.cell.variant not in references] or probes
    if not subjects:
        return 0.0
    visit = plan_visit(subjects).seconds + setup_seconds(probes)
    calls = sum(min(max(_SECONDS_PER_CELL, _CALLS_TO_AFFORD * p.seconds), _MOST_SECONDS_PER_CELL) for p in subjects)
    return max(calls, _SLOW_VISITS_TO_AFFORD * visit)


def default_budget(case_seconds: float, groups: int) -> float:
    least = groups * _SECONDS_PER_GROUP
    return max(least + case_seconds, min(least + _SMALL_RUN_FACTOR * case_seconds, _SMALL_RUN_SECONDS))


def is_decided_enough_to_end(undecided: float, rows: int, is_long_run: bool = False) -> bool:
    return undecided <= (_MOST_UNDECIDED_SHARE if is_long_run else _UNDECIDED_SHARE_TO_ACCEPT) * rows


def is_worth_extending(undecided: float, rows: int) -> bool:
    tolerated = min(_UNDECIDED_ROWS_TO_ACCEPT, _MOST_UNDECIDED_SHARE * rows)
    return undecided > tolerated and not is_decided_enough_to_end(undecided, rows)


def expected_measuring_seconds(cases: Sequence[Case], builds: int, budget_seconds: float | None) -> float:
    """Before anything has been timed. So it is for calls that are short."""
    cells = builds * sum(not variant.reference for case in cases for variant in case.variants)
    groups = len({(case.matrix.name, case.threads) for case in cases})
    return (budget_seconds or default_budget(cells * _SECONDS_PER_CELL, groups)) + groups * _USUAL_STARTING_SECONDS


def watch_seconds(experiment: Experiment) -> float:
    return min(max(_SECONDS_TO_WATCH / experiment.cell_count, _LEAST_SECONDS_TO_WATCH), _MOST_SECONDS_TO_WATCH)


def affordable(costs: Sequence[float], is_untimed: Sequence[bool], seconds_left: float) -> list[bool]:
    """Which cases get a visit in the next round, given what the shortest visit to each one costs."""
    ordered = sorted(costs)
    sums = [0, *itertools.accumulate(ordered)]
    fits = []
    for cost, has_no_time in zip(costs, is_untimed, strict=True):
        reserve = _ROUNDS_TO_RESERVE * sums[bisect.bisect_left(ordered, cost / _COSTLY_FACTOR)]
        fits.append(cost <= seconds_left - (min(reserve, seconds_left / 3) if has_no_time else reserve))
    untimed = [fit and has_no_time for fit, has_no_time in zip(fits, is_untimed, strict=True)]
    # Where not all can have a visit, a first one counts for more than another.
    return untimed if any(untimed) and sum(itertools.compress(costs, fits)) > seconds_left else fits


def sitting_out(costs: Sequence[float], rounds: Sequence[int], rounds_missed: Sequence[int]) -> list[bool]:
    """A costly case that has had enough rounds for any verdict gets fewer of the rest, or all would wait for it."""
    limit = _COSTLY_FACTOR * statistics.median(costs)
    return [
        cost > limit and had >= LEAST_ROUNDS_TO_GIVE_UP and missed < _ROUNDS_TO_SIT_OUT
        for cost, had, missed in zip(costs, rounds, rounds_missed, strict=True)
    ]


def round_effort(number: int, seconds_left: float, startup_seconds: float, plain_seconds: float) -> float:
    """How many plain visits each open case gets in a round.

    Enough that starting the processes is the smaller part of a round, but not so many that the
    budget ends before the rounds that a verdict needs. The first rounds stay short for the clear cases.
    """
    # A thin round has a noisy value, so the end of the budget goes into few whole rounds.
    whole_rounds = min(seconds_left // plain_seconds, 3)
    share = 0.95 * seconds_left / max(ROUNDS_TO_AFFORD + 1 - number, whole_rounds, 1)
    startups, most = (2, 4) if number <= _SHORT_ROUNDS else (4, 20)
    wanted = max(plain_seconds, startups * startup_seconds)
    return max(LEAST_EFFORT, min(min(wanted, share) / plain_seconds, most))
