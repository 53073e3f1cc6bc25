"""The lines of `samples.jsonl`. A field may be added with a default; none may change its meaning."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field, PositiveInt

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
    # A slow call comes back after this many calls. 0 if none was seen to.
    period: Annotated[int, Field(ge=0)] = 0
    # The calls that a visit needs to meet slow ones that come at no fixed place. 0 if none were seen.
    span: Annotated[int, Field(ge=0)] = 0
    # The calls after the setup that hold all those which are slow only once.
    settling_calls: Annotated[int, Field(ge=0)] = 0
    # A digest of what the cell changes in its process. Cells whose footprints differ never share one.
    footprint: str = ""
    # How many processes it starts.
    processes: int = 0
    # Untimed work comes between its calls, and `seconds` includes it.
    has_work_between: bool = False
    # What its kernels take of a call's wall time, where the wall clock times a GPU.
    kernel_share: float | None = None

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


class VisitRecord(CaseRecord):
    """One set-up of a case and its blocks. The cells took turns in the order of `blocks`, again and again."""

    type: Literal["visit"] = "visit"
    round: int
    at: float
    # Gives the draws of a random statement.
    seed: int
    blocks: tuple[Blocks, ...]
    # What it took of the budget.
    seconds: float | None = None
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
    reason: Literal["settled", "budget"]
    budget_seconds: float
    # How much more the cases that are still open are likely to need.
    wanted_seconds: float | None = None


class ResumeRecord(Frozen):
    """The run goes on, also if it had ended."""

    type: Literal["resume"] = "resume"
    # The whole budget from here on, with what is already spent.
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
