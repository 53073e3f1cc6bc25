"""What a metric gets to look at."""

from __future__ import annotations

from typing import Callable, NamedTuple


class Call(NamedTuple):
    # Runs the statement once more.
    run: Callable[[], None]
    device: str
    # What compiling took, in the setup and the first call. None if nothing was compiled.
    compile_seconds: float | None
