"""What a metric gets to look at."""

from typing import Callable, NamedTuple


class Call(NamedTuple):
    # Runs the statement once more.
    run: Callable[[], None]
    device: str
    first_seconds: float
    first_has_compiled: bool
