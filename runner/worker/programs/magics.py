"""IPython's `%timeit` and `%time`."""

from __future__ import annotations

import ast
import re
import textwrap
import types
from typing import Any, Sequence

from .timers import Timers

_OPTIONS = re.compile(r"\s*((-[nrp]\s*\d+|-[tcqo]+(?=\s|$))\s*)*")
_RUNS = 7


def run_magic(timers: Timers, frame: types.FrameType, words: Sequence[str], notes: list[str]) -> Any:
    """`words` has the magic's name, its line and perhaps its cell. The first two may be one."""
    name, _, line = " ".join(words[:2]).strip().lstrip("%").partition(" ")
    line, cell = _OPTIONS.sub("", line, count=1), textwrap.dedent("".join(words[2:]))
    if name not in ("timeit", "time"):
        notes += [f"Line {frame.f_lineno} is left out: of IPython's commands, only %timeit and %time are run."]
        return None
    if name == "time":  # what it assigns stays
        scope = frame.f_globals if frame.f_locals is frame.f_globals else {**frame.f_globals, **frame.f_locals}
        return timers.time_in_place(cell or line, scope)
    stmt, setup = (cell, line) if cell.strip() else (line, "")
    ast.parse(stmt)
    seconds = timers.time_code(stmt, setup, {**frame.f_globals, **frame.f_locals}, timer="magic")
    times = [seconds * (1 + run / 1000) for run in range(_RUNS)]
    figures = {"average": times[_RUNS // 2], "stdev": seconds / 500, "best": times[0], "worst": times[-1]}
    return types.SimpleNamespace(**figures, loops=1, repeat=_RUNS, timings=times, all_runs=times, compile_time=0.0)
