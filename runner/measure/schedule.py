"""The measuring loop: probe every case, then time rounds until all is settled or the budget ends."""

import contextlib
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, TypeVar

from runner.matrix.model import Case
from runner.measure import plan
from runner.measure.crew import CellFailure
from runner.measure.stage import Group, SandboxRestarted
from runner.stats.verdict import FIRST_LOOK, comparisons_in_doubt, judge
from runner.store.ledger import Ledger, cells_of, judged_pairs, pairs_across_builds, pairs_within_builds
from runner.store.records import Blocks, Cell, CellProbe, EndRecord, FailureRecord, ProbeRecord, Record, VisitRecord

Result = TypeVar("Result")
_LARGEST_PADDINGS = (512, 8192, 1 << 18)


class Workers(Protocol):
    """A process for each build. Any call may raise CellFailure or SandboxRestarted."""

    def start(self, builds: Sequence[int]) -> None:
        """Starts those that are not running."""

    def prepare(self, case: Case, cell: Cell, new_case: bool, padding: Sequence[int], warm_up_calls: int) -> None: ...

    def time(self, cell: Cell, calls: int, lead_in: int, generators: Sequence[str], seed: int) -> int: ...


class Bench(Protocol):
    """The machine, or in tests a simulation of one."""

    def now(self) -> float: ...

    def probing(
        self, group: Group
    ) -> AbstractContextManager[tuple[Workers, Callable[[Case, list[Cell]], ProbeRecord]]]: ...

    def timing(self, group: Group) -> AbstractContextManager[Workers]: ...


@dataclass(frozen=True)
class Goal:
    builds: int
    threshold_percent: float
    # In the whole report, which false alarms are controlled over.
    comparisons: int
    budget_seconds: float | None = None
    min_rounds: int = 0
    flushes_cache: bool = False


class Scheduler:
    def __init__(
        self,
        cases: Sequence[Case],
        goal: Goal,
        bench: Bench,
        ledger: Ledger,
        store: Callable[[Record], None],
        show: Callable[[str, float | None], None] = lambda detail, seconds_left: None,
        seed: int | None = None,
    ) -> None:
        self._cases, self._goal, self._bench, self._ledger = cases, goal, bench, ledger
        self._store, self._show = store, show
        self._random = random.Random(seed)
        self._started = bench.now() - ledger.seconds
        self._budget = goal.budget_seconds or math.inf
        self._startup_seconds: dict[Group, float] = {}
        self._setup_seconds: dict[int, float] = {}

    def run(self) -> None:
        self._probe_all()
        if self._goal.budget_seconds is None:
            self._budget = self._default_budget()
        open_cases = self._run_rounds(lambda: True)
        if (
            open_cases
            and self._goal.budget_seconds is None
            and self._undecided_share() > plan.UNDECIDED_SHARE_TO_EXTEND
        ):
            self._budget = plan.extended_budget(self._budget)
            open_cases = self._run_rounds(lambda: self._undecided_share() > plan.UNDECIDED_SHARE_TO_END)
        is_complete = not open_cases and all(self._ledger.cases[c.index].probes is not None for c in self._cases)
        self._record(EndRecord(reason="settled" if is_complete else "budget", budget_seconds=self._budget))

    def _run_rounds(self, is_wanted: Callable[[], bool]) -> list[tuple[Case, list[Cell]]]:
        """Returns the cases that are left open."""
        open_cases = self._still_open(self._cases)
        while open_cases and is_wanted() and self._run_round(open_cases):
            open_cases = self._still_open([case for case, _ in open_cases])
        return open_cases

    def _in_doubt(self) -> int:
        values = self._ledger.judged_values(self._cases, self._goal.builds)
        return comparisons_in_doubt(values, self._goal.threshold_percent, self._goal.comparisons)

    def _undecided_share(self) -> float:
        """Of the rows that the run was started for."""
        goal, in_doubt = self._goal, self._in_doubt()
        pairs_of = pairs_across_builds if goal.builds > 1 else pairs_within_builds
        rows = (
            self._ledger.cases[c.index].round_values(*pair) for c in self._cases for pair in pairs_of(c, goal.builds)
        )
        verdicts = [judge(values, goal.threshold_percent, in_doubt).verdict for values in rows if values]
        return verdicts.count("inconclusive") / max(len(verdicts), 1)

    @property
    def _elapsed(self) -> float:
        return self._bench.now() - self._started

    @property
    def _seconds_left(self) -> float:
        return self._budget - self._elapsed

    def _record(self, record: Record) -> None:
        self._store(record)
        self._ledger.add(record)

    def _probe_all(self) -> None:
        waiting = [case for case in self._cases if self._ledger.cases[case.index].probes is None]
        done, began = 0, self._elapsed
        for group, cases in _by_group(waiting, Group.of).items():
            if self._seconds_left <= 0:
                return
            with self._bench.probing(group) as (workers, probe):
                self._start(group, workers)
                for case in cases:
                    if self._seconds_left <= 0:
                        return
                    estimate = (self._elapsed - began) * (len(waiting) - done) / done if done else None
                    self._show(f"checking outputs, case {done + 1} of {len(waiting)}", estimate)
                    record = self._attempt(workers, case, cells_of(case, self._goal.builds), probe)
                    record = record or ProbeRecord(case=case.index, cells=())
                    self._record(record.model_copy(update={"at": round(self._elapsed, 3)}))
                    done += 1

    def _start(self, group: Group, workers: Workers) -> None:
        before = self._bench.now()
        workers.start(range(self._goal.builds))
        self._startup_seconds[group] = self._bench.now() - before

    def _attempt(
        self, workers: Workers, case: Case, cells: list[Cell], step: Callable[[Case, list[Cell]], Result]
    ) -> Result | None:
        """Carries out a step, leaving out each cell that fails until the rest get through."""
        failures = self._ledger.cases[case.index].failures
        while working := [cell for cell in cells if cell not in failures]:
            try:
                with contextlib.suppress(SandboxRestarted):
                    workers.start(sorted({cell.build for cell in working}))
                    return step(case, working)
            except CellFailure as failure:
                self._record(FailureRecord(case=case.index, cell=failure.cell, cause=failure.cause))
        return None

    def _default_budget(self) -> float:
        groups = {Group.of(case) for case in self._cases}
        startup = min((record.startup_seconds for record in self._ledger.builds), default=0)
        cases = sum(plan.case_allowance(case, self._probes(case)) for case in self._cases)
        compiling = sum(probe.compile_seconds or 0 for case in self._cases for probe in self._probes(case))
        return plan.default_budget(cases + compiling, len(groups), startup)

    def _probes(self, case: Case, cells: Sequence[Cell] | None = None) -> list[CellProbe]:
        """With the times of the last visit, so that one unlucky first guess does not shape every round."""
        entry = self._ledger.cases[case.index]
        last = entry.visits[-1][1] if entry.visits else {}
        return [
            # Seeding and flushing take time too, which only the probe has seen.
            probe.model_copy(update={"seconds": statistics.median(last[cell])})
            if cell in last and not probe.generators and not self._goal.flushes_cache
            else probe
            for cell, probe in (entry.probes or {}).items()
            if cells is None or cell in cells
        ]

    def _still_open(self, cases: Sequence[Case]) -> list[tuple[Case, list[Cell]]]:
        in_doubt = self._in_doubt()
        return [(case, cells) for case in cases if (cells := self._open_cells(case, in_doubt))]

    def _open_cells(self, case: Case, in_doubt: int) -> list[Cell]:
        entry, goal = self._ledger.cases[case.index], self._goal
        working = [cell for cell in entry.probes or () if cell not in entry.failures]
        wanted = {cell for cell in working if entry.rounds(cell) < max(FIRST_LOOK, goal.min_rounds)}
        for base, head in judged_pairs(case, goal.builds):
            if base in working and head in working:
                values = entry.round_values(base, head)
                if not judge(values, goal.threshold_percent, in_doubt).is_settled:
                    wanted |= {base, head}
        return [cell for cell in working if cell in wanted]

    def _run_round(self, open_cases: list[tuple[Case, list[Cell]]]) -> bool:
        """False if the budget ended it."""
        number = self._ledger.last_round + 1
        groups = _by_group(open_cases, lambda entry: Group.of(entry[0]))
        startup = sum(self._startup_seconds.get(group, 0) for group in groups)
        plain_seconds = sum(self._visit_seconds(case, cells) for case, cells in open_cases)
        effort = plan.round_effort(number, self._seconds_left, startup, plain_seconds)
        for group, members in groups.items():
            if self._seconds_left <= 1.2 * self._startup_seconds.get(group, 0):
                return False
            visits = [visit for case, cells in members for visit in self._visits(case, cells, effort)]
            # A new order each round, so that no case always follows the same one.
            self._random.shuffle(visits)
            with self._bench.timing(group) as workers:
                self._start(group, workers)
                for case, cells, share in visits:
                    detail = f"round {number}, {len(open_cases)} of {len(self._cases)} cases open"
                    self._show(detail, self._seconds_left)
                    if self._seconds_left < self._visit_seconds(case, cells, share):
                        return False
                    if record := self._attempt(workers, case, cells, self._visitor(workers, number, share)):
                        self._record(record)
        return True

    def _visit_seconds(self, case: Case, cells: list[Cell], effort: float = 1) -> float:
        visit = plan.plan_visit(self._probes(case, cells))
        return self._setup_cost(case, cells) + visit.cycles_for(effort) * visit.cycle_seconds

    def _setup_cost(self, case: Case, cells: list[Cell]) -> float:
        return self._setup_seconds.get(case.index) or plan.setup_seconds(self._probes(case, cells))

    def _visits(self, case: Case, cells: list[Cell], effort: float) -> Iterator[tuple[Case, list[Cell], float]]:
        """Several visits where the setup is cheap, since each lays the data out anew. Else one long one."""
        setups_per_visit = self._setup_cost(case, cells) / plan.plan_visit(self._probes(case, cells)).seconds
        if setups_per_visit > 1:
            yield case, cells, effort * min(setups_per_visit, 16) ** 0.5
            return
        visits = max(1, round(effort**0.5))
        for _ in range(visits):
            yield case, cells, effort / visits

    def _visitor(self, workers: Workers, number: int, effort: float) -> Callable[[Case, list[Cell]], VisitRecord]:
        def visit(case: Case, cells: list[Cell]) -> VisitRecord:
            visit_plan = plan.plan_visit(self._probes(case, cells))
            seed = self._random.randrange(2**31)
            times: dict[Cell, list[int]] = defaultdict(list)
            # One random order for the whole visit, so that each block lies between two of the other side.
            order = self._random.sample(cells, len(cells))
            self._set_up(workers, case, order, visit_plan)
            for cycle in range(visit_plan.cycles_for(effort)):
                for cell in order:
                    calls = visit_plan.calls[cell]
                    lead_in, generators = visit_plan.lead_in[cell], visit_plan.generators[cell]
                    times[cell].append(workers.time(cell, calls, lead_in, generators, seed + cycle * calls))
            blocks = [Blocks(cell=c, calls=visit_plan.calls[c], nanoseconds=tuple(times[c])) for c in order]
            return VisitRecord(
                case=case.index, round=number, at=round(self._elapsed, 3), seed=seed, blocks=tuple(blocks)
            )

        return visit

    def _set_up(self, workers: Workers, case: Case, order: list[Cell], visit_plan: plan.VisitPlan) -> None:
        before = self._bench.now()
        begun: set[int] = set()
        for cell in order:
            padding = [self._random.randrange(1, largest) for largest in _LARGEST_PADDINGS]
            workers.prepare(case, cell, cell.build not in begun, padding, visit_plan.warm_up[cell])
            begun.add(cell.build)
        self._setup_seconds[case.index] = self._bench.now() - before


def _by_group(items: Sequence[Result], group_of: Callable[[Result], Group]) -> dict[Group, list[Result]]:
    groups = defaultdict(list)
    for item in items:
        groups[group_of(item)].append(item)
    return groups
