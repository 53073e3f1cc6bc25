"""How long a run measures if it is not told, and the shares of that which the checks of later calls get."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from runner.model.experiment import Experiment
from runner.model.matrix import Case

# What a small change usually needs.
USUAL_ROUNDS, USUAL_PARENTS = 10, 5
ROUNDS_TO_GIVE_UP = 8
_LEAST_DEFAULT_SECONDS, _FACTOR_FOR_NOISE = 100, 3
# A row may take so many times what its usual rounds do, or what the average row has taken. All get the first figure.
_LEAST_SECONDS, _FACTOR_OF_USUAL_ROUNDS, _FACTOR_OF_THE_AVERAGE_ROW = 40, 2, 3
# For guesses before anything has run.
SECONDS_FOR_A_ROW, _SECONDS_TO_START, CHECKS_FOR_A_TIMING = 0.6, 2, 5
# Brief stretches: for all cells together, and for one at least.
_BRIEF_SECONDS, _LEAST_STRETCH_SECONDS = 6, 0.02
_MOST_SHARE_OF_A_BUDGET = 0.1


class Costs(NamedTuple):
    """In seconds."""

    setup: float
    round: float
    # Of the next one. 0 where calls are too long for any.
    stretch: float
    shares_a_setup: bool


def usual_seconds(costs: Costs, rounds: int = USUAL_ROUNDS) -> float:
    setups = min(USUAL_PARENTS, rounds) if costs.shares_a_setup else rounds
    return setups * costs.setup + rounds * costs.round


def default_seconds(usual: float, starting_seconds: float) -> float:
    """Given what all rows usually need. `starting_seconds` are for one parent of each build and group."""
    return max(_LEAST_DEFAULT_SECONDS, _FACTOR_FOR_NOISE * (usual + USUAL_PARENTS * starting_seconds))


def seconds_for_a_row(usual: float, cases: int, seconds_so_far: float) -> float:
    """So that the last few rows do not keep the reader waiting for all the others."""
    share = max(_LEAST_SECONDS, _FACTOR_OF_THE_AVERAGE_ROW * seconds_so_far) / cases
    return max(share, _FACTOR_OF_USUAL_ROUNDS * usual)


def expected_measuring_seconds(cases: Sequence[Case], builds: int, budget_seconds: float | None) -> float:
    """Before anything has been timed. So it is for calls that are short."""
    rows = max(builds - 1, 1) * sum(not variant.reference for case in cases for variant in case.variants)
    groups = len({(case.matrix.name, case.threads) for case in cases})
    seconds = rows * SECONDS_FOR_A_ROW + groups * USUAL_PARENTS * _SECONDS_TO_START
    return min(seconds, budget_seconds or seconds)


def stretch_seconds(experiment: Experiment, is_brief: bool) -> float:
    """The most for each cell."""
    affordable = _MOST_SHARE_OF_A_BUDGET * (experiment.options.budget_seconds or math.inf)
    in_all = min(_BRIEF_SECONDS, affordable) if is_brief else affordable
    return max(in_all / experiment.cell_count, _LEAST_STRETCH_SECONDS)
