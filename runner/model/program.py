"""A script or a suite of the user's own, whose cases can be listed only by running it inside a build."""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from runner.model.facts import Count, Long, Short
from runner.model.frozen import Frozen

# What a timing means to the rest of its program: nothing, a result that stays, changed data, data that all the passes
# of its loop must have changed, or other timings in it.
Effect = Literal["", "stays", "changes", "loops", "encloses"]
# A file, and the positions among its sites of two readings of a clock that were set against each other.
Span = tuple[Short, Count, Count]
_Texts = Annotated[dict[Short, Annotated[str, StringConstraints(max_length=4000)]], Field(max_length=400)]
_Values = Annotated[dict[Short, Any], Field(max_length=200)]


class Program(Frozen):
    # The module of `worker/programs/` that runs it.
    kind: Literal["script", "operators", "pytest_suite"]
    # Among the matrix's files: those to run, and for a script all its own Python files.
    entries: tuple[str, ...]
    modules: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    # The values among those that only name one of its files, functions or choices, and so need not be withheld.
    own_names: tuple[str, ...] = ()
    # From each path outside its folder that it names to the one that it gets in its place.
    moved: dict[str, str] = {}
    # Of operator_benchmark: the configurations to list.
    tags: tuple[str, ...] = ()
    device: str = "cpu"
    notes: tuple[str, ...] = ()
    # The lines whose timings give no row. The notes say why.
    dropped: tuple[str, ...] = ()
    # The rest is filled in when it is listed. `threads` is what it has until it chooses a count.
    is_listed: bool = False
    threads: int = 1
    # None in a run of format 4, which found its clocks in the text.
    spans: tuple[Span, ...] | None = None
    # The places at which it makes one timing on several sets of data, each of which gets a row.
    apart: tuple[str, ...] = ()
    # By the keys of its timings: what it is told that they took, and their effects.
    seconds: dict[str, float] = {}
    effects: dict[str, Effect] = {}


class Timing(Frozen):
    """The place in its program that a case stands for. The key is empty for the program's end."""

    key: str
    line: str = ""
    stmt: str = ""
    # What the program gave its timer as the setup.
    setup: str = ""
    # From the path of each tensor that it works on to its dtype and shape.
    form: dict[str, str] = {}
    # For each build, why it could not be listed there. Empty where it could.
    failures: tuple[str, ...] = ()
    # Of its loop. Either one call makes them all, or the results are also compared after that many calls.
    passes: int = 1
    is_whole: bool = False
    # It imports torch, so it is run by itself after its setup, and not in its program.
    is_bare: bool = False
    # For a repro script, as in `Sighting`.
    timer: str = ""
    stack: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    code: str = ""
    between: str = ""

    @property
    def passes_in_a_call(self) -> int:
        return self.passes if self.is_whole else 1


class Sighting(Frozen):
    """What a worker says of one timing. That is a stranger's code speaking, so every field has a bound."""

    key: Short
    line: Short
    timed: Short
    threads: Annotated[int, Field(gt=0, le=4096)]
    values: _Values
    labels: _Texts = {}
    arguments: _Values = {}
    group: Short = ""
    stmt: Long = ""
    setup: Long = ""
    form: _Texts = {}
    others: _Texts = {}
    seconds: Annotated[float, Field(gt=0, lt=1e9)] | None = None
    effect: Effect = ""
    # Whether it can run only once in a process, or is a first call that later ones are not like.
    once: Literal["", "only", "first"] = ""
    # Whether the loops that repeat it lie inside its clock.
    times_its_loops: bool = False
    is_bare: bool = False
    # It is made in a loop that plainly warms up.
    warms_up: bool = False
    error: Long = ""
    # A fingerprint of the functions that it calls, and one of the packages that it runs if torch is not among them.
    functions: Short = ""
    other_packages: Short = ""
    # How a plain run of the program comes to it: by which timer, through which lines, and with which values of its
    # variables. The timer is empty where those would not tell it from an earlier timing.
    timer: Literal["", "clock", "timeit", "do_bench", "magic", "operator", "fixture"] = ""
    stack: Annotated[tuple[Short, ...], Field(max_length=100)] = ()
    variables: _Texts = {}
    # The statement as it is run there, and the untimed work from one call to the next.
    code: Long = ""
    between: Long = ""


class Ending(Frozen):
    error: Long = ""
    # The keys of the timings that were made more than once, and the groups that are the batches of one case.
    repeated: list[Short] = []
    crowded: list[Short] = []
    # The places at which a timing was made again on other data.
    varied: Annotated[list[Short], Field(max_length=1000)] = []
    folder: Long = ""
    written: Annotated[list[Long], Field(max_length=1000)] = []
    notes: Annotated[list[Long], Field(max_length=100)] = []
    spans: Annotated[list[Span], Field(max_length=1000)] = []
    # From each line that stops a clock and has no span to the reason.
    lost: Annotated[dict[Short, Short], Field(max_length=100)] = {}
    # By the keys of the timings that a loop repeats, and the keys of those whose changes a later timing reads.
    passes: dict[Short, Count] = {}
    handed_on: list[Short] = []


class Trial(Frozen):
    """Of the first passes of a loop that changes its data."""

    # Whether one pass cannot stand for all.
    differs: bool
    has_state: bool
    # An estimate for the whole loop.
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)]
