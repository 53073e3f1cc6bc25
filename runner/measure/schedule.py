"""The order of a run: the first pass over every case, then rounds until all is settled or the budget ends."""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from runner.analysis.samples import Samples
from runner.measure import budget
from runner.measure.executor import Executor, despite_failures
from runner.measure.launcher import Group
from runner.measure.stopping import OpenCases, open_cases, undecided_share
from runner.measure.visit import Visitor
from runner.model.experiment import Experiment
from runner.model.matrix import Case
from runner.model.records import Cell, EndRecord, FailureRecord, ProbeRecord, ResumeRecord

# What is left of the budget then is not worth another start of the processes.
_NEGLIGIBLE_SHARE = 0.1


class Position(NamedTuple):
    """How far a run has come. Round 0 is the first pass."""

    round: int
    cases_left: int
    seconds_left: float | None


class Scheduler:
    def __init__(self, experiment: Experiment, executor: Executor, samples: Samples, seed: int | None = None) -> None:
        self._experiment, self._executor, self._samples = experiment, executor, samples
        self._random, self._started = random.Random(seed), executor.now() - samples.seconds
        self._visitor = Visitor(samples, self._elapsed, self._random, experiment.options.cold_l2)
        self._budget = samples.granted_seconds or experiment.options.budget_seconds or math.inf
        self._earlier_rounds, self._spent_earlier = samples.last_round, samples.spent_seconds
        self._startup_seconds: dict[Group, float] = defaultdict(float)
        self.on_progress: Callable[[Position], None] = lambda position: None

    def run(self) -> None:
        experiment, samples = self._experiment, self._samples
        self._first_pass()
        if is_default := math.isinf(self._budget):
            allowances = sum(budget.case_allowance(case, self._visitor.probes(case)) for case in experiment.cases)
            self._budget = budget.default_budget(allowances, len(set(map(Group.of, experiment.cases))))
        if lost := tuple(samples.lost_lines):
            self._make_up_for_lost_visits()
            samples.add(ResumeRecord(replaced_lines=lost))
        left = self._rounds(lambda: True)
        if left and is_default and self._may_extend(budget.UNDECIDED_SHARE_TO_EXTEND):
            self._budget *= budget.EXTENSION_FACTOR
            left = self._rounds(lambda: self._may_extend(budget.UNDECIDED_SHARE_TO_END))
        wanted = round(sum(self._seconds_wanted(*entry) for entry in left), 3) if left else None
        samples.add(
            EndRecord(reason="budget" if left else "settled", budget_seconds=self._budget, wanted_seconds=wanted)
        )

    def _elapsed(self) -> float:
        return self._executor.now() - self._started

    def _seconds_left(self) -> float:
        return self._budget - self._samples.spent_seconds

    def _may_extend(self, undecided: float) -> bool:
        has_time = self._elapsed() < budget.LONGEST_EXTENDED_RUN_SECONDS
        return has_time and undecided_share(self._experiment, self._samples) > undecided

    def _rounds_of(self, case: Case, cells: list[Cell]) -> int:
        return min(map(self._samples[case].rounds, cells))

    def _seconds_wanted(self, case: Case, cells: list[Cell]) -> float:
        """For the rounds that a verdict usually needs, or else for twice what the case has had."""
        rounds, spent = self._rounds_of(case, cells), self._samples[case].spent_seconds
        return max((budget.ROUNDS_TO_AFFORD - rounds) * self._visitor.seconds(case, cells), spent)

    def _first_pass(self) -> None:
        cases = [(case, self._experiment.cells(case)) for case in self._experiment.cases]
        waiting = [(case, cells) for case, cells in cases if not self._samples[case].is_probed(cells)]
        done, began = 0, self._elapsed()
        for group, members in _by_group(waiting).items():
            with self._executor.probing(group) as probe:
                for case, cells in members:
                    left = len(waiting) - done
                    self.on_progress(Position(0, left, (self._elapsed() - began) * left / done if done else None))
                    self._note_known_failures(case, cells)
                    record = despite_failures(probe, case, cells, self._samples)
                    record = record or ProbeRecord(case=case.position, case_id=case.id, cells=())
                    self._samples.add(record.replace(at=round(self._elapsed(), 3)))
                    done += 1

    def _note_known_failures(self, case: Case, cells: list[Cell]) -> None:
        """Those that the listing of a program has met."""
        for cell in cells if case.timing and case.timing.failures else ():
            if case.timing and (cause := case.timing.failures[cell.build]):
                self._samples.add(FailureRecord(case=case.position, case_id=case.id, cell=cell, cause=cause))

    def _make_up_for_lost_visits(self) -> None:
        """A damaged line does not say whose it was, so every case gets another round, whatever the budget."""
        working = [(case, self._samples[case].working_cells) for case in self._experiment.cases]
        self._round([entry for entry in working if entry[1]], lambda: math.inf, 1)

    def _rounds(self, is_wanted: Callable[[], bool]) -> OpenCases:
        """Returns the cases that are left open."""
        left = open_cases(self._experiment, self._samples, self._experiment.cases)
        while left and is_wanted() and (cases := self._affordable(left)):
            startup = sum(self._startup_seconds[group] for group in _by_group(cases))
            plain = sum(itertools.starmap(self._visitor.seconds, cases))
            effort = budget.round_effort(self._samples.last_round + 1, self._seconds_left(), startup, plain)
            if not self._round(cases, self._seconds_left, effort):
                break
            left = open_cases(self._experiment, self._samples, (case for case, _ in left))
        return left

    def _affordable(self, cases: OpenCases) -> OpenCases:
        costs = [self._visitor.seconds(case, cells, budget.LEAST_EFFORT) for case, cells in cases]
        is_untimed, left = [not self._rounds_of(*entry) for entry in cases], self._seconds_left()
        chosen = budget.affordable(costs, is_untimed, left)
        is_negligible = left < _NEGLIGIBLE_SHARE * (self._budget - self._spent_earlier)
        is_thin = left < sum(itertools.starmap(self._visitor.seconds, itertools.compress(cases, chosen)))
        if is_negligible and is_thin:
            chosen = [fits and has_no_time for fits, has_no_time in zip(chosen, is_untimed, strict=True)]
        return list(itertools.compress(cases, chosen))

    def _round(self, cases: OpenCases, seconds_left: Callable[[], float], effort: float) -> bool:
        """False if no visit fitted into it."""
        number, visitor, has_visited = self._samples.last_round + 1, self._visitor, False
        are_starts_free = number - self._earlier_rounds <= budget.ROUNDS_WITH_FREE_STARTS
        for group, members in _by_group(cases).items():
            visits = [(case, cells, share) for case, cells in members for share in visitor.split(case, cells, effort)]
            self._random.shuffle(visits)  # so that no case always follows the same one
            visits.sort(key=lambda visit: [probe.footprint for probe in visitor.probes(visit[0]) if probe.footprint])
            if members[0][0].matrix.keeps_its_order:
                visits.sort(key=lambda visit: visit[0].position)
            with self._executor.timing(group) as workers:
                for case, cells, share in visits:
                    self.on_progress(Position(number, len(cases), self._seconds_left()))
                    fitting = (
                        e for e in (share, budget.LEAST_EFFORT) if visitor.seconds(case, cells, e) <= seconds_left()
                    )
                    if (share := next(fitting, 0)) == 0:
                        continue
                    has_visited, visit = True, partial(visitor.visit, workers, number, share, are_starts_free)
                    if record := despite_failures(visit, case, cells, self._samples):
                        self._samples.add(record)
                self._startup_seconds[group] = workers.starting_seconds
        return has_visited


def _by_group(cases: OpenCases) -> dict[Group, OpenCases]:
    groups = defaultdict(list)
    for case, cells in cases:
        groups[Group.of(case)].append((case, cells))
    return groups
