"""What the scheduler runs its steps on: live workers, or in tests a simulation of them."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from runner.analysis.samples import Samples
from runner.analysis.verdict import FIRST_LOOK
from runner.environments.replies import Prepared, Timing
from runner.measure.first_pass import probe_case
from runner.measure.jobs import may_share_the_machine
from runner.measure.launcher import Group, WorkerLauncher
from runner.measure.plan import Block
from runner.measure.workers import WorkerSet
from runner.model.matrix import Case
from runner.model.records import Cell, ProbeRecord

Probe = Callable[[Case, list[Cell]], ProbeRecord]
# A cache hit would skip the very files that are wanted.
_KEEP_CODE = {"TORCH_COMPILE_DEBUG": "1", "TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}


class Upcoming(NamedTuple):
    """A case of the first round. Its processes can be started during the first pass."""

    case: Case
    cells: Sequence[Cell]
    footprints: Mapping[Cell, str]


class Workers(Protocol):
    """The processes of one round. Any call may raise CellFailure or SandboxRestarted."""

    # What has gone into starting processes, importing and compiling.
    starting_seconds: float

    def begin(self, case: Case, cells: Sequence[Cell], footprints: Mapping[Cell, str]) -> None:
        """Sees to a process for each cell."""

    def prepare(self, case: Case, cell: Cell, padding: Sequence[int], warm_up: int) -> Prepared: ...

    def time(self, cell: Cell, block: Block) -> Timing: ...

    def take_turns(self, turns: Sequence[tuple[Cell, Block]]) -> list[Timing]:
        """As `time` for each, but cheaper. It is for short blocks."""

    def time_once(self, case: Case, cell: Cell, padding: Sequence[int]) -> Timing: ...


class Executor(Protocol):
    # How many sets of workers can time at once.
    lanes: int

    def now(self) -> float: ...

    def probing_lanes(self, group: Group) -> int: ...

    def side_by_side(self, tasks: Sequence[Callable[[], None]]) -> None: ...

    def probing(self, group: Group, lane: int, upcoming: Upcoming | None) -> AbstractContextManager[Probe]: ...

    def timing(self, group: Group, lane: int) -> AbstractContextManager[Workers]: ...


class LiveExecutor:
    def __init__(self, launcher: WorkerLauncher, samples: Samples, code_folder: Path) -> None:
        self._launcher, self._code_folder = launcher, code_folder if launcher.options.collect_code else None
        self.lanes, self._samples = len(launcher.reservation.lanes), samples
        # Sets whose processes have imported torch and run nothing, the readiest first.
        self._waiting: list[WorkerSet] = []
        self._lock = threading.Lock()
        launcher.records.update({(record.build, record.threads): record for record in samples.builds})
        launcher.on_first_start = samples.add

    def close(self) -> None:
        while self._waiting:
            self._waiting.pop().close()

    def now(self) -> float:
        return time.monotonic()

    def probing_lanes(self, group: Group) -> int:
        """The first pass times nothing that counts, so the spare core can take part."""
        if self._code_folder:
            return 1
        jobs = self._launcher.options.jobs
        is_allowed = jobs > 1 if jobs else may_share_the_machine(self._launcher.experiment)
        return self.lanes + bool(is_allowed and self._starts_ahead(group) and not self._launcher.options.cpus)

    def side_by_side(self, tasks: Sequence[Callable[[], None]]) -> None:
        if len(tasks) == 1:
            return tasks[0]()
        with ThreadPoolExecutor(len(tasks)) as pool:
            try:
                for finished in as_completed([pool.submit(task) for task in tasks]):
                    finished.result()
            except BaseException:
                self._launcher.cancelled.set()
                raise

    @contextlib.contextmanager
    def probing(self, group: Group, lane: int, upcoming: Upcoming | None) -> Iterator[Probe]:
        """In processes that time nothing, so that no check or profiler leaves a trace in a timing."""
        is_fork = group.threads == 1 and self._launcher.options.device == "cpu" and not self._code_folder
        workers = WorkerSet(self._launcher, group, _KEEP_CODE if self._code_folder else {}, is_fork)
        with contextlib.closing(workers):
            workers.lane = lane
            workers.after_first_start = partial(self._start_ahead, upcoming)
            yield partial(probe_case, workers, code_folder=self._code_folder)
            if is_fork and len(self._waiting) <= self.lanes:
                self._waiting.insert(0, workers.without_its_forks())

    def timing(self, group: Group, lane: int) -> AbstractContextManager[Workers]:
        """Nothing starts ahead meanwhile: an import on the spare core doubles the scatter of the blocks."""
        self._launcher.seeks_small_changes = self._samples.last_round >= FIRST_LOOK
        with self._lock:
            ready = next((at for at, waiting in enumerate(self._waiting) if waiting.group == group), None)
            workers = WorkerSet(self._launcher, group) if ready is None else self._waiting.pop(ready)
        workers.lane = lane
        return contextlib.closing(workers)

    def _starts_ahead(self, group: Group) -> bool:
        """OpenMP looks at its CPUs as it loads, so one that is to have several threads must not load on the spare."""
        return self._launcher.reservation.has_spare_core and group.threads == 1

    def _start_ahead(self, upcoming: Upcoming | None) -> None:
        if not (upcoming and self._starts_ahead(group := Group.of(upcoming.case))):
            return
        with self._lock:
            if sum(waiting.group == group for waiting in self._waiting) < self.lanes:
                if len(self._waiting) > self.lanes:
                    self._waiting.pop(0).close()
                self._waiting.append(WorkerSet(self._launcher, group))
                self._waiting[-1].launch_ahead(*upcoming)
