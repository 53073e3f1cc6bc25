"""What a setup or a first call spends its time on."""

from __future__ import annotations

import contextlib
import dataclasses
import multiprocessing
import time
from typing import Iterator

from .dynamo import DynamoWatch
from .process.imports import ImportWatch
from .timing.clock import Clock
from .timing.usage import Usage


@dataclasses.dataclass
class Spent:
    seconds: float = 0
    # The part of it that went into imports and compiling.
    starting_seconds: float = 0
    compile_seconds: float | None = None
    processes: int = 0
    was_busy: bool = False


class Meter:
    def __init__(self, imports: ImportWatch, dynamo: DynamoWatch, clock: Clock) -> None:
        self._imports, self._dynamo, self._clock = imports, dynamo, clock

    @contextlib.contextmanager
    def spending(self) -> Iterator[Spent]:
        spent, imports, dynamo, processes = Spent(), self._imports, self._dynamo, _processes_made()
        importing, graphs, compiling = imports.seconds, dynamo.graphs(), dynamo.seconds()
        with imports.watching():
            usage = Usage.now(in_full=True)
            started = time.perf_counter()
            yield spent
            self._clock.synchronize()
            spent.seconds = max(time.perf_counter() - started, 1e-9)
            spent.was_busy = usage.was_busy(round(spent.seconds * 1e9))
        if dynamo.graphs() > graphs:
            spent.compile_seconds = (dynamo.seconds() - compiling) or spent.seconds
        spent.starting_seconds = min(imports.seconds - importing + (spent.compile_seconds or 0), spent.seconds)
        spent.processes = _processes_made() - processes - 1


def _processes_made() -> int:
    """`multiprocessing` numbers them, and this one too, which is never started."""
    return int(multiprocessing.Process().name.rpartition("-")[2])
