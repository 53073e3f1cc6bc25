"""The order of a run: the first pass over every case, and then visits until all is settled or the deadline is near."""

import contextlib
import logging
import math
import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from runner.analysis.samples import Samples
from runner.measure.attempts import RetryAlone, probe_skipping_failed_cells, run_skipping_failed_cells
from runner.measure.processes.launcher import Group
from runner.measure.timing.deadline import Deadline
from runner.measure.timing.executor import Executor, Workers
from runner.measure.timing.goals import Rank
from runner.measure.timing.needs import Need, Needs
from runner.measure.timing.visit import Visitor
from runner.model.experiment import Experiment
from runner.model.matrix import Case
from runner.model.records import Cell, EndRecord, ResumeRecord

_log = logging.getLogger(__name__)
# Of the time left. Cases that are checked but never timed would tell the reader little.
_SHARE_FOR_THE_FIRST_PASS = 2 / 3
# Once outputs differ, no interval is made narrower than this.
_COARSE_MARGIN = math.log(1.1)
_MOST_FRUITLESS_VISITS = 2
_TIMING_FOR_A_START = 4
_Step = Callable[[Workers, Case, bool], None]


class Position(NamedTuple):
    """How far a run has come."""

    is_timing: bool
    cases_left: int
    seconds_left: float | None


class Scheduler:
    """`began` is the executor's time at which this sitting's wait began."""

    def __init__(
        self,
        experiment: Experiment,
        executor: Executor,
        samples: Samples,
        seed: int | None = None,
        began: float | None = None,
    ) -> None:
        self._experiment = experiment
        self._executor = executor
        self._samples = samples
        self._random = random.Random(seed)
        self._deadline = Deadline(experiment, executor, samples, executor.now() if began is None else began)
        self._elapsed = self._deadline.elapsed
        self._visitor = Visitor(experiment, samples, self._elapsed, self._random)
        self._needs = Needs(experiment, samples, self._visitor.planner)
        # The group whose parents are running, and their number.
        self._group: Group | None = None
        self._parent = samples.last_parent
        self._timed_under_these_parents = 0.0
        self._open = [case for case in experiment.cases if self._is_probed(case)]
        # By the cases' ids.
        self._fruitless = Counter[str]()
        # The ids of the cases that are measured with no other beside them.
        self._alone: set[str] = set()
        self._probing_seconds: list[float] = []
        # Whether small changes are worth measuring although some outputs differ.
        self.always_refines = experiment.options.allow_output_changes or bool(samples.granted_seconds)
        self.on_progress: Callable[[Position], None] = lambda position: None
        self.on_settled: Callable[[Sequence[Case]], None] = lambda cases: None

    def run(self) -> None:
        waiting = deque(case for case in self._experiment.cases if not self._is_probed(case))
        while True:
            before = len(waiting)
            self._first_pass(waiting)
            self._deadline.uncharged_seconds = self._elapsed()
            self._make_up_for_lost_visits()
            left = self._time_all()
            if len(waiting) in (0, before) or self._deadline.seconds_to_the_cap() <= 0:
                break
        self._end([need for need in left if need.goal.rank < Rank.PRECISION], len(waiting))

    def _is_probed(self, case: Case) -> bool:
        return self._samples[case].is_probed(self._experiment.cells(case))

    def _first_pass(self, waiting: deque[Case]) -> None:
        """Leaves in `waiting` what it does not reach."""
        end = self._elapsed() + _SHARE_FOR_THE_FIRST_PASS * self._deadline.seconds_to_the_cap()

        def check(workers: Workers, case: Case, is_alone: bool) -> None:
            usual = sum(self._probing_seconds) / len(self._probing_seconds) if self._probing_seconds else None
            self.on_progress(Position(False, len(waiting), usual and usual * len(waiting)))
            began = self._elapsed() - workers.starting_seconds
            cells = self._experiment.cells(case)
            record = probe_skipping_failed_cells(workers.probe, case, cells, self._samples, is_alone)
            self._samples.add(record.replace(at=round(self._elapsed(), 3)))
            self._probing_seconds.append(self._elapsed() - workers.starting_seconds - began)
            waiting.remove(case)
            self._open.append(case)

        for group in dict.fromkeys(map(Group.of, list(waiting))):
            queue = deque(case for case in waiting if Group.of(case) == group)
            lanes = self._executor.probing_lanes(queue)
            while queue and self._elapsed() < end:
                # Under a cap each case has a limit of its own, since one that hangs must leave time for the others.
                batch = [queue.popleft() for _ in range(min(len(queue), lanes) if math.isfinite(end) else len(queue))]
                has_rivals = len(waiting) > 1 or bool(self._open)
                self._use(group)
                seconds = self._deadline.seconds_to_the_cap() / (2 if has_rivals else 1)
                self._for_each(batch, check, lanes, seconds, for_timing=False)
                for case in (case for case in batch if case in waiting):
                    waiting.remove(case)
                    waiting.append(case)

    def _make_up_for_lost_visits(self) -> None:
        """A damaged line does not say whose it was, so every case gets another round, whatever the budget."""
        if not self._samples.lost_lines:
            return

        def visit(workers: Workers, case: Case, is_alone: bool) -> None:
            self._visit(workers, case, self._samples[case].working_cells, 1, 0, is_alone)

        for group in dict.fromkeys(map(Group.of, self._open)):
            self._use(group)
            cases = [case for case in self._open if Group.of(case) == group]
            self._for_each(cases, visit, 1, math.inf)
        self._samples.add(ResumeRecord(replaced_lines=tuple(self._samples.lost_lines)))

    def _time_all(self) -> list[Need]:
        """Returns what is left open."""
        while True:
            needs = self._open_needs()
            chosen = self._affordable(needs)
            if not chosen:
                return needs
            due = [need for need in chosen if Group.of(need.case) == self._group and (need.rounds or need.stretches)]
            if due and not self._have_parents_paid_off():
                self._visit_all(due, chosen)
            else:
                group = self._next_group(chosen)
                self._use(group, anew=True)
                sharing = {need.case.id for need in chosen if Group.of(need.case) == group}
                for case_id in sharing:
                    self._deadline.spent[case_id] += self._deadline.seconds_to_start(group) / len(sharing)

    def _have_parents_paid_off(self) -> bool:
        """New ones then cost little beside the timing, and spread the rounds evenly."""
        assert self._group
        return 0 < _TIMING_FOR_A_START * self._deadline.seconds_to_start(self._group) < self._timed_under_these_parents

    def _open_needs(self) -> list[Need]:
        reopened = self._visitor.planner.uncover(self._open)
        self._open = list({case.id: case for case in (*self._open, *reopened)}.values())
        groups = set(map(Group.of, self._open))
        parents = {group: self._parent + (group != self._group) for group in groups}
        needs = self._needs.of(self._open, parents, {group: self._deadline.seconds_to_start(group) for group in groups})
        self._deadline.learn(needs)
        still_open = {need.case.id for need in needs}
        self.on_settled([case for case in self._open if case.id not in still_open])
        self._open = [case for case in self._open if case.id in still_open]
        return needs

    def _affordable(self, needs: Sequence[Need]) -> list[Need]:
        wanted = [need for need in needs if self._is_wanted(need)]
        chosen = self._deadline.affordable(wanted)
        # A single time is better than none.
        untimed = (need for need in wanted if not all(map(self._samples[need.case].rounds, need.cells)))
        return chosen or [need._replace(rounds=1) for need in untimed if self._fits_once(need)]

    def _fits_once(self, need: Need) -> bool:
        costs = self._visitor.planner.costs(need.case, need.cells)
        return costs.setup + costs.round <= self._deadline.seconds_for_evidence()

    def _is_wanted(self, need: Need) -> bool:
        is_idle = self._samples.has_other_outputs and not self.always_refines and need.goal.margin < _COARSE_MARGIN
        return not is_idle and self._fruitless[need.case.id] < _MOST_FRUITLESS_VISITS

    def _next_group(self, chosen: Sequence[Need]) -> Group:
        """The groups get their parents in turn."""
        groups = list(dict.fromkeys(map(Group.of, self._experiment.cases)))
        first = groups.index(self._group) + 1 if self._group else 0
        wanted = {Group.of(need.case) for need in chosen}
        return next(group for group in (*groups[first:], *groups[:first]) if group in wanted)

    def _use(self, group: Group, anew: bool = False) -> None:
        if anew or group != self._group:
            self._executor.end_parents()
            self._group = group
            self._parent += 1
            self._timed_under_these_parents = 0.0
            _log.info("Parents %d start, for %d threads.", self._parent, group.threads)

    def _visit_all(self, due: Sequence[Need], chosen: Sequence[Need]) -> None:
        by_case = defaultdict[str, list[Need]](list)
        for need in due:
            by_case[need.case.id].append(need)
            _log.info(
                "Case %d needs %s: about %.1f s, with %d rounds and %d stretches now.",
                *(need.case.position + 1, need.goal.rank.name.lower(), need.seconds, need.rounds, need.stretches),
            )
        cases = [needs[0].case for needs in by_case.values()]
        self._random.shuffle(cases)  # so that no case always follows the same one
        if cases[0].matrix.keeps_its_order:
            cases.sort(key=lambda case: case.position)
        likely = sum(need.likely_seconds for need in chosen) / self._executor.lanes
        seconds_left = max(min(likely, self._deadline.seconds_left()), 0)
        self.on_progress(Position(True, len({need.case.id for need in chosen}), seconds_left))

        def visit(workers: Workers, case: Case, is_alone: bool) -> None:
            needs = by_case[case.id]
            cells = list(dict.fromkeys(cell for need in needs for cell in need.cells))
            rounds, stretches = max(need.rounds for need in needs), max(need.stretches for need in needs)
            self._visit(workers, case, cells, rounds, stretches, is_alone)

        self._for_each(cases, visit, self._executor.lanes, self._deadline.seconds_to_the_cap())

    def _visit(
        self, workers: Workers, case: Case, cells: list[Cell], rounds: int, stretches: int, is_alone: bool
    ) -> None:
        entry = self._samples[case]
        began, starting = self._elapsed(), workers.starting_seconds
        last_round, failures = entry.last_round, len(entry.failures)
        marks: dict[str, Any] = {"parent": self._parent, "jobs": 1 if is_alone else self._executor.lanes}
        step = partial(self._visitor.visit, workers, case, rounds=rounds, stretches=stretches, **marks)
        run_skipping_failed_cells(step, case, cells, self._samples, is_alone)
        spent = self._elapsed() - began - (workers.starting_seconds - starting)
        self._deadline.spent[case.id] += spent
        self._timed_under_these_parents += spent / self._executor.lanes
        if len(entry.failures) > failures:
            self._deadline.uncharged_seconds += spent
        elif entry.last_round == last_round:
            self._fruitless[case.id] += 1

    def _for_each(
        self, cases: Sequence[Case], step: _Step, most_lanes: int, seconds: float, for_timing: bool = True
    ) -> None:
        """In all lanes, and then in one for the cases that need the machine to themselves."""
        group = Group.of(cases[0])

        def work(queue: deque[Case], workers: Workers, is_alone: bool) -> None:
            if for_timing:  # each round has processes of its own, and none that a check has left a trace in
                workers.end_forks()
            while case := _next_of(queue):
                try:
                    step(workers, case, is_alone)
                except RetryAlone:
                    self._alone.add(case.id)
                self._deadline.starting_seconds[group] = workers.starting_seconds

        with self._executor.until(self._executor.now() + seconds):
            queue = deque(case for case in cases if case.id not in self._alone)
            lanes = [self._executor.workers(group, lane, for_timing) for lane in range(min(most_lanes, len(queue)))]
            if lanes:
                self._executor.side_by_side([partial(work, queue, workers, len(lanes) == 1) for workers in lanes])
            work(
                deque(case for case in cases if case.id in self._alone),
                self._executor.workers(group, 0, for_timing),
                True,
            )

    def _end(self, left: Sequence[Need], unreached: int) -> None:
        reason: Literal["settled", "budget", "outputs"] = "settled"
        if unreached or any(map(self._is_wanted, left)):
            reason = "budget"
        elif left:
            reason = "outputs"
        wanted = self._deadline.wanted_seconds(left, unreached, self._probing_seconds)
        seconds = round(wanted, 3) if left or unreached else None
        _log.info("The run ends after %.0f s, with %d rows open.", self._elapsed(), len(left))
        granted = round(self._deadline.time(), 3)
        self._samples.add(EndRecord(reason=reason, budget_seconds=granted, wanted_seconds=seconds))


def _next_of(queue: deque[Case]) -> Case | None:
    """In one step, since other lanes take from it too."""
    with contextlib.suppress(IndexError):
        return queue.popleft()
    return None
