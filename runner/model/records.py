"""The lines of `samples.jsonl`. A field may be added with a default; none may change its meaning."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field, PositiveInt

from runner.model.facts import BuildFacts
from runner.model.frozen import Frozen

Outputs = Literal["match", "differ", "unchecked"]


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

    def metric(self, name: str) -> float | None:
        return self.__pydantic_extra__.get(name)


class OutputCheck(Frozen):
    base: Cell
    head: Cell
    result: Outputs
    note: str = ""
    max_error: float | None = None
    # The outputs are not alike, but that cannot be laid on the code under test.
    is_excused: bool = False
    changes_input: bool = False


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


class VisitRecord(CaseRecord):
    """One set-up of a case and its blocks. The cells took turns in the order of `blocks`, again and again."""

    type: Literal["visit"] = "visit"
    round: int
    at: float
    # Gives the draws of a random statement.
    seed: int
    blocks: tuple[Blocks, ...]


class EndRecord(Frozen):
    type: Literal["end"] = "end"
    reason: Literal["settled", "budget"]
    budget_seconds: float


Record = Annotated[BuildRecord | ProbeRecord | FailureRecord | VisitRecord | EndRecord, Field(discriminator="type")]
