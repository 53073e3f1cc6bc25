"""The builds of a run, kept alive side by side, and the starting of their parents."""

import contextlib
import itertools
import random
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from runner.console import notice
from runner.environments.backends import Backends
from runner.environments.base import Environment, Sandbox
from runner.environments.choice import timing_runtime
from runner.environments.connection import Connection, WorkerLog
from runner.environments.replies import Done
from runner.environments.verify import expected_hashes, verify, verify_one_compiler
from runner.environments.worker import Worker, WorkerFailure
from runner.errors import BuildError, EngineError, InputError
from runner.measure.processes.cpus import Reservation, reserve
from runner.measure.processes.imports import SharedImports
from runner.model.build import Build
from runner.model.experiment import STEADY_ALLOCATOR, Experiment, worker_log_name
from runner.model.facts import BuildFacts
from runner.model.matrix import Case, Matrix
from runner.model.program import Program
from runner.model.records import BuildRecord
from runner.model.withholding import echoes_of
from runner.worker import requests
from runner.worker.packing import files_with_bytecode

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_SECONDS_TO_START = 600
_MOST_REVIVALS = 3
_MOST_PATIENCE_SECONDS = 60


class Group(NamedTuple):
    """The cases that can share a parent: those of one matrix at one thread count."""

    matrix: str
    threads: int

    @classmethod
    def of(cls, case: Case) -> "Group":
        return cls(case.matrix.name, case.threads)


class Restarted(Exception):
    """A container or a parent has died, through no fault of the case that was running. The step can be tried again."""


class WorkerLauncher:
    def __init__(
        self, experiment: Experiment, made: list[tuple[Environment, Sandbox]], reservation: Reservation, logs: Path
    ) -> None:
        self.experiment, self.builds, self.options = experiment, experiment.builds, experiment.options
        self._environments, self.sandboxes = [pair[0] for pair in made], [pair[1] for pair in made]
        # What each build said of itself, by thread count. Every later process must say the same.
        self.records: dict[tuple[int, int], BuildRecord] = {}
        self.on_first_start: Callable[[BuildRecord], None] = lambda record: None
        self.reservation, self._revivals = reservation, 0
        self.cancelled, self._lock = threading.Event(), threading.Lock()
        # For the checks, which make many calls in one request and must not run into the timeout.
        self.patience_seconds = min(_MOST_PATIENCE_SECONDS, self.options.timeout_seconds / 4)
        self.imports = SharedImports()
        self.echoes = echoes_of(experiment)
        self._logs = [WorkerLog(logs / worker_log_name(role), self.echoes) for role in experiment.roles]

    @contextlib.contextmanager
    def workers(self, group: Group, builds: Sequence[int]) -> Iterator[list[Worker]]:
        """One in each build, for requests that need no case."""
        parents = self.start_parents(group, builds)
        try:
            yield [self.fork(parent, group, build) for build, parent in zip(builds, parents, strict=True)]
        finally:
            close_all(parents)

    def fork(self, parent: Worker, group: Group, build: int, program: Program | None = None) -> Worker:
        """`program` stands in for the matrix's own while that is being listed."""
        request = self.start_request(group, build)
        worker = parent.fork(replace(request, program=program.model_dump()) if program else request)
        with self._starting(build):
            worker.receive(Done, _SECONDS_TO_START)
        return worker

    def start_parents(
        self,
        group: Group,
        builds: Sequence[int],
        lane: int = 0,
        env: dict[str, str] | None = None,
        redraws: bool = False,
    ) -> list[Worker]:
        """They import torch at the same time. With `redraws`, its code comes to lie in other physical pages."""
        # One hash seed for all, so that sets are in one order and no side has luckier dicts.
        env = {"PYTHONHASHSEED": str(random.randrange(1, 2**32)), **(env or {})}
        while True:
            with contextlib.suppress(Restarted), contextlib.ExitStack() as cleanup:
                started = time.monotonic()
                parents: dict[int, Worker] = {}
                cleanup.callback(close_all, parents.values())
                for build in random.sample(builds, len(builds)):
                    with self._starting(build):
                        parents[build] = self._launch(group, build, lane, env, redraws)
                self._check_all(group, parents, lane, started)
                cleanup.pop_all()
                return [parents[build] for build in builds]

    def start_request(self, group: Group, build: int, lane: int = 0, pool: str = "") -> requests.Start:
        """`pool` is a name for the files that the workers of one pool share."""
        program = self._matrix_of(group)[1].program
        scratch = self.sandboxes[build].scratch
        return requests.Start(
            cpus=self.reservation.for_threads(group.threads, lane),
            device=self.options.device,
            threads=group.threads,
            cold_l2=self.options.cold_l2,
            times_kernels=self.options.clock == "device",
            variables={},
            cold_folder="",
            copies_folder=f"{scratch}/copies/{pool}",
            pipe="",
            program=program.model_dump(exclude={"notes"}) if program else None,
            program_folder=f"{scratch}/programs",
        )

    def cache_variables(self, group: Group, build: int, folder: str, is_cold: bool = False) -> dict[str, str]:
        """Those that put the compilers' caches into this folder, but for any that the user has set."""
        variables = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor", "TRITON_CACHE_DIR": f"{folder}/triton"}
        variables["TORCH_EXTENSIONS_DIR"] = f"{folder if is_cold else self.sandboxes[build].scratch}/extensions"
        return self._unless_given(group, build, variables)

    def allocator_variables(self, group: Group, build: int) -> dict[str, str]:
        return self._unless_given(group, build, STEADY_ALLOCATOR if self.options.allocator == "steady" else {})

    def _unless_given(self, group: Group, build: int, variables: dict[str, str]) -> dict[str, str]:
        given = {*self._matrix_of(group)[1].env, *self.builds[build].env}
        return {name: value for name, value in variables.items() if name not in given}

    def blame_sandbox(self, build: int) -> None:
        """Raises Restarted if the build's container has died."""
        with self._lock:
            if not self.sandboxes[build].revive():
                return
        self._revivals, name = self._revivals + 1, self.builds[build].name
        if self._revivals > _MOST_REVIVALS:
            cause = f"Containers have died {self._revivals} times in this run, last that of {name}."
            raise EngineError(cause, "Find what stops them: `docker events` and the engine's log may tell.")
        notice(f"The container of {name} died and has been started again.")
        raise Restarted

    @contextlib.contextmanager
    def _starting(self, build: int) -> Iterator[None]:
        try:
            yield
        except (WorkerFailure, EngineError) as failure:
            self.blame_sandbox(build)
            if isinstance(failure, EngineError):
                raise
            remedy = f"It needs Python 3.8 or later, torch and numpy. Its output: {self._logs[build].path}"
            raise BuildError(f"{self.builds[build].name} cannot start: {failure.cause}", remedy) from None

    def _launch(self, group: Group, build: int, lane: int, env: dict[str, str], redraws_pages: bool) -> Worker:
        position, matrix = self._matrix_of(group)
        sandbox = self.sandboxes[build]
        variables = {
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
            "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",  # or macOS aborts a fork that uses its frameworks
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # no pool of processes beside the timed one
            "TORCH_COMPILE_DEBUG_DIR": f"{sandbox.scratch}/code",
            **self.cache_variables(group, build, f"{sandbox.scratch}/compiled"),
            **env,
            **matrix.env,
            **self.builds[build].env,
            **dict.fromkeys(_THREAD_VARIABLES, str(group.threads)),
            **dict.fromkeys(("OMP_DYNAMIC", "MKL_DYNAMIC"), "FALSE"),
        }
        kind = matrix.program.kind if matrix.program else ""
        cpus = self.reservation.for_importing(lane)
        load = requests.Load(cpus, sandbox.bytecode_dir, kind, redraws_pages, self.options.device)
        folder = _working_folder(position, matrix, lane)
        return Worker(Connection(sandbox, folder, variables, load, self._logs[build], self.cancelled))

    def _matrix_of(self, group: Group) -> tuple[int, Matrix]:
        return next((at, matrix) for at, matrix in enumerate(self.experiment.matrices) if matrix.name == group.matrix)

    def _check_all(self, group: Group, parents: dict[int, Worker], lane: int, started: float) -> None:
        """Each build says what it is, in a fork."""
        forks = {}
        for build, parent in parents.items():
            forks[build] = parent.fork(replace(self.start_request(group, build, lane), program=None))
        for build, fork in forks.items():
            with self._starting(build):
                fork.receive(Done, _SECONDS_TO_START)
            fork.send(self._question_for(build))
        for build, fork in sorted(forks.items()):
            with self._starting(build):
                facts = fork.receive(BuildFacts, _SECONDS_TO_START)
            fork.close()
            self._check(group, build, lane, facts, time.monotonic() - started)

    def _question_for(self, build: int) -> requests.Describe:
        is_first = all(known != build for known, _ in [*self.records]) and self.experiment.is_listed
        can_differ = _can_differ_in_files(self.builds) and all(own.can_change for own in self._environments)
        packages = imported_packages(self.experiment) if is_first and can_differ else []
        return requests.Describe(
            list(expected_hashes(self.builds[build])), self._environments[build].can_change, packages
        )

    def _check(self, group: Group, index: int, lane: int, facts: BuildFacts, seconds: float) -> None:
        build, threads = self.builds[index], group.threads
        verify(build, self._environments[index], facts)
        cpus = self.reservation.for_threads(threads, lane)
        if set(facts.threads.values()) != {threads} or facts.cpus not in ([], cpus):
            cause = f"{build.name} should have {threads} threads on the CPUs {cpus}, but reports {facts.threads}"
            remedy = "Remove the OMP_, GOMP_, KMP_ and MKL_ variables that override them."
            raise BuildError(f"{cause} on {facts.cpus}.", remedy)
        timing = (self.reservation.for_threads(threads, own) for own in range(len(self.reservation.lanes)))
        facts = facts.replace(cpus=sorted(itertools.chain(*timing))) if facts.cpus else facts
        shard = self.experiment.shard.index if self.experiment.shard else 0
        record = BuildRecord(build=index, threads=threads, shard=shard, startup_seconds=seconds, facts=facts)
        if (first := self.records.setdefault((index, threads), record)) is record:
            verify_one_compiler(self.builds, [*self.records.values()])
            self.on_first_start(record)
        elif not first.facts.is_same_build(facts):
            raise InputError(f"{build.name} has changed since this run began.", "Start a new run.")


def _can_differ_in_files(builds: Sequence[Build]) -> bool:
    """Reading all of torch takes as long as importing it."""
    paths = (frozenset(entry for entry in build.env.items() if entry[0].startswith("PYTHON")) for build in builds)
    return len({(build.target, own) for build, own in zip(builds, paths, strict=True)}) > 1


def _working_folder(position: int, matrix: Matrix, lane: int) -> str:
    """Cases that are measured side by side must not meet in a file. Each process of a program makes its own copy."""
    return f"lane{lane}/" * bool(lane and not matrix.program) + f"matrix{position}"


def close_all(parents: Iterable[Worker]) -> None:
    """With their forks."""
    connections = [parent.connection for parent in parents]
    for connection in connections:
        connection.hang_up()
    for connection in connections:
        connection.close()


def imported_packages(experiment: Experiment) -> list[str]:
    """Any of them may be what the user has edited."""
    code = [text for m in experiment.matrices for v in m.variants for text in (m.setup, v.setup, v.stmt)]
    code += [text.decode(errors="replace") for m in experiment.matrices for n, text in m.files.items() if ".py" in n]
    imported = set(re.findall(r"(?m)(?:^|;)\s*(?:import|from)\s+([A-Za-z]\w*)", "\n".join(code)))
    own = {name.partition("/")[0].removesuffix(".py") for matrix in experiment.matrices for name in matrix.files}
    return ["torch", *sorted(imported - own - {"torch"} - sys.stdlib_module_names)]


def refuse_thread_variables(env: dict[str, str], where: str) -> None:
    if names := [name for name in _THREAD_VARIABLES if name in env]:
        raise InputError(f"{where} sets {names[0]}, but the runner fixes the thread count.", "Use --threads.")


@contextlib.contextmanager
def open_launcher(
    experiment: Experiment, environments: Sequence[Environment], backends: Backends, logs: Path, jobs: int = 1
) -> Iterator[WorkerLauncher]:
    files, options = dict(files_with_bytecode()), experiment.options
    lanes = range(jobs + 1)  # the spare core is one more in the first pass
    for (position, matrix), lane in itertools.product(enumerate(experiment.matrices), lanes):
        folder = _working_folder(position, matrix, lane)
        files |= {f"{folder}/{name}": content for name, content in {".keep": b"", **matrix.files}.items()}
    threads = max((case.threads for case in experiment.cases), default=1)
    runtime = timing_runtime(backends, experiment.builds)
    logs.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        reservation = stack.enter_context(reserve(runtime, threads, options.cpus, options.device, jobs))
        if len(reservation.lanes[0]) < threads:
            notice(f"Warning: {threads} threads will share {len(reservation.lanes[0])} CPUs.")
        runtimes = [backends[build.backend].runtime for build in experiment.builds]
        is_one_backend = len({build.backend for build in experiment.builds}) == 1
        meeting = stack.enter_context(runtimes[0].meeting_place()) if is_one_backend else ""
        closed = (
            own.sandbox(environment, files, reservation.all, options.device, meeting)
            for own, environment in zip(runtimes, environments, strict=True)
        )
        sandboxes = stack.enter_context(_all_at_once(list(closed)))
        yield WorkerLauncher(experiment, list(zip(environments, sandboxes, strict=True)), reservation, logs)


@contextlib.contextmanager
def _all_at_once(closed: Sequence[AbstractContextManager[Sandbox]]) -> Iterator[list[Sandbox]]:
    """A container takes half a second to start and to stop, nearly all of it waiting."""
    stacks = [contextlib.ExitStack() for _ in closed]
    try:
        with ThreadPoolExecutor() as pool:
            sandboxes = list(pool.map(contextlib.ExitStack.enter_context, stacks, closed))
        yield sandboxes
    finally:
        with ThreadPoolExecutor() as pool:
            list(pool.map(contextlib.ExitStack.close, stacks))
