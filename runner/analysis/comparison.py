"""The one comparison that every format is rendered from. Field names here are those of `report.json`."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from runner.analysis.reach import ChangedFile
from runner.analysis.verdict import Rounds
from runner.model.build import LEFT_OUT_ON_REQUEST
from runner.model.experiment import Metric
from runner.model.records import MemoryVerdict, OutputCheck, Outputs
from runner.model.search import Search

REPORT_FORMAT = 1
NOT_MEASURED = "not measured"
RowVerdict = Literal["faster", "slower", "same", "inconclusive", "failed", "reference"]
# Who is compared with whom: base, head and, for variants, the build.
Pairing = tuple[str, str, str | None]


@dataclass(frozen=True, slots=True)
class LibrarySummary:
    name: str
    version: str | None
    # `folder`, `wheel` or `git`, and the same in words.
    kind: str
    origin: str
    commit: str | None
    commit_url: str | None
    edited: bool
    content: str


@dataclass(frozen=True, slots=True)
class Diff:
    """A change that exists in no repository that a reader has."""

    # Its file in the run folder, and the name under which a page asks its reader to save it.
    file: str
    name: str
    parent: str
    # For `patch:FILE`. Empty if none of its files is source code.
    text: str
    files: tuple[str, ...]
    omitted: tuple[str, ...]
    masked: bool

    @property
    def has_changes(self) -> bool:
        return bool(self.files or self.omitted)


@dataclass(frozen=True, slots=True)
class BuildSummary:
    name: str
    spec: str
    backend: str | None
    torch_version: str | None
    route: str | None = None
    # The route in words.
    origin: str = ""
    commit: str | None = None
    commit_url: str | None = None
    python: str | None = None
    packages: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    config: str = ""
    # The nightly on top of which the commit's own change was measured.
    carried_onto: str | None = None
    # What was laid over the wheel or recompiled.
    patch: dict[str, Any] | None = None
    distributions: dict[str, str] = field(default_factory=dict)
    libc: str | None = None
    libraries: tuple[LibrarySummary, ...] = ()
    # Only of a checkout, whose `commit` is then the one that it stood on.
    branch: str | None = None
    edited: bool | None = None
    # From each changed file or folder that is not measured to the reason.
    left_out: dict[str, str] = field(default_factory=dict)
    diff: Diff | None = None
    # The rest is not in `report.json`. This is a spec that a reader has, for when the diff cannot be shown.
    public_spec: str = ""

    @property
    def left_out_on_request(self) -> list[str]:
        return [path for path, reason in self.left_out.items() if reason == LEFT_OUT_ON_REQUEST]

    @property
    def shown_version(self) -> str | None:
        """A compile puts its commit into the version, and that of a local change is no git object of the user's."""
        is_local = self.edited is not None or self.diff is not None
        return self.torch_version.partition("+git")[0] if self.torch_version and is_local else self.torch_version


@dataclass(frozen=True, slots=True)
class TimedStatement:
    # A variant, or the line of a program.
    name: str
    setup: str
    stmt: str


@dataclass(frozen=True, slots=True)
class TimedCode:
    matrix: str
    setup: str
    statements: tuple[TimedStatement, ...]
    # What the run's command needs, by name. None for one that is only named.
    files: dict[str, str | None]

    def statements_text(self, title: str = "") -> str:
        is_named = len(self.statements) > 1 or bool(title)
        return "\n".join(f"# {own.name}{title}\n" * is_named + own.stmt.rstrip() for own in self.statements)

    def setups_text(self, title: str = "") -> str:
        own = (f"# Then, for {own.name}\n{own.setup}" for own in self.statements if own.setup)
        shared = f"# The setup{title}\n" * bool(title and self.setup) + self.setup
        return "\n".join(text.rstrip() for text in (shared, *own) if text)


@dataclass(frozen=True, slots=True)
class CaseVariant:
    matrix: str
    case: dict[str, Any]
    label: str
    variant: str
    threads: int

    @property
    def case_key(self) -> tuple[str, str, int]:
        return self.matrix, self.label, self.threads


@dataclass(frozen=True, slots=True)
class Time(CaseVariant):
    """One variant of one case in one build."""

    build: str
    # Its heading in the older layout.
    column: str
    seconds: float | None
    deviation_seconds: float | None = None
    # By name. In JSON, each is a field of its own.
    metrics: dict[str, float | None] = field(default_factory=dict)
    error: str | None = None
    check_failure: str | None = None
    is_reference: bool = False
    timing_note: str | None = None
    # Of its worker, from the run folder.
    log: str = ""

    @property
    def is_unmeasured(self) -> bool:
        return self.seconds is None and self.error is None


@dataclass(frozen=True, slots=True)
class Row(CaseVariant):
    """Base against head: two builds, or two variants within `build`."""

    base: str
    head: str
    base_seconds: float | None
    head_seconds: float | None
    speedup: float | None
    low: float | None
    high: float | None
    # None for older pickles, whose data cannot carry one.
    verdict: RowVerdict | None
    outputs: Outputs = "unchecked"
    error: str | None = None
    build: str | None = None
    outputs_note: str | None = None
    max_error: float | None = None
    # The base's and the head's. In JSON, they are `base_NAME` and `head_NAME`.
    metrics: dict[str, tuple[float | None, float | None]] = field(default_factory=dict)
    # The speed-up in each round, which is what the interval is taken over.
    samples: tuple[float, ...] = ()
    # Only where the shards of a merged run had different machines.
    machine: str | None = None
    case_id: str | None = None
    # None for older pickles.
    rounds: int | None = None
    # With one of these, `outputs` is `differ` even if the two results match.
    check_failure: str | None = None
    # What a reader must know to trust the times.
    timing_note: str | None = None
    # Much further from the same call in float64 than the base.
    less_accurate: bool = False
    # The outputs match bit for bit.
    outputs_exact: bool = False
    # Of the next four together: a call's peak, and what each call keeps, inside and outside torch's allocator.
    memory_verdict: MemoryVerdict | None = None
    base_memory_peak_bytes: int | None = None
    head_memory_peak_bytes: int | None = None
    base_memory_growth_bytes: int | None = None
    head_memory_growth_bytes: int | None = None
    # How the sides were timed. None if they never were.
    method: Literal["turns", "at once"] | None = None
    # The rest is not in `report.json`.
    spread: float | None = None
    check: OutputCheck | None = None
    measured: Rounds = field(default_factory=Rounds)
    # Its outputs were to be compared but could not be, and its variant has no `check`.
    lacks_a_check: bool = False

    @property
    def pairing(self) -> Pairing:
        return self.base, self.head, self.build

    @property
    def key(self) -> tuple[str | None, str]:
        """Tells it from the other rows of its pairing."""
        return self.case_id, self.variant

    @property
    def axes(self) -> dict[str, Any]:
        return {**self.case, "variant": self.variant, "threads": self.threads}

    @property
    def is_judged(self) -> bool:
        """Whether it has a verdict on its times, even an open one."""
        return self.verdict not in (None, "reference", "failed")

    @property
    def uses_more_memory(self) -> bool:
        return self.memory_verdict == "more" and self.verdict != "reference"

    @property
    def shown_verdict(self) -> str | None:
        return NOT_MEASURED if self.rounds == 0 and self.verdict == "inconclusive" else self.verdict

    @property
    def has_other_outputs(self) -> bool:
        return self.check is not None and self.check.result == "differ"


@dataclass(frozen=True, slots=True)
class RowGroup:
    """Rows that are faster or slower together, although none has that verdict by itself."""

    matrix: str
    # The axis and the value that they share. Empty for the whole matrix.
    where: dict[str, Any]
    base: str
    head: str
    build: str | None
    verdict: Literal["faster", "slower"]
    speedup: float
    low: float
    high: float
    # How many it has, and how many of them lie on the verdict's side of 1.
    rows: int
    leaning: int
    # Of its median row.
    rounds: int
    # The keys of its rows. They are not in `report.json`.
    members: frozenset[tuple[str | None, str]]

    @property
    def pairing(self) -> Pairing:
        return self.base, self.head, self.build


UNPUBLISHED_FIELDS = (
    "spread",
    "check",
    "measured",
    "lacks_a_check",
    "members",
    "is_reference",
    "column",
    "log",
    "public_spec",
)


@dataclass(frozen=True)
class Comparison:
    builds: list[BuildSummary]
    rows: list[Row]
    variant_rows: list[Row]
    times: list[Time]
    metrics: Sequence[Metric] = ()
    threshold_percent: float | None = None
    measure_seconds: float | None = None
    timed_seconds: float | None = None
    allocator: str | None = None
    device: str | None = None
    is_partial: bool = False
    # What can bias the result, or weakens it.
    warnings: list[str] = field(default_factory=list)
    machines: list[str] = field(default_factory=list)
    # Every package whose version differs between the base and a head.
    package_differences: list[str] = field(default_factory=list)
    method: list[str] = field(default_factory=list)
    command: str = ""
    code: list[TimedCode] = field(default_factory=list)
    # The heading of the text format's last column, where the user has chosen one.
    ratio_heading: str = ""
    search: Search | None = None
    changed_files: list[ChangedFile] = field(default_factory=list)
    # Which operators the runner has chosen, and why.
    choice: list[str] = field(default_factory=list)
    groups: list[RowGroup] = field(default_factory=list)
    # The places in scripts whose timings gave no row.
    dropped_timings: list[str] = field(default_factory=list)
    fail_on_regression: bool = False
    allow_output_changes: bool = False

    @property
    def is_one_build(self) -> bool:
        return len(self.builds) == 1

    @property
    def main_rows(self) -> list[Row]:
        """Those that the run was started for."""
        return self.variant_rows if self.is_one_build else self.rows

    def rows_within(self, rows: list[Row]) -> list[Row]:
        """The rows between variants, in the builds that these rows compare."""
        builds = {name for row in rows if row.build is None for name in (row.base, row.head)}
        return [row for row in self.variant_rows if row.build in builds]


def geometric_mean(rows: list[Row]) -> tuple[float | None, float | None, float | None]:
    """Of the speed-ups, their lows and their highs.

    Rows share processes, so their errors may all lean one way. The means of the ends allow for that.
    Only rows with an interval count, but for older pickles, which give none.
    """
    counted = [r for r in rows if r.speedup and r.verdict not in ("reference", "failed") and (r.low or not r.verdict)]

    def mean(values: list[float | None]) -> float | None:
        return statistics.geometric_mean(filter(None, values)) if any(values) else None

    return mean([r.speedup for r in counted]), mean([r.low for r in counted]), mean([r.high for r in counted])


def by_pairing(rows: list[Row]) -> dict[Pairing, list[Row]]:
    groups: dict[Pairing, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.pairing, []).append(row)
    return groups


def change_size(row: Row) -> float:
    return abs(math.log(row.speedup or 1))
