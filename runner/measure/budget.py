"""How long a run may measure, and how that time is dealt out to its rounds."""

from collections.abc import Sequence

from runner.measure.plan import plan_visit, setup_seconds
from runner.model.matrix import Case
from runner.model.records import CellProbe
from runner.worker.metrics import compile_time

_SHORT_ROUNDS = 6
_LEAST_EFFORT = 0.3
# Of the default budget.
_SECONDS_PER_GROUP = 60
_SECONDS_PER_CELL = 0.48
_CALLS_TO_AFFORD = 200
_MOST_SECONDS_PER_CELL = 3.0
_ROUNDS_TO_AFFORD = 12
_SLOW_VISITS_TO_AFFORD = 9
_FIRST_STARTS_TO_AFFORD = 9
# A small matrix can be given more for each case, and still be quick.
_SMALL_RUN_FACTOR, _SMALL_RUN_SECONDS = 4, 160
# A report that is largely inconclusive would only be run again, so a noisy machine gets more time.
UNDECIDED_SHARE_TO_EXTEND, UNDECIDED_SHARE_TO_END = 0.25, 0.1
_EXTENSION_FACTOR, _LONGEST_EXTENDED_SECONDS = 2, 330


def case_allowance(case: Case, probes: Sequence[CellProbe]) -> float:
    references = {variant.name for variant in case.variants if variant.reference}
    subjects = [probe for probe in probes if probe.cell.variant not in references] or probes
    if not subjects:
        return 0.0
    visit = plan_visit(subjects).seconds + setup_seconds(subjects)
    calls = sum(min(max(_SECONDS_PER_CELL, _CALLS_TO_AFFORD * p.seconds), _MOST_SECONDS_PER_CELL) for p in subjects)
    return max(calls, _SLOW_VISITS_TO_AFFORD * visit) + sum(probe.metric(compile_time.NAME) or 0 for probe in probes)


def default_budget(case_seconds: float, groups: int, startup_seconds: float) -> float:
    # The first start is all there is to go by, and it is the slow one, which reads torch from disk.
    starting = groups * max(_SECONDS_PER_GROUP, _FIRST_STARTS_TO_AFFORD * startup_seconds)
    generous = min(starting + _SMALL_RUN_FACTOR * case_seconds, _SMALL_RUN_SECONDS)
    return max(starting + case_seconds, generous)


def expected_budget(cases: Sequence[Case], builds: int) -> float:
    """Before anything has been timed, so for calls that are short."""
    cells = builds * sum(not variant.reference for case in cases for variant in case.variants)
    return default_budget(cells * _SECONDS_PER_CELL, len({(case.matrix.name, case.threads) for case in cases}), 0)


def extended_budget(default_seconds: float) -> float:
    return max(default_seconds, min(_EXTENSION_FACTOR * default_seconds, _LONGEST_EXTENDED_SECONDS))


def round_effort(number: int, seconds_left: float, startup_seconds: float, plain_seconds: float) -> float:
    """How many plain visits each open case gets in a round.

    Enough that starting the processes is the smaller part of a round, but not so many that the
    budget ends before the rounds that a verdict needs. The first rounds stay short for the clear cases.
    """
    # A thin round has a noisy value, so the end of the budget goes into few whole rounds.
    whole_rounds = min(seconds_left // (startup_seconds + plain_seconds), 3)
    affordable = 0.95 * seconds_left / max(_ROUNDS_TO_AFFORD + 1 - number, whole_rounds, 1) - startup_seconds
    startups, most = (2, 4) if number <= _SHORT_ROUNDS else (4, 20)
    wanted = max(plain_seconds, startups * startup_seconds)
    return max(_LEAST_EFFORT, min(min(wanted, affordable) / plain_seconds, most))
