"""Where in its course a program times something, and under which names."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable

from .passes import Loop


@dataclass
class Spot:
    # Such as `bench.py:12`, and what is timed there in a few words.
    line: str
    timed: str
    # What has to be equal in two builds for this to be the same timing.
    place: list[Any]
    # The loop variables or parameters.
    values: dict[str, Any] = field(default_factory=dict)
    # The names among those that may only number the batches of one case.
    positions: list[str] = field(default_factory=list)
    # What tells timings apart that those leave equal: a Timer's labels, and the arguments of the script's functions.
    labels: dict[str, str] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    # More that sets it apart from another timing in this process, and the objects whose form does.
    marks: list[Any] = field(default_factory=list)
    roots: dict[str, Any] = field(default_factory=dict)
    # The text that a timer was given as its setup.
    setup: str = ""
    # The count that a Timer has of its own.
    threads: int = 0
    # Whether the program goes on to use what the timed code gives.
    has_results: bool = False
    # The script times this call by itself, in no loop, so it may mean a first call.
    is_single: bool = False
    # The loops that repeat the call, and whether they lie inside its clock.
    loops: list[Loop] = field(default_factory=list)
    times_its_loops: bool = False
    # It is made in a loop that plainly warms up.
    warms_up: bool = False
    # And no bare clock.
    is_a_timer: bool = True
    # How the script times it on a GPU, if not by the wall clock. As in `Statement`.
    own_timer: Callable[[], float] | None = None
    is_timed_by_events: bool = False
    imports: bool = False
    # It imports torch, so it needs an interpreter that has not.
    is_bare: bool = False
    # It takes items that may run out.
    uses_up: bool = False
    # For a repro script: what times it, the lines that lead there, and the code of the work between two calls.
    timer: str = ""
    stack: list[str] = field(default_factory=list)
    between: str = ""
    # The variables that those lines see, as texts, and the names of the loop variables.
    texts: dict[str, str] = field(default_factory=dict)
    loop_variables: list[str] = field(default_factory=list)
