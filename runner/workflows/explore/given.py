"""A quick look at the given cases themselves. They have values and contexts that no variation has."""

import contextlib
import math
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, get_args

from runner.analysis.samples import Samples
from runner.console import Progress
from runner.measure.attempts import probe_skipping_failed_cells, run_skipping_failed_cells
from runner.measure.processes.launcher import Group, WorkerLauncher
from runner.measure.screen import SHARE_TO_LOOK_AGAIN, is_the_heads_failure
from runner.measure.timing.executor import Executor, LiveExecutor
from runner.measure.timing.visit import Visitor
from runner.model.experiment import Experiment
from runner.model.matrix import Case
from runner.model.records import Cell
from runner.model.search import Fate, Symptom
from runner.text import count


class GivenRow(NamedTuple):
    case: Case
    variant: str

    @property
    def name(self) -> str:
        """Its label may be private."""
        return f"given case {self.case.position + 1}"


class GivenSuspect(NamedTuple):
    symptom: Symptom
    case: Case
    variant: str
    # The logarithm of a slowdown.
    severity: float = 0


class GivenLooks(NamedTuple):
    # The worst first.
    suspects: list[GivenSuspect]
    fates: Counter[Fate]
    # All that run in both builds or are suspect. So quick a look clears none of them.
    rows: list[GivenRow]


def look_at_given(launcher: WorkerLauncher, seconds: float, code_folder: Path) -> GivenLooks:
    samples = Samples()
    with (
        contextlib.closing(LiveExecutor(launcher, samples, code_folder)) as executor,
        Progress(f"Checking {count(len(launcher.experiment.cases), 'given case')}") as progress,
    ):
        return GivenScreen(launcher.experiment, executor, samples, progress).run(seconds)


class GivenScreen:
    """Each case gets the first pass of an ordinary run, and one or two of its visits."""

    def __init__(self, experiment: Experiment, executor: Executor, samples: Samples, progress: Progress) -> None:
        self._experiment, self._executor, self._samples, self._progress = experiment, executor, samples, progress
        options = experiment.options
        self._threshold = math.log1p(options.threshold_percent / 100)
        self._visitor = Visitor(experiment, samples, executor.now, random.Random())

    def run(self, seconds: float) -> GivenLooks:
        deadline = time.monotonic() + seconds
        groups: dict[Group, list[Case]] = {}
        for case in self._experiment.cases:
            groups.setdefault(Group.of(case), []).append(case)
        reached: list[Case] = []
        for group, cases in groups.items():
            if time.monotonic() < deadline:
                probed = self._probe(group, cases, deadline)
                self._time(group, probed)
                self._time(group, list(filter(self._looks_slow, probed)))
                reached += probed
        suspects = [own for case in reached for variant in _variants(case) for own in self._suspects(case, variant)]
        suspects.sort(key=lambda own: (get_args(Symptom).index(own.symptom), -own.severity))
        fates = Counter(map(self._fate, reached))
        fates["not reached"] = len(self._experiment.cases) - len(reached)
        rows = [row for case in reached for row in self._rows(case)]
        return GivenLooks(suspects, +fates, rows)

    def _probe(self, group: Group, cases: Sequence[Case], deadline: float) -> list[Case]:
        """Gives those that it had time for."""
        probed = []
        workers = self._executor.workers(group, 0, for_timing=False)
        for case in cases:
            self._progress.update(f"case {case.position + 1}")
            self._samples.add(probe_skipping_failed_cells(workers.probe, case, _cells(case), self._samples))
            probed.append(case)
            if time.monotonic() > deadline:
                break
        return probed

    def _time(self, group: Group, cases: Sequence[Case]) -> None:
        workers = self._executor.workers(group, 0, for_timing=True)
        workers.end_forks()
        for case in cases:
            visit = partial(self._visitor.visit, workers, case, rounds=1, stretches=0)
            run_skipping_failed_cells(visit, case, self._samples[case].working_cells, self._samples)

    def _slowdown(self, case: Case, variant: str) -> float:
        """In its last timing."""
        speedups = self._samples[case].rounds_of(*_pair(variant)).values
        return -speedups[-1] if speedups else 0

    def _looks_slow(self, case: Case) -> bool:
        return any(self._slowdown(case, own) > SHARE_TO_LOOK_AGAIN * self._threshold for own in _variants(case))

    def _suspects(self, case: Case, variant: str) -> Iterator[GivenSuspect]:
        entry, pair = self._samples[case], _pair(variant)
        check = entry.outputs.get(pair)
        has_failed_its_check = any(own.check_failure for cell, own in (entry.probes or {}).items() if cell in pair)
        if is_the_heads_failure(*(entry.failures.get(cell, "") for cell in pair)):
            yield GivenSuspect("fails", case, variant)
        elif has_failed_its_check or (check and check.result == "differ"):
            yield GivenSuspect("wrong", case, variant)
        elif check and check.is_less_accurate:
            yield GivenSuspect("less accurate", case, variant)
        if check and check.memory_verdict == "more":
            yield GivenSuspect("more memory", case, variant)
        slowdown = self._slowdown(case, variant)
        if slowdown > self._threshold:
            yield GivenSuspect("slower", case, variant, slowdown)

    def _rows(self, case: Case) -> Iterator[GivenRow]:
        entry = self._samples[case]
        for variant in _variants(case):
            if set(_pair(variant)) <= set(entry.working_cells) or any(self._suspects(case, variant)):
                yield GivenRow(case, variant)

    def _fate(self, case: Case) -> Fate:
        entry = self._samples[case]
        if any(cell.build == 0 for cell in entry.failures):
            return "rejected"
        checks = [entry.outputs.get(_pair(name)) for name in _variants(case) if not case.variant(name).check]
        return "unchecked" if any(own and own.result == "unchecked" for own in checks) else "compared"


def _variants(case: Case) -> list[str]:
    """A reference is not the head's code."""
    return [variant.name for variant in case.variants if not variant.reference]


def _pair(variant: str) -> tuple[Cell, Cell]:
    return Cell(0, variant), Cell(1, variant)


def _cells(case: Case) -> list[Cell]:
    return [cell for variant in _variants(case) for cell in _pair(variant)]
