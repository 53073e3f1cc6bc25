"""One worker for each build, for one round. A worker that fails is replaced by a clean one."""

import re
from collections.abc import Sequence
from typing import Any

from runner.backends.replies import Done, Timing
from runner.backends.worker import Reply, Worker, WorkerFailure
from runner.matrix.model import Case
from runner.measure.stage import Group, Stage
from runner.store.records import Cell


class CellFailure(Exception):
    def __init__(self, cell: Cell, cause: str) -> None:
        super().__init__(cause)
        self.cell, self.cause = cell, cause


class Crew:
    def __init__(self, stage: Stage, group: Group, env: dict[str, str] | None = None) -> None:
        self.stage = stage
        self._group, self._env = group, env or {}
        self._workers: dict[int, Worker] = {}
        self._known_errors: set[tuple[int, str]] = set()

    def start(self, builds: Sequence[int]) -> None:
        if missing := [build for build in builds if build not in self._workers]:
            self._workers.update(self.stage.start_workers(self._group, missing, self._env))

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def prepare(
        self, case: Case, cell: Cell, new_case: bool, padding: Sequence[int] = (), warm_up_calls: int = 0
    ) -> None:
        """`new_case` frees what this build holds of the case before."""
        variant = next(variant for variant in case.variants if variant.name == cell.variant)
        self.ask(
            cell,
            "prepare",
            Done,
            variables={**case.values, "device": self.stage.options.device, "threads": case.threads},
            setups=[case.matrix.setup, variant.setup],
            stmt=variant.stmt,
            new_case=new_case,
            padding=list(padding),
            warm_up_calls=warm_up_calls,
        )

    def time(self, cell: Cell, calls: int, lead_in: int, generators: Sequence[str], seed: int) -> int:
        return self.ask(
            cell, "time", Timing, calls=calls, lead_in=lead_in, generators=generators, seed=seed
        ).nanoseconds

    def worker(self, build: int) -> Worker:
        return self._workers[build]

    def ask(self, cell: Cell, operation: str, reply: type[Reply], **arguments: Any) -> Reply:
        try:
            timeout = self.stage.options.timeout_seconds
            return self._workers[cell.build].ask(operation, reply, timeout, variant=cell.variant, **arguments)
        except WorkerFailure as failure:
            raise self.failed(cell, failure) from None

    def failed(self, cell: Cell, failure: WorkerFailure) -> CellFailure:
        # An operator that the base lacks raises the same error in a hundred cases, and a new
        # process for each would take minutes. A repeated error that left torch working keeps its process.
        signature = cell.build, re.sub(r"\d+", "", failure.cause)[:60]
        if not (failure.is_healthy and signature in self._known_errors):
            self._workers.pop(cell.build).close()
        self._known_errors.add(signature)
        if failure.has_died:
            self.stage.blame_sandbox(cell.build)
        return CellFailure(cell, failure.cause)
