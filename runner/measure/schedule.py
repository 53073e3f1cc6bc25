"""The order of a run: the first pass over every case, then rounds until all is settled or the budget ends."""

import contextlib
import itertools
import math
import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from runner.analysis.samples import Samples
from runner.measure import budget, jobs
from runner.measure.attempts import NeedsTheMachine, despite_failures, note_known_failures
from runner.measure.executor import Executor, Upcoming
from runner.measure.launcher import Group
from runner.measure.stopping import OpenCases, may_hide_a_slowdown, open_cases, undecided_rows
from runner.measure.visit import Visitor
from runner.model.experiment import Experiment
from runner.model.matrix import Case
from runner.model.records import Cell, EndRecord, ProbeRecord, ResumeRecord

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
        self._visitor = Visitor(samples, self._elapsed, self._random, experiment.options)
        self._budget = samples.granted_seconds or experiment.options.budget_seconds or math.inf
        self._earlier_rounds, self._spent_earlier = samples.last_round, samples.spent_seconds
        self._startup_seconds: dict[Group, float] = defaultdict(float)
        # The ids of the cases that are measured with no other beside them.
        self._alone: set[str] = set()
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
        left = self._rounds(lambda left: not (is_default and self._has_enough(left)))
        if left and is_default and self._may_extend():
            self._budget *= budget.EXTENSION_FACTOR
            left = self._rounds(lambda left: self._may_extend())
        wanted = round(sum(self._seconds_wanted(*entry) for entry in left), 3) if left else None
        samples.add(
            EndRecord(reason="budget" if left else "settled", budget_seconds=self._budget, wanted_seconds=wanted)
        )

    def _elapsed(self) -> float:
        return self._executor.now() - self._started

    def _seconds_left(self) -> float:
        return self._budget - self._samples.spent_seconds

    def _has_enough(self, left: OpenCases) -> bool:
        return (
            self._samples.spent_seconds >= budget.LEAST_SHARE_TO_SPEND * self._budget
            and min(itertools.starmap(self._rounds_of, left)) >= budget.LEAST_ROUNDS_TO_GIVE_UP
            and budget.is_decided_enough_to_end(*undecided_rows(self._experiment, self._samples), self._is_long())
            and not may_hide_a_slowdown(self._experiment, self._samples)
        )

    def _may_extend(self) -> bool:
        if self._is_long():
            return False
        has_many_undecided = budget.is_worth_extending(*undecided_rows(self._experiment, self._samples))
        return has_many_undecided or may_hide_a_slowdown(self._experiment, self._samples)

    def _is_long(self) -> bool:
        return self._elapsed() >= budget.LONG_RUN_SECONDS

    def _rounds_of(self, case: Case, cells: list[Cell]) -> int:
        return min(map(self._samples[case].rounds, cells))

    def _seconds_wanted(self, case: Case, cells: list[Cell]) -> float:
        """For the rounds that a verdict usually needs, or else for twice what the case has had."""
        rounds, spent = self._rounds_of(case, cells), self._samples[case].spent_seconds
        return max((budget.ROUNDS_TO_AFFORD - rounds) * self._visitor.seconds(case, cells), spent)

    def _first_pass(self) -> None:
        cases = [(case, self._experiment.cells(case)) for case in self._experiment.cases]
        waiting = [(case, cells) for case, cells in cases if not self._samples[case].is_probed(cells)]
        groups, done, began = _by_group(waiting), itertools.count(), self._elapsed()

        def take_shift(group: Group, queue: deque[tuple[Case, list[Cell]]], lane: int, is_alone: bool) -> None:
            # With one lane the spare CPU is idle, and can start the processes of a round.
            upcoming = self._upcoming(waiting) if is_alone and group == Group.of(waiting[-1][0]) else None
            with self._executor.probing(group, lane, upcoming) as probe:
                while entry := _next_of(queue):
                    (case, cells), ahead = entry, min(next(done), len(waiting) - 1)
                    left = len(waiting) - ahead
                    self.on_progress(Position(0, left, (self._elapsed() - began) * left / ahead if ahead else None))
                    note_known_failures(case, cells, self._samples)
                    with self._noting_who_needs_the_machine(case):
                        record = despite_failures(probe, case, cells, self._samples, is_alone)
                        record = record or ProbeRecord(case=case.position, case_id=case.id, cells=())
                        self._samples.add(record.replace(at=round(self._elapsed(), 3)))

        for group, members in groups.items():
            lanes = max(1, min(self._executor.probing_lanes(group), len(members) // jobs.CASES_PER_LANE))
            queue = deque(members)
            self._executor.side_by_side([partial(take_shift, group, queue, lane, lanes == 1) for lane in range(lanes)])
            if queue := deque(entry for entry in members if entry[0].id in self._alone):
                take_shift(group, queue, 0, True)

    @contextlib.contextmanager
    def _noting_who_needs_the_machine(self, case: Case) -> Iterator[None]:
        try:
            yield
        except NeedsTheMachine:
            self._alone.add(case.id)

    def _upcoming(self, cases: OpenCases) -> Upcoming:
        case, cells = cases[0]
        return Upcoming(case, cells, {probe.cell: probe.footprint for probe in self._visitor.probes(case, cells)})

    def _make_up_for_lost_visits(self) -> None:
        """A damaged line does not say whose it was, so every case gets another round, whatever the budget."""
        working = [(case, self._samples[case].working_cells) for case in self._experiment.cases]
        self._round([entry for entry in working if entry[1]], lambda: math.inf, 1, 1)

    def _rounds(self, is_wanted: Callable[[OpenCases], bool]) -> OpenCases:
        """Returns the cases that are left open."""
        left = open_cases(self._experiment, self._samples, self._experiment.cases)
        while left and is_wanted(left) and (cases := self._due(self._affordable(left))):
            groups, executor, seconds_left = _by_group(cases), self._executor, self._seconds_left()
            plain = sum(itertools.starmap(self._visitor.seconds, cases))
            rounds = jobs.rounds_at_a_time(len(cases), executor.lanes) if seconds_left > 2 * plain else 1
            lanes = min(executor.lanes / rounds, len(cases))
            waited = lanes * sum(self._startup_seconds[group] for group in groups)
            effort = budget.round_effort(self._samples.last_round + 1, seconds_left, waited, plain)
            if not self._round(cases, self._seconds_left, min(effort, max(seconds_left / plain / rounds, 1)), rounds):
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

    def _due(self, cases: OpenCases) -> OpenCases:
        if not cases:
            return cases
        last_rounds = (max((number for number, _ in self._samples[case].visits), default=0) for case, _ in cases)
        sitting_out = budget.sitting_out(
            list(itertools.starmap(self._visitor.seconds, cases)),
            list(itertools.starmap(self._rounds_of, cases)),
            [self._samples.last_round - number for number in last_rounds],
        )
        return [entry for entry, sits_out in zip(cases, sitting_out, strict=True) if not sits_out]

    def _round(self, cases: OpenCases, seconds_left: Callable[[], float], effort: float, rounds: int) -> bool:
        """Or several at once. False if no visit fitted in."""
        first, groups, visited = self._samples.last_round + 1, list(_by_group(cases).values()), list[Case]()

        def take_shift(members: OpenCases, number: int, lane: int, lanes: int) -> None:
            group = Group.of(members[0][0])
            are_starts_free = number - self._earlier_rounds <= budget.ROUNDS_WITH_FREE_STARTS
            with self._executor.timing(group, lane) as workers:
                for case, cells, share in self._in_order(members, effort):
                    self.on_progress(Position(first + rounds - 1, len(cases), self._seconds_left() / lanes))
                    efforts = (share, budget.LEAST_EFFORT)
                    share = next((e for e in efforts if self._visitor.seconds(case, cells, e) <= seconds_left()), 0)
                    if not share or (lanes > 1 and case.id in self._alone):
                        continue
                    visited.append(case)
                    visit = partial(self._visitor.visit, workers, number, share, are_starts_free)
                    with self._noting_who_needs_the_machine(case):
                        if record := despite_failures(visit, case, cells, self._samples, lanes == 1):
                            self._samples.add(record.replace(jobs=lanes) if lanes > 1 else record)
                self._startup_seconds[group] = workers.starting_seconds

        for members in groups:
            lengths = list(itertools.starmap(self._visitor.seconds, members))
            shifts = jobs.shifts_for(lengths, self._executor.lanes, rounds)
            self._executor.side_by_side(
                [
                    partial(take_shift, [members[at] for at in own], first + later, lane, len(shifts))
                    for lane, (later, own) in enumerate(shifts)
                ]
            )
            if len(shifts) > 1 and (alone := [entry for entry in members if entry[0].id in self._alone]):
                for number in range(first, first + rounds):
                    take_shift(alone, number, 0, 1)
        return bool(visited)

    def _in_order(self, members: OpenCases, effort: float) -> list[tuple[Case, list[Cell], float]]:
        """The visits of one shift, each with its effort."""
        visitor = self._visitor
        visits = [(case, cells, share) for case, cells in members for share in visitor.split(case, cells, effort)]
        self._random.shuffle(visits)  # so that no case always follows the same one
        visits.sort(key=lambda visit: [probe.footprint for probe in visitor.probes(visit[0]) if probe.footprint])
        if members[0][0].matrix.keeps_its_order:
            visits.sort(key=lambda visit: visit[0].position)
        return visits


def _next_of(queue: deque[tuple[Case, list[Cell]]]) -> tuple[Case, list[Cell]] | None:
    """In one step, since other lanes take from it too."""
    with contextlib.suppress(IndexError):
        return queue.popleft()
    return None


def _by_group(cases: OpenCases) -> dict[Group, OpenCases]:
    groups = defaultdict(list)
    for case, cells in cases:
        groups[Group.of(case)].append((case, cells))
    return groups
