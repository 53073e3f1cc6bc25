"""`run.json`. A field may be added with a default; any other change needs a new format and a migration."""

import base64
from typing import Literal

from runner.backends.base import Machine
from runner.builds.model import Build
from runner.frozen import Frozen
from runner.matrix.expand import Selection
from runner.matrix.model import MatrixSource

RUN_FORMAT = 1


class StoredMatrix(Frozen):
    # As typed after --matrix; empty for --stmt.
    given: str
    file: str
    text: str
    files_base64: dict[str, str] = {}

    @classmethod
    def of(cls, given: str, source: MatrixSource) -> "StoredMatrix":
        files = {name: base64.b64encode(content).decode() for name, content in source.files.items()}
        return cls(given=given, file=source.file, text=source.text, files_base64=files)

    @property
    def source(self) -> MatrixSource:
        files = {name: base64.b64decode(content) for name, content in self.files_base64.items()}
        return MatrixSource(self.file, self.text, files)


class Options(Frozen):
    device: Literal["cpu", "cuda"] = "cpu"
    cuda: str = ""
    threads: tuple[int, ...] = ()
    only: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    threshold_percent: float = 3.0
    allocator: Literal["steady", "system"] = "steady"
    cold_l2: bool = False
    cpus: tuple[int, ...] = ()
    budget_seconds: float | None = None
    timeout_seconds: float = 600.0
    # For a bisection's second look at an unclear build.
    min_rounds: int = 0
    collect_code: bool = False
    fail_on_regression: bool = False
    allow_output_changes: bool = False

    @property
    def selection(self) -> Selection:
        return Selection(self.device, self.threads, self.only, self.overrides)


class Shard(Frozen):
    index: int
    count: int


class CommentTarget(Frozen):
    repository: str
    number: int


class SlurmRequest(Frozen):
    shards: int
    parameters: dict[str, str] = {}


class Manifest(Frozen):
    format: int = RUN_FORMAT
    runner_version: str
    started: str
    builds: tuple[Build, ...]
    matrices: tuple[StoredMatrix, ...]
    options: Options
    # The flags that the user gave to source builds.
    build_env: dict[str, str] = {}
    exact: bool = False
    # None until a machine has taken the run on.
    machine: Machine | None = None
    shard: Shard | None = None
    # In a merged run, the machine of each shard.
    shard_machines: tuple[Machine, ...] = ()
    comment: CommentTarget | None = None
    slurm: SlurmRequest | None = None


def shard_of(case_index: int, count: int) -> int:
    """From 1. Dealt along diagonals, or one shard could get every case with one value of the last axis."""
    return (case_index + case_index // count) % count + 1
