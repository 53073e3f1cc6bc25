"""What a backend must provide."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from runner.builds.log import BuildLog
from runner.builds.model import BackendName, Recipe
from runner.frozen import Frozen

CHANNEL, LOG = 1, 2
# The name under which `runner/worker` is copied in, where the host's package may not exist.
WORKER_PACKAGE = "torch_ab_worker"


class Machine(Frozen):
    # A hash, so that a published run names no host.
    id: str
    system: str
    architecture: str
    cpus: tuple[int, ...]
    memory_bytes: int
    # Whether the builds run on the machine that the runner itself is on.
    is_here: bool = True


@dataclass(frozen=True)
class Environment:
    # An image, or the path of an interpreter.
    reference: str
    # Its name in the cache; empty for what the runner did not make.
    key: str = ""
    is_new: bool = False


@dataclass(frozen=True)
class CacheEntry:
    key: str
    kind: str
    description: str
    size_bytes: int
    last_used: float


class Process(Protocol):
    def write(self, data: bytes) -> None:
        """Raises OSError if the process has gone."""

    def read(self, timeout: float) -> tuple[int, bytes] | None:
        """The next output, of CHANNEL or LOG, or None at the end. Raises TimeoutError."""

    def close(self) -> int | None:
        """Ends the process and waits for that. Returns its exit code, if known."""


class Sandbox(Protocol):
    """A build that is ready to start processes, with the worker and the matrices' files in it."""

    # The folder that holds the files that were copied in, and one that the build may write to.
    root: str
    scratch: str
    bytecode_dir: str

    def spawn(self, python_code: str, folder: str, env: dict[str, str]) -> Process: ...

    def revive(self) -> bool:
        """Starts the sandbox again if it has died, and says whether it had."""


class Backend(Protocol):
    name: BackendName

    def machine(self) -> Machine: ...

    def system_of(self, recipe: Recipe) -> str:
        """What a recipe is built on. Two builds with the same system are interchangeable."""

    def require_gpu(self) -> None: ...

    def cpus_used_by_other_hosts(self) -> set[int]: ...

    def existing(self, target: str) -> Environment:
        """For `image:` and `python:` builds."""

    def has(self, key: str) -> bool:
        """Unlike `find`, this pulls nothing."""

    def find(self, key: str) -> Environment | None: ...

    def prepare_parent(self, recipe: Recipe) -> None:
        """Gets, or checks for, what `install` builds on."""

    def install(self, key: str, recipe: Recipe, summary: str, context: Path, log: BuildLog) -> Environment:
        """Carries out the steps in `context`. A failure leaves nothing behind."""

    def derive(self, key: str, wheel: Environment, summary: str, step: Path, log: BuildLog) -> Environment:
        """Shares the files of `wheel`, but for what `overlay.py` in the folder `step` changes."""

    def run_job(self, environment: Environment, folder: Path, compilers: Path | None, log: BuildLog) -> int:
        """Runs the folder's `job.py`, whose argument is where `compilers` is, and returns its exit code.

        The files that it leaves in the folder's `output` come back. In a container it has no network.
        """

    def compile(self, builder: Environment, source: Path, flags: dict[str, str], output: Path, log: BuildLog) -> int:
        """Runs `docker/compile.sh` on a tar file's `source` folder, and returns its exit code."""

    def fetch_shared_wheel(self, key: str, output: Path) -> bool:
        """Gets a wheel that somebody else compiled, if there is one."""

    def sandbox(
        self, environment: Environment, files: dict[str, bytes], cpus: Sequence[int], device: str
    ) -> AbstractContextManager[Sandbox]: ...

    def cached(self) -> list[CacheEntry]: ...

    def remove(self, entry: CacheEntry) -> None: ...
