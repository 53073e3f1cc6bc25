"""A machine whose true timings are known, behind the real scheduler."""

import contextlib
import math
import random
from dataclasses import dataclass

from runner.analysis.samples import Samples
from runner.cases.expand import expand
from runner.cases.matrix_file.grid import read_grid
from runner.measure.schedule import Scheduler
from runner.measure.workers import CellFailure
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
    # The share of processes that are 4% slower for as long as they live.
    slow_processes: float = 0
    drift: float = 0
    bursts: bool = False
    heavy_tails: bool = False
    # What the first call after the other side's turn costs more, in calls.
    cold_start: float = 0
    # The factor by which the probe overestimates the head's time.
    bad_probe: float = 1


class SimulatedMachine:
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

    def prepare(self, case, cell, new_case, padding, warm_up):
        self._case = case
        self.clock += 0.002 + warm_up * self._seconds(case, cell)

    def time(self, cell, calls, lead_in, generators, seed):
        noise, draw = self._noise, self._random
        if (self._case.position, cell) not in self._offsets:
            is_slow = draw.random() < noise.slow_processes
            self._offsets[self._case.position, cell] = draw.gauss(0, noise.offset) + 0.04 * is_slow
        factor = self._offsets[self._case.position, cell] + draw.gauss(0, noise.block)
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
        self.blocks.append((self._case.position, cell, calls, seed))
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
    return Experiment(builds=builds, matrices=matrices_of(text, options), options=options, **fields)


def numbered_cases(count, **options):
    return experiment_of(f"axes: {{n: {list(range(count))}}}\nstmt: f()", options=Options(**options))


def simulate(experiment, truth, noise=None, seed=0, samples=None):
    simulated, samples = SimulatedMachine(truth, noise or Noise(), seed), samples or Samples()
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
