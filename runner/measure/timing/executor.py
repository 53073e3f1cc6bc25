"""What the scheduler runs its steps on: live workers, or in tests a simulation of them."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from runner.analysis.samples import Samples
from runner.environments.connection import Cancelled
from runner.environments.replies import Prepared
from runner.measure.first_pass import probe_case
from runner.measure.processes.launcher import Group, WorkerLauncher
from runner.measure.processes.pool import Process, WorkerSet
from runner.measure.timing.turns import Blocks, Timings, TurnTaker
from runner.model.matrix import Case
from runner.model.records import Cell, ProbeRecord

# A cache hit would skip the very files that are wanted.
_KEEP_CODE = {"TORCH_COMPILE_DEBUG": "1", "TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
_CASES_FOR_THE_SPARE_CORE = 24


class Workers(Protocol):
    """One lane's parents and their forks. Any call may raise CellFailure or Restarted."""

    @property
    def starting_seconds(self) -> float:
        """What has gone into starting the parents."""

    def probe(self, case: Case, cells: list[Cell]) -> ProbeRecord: ...

    def end_forks(self) -> None: ...

    def begin(self, case: Case, cells: Sequence[Cell], process: Process) -> None: ...

    def prepare(self, case: Case, cell: Cell, padding: Sequence[int], **more: Any) -> Prepared: ...

    def take_turns(self, blocks: Blocks, are_alone: bool) -> Timings: ...

    def time_at_once(self, blocks: Blocks, groups: Sequence[Sequence[Cell]]) -> Timings: ...


class Executor(Protocol):
    # How many sets of workers can time at once.
    lanes: int

    def now(self) -> float: ...

    def probing_lanes(self, cases: Sequence[Case]) -> int: ...

    def workers(self, group: Group, lane: int, for_timing: bool) -> Workers:
        """The same as before, unless the group is another or `end_parents` has been called."""

    def end_parents(self) -> None: ...

    def side_by_side(self, tasks: Sequence[Callable[[], None]]) -> None: ...

    def until(self, deadline: float) -> AbstractContextManager[None]:
        """Breaks off what is running at that time."""


class _LiveWorkers(WorkerSet):
    def __init__(
        self, launcher: WorkerLauncher, group: Group, lane: int, code_folder: Path | None, redraws_pages: bool
    ) -> None:
        super().__init__(launcher, group, lane, _KEEP_CODE if code_folder else {}, redraws_pages)
        self.code_folder = code_folder
        self._turn_taker = TurnTaker(self)

    def probe(self, case: Case, cells: list[Cell]) -> ProbeRecord:
        return probe_case(self, case, cells, self.code_folder)

    def take_turns(self, blocks: Blocks, are_alone: bool) -> Timings:
        return self._turn_taker.take_turns(blocks, are_alone)

    def time_at_once(self, blocks: Blocks, groups: Sequence[Sequence[Cell]]) -> Timings:
        return self._turn_taker.time_at_once(blocks, groups)


class LiveExecutor:
    def __init__(self, launcher: WorkerLauncher, samples: Samples, code_folder: Path) -> None:
        self._launcher = launcher
        self._code_folder = code_folder if launcher.options.collect_code else None
        self.lanes = len(launcher.reservation.lanes)
        self._lanes: dict[int, _LiveWorkers] = {}
        # The groups that have had parents. Their next ones are to find torch's code in other pages.
        self._used: set[Group] = set()
        launcher.records.update({(record.build, record.threads): record for record in samples.builds})
        launcher.on_first_start = samples.add

    def now(self) -> float:
        return time.monotonic()

    def probing_lanes(self, cases: Sequence[Case]) -> int:
        """The first pass times nothing that counts, so the spare core can take part in a long one."""
        options = self._launcher.options
        if self._code_folder:
            return 1
        is_plain = options.device == "cpu" and cases[0].threads == 1 and not cases[0].matrix.program
        is_worth_it = len(cases) >= _CASES_FOR_THE_SPARE_CORE and options.jobs != 1
        return self.lanes + (is_plain and is_worth_it and self._launcher.reservation.has_spare_core)

    def workers(self, group: Group, lane: int, for_timing: bool) -> Workers:
        code_folder = None if for_timing else self._code_folder
        if any((own.group, own.code_folder) != (group, code_folder) for own in self._lanes.values()):
            self.end_parents()
        if lane not in self._lanes:
            self._lanes[lane] = _LiveWorkers(self._launcher, group, lane, code_folder, group in self._used)
        return self._lanes[lane]

    def end_parents(self) -> None:
        while self._lanes:
            workers = self._lanes.popitem()[1]
            self._used.add(workers.group)
            workers.close()

    close = end_parents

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
    def until(self, deadline: float) -> Iterator[None]:
        cancelled = self._launcher.cancelled
        timer = threading.Timer(deadline - self.now(), cancelled.set)
        if math.isfinite(deadline):
            timer.start()
        try:
            yield
        except Cancelled:
            self.end_parents()
        finally:
            timer.cancel()
            if timer.is_alive():
                timer.join()
            cancelled.clear()
