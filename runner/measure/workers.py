"""The workers of one round, and which cell runs in which. A worker that fails is replaced by a clean one."""

import base64
import random
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from runner.environments.replies import Piece, Prepared, Timing
from runner.environments.worker import Reply, Worker, WorkerFailure
from runner.measure.launcher import Group, Launch, SandboxRestarted, WorkerLauncher
from runner.measure.plan import Block
from runner.model.frozen import content_key
from runner.model.matrix import Case
from runner.model.records import Cell
from runner.worker.requests import Prepare, Request, TakeFilePiece, TimeBlock, TimeOnce

_MAX_FILE_BYTES = 512 << 20
# Each costs a process for each build. Past this, only a footprint sets a variant apart.
_MOST_SETUPS_KEPT_APART = 8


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
    def __init__(self, launcher: WorkerLauncher, group: Group, env: dict[str, str] | None = None) -> None:
        self.launcher, self._group = launcher, group
        # One hash seed for all, so that sets are in one order and no side has luckier dicts.
        self._env = {"PYTHONHASHSEED": str(random.randrange(1, 2**32)), **(env or {})}
        self._processes: dict[_Slot, _Process] = {}
        self._slots: dict[Cell, _Slot] = {}
        self._footprints: Mapping[Cell, str] = {}
        self._variants_with_footprints: set[str] = set()
        self._known_errors: set[tuple[int, str]] = set()
        # What went into starting processes, importing and compiling.
        self.starting_seconds = 0.0

    def begin(self, case: Case, cells: Sequence[Cell], footprints: Mapping[Cell, str]) -> None:
        """Sees to a fit process for each cell. The footprints are those that are known."""
        self._footprints = footprints
        self._variants_with_footprints.update(cell.variant for cell, footprint in footprints.items() if footprint)
        self._slots = {cell: self._slot_for(case, cell) for cell in cells}
        for cell, slot in self._slots.items():
            if (process := self._processes.get(slot)) and not process.is_fresh:
                process.holds_this_case = False
                if slot.is_for_one_call or process.footprint != footprints.get(cell, process.footprint):
                    self._close(slot)
        self._start_missing(self._slots.values())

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
        for slot in list(self._processes):
            self._close(slot)

    def prepare(self, case: Case, cell: Cell, padding: Sequence[int] = (), warm_up: int = 0) -> Prepared:
        prepared = self._prepare(case, cell, [*padding], warm_up, False)
        if prepared.has_leftovers:
            if not self._processes[self._slots[cell]].holds_this_case:
                self._close(self._slots[cell])
            prepared = self._prepare(case, cell, [*padding], warm_up, True)
        self._processes[self._slots[cell]].holds_this_case = True
        return prepared

    def prepare_again(self, case: Case, cell: Cell, seed: int = 0, fills_empty: bool = False) -> None:
        """In the same process, which keeps the results that it holds, and forgets the case's other variants."""
        if process := self._processes.get(self._slots[cell]):
            process.holds_this_case = False
        self._prepare(case, cell, [], 0, True, seed, fills_empty)

    def time(self, cell: Cell, block: Block) -> Timing:
        calls, lead_in, generators, seed, seeds_each_call = block
        return self.ask(cell, TimeBlock(cell.variant, calls, lead_in, [*generators], seed, seeds_each_call), Timing)

    def time_once(self, case: Case, cell: Cell, padding: Sequence[int]) -> Timing:
        self._processes[self._slots[cell]].is_fresh = False
        return self.ask(cell, TimeOnce(*self._code_of(case, cell), [*padding], _timing_of(case)), Timing)

    def ask(self, cell: Cell, request: Request, reply: type[Reply]) -> Reply:
        if (process := self._processes.get(self._slots[cell])) is None:
            raise CellFailure(cell, "its process was lost")
        try:
            return process.worker.ask(request, reply, self.launcher.options.timeout_seconds)
        except WorkerFailure as failure:
            raise self._failed(cell, failure) from None

    def take_file(self, cell: Cell, path: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as stream:
            while data := self.ask(cell, TakeFilePiece(path, stream.tell()), Piece).data:
                stream.write(base64.b64decode(data))
                if stream.tell() > _MAX_FILE_BYTES:
                    raise self._failed(cell, WorkerFailure(f"{target.name} is larger than the limit of 512 MiB"))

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
            wanted = [Launch(slot.build, self._env, slot.name, slot.is_for_one_call) for slot in missing]
            workers = self.launcher.start_workers(self._group, wanted)
            self._processes.update(zip(missing, map(_Process, workers), strict=True))
            self.starting_seconds += time.monotonic() - started

    def _close(self, slot: _Slot) -> None:
        started = time.monotonic()
        self._processes.pop(slot).worker.close()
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
        if not (failure.is_healthy and signature in self._known_errors):
            self._close(self._slots[cell])
        self._known_errors.add(signature)
        if failure.has_died:
            try:
                self.launcher.blame_sandbox(cell.build)
            except SandboxRestarted:
                self.close()  # the build's other workers have died with it
                raise
        return CellFailure(cell, failure.cause)


def _timing_of(case: Case) -> dict[str, Any] | None:
    return case.timing.model_dump(include={"key", "form"}) if case.timing and case.timing.key else None
