"""The builds of a run, kept alive side by side, and the starting of their workers."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.backends.base import Environment, Sandbox
from runner.backends.choose import Backends
from runner.backends.replies import Done, Identity
from runner.backends.worker import Worker, WorkerFailure, WorkerLog, worker_files
from runner.builds import proof
from runner.builds.model import Build
from runner.builds.resolve import role_names
from runner.console import notice
from runner.errors import BuildError, EngineError, InputError
from runner.matrix.model import Case
from runner.measure.cpus import Reservation, reserve
from runner.store.manifest import Options
from runner.store.records import BuildRecord

# Without these, glibc moves its thresholds as it goes, and a case's time depends on what ran before.
STEADY_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_SECONDS_TO_START = 600
_MOST_REVIVALS = 3


@dataclass(frozen=True)
class Group:
    """The cases that can share a process: those of one matrix at one thread count."""

    matrix: str
    threads: int

    @classmethod
    def of(cls, case: Case) -> "Group":
        return cls(case.matrix.name, case.threads)


class SandboxRestarted(Exception):
    """A container died, through no fault of the case that was running. The step can be tried again."""


class Stage:
    def __init__(
        self,
        builds: Sequence[Build],
        environments: Sequence[Environment],
        sandboxes: Sequence[Sandbox],
        cases: Sequence[Case],
        options: Options,
        reservation: Reservation,
        logs: Path,
    ) -> None:
        self.builds, self.sandboxes, self.options = builds, sandboxes, options
        self.roles = role_names(len(builds))
        # What each build said of itself, by thread count. Every later process must say the same.
        self.records: dict[tuple[int, int], BuildRecord] = {}
        self.on_first_start: Callable[[BuildRecord], None] = lambda record: None
        self._environments, self._reservation = environments, reservation
        self._matrices = {case.matrix.name: case.matrix for case in cases}
        self._uses_vision = {c.matrix.name for c in cases if any("torchvision" in v.requires for v in c.variants)}
        self._logs = [WorkerLog(logs / f"{role}-worker.log") for role in self.roles]
        self._revivals = 0

    def start_workers(self, group: Group, builds: Sequence[int], env: dict[str, str]) -> dict[int, Worker]:
        """They import torch at the same time, while nothing is being timed."""
        while True:
            with contextlib.suppress(SandboxRestarted):
                return self._start(group, builds, env)

    def blame_sandbox(self, build: int) -> None:
        """Raises SandboxRestarted if the build's container has died."""
        if self.sandboxes[build].revive():
            self._revivals += 1
            if self._revivals > _MOST_REVIVALS:
                raise EngineError(
                    f"Containers have died {self._revivals} times in this run, last that of {self.builds[build].name}.",
                    "Find what stops them: `docker events` and the engine's log may tell.",
                )
            notice(f"The container of {self.builds[build].name} died and has been started again.")
            raise SandboxRestarted

    def _start(self, group: Group, builds: Sequence[int], env: dict[str, str]) -> dict[int, Worker]:
        started = time.monotonic()
        # One hash seed for all, so that sets are in one order and no side has luckier dicts.
        env = {"PYTHONHASHSEED": str(random.randrange(1, 2**32)), **env}
        workers: dict[int, Worker] = {}
        with contextlib.ExitStack() as cleanup:
            try:
                for build in random.sample(list(builds), len(builds)):
                    workers[build] = self._launch(group, build, env)
                    cleanup.callback(workers[build].close)
                for build in workers:  # on a failure, `build` says whose it was
                    workers[build].receive(Done, _SECONDS_TO_START)
                for build, worker in workers.items():
                    self._check(group, build, worker, time.monotonic() - started)
            except (WorkerFailure, EngineError) as failure:
                self.blame_sandbox(build)
                if isinstance(failure, EngineError):
                    raise
                remedy = f"It needs Python 3.8 or later, torch and numpy. Its output: {self._logs[build].path}"
                raise BuildError(f"{self.builds[build].name} cannot start: {failure.cause}", remedy) from None
            cleanup.pop_all()
        return workers

    def _launch(self, group: Group, build: int, env: dict[str, str]) -> Worker:
        sandbox, matrix = self.sandboxes[build], self._matrices[group.matrix]
        variables = {
            **(STEADY_ALLOCATOR if self.options.allocator == "steady" else {}),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
            "TORCHINDUCTOR_CACHE_DIR": f"{sandbox.scratch}/inductor",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # no pool of processes beside the timed one
            "TRITON_CACHE_DIR": f"{sandbox.scratch}/triton",
            "TORCH_EXTENSIONS_DIR": f"{sandbox.scratch}/extensions",
            "TORCH_COMPILE_DEBUG_DIR": f"{sandbox.scratch}/code",
            **env,
            **matrix.env,
            **self.builds[build].env,
            **dict.fromkeys(_THREAD_VARIABLES, str(group.threads)),
            **dict.fromkeys(("OMP_DYNAMIC", "MKL_DYNAMIC"), "FALSE"),
        }
        folder = _folder_of(list(self._matrices).index(group.matrix))
        worker = Worker(sandbox, folder, variables, self._reservation.for_threads(group.threads), self._logs[build])
        worker.send(
            "start",
            bytecode_dir=sandbox.bytecode_dir,
            import_cpus=self._reservation.all,
            cpus=self._reservation.for_threads(group.threads),
            device=self.options.device,
            threads=group.threads,
            cold_l2=self.options.cold_l2,
            preload=["torchvision"] if group.matrix in self._uses_vision else [],
        )
        return worker

    def _check(self, group: Group, index: int, worker: Worker, seconds: float) -> None:
        build = self.builds[index]
        files = list(proof.expected_hashes(build))
        identity = worker.ask(
            "describe", Identity, _SECONDS_TO_START, hashed_files=files, can_change=build.route == "python"
        )
        proof.verify(build, self._environments[index], identity)
        cpus = self._reservation.for_threads(group.threads)
        if set(identity.threads.values()) != {group.threads} or identity.cpus not in ([], cpus):
            raise BuildError(
                f"{build.name} should have {group.threads} threads on the CPUs {cpus}, "
                f"but reports {identity.threads} on {identity.cpus}.",
                "Remove the OMP_, GOMP_, KMP_ and MKL_ variables that override them.",
            )
        earlier = self.records.get((index, group.threads))
        if earlier is None:
            record = BuildRecord(build=index, threads=group.threads, startup_seconds=seconds, identity=identity)
            self.records[index, group.threads] = record
            known = self.records.values()
            proof.verify_one_compiler([self.builds[r.build] for r in known], [r.identity for r in known])
            self.on_first_start(record)
        elif not proof.is_same_build(earlier.identity, identity):
            raise InputError(f"{build.name} has changed since this run began.", "Start a new run.")


def refuse_thread_variables(env: dict[str, str], where: str) -> None:
    if names := [name for name in _THREAD_VARIABLES if name in env]:
        raise InputError(f"{where} sets {names[0]}, but the runner fixes the thread count.", "Use --threads.")


def _folder_of(matrix_position: int) -> str:
    return f"matrix{matrix_position}"


@contextlib.contextmanager
def open_stage(
    builds: Sequence[Build],
    environments: Sequence[Environment],
    cases: Sequence[Case],
    options: Options,
    backends: Backends,
    logs: Path,
) -> Iterator[Stage]:
    files = worker_files()
    for position, matrix in enumerate({case.matrix.name: case.matrix for case in cases}.values()):
        for name, content in {".keep": b"", **matrix.source.files}.items():
            files[f"{_folder_of(position)}/{name}"] = content
    threads = max(case.threads for case in cases)
    logs.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        reservation = stack.enter_context(reserve(backends.timing_on(builds), threads, options.cpus, options.device))
        if len(reservation.measuring) < threads:
            notice(f"Warning: {threads} threads will share {len(reservation.measuring)} CPUs.")
        sandboxes = [
            stack.enter_context(backends[build.backend].sandbox(environment, files, reservation.all, options.device))
            for build, environment in zip(builds, environments, strict=True)
        ]
        yield Stage(builds, environments, sandboxes, cases, options, reservation, logs)
