"""One worker for each build, for one round. A worker that fails is replaced by a clean one."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path

from runner.environments.replies import Done, Piece, Timing
from runner.environments.worker import Reply, Worker, WorkerFailure
from runner.measure.launcher import Group, WorkerLauncher
from runner.model.matrix import Case
from runner.model.records import Cell
from runner.worker.requests import Prepare, Request, TakeFilePiece, TimeBlock

_MAX_FILE_BYTES = 512 << 20


class CellFailure(Exception):
    def __init__(self, cell: Cell, cause: str) -> None:
        super().__init__(cause)
        self.cell, self.cause = cell, cause


class WorkerSet:
    def __init__(self, launcher: WorkerLauncher, group: Group, env: dict[str, str] | None = None) -> None:
        self.launcher = launcher
        self._group, self._env = group, env or {}
        self._workers: dict[int, Worker] = {}
        self._known_errors: set[tuple[int, str]] = set()

    def start(self, builds: Sequence[int]) -> None:
        if missing := [build for build in builds if build not in self._workers]:
            self._workers.update(self.launcher.start_workers(self._group, missing, self._env))

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def prepare(self, case: Case, cell: Cell, new_case: bool, padding: Sequence[int] = (), warm_up: int = 0) -> None:
        variables = {**case.values, "device": self.launcher.options.device, "threads": case.threads}
        variant = case.variant(cell.variant)
        setups = [case.matrix.setup, variant.setup]
        self.ask(cell, Prepare(variant.name, variables, setups, variant.stmt, new_case, [*padding], warm_up), Done)

    def time(self, cell: Cell, calls: int, lead_in: int, generators: Sequence[str], seed: int) -> int:
        return self.ask(cell, TimeBlock(cell.variant, calls, lead_in, [*generators], seed), Timing).nanoseconds

    def ask(self, cell: Cell, request: Request, reply: type[Reply]) -> Reply:
        try:
            return self._workers[cell.build].ask(request, reply, self.launcher.options.timeout_seconds)
        except WorkerFailure as failure:
            raise self._failed(cell, failure) from None

    def take_file(self, cell: Cell, path: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as stream:
            while data := self.ask(cell, TakeFilePiece(path, stream.tell()), Piece).data:
                stream.write(base64.b64decode(data))
                if stream.tell() > _MAX_FILE_BYTES:
                    raise self._failed(cell, WorkerFailure(f"{target.name} is larger than the limit of 512 MiB"))

    def _failed(self, cell: Cell, failure: WorkerFailure) -> CellFailure:
        # An operator that the base lacks raises the same error in a hundred cases, and a new
        # process for each would take minutes. A repeated error that left torch working keeps its process.
        signature = cell.build, re.sub(r"\d+", "", failure.cause)[:60]
        if not (failure.is_healthy and signature in self._known_errors):
            self._workers.pop(cell.build).close()
        self._known_errors.add(signature)
        if failure.has_died:
            self.launcher.blame_sandbox(cell.build)
        return CellFailure(cell, failure.cause)
