"""Work that a thread or a child does ahead of the calls. Until a buffer of it is used up, they look too fast."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from pathlib import Path

from ..requests import unbroken_calls
from ..state import CaseError
from ..statement import Statement

# The others are at rest once they have not run for two calls' time, within these bounds.
_SHORTEST_REST, _LONGEST_REST = 0.1, 2
_SECONDS_BETWEEN_LOOKS, _PATIENCE_SECONDS = 0.002, 3
# Of the calls' time: a backlog that grows by less is no slowdown.
_HARMLESS_SHARE = 0.03
_MOST_SECONDS = 20


class Company:
    """The other threads of Python's, and the children."""

    def __init__(self) -> None:
        self._seen: dict[int, str] | None = None

    def has_run(self) -> bool:
        """Or has begun or ended, since this was last asked."""
        earlier, self._seen = self._seen, _cpu_of_the_others()
        return earlier is not None and earlier != self._seen


def calls_ahead(statement: Statement, call_seconds: float) -> int:
    """How many calls it takes until the loop runs at the pace of its producer. 0 if nothing works ahead.

    While a buffer drains, more calls leave the producer further behind. Once it is empty, they no longer do.
    """
    rest = min(max(2 * call_seconds, _SHORTEST_REST), _LONGEST_REST)
    backlog = _seconds_to_rest(rest, _PATIENCE_SECONDS)
    if not backlog:
        return 0
    enough = calls = unbroken_calls(call_seconds)
    if math.isinf(backlog):  # it never rests, and so shows no backlog
        return enough
    backlog = call_seconds
    while True:
        started = time.monotonic()
        statement.repeater(calls)()
        seconds = time.monotonic() - started
        earlier, backlog = backlog, _seconds_to_rest(rest, max(_PATIENCE_SECONDS, 2 * seconds))
        if backlog < earlier + _HARMLESS_SHARE * seconds + _SECONDS_BETWEEN_LOOKS:
            return enough
        if seconds > _MOST_SECONDS:
            raise CaseError("a thread or a child falls ever further behind its calls; give it a smaller buffer")
        enough, calls = calls, 2 * calls


def _seconds_to_rest(rest: float, most_seconds: float) -> float:
    """Until the other threads and the children last ran. Infinite if they go on for longer than the most."""
    started = last_ran = time.monotonic()
    seen = _cpu_of_the_others()
    while seen and time.monotonic() - last_ran < rest:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        if (now := _cpu_of_the_others()) != seen:
            seen, last_ran = now, time.monotonic()
        if last_ran - started > most_seconds:
            return math.inf
    return last_ran - started


def _cpu_of_the_others() -> dict[int, str]:
    others = [thread.native_id or 0 for thread in threading.enumerate() if thread is not threading.current_thread()]
    found = {}
    with contextlib.suppress(OSError):  # one has just ended, or this is not Linux
        others += map(int, Path("/proc/thread-self/children").read_text().split())
    for other in others:
        with contextlib.suppress(OSError):
            found[other] = Path(f"/proc/{other}/schedstat").read_text()
    return found
