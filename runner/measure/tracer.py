"""Runs cases once in one build, to see which lines they run. Its processes serve nothing else."""

import contextlib
from collections.abc import Sequence

from runner.environments.replies import Lines, TracedCall
from runner.measure.launcher import Group, SandboxRestarted, WorkerLauncher
from runner.measure.workers import CellFailure, WorkerSet
from runner.model.matrix import Case
from runner.model.records import Cell
from runner.worker.requests import StartTrace, TraceCall


class Tracer:
    def __init__(self, launcher: WorkerLauncher, build: int, paths: Sequence[str]) -> None:
        self._launcher, self._build, self._paths = launcher, build, list(paths)
        self._workers: WorkerSet | None = None
        # Of the files that can be followed. None until a process has said so.
        self.lines_with_code: dict[str, list[int]] | None = None

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def follow(self, case: Case, variant: str) -> TracedCall | None:
        """None if it crashes, hangs or fails in its setup."""
        if not (self._workers and self._workers.group == Group.of(case)):
            self.close()
            self._workers = WorkerSet(self._launcher, Group.of(case))
            self._workers.expects_errors = True
        workers, cell = self._workers, Cell(self._build, variant)
        with contextlib.suppress(CellFailure, SandboxRestarted):
            workers.begin(case, [cell], {})
            found = workers.ask(cell, StartTrace(self._paths, self.lines_with_code is None), Lines)
            self.lines_with_code = found.lines if self.lines_with_code is None else self.lines_with_code
            workers.prepare(case, cell)
            return workers.ask(cell, TraceCall(variant, self._paths), TracedCall)
        return None
