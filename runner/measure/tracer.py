"""Runs cases once in one build, to see which lines they run. Its processes serve nothing else."""

import contextlib
from collections.abc import Sequence

from runner.environments.replies import Lines, TracedCall
from runner.measure.processes.launcher import Group, Restarted, WorkerLauncher
from runner.measure.processes.pool import CellFailure, WorkerSet
from runner.model.matrix import Case
from runner.model.records import Cell
from runner.worker.requests import StartTrace, TraceCall


class Tracer:
    def __init__(self, launcher: WorkerLauncher, build: int, paths: Sequence[str]) -> None:
        self._launcher, self._build, self._paths = launcher, build, list(paths)
        self._workers: WorkerSet | None = None
        # The process that lists the lines also finds those that imports have run, and says so with its call.
        self._has_followed = False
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
        workers, cell = self._workers, Cell(self._build, variant)
        with contextlib.suppress(CellFailure, Restarted):
            workers.begin(case, [cell])
            found = workers.ask(cell, StartTrace(self._paths, not self._has_followed), Lines)
            self.lines_with_code = found.lines if self.lines_with_code is None else self.lines_with_code
            workers.prepare(case, cell, in_a_new_process=StartTrace(self._paths, False))
            call = workers.ask(cell, TraceCall(self._paths), TracedCall)
            self._has_followed = True
            return call
        return None
