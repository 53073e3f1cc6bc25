"""What the host can ask. `Session` or `Files` has a method for each, and `environments/replies.py` the answers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal, Sequence

# In a series of turns, a wait of more than this leaves the rest to the host, which has the timeout.
TURN_PATIENCE_SECONDS = 1.0
_FEWEST_THINNED = 1024
_UNBROKEN_SECONDS, _UNBROKEN_CALLS, _MOST_UNBROKEN_SECONDS = 0.25, 24, 3


def stride_for(elements: int, stride: int) -> int:
    """A large result is compared by every so many of its elements, but its small parts are compared whole."""
    return min(stride, max(1, elements // _FEWEST_THINNED))


def unbroken_calls(seconds: float) -> int:
    """Of a block of such calls, where work goes on between them."""
    return math.ceil(min(max(_UNBROKEN_SECONDS / seconds, _UNBROKEN_CALLS), _MOST_UNBROKEN_SECONDS / seconds))


class Request:
    pass


@dataclass
class Load:
    """What a parent is launched with. It imports torch at once."""

    cpus: list[int]
    bytecode_dir: str
    program_kind: str
    redraws_pages: bool
    device: str


@dataclass
class Preload(Request):
    """Makes a new fork a parent with more modules."""

    modules: list[str]


@dataclass
class ExitCode(Request):
    """For the parent of a fork that has died."""

    fork: int


@dataclass
class Start(Request):
    """Makes a new fork a worker that runs cases."""

    cpus: list[int]
    device: str
    threads: int
    cold_l2: bool
    # On the GPU's own timeline, and not by the wall clock.
    times_kernels: bool
    variables: dict[str, str]
    # Emptied first, so that nothing is found compiled.
    cold_folder: str
    # Where it keeps copies of results, for later forks to read.
    copies_folder: str
    # The named pipe through which other workers give it the turn. Empty if the builds share no folder.
    pipe: str
    # The fields of `Program`, if the cases come from one, and a folder for it to run in.
    program: dict[str, Any] | None
    program_folder: str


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
    padding: list[int]
    seed: int = 0
    fills_empty: bool = False
    # For a timing. If it `settles`, further calls follow until the heap has stopped growing.
    warm_up_calls: int = 0
    settles: bool = False
    # Only its first call will be timed.
    once: bool = False
    # None if the worker is to find that out.
    changes_process: bool | None = None
    # The fields of `Timing`. The program then gives the statement.
    timing: dict[str, Any] | None = None


@dataclass
class EndCase(Request):
    """Frees what the worker holds of its case, and asks whether it can take another."""


@dataclass
class NextTiming(Request):
    """Lets the program run until it has timed something new, or has ended."""


@dataclass
class FindClocks(Request):
    """Lets the program run to its end in a hurry."""


@dataclass
class TryLoop(Request):
    """Asks whether the passes of the prepared timing's loop are alike."""

    passes: int


@dataclass
class KeepInputs(Request):
    # If not 0, they are copied with this stride, and can be read until `Forget`. Else until the variant's next call.
    copy_stride: int = 0


@dataclass
class Perturb(Request):
    """Changes the inputs in a way that should not matter. The next setup takes it back."""

    # By up to so many steps of their dtype.
    steps: float = 0
    to_float64: bool = False


@dataclass
class CheckedCall(Request):
    """A call whose result is compared. The first after a setup also shows what the statement is like."""

    output: str = ""
    check: str = ""
    compiled: bool = False
    # Another number gives the call other draws.
    draw: int = 0
    calls_before: int = 0
    # Whether to give a summary of each of those calls' results.
    summarises: bool = False
    # Which tensors get other values first. Seen ones are written as a user would, which a saved graph refuses.
    other_values: Literal["", "inputs", "weights"] = ""
    are_seen: bool = False
    in_float64: bool = False
    watches_memory: bool = False
    copy_stride: int = 0


@dataclass
class DescribeState(Request):
    """As the last checked call has left it."""

    copy_stride: int = 0


@dataclass
class MeasureMemory(Request):
    # In each window that growth is measured over. There are none if nothing has grown, unless it `insists`.
    calls: int
    insists: bool = False


@dataclass
class Scribble(Request):
    """From now on the C library fills what it allocates and frees, with a pattern of this byte. 0 ends that."""

    byte: int


@dataclass
class RecordCalls(Request):
    pass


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
    paths: list[str]


@dataclass
class TraceOperator(Request):
    operator: str
    paths: list[str]


@dataclass
class ReadPiece(Request):
    """Empty past the end."""

    digest: str
    stride: int
    piece: int


@dataclass
class WritePiece(Request):
    path: str
    piece: int
    dtype: str
    data: str


@dataclass
class Forget(Request):
    pass


@dataclass
class Repeat(Request):
    """Makes so many calls, unless the seconds are over before or the process grows too much."""

    calls: int
    seconds: float


@dataclass
class Calibrate(Request):
    once: bool = False
    # Without what only a timing needs, which can take seconds.
    is_for_memory: bool = False


@dataclass
class TimeBlock(Request):
    calls: int
    # Untimed calls before those.
    lead_in: int = 0
    generators: Sequence[str] = ()
    seed: int = 0
    seeds_each_call: bool = False
    # Another side runs on the same CPU meanwhile.
    shares_cpu: bool = False
    # The reply then says whether another thread or a child has run since the last such block.
    watches_company: bool = False


@dataclass
class TakeTurns(Request):
    """The workers form a ring, and each times its next block whenever the turn comes round."""

    series: int
    is_first: bool
    next_pipe: str
    # The fields of a `TimeBlock` each.
    blocks: list[dict[str, Any]]


@dataclass
class RunProfiler(Request):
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
