"""The centre of a run: what is built, what is timed, what is compared with what, and how. It is `run.json`."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from runner import __version__
from runner.model.build import Build
from runner.model.covering import covering_cases
from runner.model.frozen import Frozen
from runner.model.matrix import Case, Matrix, cases_of
from runner.model.records import Cell
from runner.model.search import Search

RUN_FORMAT = 2
Pair = tuple[Cell, Cell]
# Without these, glibc moves its thresholds as it goes, and a case's time depends on what ran before.
# 32 MiB is the highest that it ever chooses, so a larger block gets fresh pages, as in any process.
STEADY_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


class Options(Frozen):
    device: Literal["cpu", "cuda"] = "cpu"
    cuda: str = ""
    threads: tuple[int, ...] = ()
    only: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    threshold_percent: float = 3.0
    allocator: Literal["steady", "system"] = "steady"
    cold_l2: bool = False
    clock: Literal["wall", "device"] = "wall"
    cpus: tuple[int, ...] = ()
    # 0 if none were asked for, which gives one.
    jobs: int = 0
    budget_seconds: float | None = None
    timeout_seconds: float = 600.0
    # For a bisection's second look at an unclear build.
    min_rounds: int = 0
    collect_code: bool = False
    fail_on_regression: bool = False
    allow_output_changes: bool = False
    publish_sources: bool = False


class Metric(Frozen):
    """A figure beside the time, taken once for each cell in the first pass."""

    name: str
    title: str
    unit: Literal["bytes", "seconds", "count", "rate"]


FORMAT_1_METRICS = (
    Metric(name="peak_bytes", title="Peak memory", unit="bytes"),
    Metric(name="compile_seconds", title="Compile time", unit="seconds"),
)


class Machine(Frozen):
    # A hash, so that a published run names no host.
    id: str
    system: str
    architecture: str
    cpus: tuple[int, ...]
    memory_bytes: int
    # Whether the builds run on the machine that the runner itself is on.
    is_here: bool = True


class Shard(Frozen):
    index: PositiveInt
    count: PositiveInt


class CommentTarget(Frozen):
    repository: str
    number: int


class SlurmRequest(Frozen):
    shards: int
    parameters: dict[str, str] = {}


class Experiment(Frozen):
    format: int = RUN_FORMAT
    runner_version: str = __version__
    started: str = ""
    # The id of the machine on which the command was given.
    started_on: str = ""
    # The first is the base.
    builds: Annotated[tuple[Build, ...], Field(min_length=1)]
    options: Options = Options()
    metrics: tuple[Metric, ...] = ()
    # The flags that the user gave to source builds.
    build_env: dict[str, str] = {}
    # The tuning variables of the shell in which the command was given.
    shell_env: dict[Annotated[str, Field(pattern=r"^\w+$")], str] = {}
    exact: bool = False
    # Empty if the user left the choice to the runner.
    python: str = ""
    # None until a machine has taken the run on.
    machine: Machine | None = None
    shard: Shard | None = None
    # In a merged run, the machine of each shard.
    shard_machines: tuple[Machine, ...] = ()
    comment: CommentTarget | None = None
    slurm: SlurmRequest | None = None
    search: Search | None = None
    # A public view has only what may leave the machine. It can be reported and merged, but not measured.
    is_public: bool = False
    matrices: Annotated[tuple[Matrix, ...], Field(min_length=1)]

    @property
    def is_listed(self) -> bool:
        """A program's cases are known only once it has run in the builds, and so are an operator's."""
        return all(matrix.program.is_listed if matrix.program else not matrix.operators for matrix in self.matrices)

    @cached_property
    def all_cases(self) -> list[Case]:
        return cases_of(self.matrices)

    @cached_property
    def cases(self) -> list[Case]:
        """Those of this shard."""
        shard = self.shard
        return [case for case in self.all_cases if not shard or shard_of(case.position, shard.count) == shard.index]

    @cached_property
    def comparisons(self) -> int:
        """Counted over all shards, so that each one already holds the whole report's false-alarm rate."""
        dropped = self.search.dropped if self.search else 0
        return dropped + sum(len(self.judged_pairs(case)) for case in self.all_cases)

    @cached_property
    def covering_ids(self) -> set[str]:
        """A pass needs evidence, so under the gate no case stands for another."""
        return {case.id for case in self.cases} if self.options.fail_on_regression else covering_cases(self.cases)

    @cached_property
    def cell_count(self) -> int:
        return len(self.builds) * sum(len(case.cell_variants) for case in self.cases)

    @property
    def roles(self) -> list[str]:
        return role_names(len(self.builds))

    def cells(self, case: Case) -> list[Cell]:
        return [Cell(build, variant) for variant in case.cell_variants for build in range(len(self.builds))]

    def pairs_across_builds(self, case: Case, references: bool = False) -> list[Pair]:
        variants = [variant.name for variant in case.variants if references or not variant.reference]
        return [(Cell(0, variant), Cell(head, variant)) for variant in variants for head in range(1, len(self.builds))]

    def pairs_within_builds(self, case: Case, only_checked: bool = False) -> list[Pair]:
        pairs = [pair for pair in case.pairs if pair.check_outputs or not only_checked]
        return [(Cell(build, p.base), Cell(build, p.head)) for p in pairs for build in range(len(self.builds))]

    def judged_pairs(self, case: Case) -> list[Pair]:
        return self.pairs_across_builds(case) + self.pairs_within_builds(case)


def role_names(builds: int) -> list[str]:
    """base, head, head2, …: the names of the pickles and logs."""
    return ["base", "head", *(f"head{number}" for number in range(2, builds))][:builds]


def worker_log_name(role: str) -> str:
    return f"{role}-worker.log"


def shard_of(position: int, count: int) -> int:
    """From 1. Dealt along diagonals, or one shard could get every case with one value of the last axis."""
    return (position + position // count) % count + 1
