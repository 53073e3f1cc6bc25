"""What a backend must provide: building, a cache and running."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from runner.builds.options import Target
from runner.environments.log import BuildLog
from runner.model.build import Recipe
from runner.model.experiment import Machine
from runner.services.gpu import local_gpu
from runner.settings import setting

CHANNEL, LOG = 1, 2


@dataclass(frozen=True)
class Environment:
    # An image, or the path of an interpreter.
    reference: str
    # Its name in the cache; empty for what the runner did not make.
    key: str = ""
    is_new: bool = False
    # Of what the runner made: the folder that its torch must be imported from.
    home: str = ""
    # A developer's own build keeps its version when it is edited.
    can_change: bool = False


@dataclass(frozen=True)
class CacheEntry:
    key: str
    kind: str
    description: str
    size_bytes: int
    last_used: float


class Caches(NamedTuple):
    """By their names. Whoever can write to a cache can put code into every later build that reads it."""

    # The one that this line of work writes to. Empty for a commit on main, which writes to the shared one.
    own: str
    shared: str = ""


class Compile(NamedTuple):
    builder: Environment
    # What that was made from, and what no stranger's code has touched.
    reviewed: Environment
    # A tar file with the folder `source`.
    source: Path
    variables: dict[str, str]
    output: Path
    caches: Caches


class Process(Protocol):
    def write(self, data: bytes) -> None:
        """Raises OSError if the process has gone."""

    def read(self, timeout: float) -> tuple[int, bytes] | None:
        """The next output, of CHANNEL or LOG, or None at the end. Raises TimeoutError."""

    def hang_up(self) -> None:
        """Ends the process."""

    def close(self) -> int | None:
        """Ends the process and waits for that. Returns its exit code, if known."""


class Sandbox(Protocol):
    """A build that is ready to start processes, with the worker and the matrices' files in it."""

    # The folder that holds the files that were copied in, and one that the build may write to.
    root: str
    scratch: str
    bytecode_dir: str
    # Where it finds the run's meeting place. Empty if it was given none.
    meeting_dir: str

    def spawn(self, python_code: str, folder: str, env: dict[str, str]) -> Process: ...

    def revive(self) -> bool:
        """Starts the sandbox again if it has died, and says whether it had."""


class Builder(Protocol):
    """What it makes goes into the backend's cache, under `key`. A failure leaves nothing behind."""

    def obstacle(self, python: str = "") -> str:
        """Why it can build nothing at all, if so."""

    def system_of(self, recipe: Recipe) -> str:
        """What a recipe is built on. Two builds with the same system are interchangeable."""

    def prepare_parent(self, recipe: Recipe) -> None:
        """Gets, or checks for, what `install` builds on."""

    def install(self, key: str, recipe: Recipe, summary: str, steps: Path, log: BuildLog) -> None: ...

    def extend(self, key: str, bare: Environment, recipe: Recipe, summary: str, steps: Path, log: BuildLog) -> None:
        """Shares the files of `bare`, and takes only the last of the steps."""

    def derive(self, key: str, wheel: Environment, summary: str, step: Path, log: BuildLog) -> None:
        """Shares the files of `wheel`, but for what `overlay.py` in the folder `step` changes."""

    def run_job(self, environment: Environment, folder: Path, compilers: Path | None, log: BuildLog) -> int:
        """Runs the folder's `job.py`, whose argument is where `compilers` is, and returns its exit code.

        The files that it leaves in the folder's `output` come back. In a container it has no network.
        """

    def compile(self, job: Compile, log: BuildLog) -> int:
        """Runs `docker/compile.sh` on the source, and returns its exit code."""


class Cache(Protocol):
    def has(self, key: str) -> bool: ...

    def use(self, key: str) -> Environment:
        """Notes the time, for pruning."""

    def entries(self) -> list[CacheEntry]: ...

    def remove(self, entry: CacheEntry) -> None: ...


class Runtime(Protocol):
    def machine(self) -> Machine: ...

    def require_gpu(self) -> None: ...

    def cpus_used_by_other_hosts(self) -> set[int]: ...

    def existing(self, target: str) -> Environment:
        """For a build that is used as it is."""

    def meeting_place(self) -> AbstractContextManager[str]:
        """A folder for the named pipes through which a run's workers take turns. Empty if there can be none."""

    def sandbox(
        self, environment: Environment, files: dict[str, bytes], cpus: Sequence[int], device: str, meeting: str = ""
    ) -> AbstractContextManager[Sandbox]: ...


class SharedCache(Protocol):
    """Builds and compiled wheels that many machines share. A pull says whether there was one."""

    def pull_build(self, key: str) -> bool: ...

    def pull_wheel(self, key: str, output: Path) -> bool: ...

    def push_build(self, key: str) -> str: ...

    def push_wheel(self, wheel: Path, key: str) -> None: ...


@dataclass(frozen=True)
class Backend:
    name: str
    builder: Builder
    cache: Cache
    runtime: Runtime
    # Whether its builds are Linux systems of their own, kept apart from the host.
    is_isolated: bool
    version: str = ""
    # Opens a shared cache by its name, if the backend can have one.
    registry: Callable[[str], SharedCache] | None = None

    @property
    def shared(self) -> SharedCache | None:
        return self.registry(name) if self.registry and (name := setting("REGISTRY")) else None

    @property
    def target(self) -> Target:
        machine = self.runtime.machine()
        return Target(
            self.name,
            machine.architecture if self.is_isolated else None,
            self.builder.system_of,
            gpu=local_gpu if machine.is_here else lambda: None,
            has_python=lambda python: not self.builder.obstacle(python),
        )
