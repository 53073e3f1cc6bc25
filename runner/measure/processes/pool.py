"""One imported parent for each build, and its forks. A fork takes one case after another, until one has changed it."""

import base64
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from runner.environments.replies import CaseEnded, Done, Piece, Prepared
from runner.environments.worker import Reply, Worker, WorkerFailure
from runner.measure.processes.imports import key_of
from runner.measure.processes.launcher import Group, Restarted, WorkerLauncher, close_all
from runner.model.frozen import content_key
from runner.model.matrix import SIBLING, Case
from runner.model.records import Cell
from runner.store.masking import mask_text_file
from runner.worker.requests import EndCase, Preload, Prepare, Request, Start, TakeFilePiece

_MAX_FILE_BYTES = 512 << 20
_SECONDS_TO_FORK = 600


class Process(Enum):
    """The kind that a case is set up in."""

    # It may have run other cases.
    SHARED = auto()
    NEW = auto()
    # A new one in which glibc moves its thresholds, as it does for any program.
    PLAIN = auto()


class CellFailure(Exception):
    def __init__(self, cell: Cell, cause: str) -> None:
        super().__init__(cause)
        self.cell, self.cause = cell, cause


class WorkerSet:
    """Any method may raise CellFailure or Restarted."""

    def __init__(
        self,
        launcher: WorkerLauncher,
        group: Group,
        lane: int = 0,
        env: dict[str, str] | None = None,
        redraws_pages: bool = False,
    ) -> None:
        self.launcher = launcher
        self.group = group
        self._lane = lane
        self._env = env
        self._redraws_pages = redraws_pages
        self._name = secrets.token_hex(8)
        # By their builds and by the modules that they have imported beside torch.
        self._parents: dict[tuple[int, tuple[str, ...]], Worker] = {}
        self._workers: dict[Cell, Worker] = {}
        # The cells whose workers hold a setup, and those of this case that have changed a process.
        self._in_use: set[Cell] = set()
        self._changing: dict[Cell, CaseEnded] = {}
        # Workers between two cases, by the code that they run and by whether they are plain.
        self._idle: dict[tuple[str, Cell, bool], Worker] = {}
        self._case: Case | None = None
        self._is_plain = False
        self._has_failed_to_fork = False
        # What has gone into starting the parents.
        self.starting_seconds = 0.0

    @property
    def case(self) -> Case:
        assert self._case, "no case has begun"
        return self._case

    def begin(self, case: Case, cells: Sequence[Cell], process: Process = Process.SHARED) -> None:
        """Sees to a worker for each cell."""
        self.end_case()
        self._case = case
        self._is_plain = process == Process.PLAIN
        self._changing.clear()
        # A program's timings follow each other in one process, as they do when it runs by itself.
        may_share = process == Process.SHARED or case.matrix.program
        for cell in cells:
            # A first call needs a process that has run nothing.
            if may_share and self._key_of(cell) in self._idle and not case.variant(cell.variant).once:
                self._workers[cell] = self._idle.pop(self._key_of(cell))
        self._fork([cell for cell in cells if cell not in self._workers])

    def end_case(self) -> dict[Cell, CaseEnded]:
        """Gives the cells that have changed their process, and how."""
        self._release([*self._in_use])
        for cell, worker in self._workers.items():
            if spare := self._idle.get(self._key_of(cell)):
                spare.close()
            self._idle[self._key_of(cell)] = worker
        self._workers.clear()
        return self._changing

    def end_forks(self) -> None:
        """The parents stay."""
        for worker in (*self._workers.values(), *self._idle.values()):
            worker.close()
        self._forget_forks()

    def prepare(
        self, case: Case, cell: Cell, padding: Sequence[int] = (), in_a_new_process: Request | None = None, **more: Any
    ) -> Prepared:
        """`more` are further fields of the request. `in_a_new_process` is asked first if the cell needs one."""
        variant = case.variant(cell.variant)
        variables = {**case.values, "device": self.launcher.options.device, "threads": case.threads}
        setups = [*filter(None, [case.prelude]), case.matrix.setup, variant.setup]
        request = Prepare(variant.name, variables, setups, variant.stmt, [*padding], **more)
        if (timing := case.behind(cell.variant).timing) and timing.is_bare:
            request = replace(request, variables={}, setups=[timing.setup], stmt=timing.stmt)
        elif timing and timing.key:
            passes = timing.passes_in_a_call
            # The whole family takes turns with one sibling, whose script would otherwise start again for each.
            may_stay = cell.variant == SIBLING and not variant.once
            request.timing = {"key": timing.key, "form": timing.form, "passes": passes, "may_stay": may_stay}
        self._release([cell] if cell in self._in_use else [])
        if cell in self._workers:
            self._in_use.add(cell)
            prepared = self.ask(cell, request, Prepared)
            if not prepared.needs_new_process:
                return prepared
        self.restart(cell)
        self._fork([cell])
        self._in_use.add(cell)
        if in_a_new_process:
            self.ask(cell, in_a_new_process, Done)
        return self.ask(cell, request, Prepared)

    def restart(self, cell: Cell) -> None:
        """Its next setup runs in a new process."""
        self._in_use.discard(cell)
        if worker := self._workers.pop(cell, None):
            worker.close()

    def close(self) -> None:
        parents = [parent for (_, modules), parent in self._parents.items() if not modules]
        self._parents.clear()
        self._forget_forks()
        close_all(parents)

    def pipe_of(self, cell: Cell) -> str:
        """Through which it is given the turn. Empty if the builds share no folder."""
        folder = self.launcher.sandboxes[cell.build].meeting_dir
        return folder and f"{folder}/{self._name}-{content_key(*key_of(self.case, cell))}"

    def ask(self, cell: Cell, request: Request, reply: type[Reply]) -> Reply:
        return self.ask_all({cell: request}, reply)[cell]

    def ask_all(self, asked: Mapping[Cell, Request], reply: type[Reply], factor: float = 1) -> dict[Cell, Reply]:
        """They work at the same time. `factor` stretches the timeout."""
        for cell in asked.keys() - self._workers.keys():
            raise CellFailure(cell, "its process was lost")
        for cell, request in asked.items():
            self._workers[cell].send(request)
        replies: dict[Cell, Reply] = {}
        failures = []
        for cell in asked:
            worker = self._workers[cell]
            try:
                replies[cell] = worker.receive(reply, factor * self.launcher.options.timeout_seconds)
            except WorkerFailure as failure:  # the others' replies must still be read
                failures.append(self._failed(cell, failure))
            if worker.imports and not self.case.variant(cell.variant).once:
                self.launcher.imports.add(self.case, cell, worker.imports)
                worker.imports.clear()
        if failures:
            raise failures[0]
        return replies

    def take_file(self, cell: Cell, path: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as stream:
            while data := self.ask(cell, TakeFilePiece(path, stream.tell()), Piece).data:
                stream.write(base64.b64decode(data))
                if stream.tell() > _MAX_FILE_BYTES:
                    raise self._failed(cell, WorkerFailure(f"{target.name} is larger than the limit of 512 MiB"))
        mask_text_file(target, self.launcher.echoes)

    def _key_of(self, cell: Cell) -> tuple[str, Cell, bool]:
        return *key_of(self.case, cell), self._is_plain

    def _forget_forks(self) -> None:
        self._workers.clear()
        self._idle.clear()
        self._in_use.clear()

    def _release(self, cells: Sequence[Cell]) -> None:
        """Ends their setups, and with them each worker that is not as it was."""
        for cell in cells:
            self._workers[cell].send(EndCase())
        for cell in cells:
            self._in_use.discard(cell)
            try:
                ended = self._workers[cell].receive(CaseEnded, self.launcher.options.timeout_seconds)
            except WorkerFailure:
                ended = CaseEnded(has_changed_process=True)
            if ended.has_changed_process:
                self._changing.setdefault(cell, ended)
                self.restart(cell)

    def _fork(self, cells: Sequence[Cell]) -> None:
        """The builds fork at the same time."""
        try:
            parents = self._parents_of(cells)
            for cell in cells:
                self._workers[cell] = parents[cell].fork(self._start_request(cell))
            self._await({cell: self._workers[cell] for cell in cells})
        except CellFailure as failure:
            self._recover(failure)
        self._has_failed_to_fork = self._has_failed_to_fork and not cells

    def _recover(self, failure: CellFailure) -> None:
        """The parent may have died, or its imports may have started something that a fork cannot go on with."""
        self.close()
        self.launcher.blame_sandbox(failure.cell.build)
        if self.launcher.imports.of(self.case, failure.cell):
            self.launcher.imports.give_up(self.case, failure.cell)
            raise Restarted
        self._has_failed_to_fork = not self._has_failed_to_fork
        raise Restarted if self._has_failed_to_fork else failure

    def _parents_of(self, cells: Sequence[Cell]) -> dict[Cell, Worker]:
        started = time.monotonic()
        keys = {cell: (cell.build, self._modules_for(cell)) for cell in cells}
        builds = sorted({cell.build for cell in cells if (cell.build, ()) not in self._parents})
        parents = self.launcher.start_parents(self.group, builds, self._lane, self._env, self._redraws_pages)
        self._parents.update({(build, ()): parent for build, parent in zip(builds, parents, strict=True)})
        importing: dict[Cell, Worker] = {}
        for cell, (build, modules) in keys.items():
            if (build, modules) not in self._parents:
                known = (modules[:length] for length in reversed(range(len(modules))))
                nearest = next(self._parents[build, own] for own in known if (build, own) in self._parents)
                if nearest in importing.values():  # it is not ready to fork
                    nearest = self._parents[build, ()]
                importing[cell] = self._parents[build, modules] = nearest.fork(Preload([*modules]))
        self._await(importing)
        self.starting_seconds += time.monotonic() - started
        return {cell: self._parents[key] for cell, key in keys.items()}

    def _modules_for(self, cell: Cell) -> tuple[str, ...]:
        """A first call is to find nothing imported but torch."""
        return () if self.case.variant(cell.variant).once else self.launcher.imports.of(self.case, cell)

    def _await(self, forks: Mapping[Cell, Worker]) -> None:
        for cell, fork in forks.items():
            try:
                fork.receive(Done, _SECONDS_TO_FORK)
            except WorkerFailure as failure:
                raise CellFailure(cell, failure.cause) from None

    def _start_request(self, cell: Cell) -> Start:
        variant = self.case.variant(cell.variant)
        # A setup can change how code is compiled without changing the key of the compiler's cache.
        name = content_key(cell.variant, self._name) if variant.once else content_key(variant.setup)
        caches = f"{self.launcher.sandboxes[cell.build].scratch}/compiled/{name}"
        variables = self.launcher.cache_variables(self.group, cell.build, caches, is_cold=variant.once)
        if not self._is_plain:
            variables |= self.launcher.allocator_variables(self.group, cell.build)
        return replace(
            self.launcher.start_request(self.group, cell.build, self._lane, self._name),
            variables=variables,
            cold_folder=caches if variant.once else "",
            pipe=self.pipe_of(cell),
        )

    def _failed(self, cell: Cell, failure: WorkerFailure) -> CellFailure:
        self._workers[cell].connection.note(f"{self.case.label} [{cell.variant}] failed: {failure.cause}")
        has_lost_its_parent = not self._workers[cell].connection.is_open
        if not failure.is_healthy:
            self.restart(cell)
        if failure.has_died and has_lost_its_parent:
            try:
                self.launcher.blame_sandbox(cell.build)
            except Restarted:
                self.close()  # the build's other workers have died with it
                raise
        return CellFailure(cell, failure.cause)
