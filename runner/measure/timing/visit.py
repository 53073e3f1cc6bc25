"""A visit: one setup of a case in each build, followed by its rounds and perhaps a stretch."""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from runner.analysis.rounds import block_noise
from runner.analysis.samples import Samples
from runner.analysis.verdict import Turns
from runner.measure.processes.pool import CellFailure, Process
from runner.measure.timing import plan
from runner.measure.timing.executor import Workers
from runner.measure.timing.plan import Series
from runner.measure.timing.planner import LATER_STRETCH, Planner
from runner.measure.timing.turns import Timings
from runner.model.experiment import Experiment
from runner.model.matrix import Case
from runner.model.records import Blocks, Cell, VisitRecord
from runner.worker.requests import TimeBlock

_LARGEST_PADDINGS = (512, 8192, 1 << 18)
# The chance that a lead-in gets one more call. With a fixed stride, every second call might never be timed.
_CHANCE_OF_A_SHIFT, _LONGEST_CALL_TO_SHIFT = 1 / 3, 0.002
_CYCLES_TO_SKIP_ONE = 12
# In so many blocks. A thread that wakes up once, as that of a progress bar does, is no part of the work.
_SIGNS_OF_COMPANY = 2
# A round goes on until the noise of its blocks averages out to about this, as after a burst of the machine's load.
_NOISE_OF_A_ROUND, _MOST_DOUBLINGS = 0.02, 4
# A visit with a costly setup has the rounds that are wanted, and more while they cost less than the setup.
_MOST_CHEAP_ROUNDS = 12
# One request for blocks is to take about this long. A series ends early once it has taken so many times its plan.
_SECONDS_FOR_A_REQUEST, _MOST_OVERRUN = 0.25, 4
# How far all rounds under one pair of parents are expected to be off: usually, where rounds share their processes,
# for calls of microseconds, and for unoptimised code. The last two follow the physical pages of torch's code.
_OFFSET, _OFFSET_OF_A_PROCESS, _OFFSET_OF_TINY_CALLS, _OFFSET_UNOPTIMISED = 0.008, 0.015, 0.015, 0.04
_TINY_CALL_SECONDS = 20e-6


class Visitor:
    def __init__(
        self, experiment: Experiment, samples: Samples, now: Callable[[], float], chance: random.Random
    ) -> None:
        self._experiment = experiment
        self._samples = samples
        self._now = now
        self._random = chance
        self.planner = Planner(experiment, samples)

    def visit(self, workers: Workers, case: Case, cells: list[Cell], rounds: int, stretches: int, **marks: Any) -> None:
        """As many of them as one setup is worth. `marks` are further fields of the records."""
        # One random order for the whole visit, so that each block lies between two of the other side.
        order = self._random.sample(cells, len(cells))
        first_calls = [cell for cell in order if case.variant(cell.variant).once]
        repeated = [cell for cell in order if cell not in first_calls]
        visit = _Visit(workers, case, marks, self._random.randrange(2**31))
        try:
            if first_calls:
                self._time_first_calls(visit, first_calls)
            if repeated and stretches and self.planner.may_pay_for_pages(case):
                self._time_repeated(visit, repeated, 0, stretches, Process.PLAIN)
                visit.seed = self._random.randrange(2**31)
                stretches = 0
            if repeated and (rounds or stretches):
                # What an earlier case has left unnoticed in a process is then in the rounds alone.
                self._time_repeated(visit, repeated, rounds, stretches, Process.NEW if stretches else Process.SHARED)
        except CellFailure:
            if not visit.is_running_at_once:
                raise
            # The sides may have met in a file, or have needed their memory at the same moment.
            self.planner.stop_sharing_the_cpu(case)

    def _time_first_calls(self, visit: "_Visit", cells: list[Cell]) -> None:
        self._set_up(visit, cells, Process.SHARED, once=True)
        series = self.planner.plan_first_calls(visit.case, cells)
        self._record(visit, series, self._run(visit, series, 1))

    def _time_repeated(self, visit: "_Visit", cells: list[Cell], rounds: int, stretches: int, process: Process) -> None:
        case = visit.case
        probes = self.planner.probes(case, cells)
        # A call's time can depend on how many came before it, so those with a state get equally many.
        settles = not any(probe.changes_state for probe in probes)
        calls = plan.warm_up_calls(probes)
        if max(probe.seconds for probe in probes) < _LONGEST_CALL_TO_SHIFT:  # the blocks may begin anywhere in a period
            calls += self._random.randrange(4)
        self._set_up(visit, cells, process, warm_up_calls=calls, settles=settles)
        costs = self.planner.costs(case, cells)
        if not costs.shares_a_setup:
            rounds, stretches = min(rounds, 1), min(stretches, 1)
        elif rounds:
            rounds = max(rounds, min(int(costs.setup / costs.round), _MOST_CHEAP_ROUNDS))
        visit.has_several_rounds = rounds > 1 or stretches > 1
        if rounds:
            self._time_round(visit, cells)
        # Before there are rounds enough for a verdict, since the run may end at any moment.
        for _ in range(stretches):
            self._time_stretch(visit, cells)
        for _ in range(rounds - 1):
            self._time_round(visit, cells)

    def _set_up(self, visit: "_Visit", cells: list[Cell], process: Process, **more: Any) -> None:
        workers = visit.workers
        began = self._now() - workers.starting_seconds
        workers.begin(visit.case, cells, process)
        visit.cells = cells
        changes = {probe.cell: probe.changes_process for probe in self.planner.probes(visit.case, cells)}
        prepared = [
            workers.prepare(visit.case, cell, padding(self._random), changes_process=changes[cell], **more)
            for cell in cells
        ]
        visit.are_alone = all(own.is_alone for own in prepared)
        seconds = self._now() - workers.starting_seconds - began
        self.planner.learn_setup(visit.case, cells, seconds)

    def _time_round(self, visit: "_Visit", cells: list[Cell]) -> None:
        series = self.planner.plan_round(visit.case, cells)
        # The first blocks of a new process still write to pages that it shares with its parent.
        skipped = 1 if series.cycles >= _CYCLES_TO_SKIP_ONE else 0
        timings = {cell: own[skipped:] for cell, own in self._run(visit, series, skipped + series.cycles).items()}
        for _ in range(_MOST_DOUBLINGS):
            cycles = len(timings[cells[0]])
            is_long = cycles * series.cycle_seconds > _SECONDS_FOR_A_REQUEST
            if is_long or self._noise_of(visit.case, timings) < _NOISE_OF_A_ROUND * math.sqrt(cycles):
                break
            for cell, more in self._run(visit, series, cycles).items():
                timings[cell] += more
        self.planner.learn_round(self._record(visit, series, timings))

    def _noise_of(self, case: Case, timings: Timings) -> float:
        """Of the noisiest row whose sides are of like speed. A large change needs less precision."""
        times = {cell: [timing.nanoseconds for timing in own] for cell, own in timings.items()}
        pairs = self.planner.close_pairs(case, [*timings])
        return max((block_noise(Turns(times[base], times[head], True)) for base, head in pairs), default=0)

    def _time_stretch(self, visit: "_Visit", cells: list[Cell]) -> None:
        series = self.planner.plan_stretch(visit.case, cells)
        if not series:
            return
        if not self.planner.has_a_stretch(visit.case, series.blocks):
            timings = self._run(visit, series, series.cycles)
            starts_over = self.planner.lacks_a_full_stretch(visit.case)
            record = self._record(visit, series, timings, is_stretch=True, starts_over=starts_over)
            self.planner.learn_first_stretch(record)
            return
        # A cost that is paid once is then over, and one with a period may fall anywhere.
        untimed = round(series.cycles * self._random.uniform(1, 1.5))
        if self.planner.must_be_unbroken(visit.case):
            series = plan.in_one_block(series, untimed, LATER_STRETCH * series.cycles)
            timings = self._run(visit, series, 1)
        else:
            self._run(visit, series, untimed)
            timings = self._run(visit, series, LATER_STRETCH * series.cycles)
        self._record(visit, series, timings, is_stretch=True)

    def _run(self, visit: "_Visit", series: Series, cycles: int) -> Timings:
        cells = [cell for cell in visit.cells if cell in series.blocks]
        timings: Timings = {cell: [] for cell in cells}
        step = max(math.ceil(_SECONDS_FOR_A_REQUEST / series.cycle_seconds), 2)
        limit = self._now() + _MOST_OVERRUN * max(cycles * series.cycle_seconds, _SECONDS_FOR_A_REQUEST)
        for done in range(0, cycles, step):
            planned = [self._cycle(visit, series, cells) for _ in range(min(step, cycles - done))]
            blocks = dict(zip(cells, zip(*planned, strict=True), strict=True))
            visit.is_running_at_once = series.shares_cpu
            if series.at_once:
                taken = visit.workers.time_at_once(blocks, series.at_once)
            else:
                taken = visit.workers.take_turns(blocks, visit.are_alone)
            visit.is_running_at_once = False
            for cell, own in taken.items():
                timings[cell] += own
            if self._now() > limit:
                break
        return timings

    def _cycle(self, visit: "_Visit", series: Series, cells: Sequence[Cell]) -> list[TimeBlock]:
        """All cells get the same draws, and new ones in each cycle."""
        seed = (visit.seed + visit.seeds_used) % 2**31
        visit.seeds_used += 1 + max(block.calls for block in series.blocks.values())
        shift = self._random.random() < _CHANCE_OF_A_SHIFT
        blocks = (series.blocks[cell] for cell in cells)
        return [replace(block, seed=seed, lead_in=block.lead_in and block.lead_in + shift) for block in blocks]

    def _record(self, visit: "_Visit", series: Series, timings: Timings, **kind: Any) -> VisitRecord:
        case = visit.case
        blocks = [
            Blocks(
                cell=cell,
                calls=series.blocks[cell].calls,
                nanoseconds=tuple(timing.nanoseconds for timing in own),
                throttled=Counter(timing.throttled_by for timing in own if timing.throttled_by),
                has_company=sum(timing.has_company for timing in own) >= _SIGNS_OF_COMPANY,
            )
            for cell, own in timings.items()
        ]
        record = VisitRecord(
            case=case.position,
            case_id=case.id,
            round=self._samples[case].last_round + 1,
            at=round(self._now(), 3),
            seed=visit.seed,
            blocks=tuple(blocks),
            parent_offset=self._parent_offset(visit, series),
            shares_processes=visit.has_several_rounds,
            at_once=series.shares_cpu,
            **kind,
            **visit.marks,
        )
        self._samples.add(record)
        return record

    def _parent_offset(self, visit: "_Visit", series: Series) -> float:
        for build in {cell.build for cell in visit.cells}:
            facts = self._samples.facts(build)
            if self._experiment.builds[build].is_unoptimised or (facts and facts.debug):
                return _OFFSET_UNOPTIMISED
        if any(probe.seconds < _TINY_CALL_SECONDS for probe in self.planner.probes(visit.case, visit.cells)):
            return _OFFSET_OF_TINY_CALLS
        return _OFFSET_OF_A_PROCESS if visit.has_several_rounds and not series.at_once else _OFFSET


@dataclass
class _Visit:
    workers: Workers
    case: Case
    marks: dict[str, Any]
    seed: int
    seeds_used: int = 0
    # Those that are set up, in the order of their turns.
    cells: list[Cell] = field(default_factory=list)
    are_alone: bool = False
    has_several_rounds: bool = False
    is_running_at_once: bool = False


def padding(chance: random.Random) -> list[int]:
    return [chance.randrange(1, largest) for largest in _LARGEST_PADDINGS]
