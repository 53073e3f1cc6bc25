"""The lines of `samples.jsonl`. A field may be added with a default; none may change its meaning."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field, PositiveInt

from runner.backends.replies import Identity
from runner.frozen import Frozen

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
    identity: Identity


class CellProbe(Frozen):
    cell: Cell
    # A first guess at a call's time, used only to size the blocks.
    seconds: Annotated[float, Field(gt=0)]
    setup_seconds: float
    peak_bytes: int | None = None
    compile_seconds: float | None = None
    generators: tuple[str, ...] = ()
    check_failure: str = ""


class OutputCheck(Frozen):
    base: Cell
    head: Cell
    result: Outputs
    note: str = ""
    max_error: float | None = None
    # The outputs are not alike, but that cannot be laid on the code under test.
    is_excused: bool = False
    changes_input: bool = False


class ProbeRecord(Frozen):
    """The untimed first look at a case."""

    type: Literal["probe"] = "probe"
    case: int
    # Seconds of measuring so far, summed over all the sittings of the run.
    at: float = 0
    cells: tuple[CellProbe, ...]
    outputs: tuple[OutputCheck, ...] = ()


class FailureRecord(Frozen):
    type: Literal["failure"] = "failure"
    case: int
    cell: Cell
    cause: str


class Blocks(Frozen):
    cell: Cell
    calls: PositiveInt
    nanoseconds: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class VisitRecord(Frozen):
    """One set-up of a case and its blocks. The cells took turns in the order of `blocks`, again and again."""

    type: Literal["visit"] = "visit"
    case: int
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
