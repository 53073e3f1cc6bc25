"""What the scheduler runs its steps on: live workers, or in tests a simulation of them."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Protocol

from runner.analysis.samples import Samples
from runner.environments.replies import Prepared, Timing
from runner.measure.first_pass import probe_case
from runner.measure.launcher import Group, SandboxRestarted, WorkerLauncher
from runner.measure.plan import Block
from runner.measure.workers import CellFailure, WorkerSet
from runner.model.matrix import Case
from runner.model.records import Cell, FailureRecord, ProbeRecord, Record

Probe = Callable[[Case, list[Cell]], ProbeRecord]
# A cache hit would skip the very files that are wanted.
_KEEP_CODE = {"TORCH_COMPILE_DEBUG": "1", "TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}


class Workers(Protocol):
    """The processes of one round. Any call may raise CellFailure or SandboxRestarted."""

    # What has gone into starting processes, importing and compiling.
    starting_seconds: float

    def begin(self, case: Case, cells: Sequence[Cell], footprints: Mapping[Cell, str]) -> None:
        """Sees to a process for each cell."""

    def prepare(self, case: Case, cell: Cell, padding: Sequence[int], warm_up: int) -> Prepared: ...

    def time(self, cell: Cell, block: Block) -> Timing: ...

    def time_once(self, case: Case, cell: Cell, padding: Sequence[int]) -> Timing: ...


class Executor(Protocol):
    def now(self) -> float: ...

    def probing(self, group: Group) -> AbstractContextManager[Probe]: ...

    def timing(self, group: Group) -> AbstractContextManager[Workers]: ...


class LiveExecutor:
    def __init__(self, launcher: WorkerLauncher, samples: Samples, code_folder: Path) -> None:
        self._launcher, self._code_folder = launcher, code_folder if launcher.options.collect_code else None
        launcher.records.update({(record.build, record.threads): record for record in samples.builds})
        launcher.on_first_start = samples.add

    def now(self) -> float:
        return time.monotonic()

    @contextlib.contextmanager
    def probing(self, group: Group) -> Iterator[Probe]:
        """In processes that time nothing, so that no check or profiler leaves a trace in a timing."""
        with contextlib.closing(WorkerSet(self._launcher, group, _KEEP_CODE if self._code_folder else {})) as workers:
            yield partial(probe_case, workers, code_folder=self._code_folder)

    def timing(self, group: Group) -> AbstractContextManager[Workers]:
        return contextlib.closing(WorkerSet(self._launcher, group))


def despite_failures(
    step: Callable[[Case, list[Cell]], Record], case: Case, cells: list[Cell], samples: Samples
) -> Record | None:
    """Leaves out each cell that fails, until the rest get through."""
    while working := [cell for cell in cells if cell not in samples[case].failures]:
        try:
            with contextlib.suppress(SandboxRestarted):
                return step(case, working)
        except CellFailure as failure:
            samples.add(FailureRecord(case=case.position, case_id=case.id, cell=failure.cell, cause=failure.cause))
    return None
