"""A machine whose true timings are known, behind the real scheduler."""

import contextlib
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

from runner.analysis.samples import Samples
from runner.cases.expand import expand
from runner.cases.matrix_file.grid import read_grid
from runner.environments.host import this_machine
from runner.environments.replies import Prepared
from runner.measure.processes.pool import CellFailure
from runner.measure.timing.schedule import Scheduler
from runner.model.build import Build
from runner.model.experiment import FORMAT_1_METRICS, Experiment, Machine, Options
from runner.model.facts import BuildFacts
from runner.model.records import BuildRecord, CellProbe, OutputCheck, ProbeRecord
from runner.store import journal
from runner.store.folder import RunFolder
from runner.workflows.publish import publish

CONFIG = "PyTorch built with:\n  - GCC 9.3\n  - OpenMP 201511\n  - CPU capability usage: AVX2\n  - BLAS_INFO=mkl,\n"


@dataclass(frozen=True)
class Noise:
    block: float = 0.01
    # Of each process, for each case.
    offset: float = 0.005
    # Of each parent, for each case.
    parent_offset: float = 0
    # The share of processes that are 4% slower for as long as they live.
    slow_processes: float = 0
    drift: float = 0
    bursts: bool = False
    heavy_tails: bool = False
    # What the first call after the other side's turn costs more, in calls.
    cold_start: float = 0
    # The factor by which the probe overestimates the head's time.
    bad_probe: float = 1
    # The seconds that a block takes beyond its calls, such as the wait for a GPU.
    wait: float = 0


@dataclass(frozen=True)
class Work:
    """A statement with more to it than one time."""

    # From the number of a call since the setup, and a generator for its draws, to its seconds.
    call: Callable
    setup_seconds: float = 0.002
    compile_seconds: float = 0
    draws: bool = False
    changes_state: bool = False
    # Whether it keeps the CPU busy, so that long calls can run at once.
    is_busy: bool = True
    # What the calls after the other side's turn cost more, one after the other.
    refill_seconds: tuple[float, ...] = ()


@dataclass(frozen=True)
class Failure:
    cause: str
    after_seconds: float = 0


@dataclass(slots=True)
class _Timing:
    """The tests make tens of millions, which is too many to validate as a worker's replies are."""

    nanoseconds: int
    throttled_by: str = ""
    has_company: bool = False


class _OutOfTime(Exception):
    pass


class SimulatedMachine:
    """`truth(case, cell)` gives a call's seconds, a Work, a Failure, or the text of one."""

    STARTING_SECONDS = 2.0

    def __init__(self, truth, noise, seed, differing=lambda case: "", lanes=1):
        self.lanes, self.busy_lanes = lanes, 1
        self.clock = self.starting_seconds = 0.0
        self.blocks, self.calls_by_visit, self.timed_calls = [], [], []
        self.parents = 0
        self._truth, self._noise, self._differing, self._random = truth, noise, differing, random.Random(seed)
        self._running, self._offsets, self._parent_offsets, self._case, self._calls = set(), {}, {}, None, {}
        self._burst, self._deadline = (0.0, 0.0), math.inf

    def now(self):
        return self.clock

    def workers(self, group, lane, for_timing):
        return self

    def end_parents(self):
        self._running, self._parent_offsets, self.starting_seconds = set(), {}, 0.0

    def end_forks(self):
        pass

    def probing_lanes(self, cases):
        return self.lanes

    def side_by_side(self, tasks):
        """The first lane takes all cases, so each takes that share of its time."""
        self.busy_lanes = len(tasks)
        try:
            for task in tasks:
                task()
        finally:
            self.busy_lanes = 1

    @contextlib.contextmanager
    def until(self, deadline):
        self._deadline = deadline
        try:
            yield
        except _OutOfTime:
            self.end_parents()

    def begin(self, case, cells, process=None):
        builds = {cell.build for cell in cells}
        if builds - self._running:
            self.parents += 1
            self._spend(self.STARTING_SECONDS * self.busy_lanes)
            self.starting_seconds += self.STARTING_SECONDS
        self._running, self._case, self._calls, self._offsets = self._running | builds, case, {}, {}
        self.calls_by_visit.append(self._calls)

    def prepare(self, case, cell, padding=(), warm_up_calls=0, **more):
        work = self._work(cell)
        self._calls[cell] = 0
        self._spend(work.compile_seconds + work.setup_seconds + self._run(cell, warm_up_calls, 0))
        return Prepared(is_alone=True)

    def take_turns(self, blocks, are_alone):
        timings = {cell: [] for cell in blocks}
        for cycle in zip(*blocks.values(), strict=True):
            for cell, block in zip(blocks, cycle, strict=True):
                timings[cell].append(self._time(cell, block, self._disturbance()))
        return timings

    def time_at_once(self, blocks, groups):
        """The cells of a group meet the same machine."""
        timings = {cell: [] for cell in blocks}
        for position in range(len(next(iter(blocks.values())))):
            for group in groups:
                shared = self._disturbance()
                for cell in group:
                    own = self._random.gauss(0, self._noise.block / 2)
                    timings[cell].append(self._time(cell, blocks[cell][position], shared + own))
        return timings

    def _time(self, cell, block, disturbance):
        noise, position, calls, lead_in = self._noise, self._case.position, block.calls, block.lead_in
        if (offset := self._offsets.get(cell)) is None:
            is_slow = self._random.random() < noise.slow_processes
            shared = self._parent_offsets.setdefault((position, cell), self._random.gauss(0, noise.parent_offset))
            offset = self._offsets[cell] = shared + self._random.gauss(0, noise.offset) + 0.04 * is_slow
        factor, truth = math.exp(offset + disturbance), self._known(cell)
        first = self._calls[cell] + lead_in
        if isinstance(truth, Work):
            untimed, seconds = self._run(cell, lead_in, -block.seed), self._run(cell, calls, block.seed)
            seconds += sum(truth.refill_seconds[lead_in : lead_in + calls])
        else:
            untimed, seconds, self._calls[cell] = truth * lead_in, truth * calls, first + calls
        self._spend((untimed + seconds) * factor + 0.00004)
        self.timed_calls.append((cell, range(first, first + calls)))
        self.blocks.append((position, cell, calls, block.seed))
        cold = seconds / calls * noise.cold_start / (1 + 2 * lead_in)
        return _Timing(round((seconds + cold + noise.wait) * factor * 1e9) or 1)

    def _spend(self, seconds):
        self.clock += seconds / self.busy_lanes
        if self.clock > self._deadline:
            self.clock = max(self._deadline, self.clock - seconds)
            raise _OutOfTime

    def _disturbance(self):
        noise, draw = self._noise, self._random
        factor = draw.gauss(0, noise.block) + noise.drift * (math.sin(self.clock / 7) + math.sin(self.clock * 3))
        if noise.heavy_tails and draw.random() < 0.1:
            factor += min(draw.paretovariate(1.2) * 0.1, 4)
        if noise.bursts:
            if self.clock > self._burst[1]:
                begin = self.clock + draw.uniform(0.01, 0.5)
                self._burst = begin, begin + draw.uniform(0.005, 0.3)
            factor += draw.uniform(0, 1) * (self.clock > self._burst[0])
        return factor

    def _known(self, cell):
        truth = self._truth(self._case, cell)
        if isinstance(truth, (str, Failure)):
            failure = Failure(truth) if isinstance(truth, str) else truth
            self._spend(failure.after_seconds)
            raise CellFailure(cell, failure.cause)
        return truth

    def _work(self, cell):
        truth = self._known(cell)
        return truth if isinstance(truth, Work) else Work(lambda number, draw: truth)

    def _run(self, cell, calls, seed):
        truth, first = self._known(cell), self._calls[cell]
        self._calls[cell] += calls
        if not isinstance(truth, Work):
            return truth * calls
        draw = random.Random(seed) if truth.draws else self._random
        return sum(truth.call(number, draw) for number in range(first, first + calls))

    def _probe_cell(self, cell):
        work = self._work(cell)
        self.prepare(self._case, cell)
        seconds = self._run(cell, 99, 0) / 99 if work.draws else min(self._run(cell, 1, 0) for _ in range(3))
        self._spend(3 * seconds)
        return CellProbe(
            cell=cell,
            seconds=seconds * self._noise.bad_probe**cell.build,
            setup_seconds=work.setup_seconds,
            generators=("torch",) * work.draws,
            changes_state=work.changes_state,
            is_alone=True,
            can_share_cpu=work.is_busy and not self._noise.wait,
            changes_process=False,
            peak_bytes=4096,
        )

    def probe(self, case, cells):
        self.begin(case, cells)
        self.calls_by_visit.pop()
        probes = list(map(self._probe_cell, cells))
        note = self._differing(case)
        checks = [
            OutputCheck(base=base, head=head, result="differ" if note else "match", note=note, max_error=case.position)
            for base in cells
            for head in cells
            if base.variant == head.variant and base.build == 0 < head.build
        ]
        return ProbeRecord(case=case.position, case_id=case.id, cells=tuple(probes), outputs=tuple(checks))


def matrices_of(text, options=None):
    return expand([read_grid(text, "test.yaml", ["--matrix", "test.yaml"])], options or Options())


def experiment_of(text, builds=None, options=None, **fields):
    builds, options = builds or (release("2.0.1"), release("2.1.0")), options or Options()
    fields = {"metrics": FORMAT_1_METRICS, "machine": machine("one"), **fields}
    fields = {"started_on": this_machine().id, **fields}
    return Experiment(builds=builds, matrices=matrices_of(text, options), options=options, **fields)


def numbered_cases(count, **options):
    return experiment_of(f"axes: {{n: {list(range(count))}}}\nstmt: f()", options=Options(**options))


def without_stretches():
    """For a test about rounds, in noise where stretches would take their place."""
    return mock.patch("runner.measure.timing.plan.plan_stretch", return_value=None)


def simulate(experiment, truth, noise=None, seed=0, samples=None):
    simulated, samples = (
        SimulatedMachine(truth, noise or Noise(), seed, lanes=experiment.options.jobs or 1),
        samples or Samples(),
    )
    Scheduler(experiment, simulated, samples, seed).run()
    return samples, simulated


def release(version, **changes):
    fields = {"name": version, "spec": version, "route": "release", "pinned_spec": version, "torch": version}
    fields |= {"origin": "a release wheel", "backend": "docker", "github": "pytorch/pytorch"}
    return Build(**{**fields, **changes})


def facts_of(build, **changes):
    fields = {
        "torch_version": build.torch,
        "git_version": build.torch[-3] * 40,
        "location": "/opt/venv/torch",
        "debug": False,
        "config": CONFIG,
        "python": "3.11.2",
        "libc": "glibc 2.36",
        "packages": {"pillow": "10.0.0"},
        "distributions": {"torch": build.torch, "pillow": "10.0.0", "sympy": "1.13.1"},
        "file_hashes": {},
        "fingerprint": "",
        "threads": {"torch": 1},
        "cpus": [1],
        "cpu_model": "A CPU",
        "gpu": {},
    }
    return BuildFacts(**{**fields, **changes})


def simulated_run(path, text, truth, *, noise=None, differing=None, head_facts=None, **stored):
    """A finished run folder. `stored` sets fields of its run.json."""
    experiment = experiment_of(text, **stored)
    folder, shard = RunFolder.create(path, experiment), experiment.shard.index if experiment.shard else 0
    with journal.appending(folder.journal) as store:
        for number, build in enumerate(experiment.builds):
            facts = facts_of(build, **((head_facts or {}) if number else {}))
            store(BuildRecord(build=number, threads=1, shard=shard, startup_seconds=2, facts=facts))
        simulated = SimulatedMachine(truth, noise or Noise(), shard, differing or (lambda case: ""))
        Scheduler(experiment, simulated, Samples(store=store), shard).run()
    publish(folder)
    return folder


def machine(name):
    return Machine(id=name, system="Linux 6.1", architecture="x86_64", cpus=(0, 1), memory_bytes=2**34)


RESIZE = """
name: Resize
axes:
  layout: [last, first]
  channels: [3, 4]
  size: [32, 64, 128, 256, 512, 1024]
label: "{channels} {layout} {size}"
variants:
  torch: f()
  pillow: {stmt: g(), when: channels == 3, reference: true}
"""


def resize_truth(case, cell):
    """RGB in the layout `last` gets 2× to 7× faster, `first` 25% slower, and the rest stays."""
    values = case.values
    speedup = 0.8 if values["layout"] == "first" else math.log2(values["size"]) - 3 if values["channels"] == 3 else 1
    return values["size"] * 1e-6 * (4 if cell.variant == "pillow" else 1 / speedup if cell.build else 1)
