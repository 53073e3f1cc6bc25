"""What a worker may answer. It runs a stranger's code, so every reply is checked against these."""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from runner.model.call import Call
from runner.model.facts import Count, Long, Short
from runner.model.frozen import Frozen
from runner.model.program import Ending, Sighting

Nanoseconds = Annotated[int, Field(gt=0, lt=2**62)]
Seconds = Annotated[float, Field(ge=0, lt=1e9)]
Size = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Generator = Literal["torch", "numpy", "python", "cuda"]


class Envelope(Frozen):
    id: int
    status: Literal["ok", "error"]
    result: dict[str, Any] = {}
    error: Long = ""
    healthy: bool = False
    imports: Annotated[list[Short], Field(max_length=10_000)] = []


class Done(Frozen):
    pass


class Leaf(Frozen):
    path: Short
    kind: Short
    shape: Annotated[list[Count], Field(max_length=64)]
    dtype: Short
    layout: Short
    text: Short
    pieces: Count
    digest: Short
    traits: Annotated[list[Short], Field(max_length=8)] = []
    # One side may lack it, and a plain value that the base does not repeat is no result.
    is_optional: bool = False
    # Of the state: since the setup.
    is_changed: bool = False
    is_parameter: bool = False
    is_by_product: bool = False


class Prepared(Frozen):
    # Of a program that cannot go on to this timing. Then nothing was run.
    needs_new_process: bool = False
    # Nothing of the process can run between its requests.
    is_alone: bool = False
    seconds: Seconds = 0
    # What went into imports and compiling.
    starting_seconds: Seconds = 0


class Step(Frozen):
    """Of a program that is being listed: its next timing, or else its end."""

    timing: Sighting | None = None
    end: Ending = Ending()


class Leaves(Frozen):
    leaves: list[Leaf]
    unreadable: Short = ""
    # For each generator that was drawn from, a mark of how far.
    draws: dict[Generator, Short] = {}
    # Whether uninitialised memory may have been read.
    has_unwritten: bool = False


class Inputs(Leaves):
    # The paths that the statement's names lead to. An expected result that the setup made is not among them.
    reachable: list[Short] = []


class State(Leaves):
    # Whether a path that is missing here does not exist.
    is_whole: bool = True


class CallResult(Leaves):
    """The leaves are those of its output."""

    # The names whose content has changed in any way since the setup.
    changed_inputs: list[Short] = []
    # Whether its state has anything to compare.
    has_state: bool = False
    # Names that could not be looked into in full.
    unwatched: list[Short] = []
    # Digests of the tensors that a call on other values changes, and of their names.
    variable_inputs: Short = ""
    variable_names: Short = ""
    # Likewise of the names of its modules' weights. Empty if it has none that it only reads.
    weight_names: Short = ""
    # Since the setup, with this one.
    calls: Count = 0
    # Of the calls just before it, where they were asked for.
    summaries: Annotated[list[Annotated[float, Field(allow_inf_nan=False)]], Field(max_length=100_000)] = []
    # What a call on other values has raised.
    error: Long = ""
    # The rest is only of the first call. Each switch of the process, with its value if the call has changed it.
    modes: Annotated[dict[Short, Short], Field(max_length=1000)] = {}
    check_failure: Long = ""
    seconds: Seconds = 0
    starting_seconds: Seconds = 0
    compile_seconds: Seconds | None = None
    processes: Count = 0


class Memory(Frozen):
    """In bytes. None for what cannot be told."""

    resident_peak: Count | None = None
    # What a run of calls leaves for the collector.
    piled_up: Count = 0
    # By the first call, with its output.
    kept: Annotated[int, Field(gt=-(2**62), lt=2**62)] = 0
    # Over all calls so far but the first.
    grown: Annotated[int, Field(gt=-(2**62), lt=2**62)] = 0
    # For each call, in each of a few windows of calls, from the least up.
    growth: Annotated[list[Annotated[float, Field(gt=-1e18, lt=1e18)]], Field(min_length=1, max_length=9)] | None = None


class RecordedCall(Frozen):
    call: Call
    # Of the first such call, and of all.
    seconds: Seconds
    total_seconds: Seconds


class RecordedCalls(Frozen):
    calls: Annotated[list[RecordedCall], Field(max_length=400)]
    # From a function to why it cannot be varied.
    left_out: Annotated[dict[Short, Short], Field(max_length=200)]


class OperatorSamples(Frozen):
    # For each of OpInfo's entries with that name. Without one, all the names that it has.
    samples: list[list[Call]]
    known: list[Short] = []


class SourceText(Frozen):
    text: str


class Lines(Frozen):
    # By the paths of their files.
    lines: dict[Short, list[Count]]


class TracedCall(Lines):
    setup_lines: dict[Short, list[Count]]
    # Those that may have run unseen, as in a branch of TorchScript that it has called.
    possible_lines: dict[Short, list[Count]]
    # As `Class.name`: the members for which a subclass or an instance has a value of its own.
    overridden: dict[Short, list[str]] = {}
    # Whether some of its code ran where it could not be followed.
    has_gaps: bool


class Repeated(Frozen):
    calls: Count
    # In bytes.
    grown: Count
    is_filling: bool = False
    # Of one of the last calls. 0 if there were too few.
    seconds: Seconds = 0


class Calibration(Frozen):
    seconds: Annotated[float, Field(gt=1e-10, lt=1e9)]
    metrics: Annotated[
        dict[Short, Count | Annotated[float, Field(allow_inf_nan=False)] | None], Field(max_length=50)
    ] = {}
    generators: Annotated[list[Generator], Field(max_length=4)] = []
    has_work_between: bool = False
    kernel_share: Size | None = None
    is_alone: bool = False
    calls_ahead: Count = 0
    reads_a_clock: bool = False
    checks_a_clock: bool = False
    can_share_cpu: bool = False


class Timing(Frozen):
    nanoseconds: Nanoseconds
    throttled_by: Literal["", "power", "heat", "hardware"] = ""
    has_company: bool = False


class TurnsTaken(Frozen):
    # Fewer than were asked for if the turn has not come round in time.
    timings: list[Timing]


class CaseEnded(Frozen):
    has_changed_process: bool
    # By a setting, or an attribute of a module or a class.
    has_changed_globals: bool = False


class Ended(Frozen):
    code: int | None


class Piece(Frozen):
    dtype: Annotated[str, StringConstraints(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128))$")]
    data: Annotated[str, StringConstraints(pattern=r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$")]


class FileNames(Frozen):
    names: Annotated[list[Long], Field(max_length=1000)]


class ProfileEntry(Frozen):
    name: Short
    calls: Count
    seconds: Annotated[float, Field(gt=-1e9, lt=1e9)]
    memory: int | None


class Profile(Frozen):
    entries: list[ProfileEntry]
