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
from runner.measure.executor import Executor, Workers, despite_failures
from runner.measure.launcher import Group
from runner.measure.stopping import OpenCases, open_cases, undecided_share
from runner.measure.visit import Visitor
from runner.model.experiment import Experiment
from runner.model.records import EndRecord, ProbeRecord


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
        self._budget = experiment.options.budget_seconds or math.inf
        self._startup_seconds: dict[Group, float] = defaultdict(float)
        self.on_progress: Callable[[Position], None] = lambda position: None

    def run(self) -> None:
        experiment, samples = self._experiment, self._samples
        self._first_pass()
        if is_default := experiment.options.budget_seconds is None:
            allowances = sum(budget.case_allowance(case, self._visitor.probes(case)) for case in experiment.cases)
            startup = min((record.startup_seconds for record in samples.builds), default=0)
            self._budget = budget.default_budget(allowances, len(set(map(Group.of, experiment.cases))), startup)
        left = self._rounds(lambda: True)
        if left and is_default and undecided_share(experiment, samples) > budget.UNDECIDED_SHARE_TO_EXTEND:
            self._budget = budget.extended_budget(self._budget)
            left = self._rounds(lambda: undecided_share(experiment, samples) > budget.UNDECIDED_SHARE_TO_END)
        is_complete = not left and all(samples[case].probes is not None for case in experiment.cases)
        samples.add(EndRecord(reason="settled" if is_complete else "budget", budget_seconds=self._budget))

    def _elapsed(self) -> float:
        return self._executor.now() - self._started

    def _seconds_left(self) -> float:
        return self._budget - self._elapsed()

    def _start(self, group: Group, workers: Workers) -> None:
        before = self._elapsed()
        workers.start(range(len(self._experiment.builds)))
        self._startup_seconds[group] = self._elapsed() - before

    def _first_pass(self) -> None:
        waiting = [(c, self._experiment.cells(c)) for c in self._experiment.cases if self._samples[c].probes is None]
        done, began = 0, self._elapsed()
        for group, members in _by_group(waiting).items():
            if self._seconds_left() <= 0:
                return
            with self._executor.probing(group) as (workers, probe):
                self._start(group, workers)
                for case, cells in itertools.takewhile(lambda _: self._seconds_left() > 0, members):
                    left = len(waiting) - done
                    self.on_progress(Position(0, left, (self._elapsed() - began) * left / done if done else None))
                    record = despite_failures(probe, workers, case, cells, self._samples)
                    record = record or ProbeRecord(case=case.position, case_id=case.id, cells=())
                    self._samples.add(record.replace(at=round(self._elapsed(), 3)))
                    done += 1

    def _rounds(self, is_wanted: Callable[[], bool]) -> OpenCases:
        """Returns the cases that are left open."""
        left = open_cases(self._experiment, self._samples, self._experiment.cases)
        while left and is_wanted() and self._round(left):
            left = open_cases(self._experiment, self._samples, (case for case, _ in left))
        return left

    def _round(self, cases: OpenCases) -> bool:
        """False if the budget ended it."""
        number, groups, visitor = self._samples.last_round + 1, _by_group(cases), self._visitor
        startup = sum(self._startup_seconds[group] for group in groups)
        effort = budget.round_effort(number, self._seconds_left(), startup, sum(visitor.seconds(*c) for c in cases))
        for group, members in groups.items():
            if self._seconds_left() <= 1.2 * self._startup_seconds[group]:
                return False
            visits = [(case, cells, share) for case, cells in members for share in visitor.split(case, cells, effort)]
            self._random.shuffle(visits)  # so that no case always follows the same one
            with self._executor.timing(group) as workers:
                self._start(group, workers)
                for case, cells, share in visits:
                    self.on_progress(Position(number, len(cases), self._seconds_left()))
                    if self._seconds_left() < visitor.seconds(case, cells, share):
                        return False
                    visit = partial(visitor.visit, workers, number, share)
                    if record := despite_failures(visit, workers, case, cells, self._samples):
                        self._samples.add(record)
        return True


def _by_group(cases: OpenCases) -> dict[Group, OpenCases]:
    groups = defaultdict(list)
    for case, cells in cases:
        groups[Group.of(case)].append((case, cells))
    return groups
