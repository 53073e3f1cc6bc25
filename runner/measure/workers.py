"""The workers of one round, and which cell runs in which. A worker that fails is replaced by a clean one."""

import base64
import contextlib
import itertools
import random
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from runner.environments.replies import ForkEnded, Piece, Prepared, Timing
from runner.environments.worker import Reply, Worker, WorkerFailure
from runner.errors import EngineError
from runner.measure.launcher import Group, Launch, SandboxRestarted, WorkerLauncher, close_all
from runner.measure.plan import Block
from runner.measure.relay import Turn, relay
from runner.model.frozen import content_key
from runner.model.matrix import Case
from runner.model.records import Cell
from runner.store.masking import mask_text_file
from runner.worker.requests import EndFork, Prepare, Request, TakeFilePiece, TimeBlock, TimeOnce

_MAX_FILE_BYTES = 512 << 20
# Each costs a process for each build. Past this, only a footprint sets a variant apart.
_MOST_SETUPS_KEPT_APART = 8
# Each holds the memory of an imported torch while it waits.
_MOST_LAUNCHED_AHEAD = 6
_MOST_FAILED_RELAYS, _SECONDS_TO_END_A_FORK = 3, 30


class CellFailure(Exception):
    def __init__(self, cell: Cell, cause: str) -> None:
        super().__init__(cause)
        self.cell, self.cause = cell, cause


class _Slot(NamedTuple):
    """The cells that may share a process."""

    build: int
    name: str
    is_for_one_call: bool


@dataclass
class _Process:
    worker: Worker
    # Of all the cases that it has run. None while that is not known.
    footprint: str | None = None
    is_fresh: bool = True
    holds_this_case: bool = False


class WorkerSet:
    def __init__(
        self, launcher: WorkerLauncher, group: Group, env: dict[str, str] | None = None, in_forks: bool = False
    ) -> None:
        self.launcher, self.group, self.lane, self._in_forks = launcher, group, 0, in_forks
        self.after_first_start: Callable[[], None] = lambda: None
        # They have imported torch, or are doing so, and have run nothing.
        self._waiting: dict[_Slot, Worker] = {}
        self._label = ""
        # One hash seed for all, so that sets are in one order and no side has luckier dicts.
        self._env = {"PYTHONHASHSEED": str(random.randrange(1, 2**32)), **(env or {})}
        self._processes: dict[_Slot, _Process] = {}
        self._slots: dict[Cell, _Slot] = {}
        self._footprints: Mapping[Cell, str] = {}
        self._variants_with_footprints: set[str] = set()
        # Where most errors are an operator's checks of its arguments, none is worth a new process.
        self.expects_errors = False
        self._known_errors: set[tuple[int, str]] = set()
        # What went into starting processes, importing and compiling.
        self.starting_seconds = 0.0

    def begin(self, case: Case, cells: Sequence[Cell], footprints: Mapping[Cell, str]) -> None:
        """Sees to a fit process for each cell. The footprints are those that are known."""
        self._assign(case, cells, footprints)
        for cell, slot in self._slots.items():
            if (process := self._processes.get(slot)) and not process.is_fresh:
                process.holds_this_case = False
                if slot.is_for_one_call or process.footprint != footprints.get(cell, process.footprint):
                    self._close(slot)
        self._start_missing(self._slots.values())

    def launch_ahead(self, case: Case, cells: Sequence[Cell], footprints: Mapping[Cell, str]) -> None:
        """On the spare CPU."""
        self._assign(case, cells, footprints)
        slots = [slot for slot in dict.fromkeys(self._slots.values()) if not slot.is_for_one_call]
        with contextlib.suppress(EngineError):  # it comes up again when the process is needed
            for slot in random.sample(slots, min(len(slots), _MOST_LAUNCHED_AHEAD)):
                self._waiting[slot] = self.launcher.launch(
                    self.group, self._launch(slot), self.launcher.reservation.spare
                )

    def without_its_forks(self) -> "WorkerSet":
        """Its processes as they were before they ran anything. This set has them no longer."""
        clean = WorkerSet(self.launcher, self.group, self._env)
        for slot in [slot for slot in self._processes if not slot.is_for_one_call][:_MOST_LAUNCHED_AHEAD]:
            if _has_ended_its_fork(self._processes[slot].worker):
                clean._waiting[slot] = self._processes.pop(slot).worker
        return clean

    def has_run_cleanly(self, cell: Cell, footprint: str) -> bool:
        """Given what the cell has just changed in its process. If not, the case has to begin again."""
        slot = self._slots[cell]
        process, is_shared = self._processes[slot], [*self._slots.values()].count(slot) > 1
        if footprint and is_shared:
            self._variants_with_footprints.add(cell.variant)
        elif process.footprint in (None, footprint):
            process.footprint = footprint
            return True
        self._close(slot)
        return False

    def close(self) -> None:
        started, workers = time.monotonic(), [*(p.worker for p in self._processes.values()), *self._waiting.values()]
        self._processes, self._waiting = {}, {}
        close_all(workers)
        self.starting_seconds += time.monotonic() - started

    def prepare(self, case: Case, cell: Cell, padding: Sequence[int] = (), warm_up: int = 0) -> Prepared:
        prepared = self._prepare(case, cell, [*padding], warm_up, False)
        if prepared.has_leftovers:
            if not self._processes[self._slots[cell]].holds_this_case:
                self._close(self._slots[cell])
            prepared = self._prepare(case, cell, [*padding], warm_up, True)
        self._processes[self._slots[cell]].holds_this_case = True
        return prepared

    def prepare_again(
        self, case: Case, cell: Cell, seed: int = 0, fills_empty: bool = False, or_anew: bool = False
    ) -> None:
        """In the same process, which keeps the results that it holds, and forgets the case's other variants.

        With `or_anew`, a setup that cannot run twice in one process gets another.
        """
        if process := self._processes.get(self._slots[cell]):
            process.holds_this_case = False
        try:
            self._prepare(case, cell, [], 0, True, seed, fills_empty)
        except CellFailure:
            if not or_anew:
                raise
            self.restart(cell)
            self._prepare(case, cell, [], 0, True, seed, fills_empty)

    def restart(self, cell: Cell) -> None:
        """Its next setup runs in a new process."""
        if self._slots[cell] in self._processes:
            self._close(self._slots[cell])

    def time(self, cell: Cell, block: Block) -> Timing:
        return self.ask(cell, _request_for(cell, block), Timing)

    def take_turns(self, turns: Sequence[tuple[Cell, Block]]) -> list[Timing]:
        launcher, done = self.launcher, []
        workers = {cell: self._worker_of(cell) for cell, _ in turns}
        can_meet = all(worker.pipe for worker in workers.values()) and launcher.failed_relays < _MOST_FAILED_RELAYS
        if can_meet or len(set(workers.values())) == 1:
            series = [Turn(workers[cell], _request_for(cell, block)) for cell, block in turns]
            done = relay(series, launcher.options.timeout_seconds, lambda at, error: self._failed(turns[at][0], error))
            launcher.failed_relays = 0 if done else launcher.failed_relays + 1
        return [*done, *itertools.starmap(self.time, turns[len(done) :])]

    def time_once(self, case: Case, cell: Cell, padding: Sequence[int]) -> Timing:
        self._processes[self._slots[cell]].is_fresh = False
        return self.ask(cell, TimeOnce(*self._code_of(case, cell), [*padding], _timing_of(case)), Timing)

    def ask(self, cell: Cell, request: Request, reply: type[Reply]) -> Reply:
        try:
            return self._worker_of(cell).ask(request, reply, self.launcher.options.timeout_seconds)
        except WorkerFailure as failure:
            raise self._failed(cell, failure) from None

    def take_file(self, cell: Cell, path: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as stream:
            while data := self.ask(cell, TakeFilePiece(path, stream.tell()), Piece).data:
                stream.write(base64.b64decode(data))
                if stream.tell() > _MAX_FILE_BYTES:
                    raise self._failed(cell, WorkerFailure(f"{target.name} is larger than the limit of 512 MiB"))
        mask_text_file(target, self.launcher.echoes)

    def _worker_of(self, cell: Cell) -> Worker:
        if (process := self._processes.get(self._slots[cell])) is None:
            raise CellFailure(cell, "its process was lost")
        return process.worker

    def _assign(self, case: Case, cells: Sequence[Cell], footprints: Mapping[Cell, str]) -> None:
        self._footprints, self._label = footprints, case.label
        self._variants_with_footprints.update(cell.variant for cell, footprint in footprints.items() if footprint)
        self._slots = {cell: self._slot_for(case, cell) for cell in cells}

    def _launch(self, slot: _Slot) -> Launch:
        if slot.is_for_one_call:  # it empties its cache, which another lane must not be using
            return Launch(slot.build, self._env, f"{slot.name}-{self.lane}", is_cold=True)
        return Launch(slot.build, self._env, slot.name, in_a_fork=self._in_forks)

    def _slot_for(self, case: Case, cell: Cell) -> _Slot:
        """A setup can change anything in its process, so variants share one only if their setups are the same."""
        variant = case.variant(cell.variant)
        if variant.once or variant.name in self._variants_with_footprints:
            return _Slot(cell.build, content_key(variant.name, variant.setup)[:12], variant.once)
        are_few = len({other.setup for other in case.variants}) <= _MOST_SETUPS_KEPT_APART
        return _Slot(cell.build, content_key(variant.setup * are_few)[:12], False)

    def _start_missing(self, slots: Iterable[_Slot]) -> None:
        if missing := [slot for slot in dict.fromkeys(slots) if slot not in self._processes]:
            started = time.monotonic()
            launched = {at: self._waiting.pop(slot) for at, slot in enumerate(missing) if slot in self._waiting}
            workers = self.launcher.start_workers(self.group, list(map(self._launch, missing)), self.lane, launched)
            self._processes.update(zip(missing, map(_Process, workers), strict=True))
            follow_up, self.after_first_start = self.after_first_start, lambda: None
            follow_up()
            self.starting_seconds += time.monotonic() - started

    def _close(self, slot: _Slot, can_answer: bool = True) -> None:
        """The parent of a fork has run nothing, so it is kept to make the next one."""
        started, worker = time.monotonic(), self._processes.pop(slot).worker
        if can_answer and self._launch(slot).in_a_fork and _has_ended_its_fork(worker):
            self._waiting[slot] = worker
        else:
            worker.close()
        self.starting_seconds += time.monotonic() - started

    def _code_of(self, case: Case, cell: Cell) -> tuple[str, dict[str, Any], list[str], str]:
        variables = {**case.values, "device": self.launcher.options.device, "threads": case.threads}
        variant = case.variant(cell.variant)
        return variant.name, variables, [*filter(None, [case.prelude]), case.matrix.setup, variant.setup], variant.stmt

    def _prepare(
        self,
        case: Case,
        cell: Cell,
        padding: list[int],
        warm_up: int,
        accepts_leftovers: bool,
        seed: int = 0,
        fills_empty: bool = False,
    ) -> Prepared:
        self._start_missing([self._slots[cell]])
        process, footprint = self._processes[self._slots[cell]], self._footprints.get(cell)
        if process.is_fresh:
            process.is_fresh, process.footprint = False, footprint
        request = Prepare(
            *self._code_of(case, cell),
            new_case=not process.holds_this_case,
            padding=padding,
            warm_up_calls=warm_up,
            seed=seed,
            follows_attributes=program.kind != "operators" if (program := case.matrix.program) else footprint != "",
            accepts_leftovers=accepts_leftovers,
            fills_empty=fills_empty,
            timing=_timing_of(case),
        )
        prepared = self.ask(cell, request, Prepared)
        self.starting_seconds += prepared.starting_seconds
        return prepared

    def _failed(self, cell: Cell, failure: WorkerFailure) -> CellFailure:
        # An operator that the base lacks raises the same error in a hundred cases, and a new
        # process for each would take minutes. A repeated error that left torch working keeps its process.
        signature = cell.build, re.sub(r"\d+", "", failure.cause)[:60]
        if process := self._processes.get(self._slots[cell]):
            process.worker.note(f"{self._label} [{cell.variant}] failed: {failure.cause}")
        if process and not (failure.is_healthy and (self.expects_errors or signature in self._known_errors)):
            self._close(self._slots[cell], can_answer=failure.is_healthy)
        self._known_errors.add(signature)
        if failure.has_died:
            try:
                self.launcher.blame_sandbox(cell.build)
            except SandboxRestarted:
                self.close()  # the build's other workers have died with it
                raise
        return CellFailure(cell, failure.cause)


def _has_ended_its_fork(worker: Worker) -> bool:
    with contextlib.suppress(WorkerFailure):
        return worker.ask(EndFork(), ForkEnded, _SECONDS_TO_END_A_FORK).is_clean
    return False


def _request_for(cell: Cell, block: Block) -> TimeBlock:
    return TimeBlock(cell.variant, block.calls, block.lead_in, [*block.generators], block.seed, block.seeds_each_call)


def _timing_of(case: Case) -> dict[str, Any] | None:
    return case.timing.model_dump(include={"key", "form"}) if case.timing and case.timing.key else None
