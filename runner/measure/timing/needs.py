"""The open rows of a run, each with its estimated seconds to its next goal."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from runner.analysis.samples import Samples
from runner.analysis.verdict import FEWEST_FOR_AN_INTERVAL
from runner.measure.processes.launcher import Group
from runner.measure.timing import budget
from runner.measure.timing.goals import Goal, Rank, for_the_gate, forecast, goal_of, is_clearly_slower
from runner.measure.timing.planner import Planner
from runner.model.experiment import Experiment, Pair
from runner.model.matrix import Case
from runner.model.records import Cell


class Need(NamedTuple):
    """Of one row, or of a cell that is in none."""

    case: Case
    cells: tuple[Cell, ...]
    goal: Goal
    seconds: float
    # Under the parents that are running.
    rounds: int
    stretches: int
    # To its verdict, which may lie beyond the next goal.
    likely_seconds: float
    # What such a row takes in all, with a small change on a quiet machine.
    usual_seconds: float


class Needs:
    def __init__(self, experiment: Experiment, samples: Samples, planner: Planner) -> None:
        self._experiment = experiment
        self._samples = samples
        self._planner = planner

    def of(
        self, cases: Sequence[Case], parents: Mapping[Group, int], starting_seconds: Mapping[Group, float]
    ) -> list[Need]:
        """`parents` has the number of each group's running or next ones, whose cost its cases share."""
        in_doubt = self._samples.comparisons_in_doubt(self._experiment)
        # Once a row is clearly slower the gate has its answer, which no other row can change.
        is_gate_open = not self._has_a_regression(in_doubt)
        sharing = Counter(map(Group.of, cases))
        needs = []
        for case in cases:
            group = Group.of(case)
            for cells in self.subjects(case):
                if len(cells) == 2:
                    share = starting_seconds[group] / sharing[group]
                    needs.append(
                        self._of_a_row(case, (cells[0], cells[1]), in_doubt, is_gate_open, parents[group], share)
                    )
                else:
                    needs.append(self._of_a_cell(case, cells[0]))
        return [need for need in needs if need]

    def _has_a_regression(self, in_doubt: int) -> bool:
        threshold = self._experiment.options.threshold_percent
        pairs_of = self._experiment.pairs_across_builds
        rows = ((self._samples[case], pair) for case in self._experiment.cases for pair in pairs_of(case))
        return any(is_clearly_slower(entry.judge(pair, threshold, in_doubt), threshold) for entry, pair in rows)

    def subjects(self, case: Case) -> Iterator[tuple[Cell, ...]]:
        """Its rows that can be judged, and its other cells, which only get a time."""
        working = self._samples[case].working_cells
        pairs = [
            pair
            for pair in self._experiment.judged_pairs(case)
            if set(pair) <= set(working) and len({case.variant(cell.variant).once for cell in pair}) == 1
        ]
        yield from pairs
        yield from ((cell,) for cell in working if not any(cell in pair for pair in pairs))

    def _of_a_cell(self, case: Case, cell: Cell) -> Need | None:
        entry = self._samples[case]
        missing = max(FEWEST_FOR_AN_INTERVAL, self._experiment.options.min_rounds) - entry.rounds(cell)
        if missing <= 0:
            return None
        costs = self._planner.costs(case, [cell])
        stretches = int(costs.stretch > 0 and not self._planner.has_a_stretch(case, [cell]))
        seconds = budget.usual_seconds(costs, missing) + stretches * costs.stretch
        return Need(case, (cell,), Goal(Rank.EVIDENCE), seconds, missing, stretches, seconds, seconds)

    def _of_a_row(
        self, case: Case, pair: Pair, in_doubt: int, is_gate_open: bool, parent: int, parent_seconds: float
    ) -> Need | None:
        options = self._experiment.options
        entry = self._samples[case]
        rounds = entry.rounds_of(*pair)
        costs = self._planner.costs(case, pair)
        usual = budget.usual_seconds(costs) + max(len(entry.stretches), 1) * costs.stretch
        if rounds.are_stretches or rounds.needs_a_stretch:
            usual = budget.usual_seconds(costs._replace(round=costs.stretch))
        lacks_a_stretch = costs.stretch > 0 and (rounds.needs_a_stretch or not self._planner.has_a_stretch(case, pair))
        if lacks_a_stretch and rounds.values:
            seconds = costs.setup + costs.stretch
            return Need(case, pair, Goal(Rank.EVIDENCE), seconds, 0, 1, seconds, usual)
        judgement = entry.judge(pair, options.threshold_percent, in_doubt)
        goal = goal_of(rounds, judgement, options.threshold_percent, in_doubt)
        if goal and is_gate_open:
            goal = for_the_gate(goal, rounds, judgement, options.threshold_percent)
        if len(rounds.values) < options.min_rounds:
            goal = Goal(Rank.EVIDENCE, options.min_rounds)
        if not goal:
            return None
        seconds, now = forecast(goal, rounds, costs, parent, parent_seconds)
        if len(rounds.values) < budget.ROUNDS_TO_GIVE_UP and goal.rank < Rank.PRECISION and goal.margin < math.inf:
            # So few rounds say little about their own scatter, so a forecast from them leaves no row.
            enough = forecast(Goal(goal.rank, budget.ROUNDS_TO_GIVE_UP), rounds, costs, parent, parent_seconds)
            seconds, now = min((seconds, now), enough)
        seconds += lacks_a_stretch * costs.stretch
        likely = max(seconds, budget.usual_seconds(costs, max(budget.USUAL_ROUNDS - len(rounds.values), 0)))
        if rounds.are_stretches:
            return Need(case, pair, goal, seconds, 0, now, seconds, usual)
        return Need(case, pair, goal, seconds, now, int(lacks_a_stretch), likely, usual)
