"""A machine whose true timings are known, behind the real scheduler."""

import contextlib
import math
import random
from dataclasses import dataclass

from runner.backends.base import Machine
from runner.backends.replies import Identity
from runner.builds.model import Build
from runner.matrix.expand import Selection, expand
from runner.matrix.load import restore_matrix
from runner.matrix.model import MatrixSource
from runner.measure.crew import CellFailure
from runner.measure.schedule import Goal, Scheduler
from runner.report.publish import publish
from runner.store import journal
from runner.store.folder import RunFolder
from runner.store.ledger import Ledger, judged_pairs, pairs_across_builds
from runner.store.manifest import Manifest, Options, StoredMatrix
from runner.store.records import BuildRecord, CellProbe, OutputCheck, ProbeRecord

CONFIG = "PyTorch built with:\n  - GCC 9.3\n  - OpenMP 201511\n  - CPU capability usage: AVX2\n  - BLAS_INFO=mkl,\n"


@dataclass(frozen=True)
class Noise:
    block: float = 0.01
    # Of each process, for each case.
    offset: float = 0.005
    # The share of processes that are 4% slower for as long as they live.
    slow_processes: float = 0
    drift: float = 0
    bursts: bool = False
    heavy_tails: bool = False
    # What the first call after the other side's turn costs more, in calls.
    cold_start: float = 0
    # The factor by which the probe overestimates the head's time.
    bad_probe: float = 1


class Bench:
    """`truth(case, cell)` gives a call's seconds, or the text of its failure."""

    def __init__(self, truth, noise, seed, differing=lambda case: ""):
        self.clock = 0.0
        self.blocks = []
        self._truth, self._noise, self._differing, self._random = truth, noise, differing, random.Random(seed)
        self._running, self._offsets, self._case = set(), {}, None
        self._burst = (0.0, 0.0)

    def now(self):
        return self.clock

    @contextlib.contextmanager
    def timing(self, group):
        self._running, self._offsets = set(), {}
        yield self

    @contextlib.contextmanager
    def probing(self, group):
        with self.timing(group):
            yield self, self._probe

    def start(self, builds):
        self.clock += 2.0 * bool(set(builds) - self._running)
        self._running |= set(builds)

    def prepare(self, case, cell, new_case, padding, warm_up_calls):
        self._case = case
        self.clock += 0.002 + warm_up_calls * self._seconds(case, cell)

    def time(self, cell, calls, lead_in, generators, seed):
        noise, draw = self._noise, self._random
        if (self._case.index, cell) not in self._offsets:
            is_slow = draw.random() < noise.slow_processes
            self._offsets[self._case.index, cell] = draw.gauss(0, noise.offset) + 0.04 * is_slow
        factor = self._offsets[self._case.index, cell] + draw.gauss(0, noise.block)
        factor += noise.drift * (math.sin(self.clock / 7) + math.sin(self.clock * 3))
        if noise.heavy_tails and draw.random() < 0.1:
            factor += min(draw.paretovariate(1.2) * 0.1, 4)
        if noise.bursts:
            if self.clock > self._burst[1]:
                begin = self.clock + draw.uniform(0.01, 0.5)
                self._burst = begin, begin + draw.uniform(0.005, 0.3)
            factor += draw.uniform(0, 1) * (self.clock > self._burst[0])
        per_call = self._seconds(self._case, cell) * math.exp(factor)
        self.clock += per_call * (calls + lead_in) + 0.0004
        self.blocks.append((self._case.index, cell, calls, seed))
        return max(1, round(per_call * (calls + noise.cold_start / (1 + 2 * lead_in)) * 1e9))

    def _seconds(self, case, cell):
        seconds = self._truth(case, cell)
        if isinstance(seconds, str):
            raise CellFailure(cell, seconds)
        return seconds

    def _probe(self, case, cells):
        probes = [
            CellProbe(
                cell=c,
                seconds=self._seconds(case, c) * self._noise.bad_probe**c.build,
                setup_seconds=0.002,
                peak_bytes=4096,
            )
            for c in cells
        ]
        self.clock += sum(3 * probe.seconds + 0.005 for probe in probes)
        note = self._differing(case)
        checks = [
            OutputCheck(base=base, head=head, result="differ" if note else "match", note=note, max_error=case.index)
            for base, head in pairs_across_builds(case, 1 + max(cell.build for cell in cells), references=True)
            if base in cells and head in cells
        ]
        return ProbeRecord(case=case.index, cells=tuple(probes), outputs=tuple(checks))


def matrix_of(text):
    return restore_matrix(MatrixSource("test.yaml", text))


def numbered_cases(count):
    return expand([matrix_of(f"axes: {{n: {list(range(count))}}}\nstmt: f()")], Selection())


def simulate(cases, truth, noise=None, seed=0, budget=None, ledger=None):
    bench, ledger = Bench(truth, noise or Noise(), seed), ledger or Ledger()
    goal = Goal(2, 3.0, sum(len(judged_pairs(case, 2)) for case in cases), budget)
    Scheduler(cases, goal, bench, ledger, lambda record: None, seed=seed).run()
    return ledger, bench


def release(version, **changes):
    fields = {"name": version, "spec": version, "route": "release", "pinned_spec": version, "torch": version}
    return Build(**{**fields, "github": "pytorch/pytorch", **changes})


def identity(build, **changes):
    fields = {
        "torch_version": build.torch,
        "git_version": build.torch[-3] * 40,
        "location": "/opt/venv/torch",
        "debug": False,
        "config": CONFIG,
        "python": "3.11.2",
        "packages": {"pillow": "10.0.0"},
        "file_hashes": {},
        "fingerprint": "",
        "threads": {"torch": 1},
        "cpus": [1],
        "cpu_model": "A CPU",
        "gpu": {},
    }
    return Identity(**{**fields, **changes})


def simulated_run(path, text, truth, *, builds=None, noise=None, differing=None, head_identity=None, **stored):
    """A finished run folder. `stored` sets fields of its run.json."""
    builds = builds or (release("2.0.1"), release("2.1.0"))
    defaults = {"options": Options(), "machine": machine("one")}
    matrices = (StoredMatrix(given="test.yaml", file="test.yaml", text=text),)
    manifest = Manifest(runner_version="0", started="", builds=builds, matrices=matrices, **{**defaults, **stored})
    folder, ledger = RunFolder.create(path, manifest), Ledger()
    options, shard = manifest.options, manifest.shard.index if manifest.shard else 0
    with journal.appending(folder.journal) as store:
        for number, build in enumerate(builds):
            said = identity(build, **((head_identity or {}) if number else {}))
            store(BuildRecord(build=number, threads=1, shard=shard, startup_seconds=2, identity=said))
        bench = Bench(truth, noise or Noise(), shard, differing or (lambda case: ""))
        goal = Goal(len(builds), options.threshold_percent, folder.comparisons, options.budget_seconds)
        Scheduler(folder.cases, goal, bench, ledger, store, seed=shard).run()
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
