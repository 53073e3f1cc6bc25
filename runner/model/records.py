"""The lines of `samples.jsonl`. A field may be added with a default; none may change its meaning."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, PositiveInt, model_validator

from runner.model.facts import BuildFacts
from runner.model.frozen import Frozen

Outputs = Literal["match", "differ", "unchecked"]
MemoryVerdict = Literal["more", "less", "same"]


class Cell(NamedTuple):
    """One variant in one build: a thing that is timed."""

    build: int
    variant: str


class BuildRecord(Frozen):
    """What a build said of itself, once for each thread count."""

    type: Literal["build"] = "build"
    build: int
    threads: int
    shard: int = 0
    startup_seconds: float
    facts: Annotated[BuildFacts, Field(alias="identity")]


class CellProbe(Frozen, extra="allow"):
    """Each metric is one more field, under its name."""

    __pydantic_extra__: dict[str, int | float | None] = Field(init=False)
    cell: Cell
    # A first guess at a call's time, used only to size the blocks.
    seconds: Annotated[float, Field(gt=0)]
    setup_seconds: float
    generators: tuple[str, ...] = ()
    check_failure: str = ""
    # The first call and the setup, with their imports and compiling.
    first_seconds: float | None = None
    first_setup_seconds: float | None = None
    # A call leaves something behind that later calls find.
    changes_state: bool = False
    # Nothing of its process can run between two blocks, so it need not be stopped there.
    is_alone: bool = False
    # Where a thread or a child goes on after a call: how many calls use up what it has fetched.
    calls_ahead: int = 0
    # So a cost of its may come by the clock, and not by the number of calls.
    reads_a_clock: bool = False
    # It does so other than to wait for it, as code does that flushes every second.
    checks_a_clock: bool = False
    # It keeps one CPU busy, so its CPU time is its time.
    can_share_cpu: bool = False
    # It leaves something in its process that a later case could find, so it has one to itself.
    changes_process: bool = True
    # That is a setting, or an attribute of a module or a class.
    changes_globals: bool = False
    # For a statement that takes more memory with each call: how many a process can afford.
    most_calls: int | None = None
    # Its process holds a little more after each call, as with a cache or a buffer that is not yet full.
    is_filling: bool = False
    # How many processes it starts.
    processes: int = 0
    # Untimed work comes between its calls, and `seconds` includes it.
    has_work_between: bool = False
    # What its kernels take of a call's wall time, where the wall clock times a GPU.
    kernel_share: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_dropped_fields(cls, fields: Any) -> Any:
        """Released journals have these, which would be taken for metrics."""
        dropped = ("period", "span", "settling_calls", "footprint")
        return {name: fields[name] for name in fields if name not in dropped} if isinstance(fields, dict) else fields

    @property
    def leaves_a_trace(self) -> bool:
        """Whether anything that can be seen could make a later call differ from an earlier one."""
        holds_more = self.is_filling or self.most_calls is not None
        has_changed = self.changes_state or self.changes_globals or bool(self.generators)
        return has_changed or self.reads_a_clock or holds_more

    def metric(self, name: str) -> float | None:
        return self.__pydantic_extra__.get(name)


class Accuracy(Frozen):
    """Each side's largest error against the base's call in float64."""

    base_error: float
    head_error: float
    is_much_worse: bool


class MemoryFigure(Frozen):
    """In bytes, inside and outside torch's allocator."""

    base: int
    head: int
    verdict: MemoryVerdict


class OutputCheck(Frozen):
    """What the first pass found between two cells."""

    base: Cell
    head: Cell
    result: Outputs
    note: str = ""
    max_error: float | None = None
    accuracy: Accuracy | None = None
    # Every compared value of every checked call was equal bit for bit.
    is_exact: bool = False
    # The peak of a call, and what each call keeps for good. None where that was not measured.
    peak: MemoryFigure | None = None
    growth: MemoryFigure | None = None

    @property
    def is_less_accurate(self) -> bool:
        return self.result == "match" and self.accuracy is not None and self.accuracy.is_much_worse

    @property
    def memory_verdict(self) -> MemoryVerdict | None:
        verdicts = {figure.verdict for figure in (self.peak, self.growth) if figure}
        by_rank: tuple[MemoryVerdict, ...] = ("more", "less", "same")
        return next((verdict for verdict in by_rank if verdict in verdicts), None)


class CaseRecord(Frozen):
    # The case's position in `run.json`, and its id. Format 1 has only the position.
    case: int
    case_id: str = ""


class ProbeRecord(CaseRecord):
    """What the first pass found in one case."""

    type: Literal["probe"] = "probe"
    # Seconds of measuring so far, summed over all the sittings of the run.
    at: float = 0
    cells: tuple[CellProbe, ...]
    outputs: tuple[OutputCheck, ...] = ()


class FailureRecord(CaseRecord):
    type: Literal["failure"] = "failure"
    cell: Cell
    cause: str


class Blocks(Frozen):
    cell: Cell
    calls: PositiveInt
    nanoseconds: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    # For each reason, after how many of these the GPU was holding its clock down.
    throttled: Annotated[dict[str, int], Field(exclude_if=lambda found: not found)] = {}
    # Another thread or a child ran beside them. Only a stretch looks for that.
    has_company: Annotated[bool, Field(exclude_if=lambda found: not found)] = False


class VisitRecord(CaseRecord):
    """One round or one stretch of a case. The cells took turns in the order of `blocks`, again and again."""

    type: Literal["visit"] = "visit"
    round: int
    at: float
    # Gives the draws of a random statement.
    seed: int
    blocks: tuple[Blocks, ...]
    # The number of the parents that its processes were forked from. 0 if they were not.
    parent: int = 0
    # How far the log speed-up under one pair of parents is expected to be from that under others.
    parent_offset: Annotated[float, Field(ge=0, le=1)] = 0
    # Its setup was so costly that other rounds have run in the same processes.
    shares_processes: bool = False
    # Cells of about equal speed ran at the same time on one CPU, and the blocks have their CPU time.
    at_once: bool = False
    # A long run of calls with none left out. It checks the rounds, and is not one of them.
    is_stretch: bool = False
    # The case's earlier stretches were too brief, so this one counts as its first.
    starts_over: bool = False
    # How many cases were being measured at the time.
    jobs: int = 1


class TracedFile(Frozen):
    path: str
    # The changed lines that can be followed, those that a statement ran, and those that ran before one.
    lines: tuple[int, ...] = ()
    ran: tuple[int, ...] = ()
    ran_in_setup: tuple[int, ...] = ()
    # The changed lines that may have had their effect unseen, such as a constant that other files can use.
    uncertain: tuple[int, ...] = ()
    # What a changed line defines or lies in, where it is uncertain or is followed through the code that uses it.
    names: tuple[tuple[int, str], ...] = ()
    # Why none can be followed.
    obstacle: str = ""


class TraceRecord(Frozen):
    """Which of a head's changed lines the cases ran."""

    type: Literal["trace"] = "trace"
    build: int
    files: tuple[TracedFile, ...]
    # Those that were not followed.
    cases_left: int = 0


class EndRecord(Frozen):
    type: Literal["end"] = "end"
    # With `outputs`, small changes were left open because some outputs differ.
    reason: Literal["settled", "budget", "outputs"]
    budget_seconds: float
    # How much more the cases that are still open are likely to need.
    wanted_seconds: float | None = None


class ResumeRecord(Frozen):
    """The run goes on, also if it had ended."""

    type: Literal["resume"] = "resume"
    # The whole budget from here on, with the seconds so far.
    budget_seconds: float | None = None
    # The damaged lines of the journal that have been made up for.
    replaced_lines: tuple[int, ...] = ()


class DamagedLine(Frozen):
    """Never written. It stands for a line that cannot be read."""

    type: Literal["damaged"] = "damaged"
    number: int


Record = Annotated[
    BuildRecord | ProbeRecord | FailureRecord | VisitRecord | TraceRecord | EndRecord | ResumeRecord,
    Field(discriminator="type"),
]
