"""What the host can ask. `Session` or `Files` has a method for each, and `environments/replies.py` the answers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

# A watch begins with this many single calls.
SINGLE_CALLS = 16
_FEWEST_THINNED = 1024


def stride_for(elements: int, stride: int) -> int:
    """A large result is compared by every so many of its elements, but its small parts are compared whole."""
    return min(stride, max(1, elements // _FEWEST_THINNED))


class Request:
    pass


@dataclass
class Load:
    """What a worker is launched with. It imports torch at once, and may then wait long for its `Start`."""

    cpus: list[int]
    bytecode_dir: str
    preload: list[str]
    # The named pipe through which other workers give it the turn. Empty if the builds share no folder.
    pipe: str
    redraws_pages: bool = False
    device: str = "cpu"


@dataclass
class Start(Request):
    import_cpus: list[int]
    cpus: list[int]
    device: str
    threads: int
    cold_l2: bool
    # The most time that one request may spend on calls that nobody has asked for by number.
    patience_seconds: float
    # Emptied first, so that nothing is found compiled.
    cold_folder: str
    # The fields of `Program`, if the cases come from one, and a folder for it to run in.
    program: dict[str, Any] | None = None
    program_folder: str = ""
    # Whether all requests up to `EndFork` are for a fork, after which the worker can be started again.
    in_a_fork: bool = False
    # On the GPU's own timeline, and not by the wall clock.
    times_kernels: bool = False


@dataclass
class EndFork(Request):
    pass


@dataclass
class Describe(Request):
    hashed_files: list[str]
    can_change: bool
    # The packages whose files are to be listed, each with a digest.
    listed_packages: list[str]


@dataclass
class Prepare(Request):
    variant: str
    variables: dict[str, Any]
    setups: list[str]
    stmt: str
    # Frees what the worker holds of the case before.
    new_case: bool
    padding: list[int]
    warm_up_calls: int
    seed: int
    # Whether changes to modules and classes are to be noticed, and taken back before the next setup.
    follows_attributes: bool
    # Without this, a process in which something could not be taken back runs nothing, and says so.
    accepts_leftovers: bool
    fills_empty: bool
    # The fields of `Timing`. The program then gives the statement.
    timing: dict[str, Any] | None = None


@dataclass
class NextTiming(Request):
    """Lets the program run until it has timed something new, or has ended."""

    # What it is told that its timings took, by their keys. Later requests add to these.
    seconds: dict[str, float]


@dataclass
class KeepInputs(Request):
    variant: str
    # If not 0, they are copied with this stride, and can be read until `Forget`. Else until the variant's next call.
    copy_stride: int = 0


@dataclass
class Perturb(Request):
    """Changes the inputs in a way that should not matter. The next setup takes it back."""

    variant: str
    # By up to so many steps of their dtype.
    steps: float = 0
    to_float64: bool = False


@dataclass
class CheckedCall(Request):
    """A call whose result is compared. The first after a setup also shows what the statement is like."""

    variant: str
    output: str = ""
    check: str = ""
    compiled: bool = False
    # Another number gives the call other draws.
    draw: int = 0
    calls_before: int = 0
    # Which tensors get other values first. Seen ones are written as a user would, which a saved graph refuses.
    other_values: Literal["", "inputs", "weights"] = ""
    are_seen: bool = False
    in_float64: bool = False
    watches_memory: bool = False
    copy_stride: int = 0


@dataclass
class DescribeState(Request):
    """As the last checked call has left it."""

    variant: str
    copy_stride: int = 0


@dataclass
class MeasureMemory(Request):
    variant: str
    # In each window that growth is measured over. There are none if nothing has grown, unless it `insists`.
    calls: int
    insists: bool = False


@dataclass
class Scribble(Request):
    """From now on the C library fills what it allocates and frees, with a pattern of this byte. 0 ends that."""

    byte: int


@dataclass
class RecordCalls(Request):
    variant: str


@dataclass
class ListSamples(Request):
    operator: str


@dataclass
class ReadSource(Request):
    path: str


@dataclass
class StartTrace(Request):
    """Or forgets what a running one has seen."""

    paths: list[str]
    lists_lines: bool


@dataclass
class TraceCall(Request):
    variant: str
    paths: list[str]


@dataclass
class TraceOperator(Request):
    operator: str
    paths: list[str]


@dataclass
class ReadPiece(Request):
    """Empty past the end."""

    variant: str
    digest: str
    stride: int
    piece: int


@dataclass
class WritePiece(Request):
    variant: str
    path: str
    piece: int
    dtype: str
    data: str


@dataclass
class Forget(Request):
    pass


@dataclass
class Watch(Request):
    """Times calls one after the other, until there are enough of them and of seconds, or the limit is reached."""

    variant: str
    generators: list[str]
    skipped_calls: int
    # How many calls make one time, after the first few. 0 leaves that to the worker.
    batch: int
    calls: int
    seconds: float
    limit_seconds: float


@dataclass
class Calibrate(Request):
    variant: str
    once: bool = False


@dataclass
class TimeBlock(Request):
    variant: str
    calls: int
    lead_in: int
    generators: list[str]
    seed: int
    seeds_each_call: bool


@dataclass
class TakeTurns(Request):
    """For the supervisor, which asks its worker for the blocks."""

    series: int
    # Each has its number in the series, whether it waits for the turn, the fields of a `TimeBlock` if it has one,
    # and the pipe of the worker that gets the turn next.
    steps: list[tuple[int, bool, dict[str, Any] | None, str]]


@dataclass
class TimeOnce(Request):
    variant: str
    variables: dict[str, Any]
    setups: list[str]
    stmt: str
    padding: list[int]
    timing: dict[str, Any] | None = None


@dataclass
class RunProfiler(Request):
    variant: str
    profiler: str
    calls: int
    generators: list[str]
    path: str
    warms_up: bool


@dataclass
class ListFiles(Request):
    folder: str
    removes: bool = False


@dataclass
class TakeFilePiece(Request):
    path: str
    offset: int
