"""The builds of a run, kept alive side by side, and the starting of their workers."""

import contextlib
import itertools
import random
import re
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from runner.console import notice
from runner.environments.backends import Backends
from runner.environments.base import Environment, Sandbox
from runner.environments.choice import timing_runtime
from runner.environments.replies import Done
from runner.environments.verify import expected_hashes, verify, verify_one_compiler
from runner.environments.worker import Worker, WorkerFailure, WorkerLog
from runner.errors import BuildError, EngineError, InputError
from runner.measure.cpus import Reservation, reserve
from runner.model.build import Build
from runner.model.experiment import STEADY_ALLOCATOR, Experiment, worker_log_name
from runner.model.facts import BuildFacts
from runner.model.matrix import Case, Matrix
from runner.model.records import BuildRecord
from runner.model.withholding import echoes_of
from runner.worker import requests
from runner.worker.packing import files_with_bytecode

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_SECONDS_TO_START = 600
_MOST_REVIVALS = 3
_MOST_PATIENCE_SECONDS = 60


class Group(NamedTuple):
    """The cases that can share a process: those of one matrix at one thread count."""

    matrix: str
    threads: int

    @classmethod
    def of(cls, case: Case) -> "Group":
        return cls(case.matrix.name, case.threads)


class Launch(NamedTuple):
    """A worker that is to be started."""

    build: int
    env: dict[str, str]
    # The name of its compile cache.
    cache: str = ""
    # It is to find nothing compiled, and nothing imported but torch.
    is_cold: bool = False
    # It runs everything in a fork, and stays clean itself.
    in_a_fork: bool = False


class SandboxRestarted(Exception):
    """A container died, through no fault of the case that was running. The step can be tried again."""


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
        # Counts the series in which no turn got from one worker to the next.
        self.failed_relays = 0
        # The large changes have had the rounds that they need.
        self.seeks_small_changes = False
        # For warming up and watching, which make many calls in one request and must not run into the timeout.
        self.patience_seconds = min(_MOST_PATIENCE_SECONDS, self.options.timeout_seconds / 4)
        self._uses_vision = {c.matrix.name for c in experiment.cases for v in c.variants if "torchvision" in v.requires}
        self.echoes = echoes_of(experiment)
        self._logs = [WorkerLog(logs / worker_log_name(role), self.echoes) for role in experiment.roles]

    def start_workers(
        self, group: Group, wanted: Sequence[Launch], lane: int = 0, launched: Mapping[int, Worker] | None = None
    ) -> list[Worker]:
        """They import torch at the same time. `launched` has those that have begun to, by their positions."""
        while True:
            with contextlib.suppress(SandboxRestarted):
                return self._start(group, wanted, lane, launched or {})
            launched = None

    def blame_sandbox(self, build: int) -> None:
        """Raises SandboxRestarted if the build's container has died."""
        with self._lock:
            if not self.sandboxes[build].revive():
                return
        self._revivals, name = self._revivals + 1, self.builds[build].name
        if self._revivals > _MOST_REVIVALS:
            cause = f"Containers have died {self._revivals} times in this run, last that of {name}."
            raise EngineError(cause, "Find what stops them: `docker events` and the engine's log may tell.")
        notice(f"The container of {name} died and has been started again.")
        raise SandboxRestarted

    def _start(self, group: Group, wanted: Sequence[Launch], lane: int, launched: Mapping[int, Worker]) -> list[Worker]:
        started, workers = time.monotonic(), dict(launched)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(close_all, workers.values())
            try:
                for position in random.sample(range(len(wanted)), len(wanted)):
                    build = wanted[position].build  # on a failure, this says whose it was
                    if position not in workers:
                        cpus = self.reservation.for_importing(lane)
                        workers[position] = self.launch(group, wanted[position], cpus, lane)
                    workers[position].send(self._start_request(group, wanted[position], lane))
                for position, worker in workers.items():
                    build = wanted[position].build
                    worker.receive(Done, _SECONDS_TO_START)
                for position, worker in workers.items():
                    self._check(group, build := wanted[position].build, lane, worker, time.monotonic() - started)
            except (WorkerFailure, EngineError) as failure:
                self.blame_sandbox(build)
                if launched:  # anything may have ended it while it waited
                    raise SandboxRestarted from None
                if isinstance(failure, EngineError):
                    raise
                remedy = f"It needs Python 3.8 or later, torch and numpy. Its output: {self._logs[build].path}"
                raise BuildError(f"{self.builds[build].name} cannot start: {failure.cause}", remedy) from None
            cleanup.pop_all()
        return [workers[position] for position in range(len(wanted))]

    def launch(self, group: Group, launch: Launch, cpus: Sequence[int], lane: int = 0) -> Worker:
        """It imports torch on these CPUs, and then waits."""
        build, (position, matrix) = launch.build, self._matrix_of(group)
        sandbox, options, caches = self.sandboxes[build], self.options, self._caches(launch)
        variables = {
            **(STEADY_ALLOCATOR if options.allocator == "steady" else {}),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
            "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # no pool of processes beside the timed one
            "TRITON_CACHE_DIR": f"{caches}/triton",
            "TORCH_EXTENSIONS_DIR": f"{caches if launch.is_cold else sandbox.scratch}/extensions",
            "TORCH_COMPILE_DEBUG_DIR": f"{sandbox.scratch}/code",
            **launch.env,
            **matrix.env,
            **self.builds[build].env,
            **dict.fromkeys(_THREAD_VARIABLES, str(group.threads)),
            **dict.fromkeys(("OMP_DYNAMIC", "MKL_DYNAMIC"), "FALSE"),
        }
        preload = ["torchvision"] if group.matrix in self._uses_vision and not launch.is_cold else []
        pipe = sandbox.meeting_dir and f"{sandbox.meeting_dir}/{uuid.uuid4().hex}"
        load = requests.Load(
            [*cpus], sandbox.bytecode_dir, preload, pipe, self._redraws_pages(launch), self.options.device
        )
        folder = _working_folder(position, matrix, lane)
        return Worker(sandbox, folder, variables, load, self._logs[build], self.cancelled)

    def _redraws_pages(self, launch: Launch) -> bool:
        """Code runs a few percent faster in some pages than in others, and unoptimised code up to a tenth.

        Where that could decide a verdict, each round needs its own. A first call reads them all back.
        """
        is_debug = any(record.facts.debug for record in [*self.records.values()] if record.build == launch.build)
        is_worth_it = self.seeks_small_changes or is_debug or self.builds[launch.build].is_unoptimised
        return is_worth_it and not launch.is_cold

    def _matrix_of(self, group: Group) -> tuple[int, Matrix]:
        return next((at, matrix) for at, matrix in enumerate(self.experiment.matrices) if matrix.name == group.matrix)

    def _caches(self, launch: Launch) -> str:
        return f"{self.sandboxes[launch.build].scratch}/compiled/{launch.cache}"

    def _start_request(self, group: Group, launch: Launch, lane: int) -> requests.Start:
        program = self._matrix_of(group)[1].program
        return requests.Start(
            import_cpus=self.reservation.for_importing(lane),
            cpus=self.reservation.for_threads(group.threads, lane),
            device=self.options.device,
            threads=group.threads,
            cold_l2=self.options.cold_l2,
            times_kernels=self.options.clock == "device",
            patience_seconds=self.patience_seconds,
            cold_folder=self._caches(launch) if launch.is_cold else "",
            program=program.model_dump(exclude={"notes"}) if program else None,
            program_folder=f"{self.sandboxes[launch.build].scratch}/programs",
            in_a_fork=launch.in_a_fork,
        )

    def _check(self, group: Group, index: int, lane: int, worker: Worker, seconds: float) -> None:
        build, environment, threads = self.builds[index], self._environments[index], group.threads
        is_first = all(known != index for known, _ in [*self.records]) and self.experiment.is_listed
        lists_files = (
            is_first and _can_differ_in_files(self.builds) and all(own.can_change for own in self._environments)
        )
        packages = imported_packages(self.experiment) if lists_files else []
        question = requests.Describe(list(expected_hashes(build)), environment.can_change, packages)
        verify(build, environment, facts := worker.ask(question, BuildFacts, _SECONDS_TO_START))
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
    """Cases that are checked side by side must not meet in a file. Each process of a program makes its own copy."""
    return f"lane{lane}/" * bool(lane and not matrix.program) + f"matrix{position}"


def close_all(workers: Iterable[Worker]) -> None:
    for worker in (workers := list(workers)):
        worker.hang_up()
    for worker in workers:
        worker.close()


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
