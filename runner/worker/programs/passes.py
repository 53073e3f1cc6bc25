"""The loops that repeat a timed call: how many passes the script makes, and whether one pass can stand for all."""

from __future__ import annotations

import dataclasses
import statistics
import time
import weakref
from typing import Any, Callable, Iterable, NamedTuple

from ..outputs.variables import Variables
from ..statement import Statement
from .naming import Form, Namer

# A call that is this much longer than another is of another kind.
_FACTOR_OF_A_SLOW_CALL, _LEAST_SECONDS_OF_A_SLOW_CALL = 3, 0.002
_EARLY_PASSES, _FEWEST_TRIED_PASSES, _SECONDS_FOR_A_TRIAL = 3, 8, 0.1
# A counter or a list that grows may matter. A loop of up to so many seconds gets the benefit of that doubt.
_SECONDS_OF_A_SHORT_LOOP = 2
# By this much a tiny call can differ from a later one for no reason of its own.
_SECONDS_OF_COLD_CACHES = 0.0005


@dataclasses.dataclass(eq=False)
class Loop:
    length: int
    is_open: bool = False
    # Whether every pass is really made.
    is_in_full: bool = False


def passes_of(loops: Iterable[Loop]) -> int:
    passes = 1
    for loop in loops:
        passes *= loop.length
    return min(passes, 2**60)


def is_slow(seconds: float, warm_seconds: float) -> bool:
    return seconds > max(_FACTOR_OF_A_SLOW_CALL * warm_seconds, warm_seconds + _LEAST_SECONDS_OF_A_SLOW_CALL)


class LoopBook:
    """Of one run of a program that is being listed."""

    def __init__(self) -> None:
        self._loops: dict[str, list[Loop]] = {}
        self._changed: dict[str, list[Callable[[], Any]]] = {}
        # The timings whose changed tensors a timing after their loop has read.
        self._handed_on: list[str] = []

    def before(self, tensors: Iterable[Any]) -> None:
        read = set(map(id, tensors))
        for key, changed in list(self._changed.items()):
            alive = {id(tensor) for tensor in (reference() for reference in changed) if tensor is not None}
            is_handed_on = bool(alive & read) and not any(loop.is_open for loop in self._loops[key])
            self._handed_on += [key] * is_handed_on
            if is_handed_on or not alive:
                del self._changed[key]

    def after(self, key: str, loops: list[Loop], changed: Iterable[Any]) -> None:
        if loops:
            self._loops[key], self._changed[key] = loops, list(map(weakref.ref, changed))

    def findings(self) -> dict[str, Any]:
        return {"passes": {key: passes_of(loops) for key, loops in self._loops.items()}, "handed_on": self._handed_on}


class _Pass(NamedTuple):
    timed_seconds: float
    # With the work before it.
    seconds: float


def try_loop(statement: Statement, namer: Namer, passes: int, synchronize: Callable[[], None]) -> dict[str, Any]:
    """Makes the first passes of a loop that changes its data, and sees whether they are all alike."""
    made: list[_Pass] = []
    forms = [namer.form(statement.variables())]
    digests: dict[str, str] = {}
    seconds = 0.0
    try:
        while len(made) < passes and (len(made) < _FEWEST_TRIED_PASSES or seconds < _SECONDS_FOR_A_TRIAL):
            made.append(_one_pass(statement, synchronize))
            seconds += made[-1].seconds
            if len(made) <= min(_EARLY_PASSES, passes - 1):
                forms.append(namer.form(statement.variables()))
            digests = digests or Variables(statement).digests
    except Exception:  # its row will say what fails
        return {"differs": True, "has_state": True, "seconds": seconds}
    before, *early = forms
    last = namer.form(statement.variables())
    times = [own.timed_seconds for own in made]
    total = made[0].seconds + (passes - 1) * statistics.median(own.seconds for own in made[1:])
    is_reshaped = all(last.is_reshaped_from(form) for form in early)
    has_grown = all(_counts_in(last) != _counts_in(form) for form in early) and total < _SECONDS_OF_A_SHORT_LOOP
    # As where the first pass makes a tensor contiguous, which leaves the others nothing to do.
    is_mostly_the_first = early[0].is_reshaped_from(before) and is_slow(times[0], passes * min(times) / 2)
    return {
        "differs": is_reshaped or has_grown or is_mostly_the_first or _has_a_trend(times),
        "has_state": Variables(statement).digests != digests,
        "seconds": total,
    }


def _one_pass(statement: Statement, synchronize: Callable[[], None]) -> _Pass:
    began = time.perf_counter()
    statement.make_ready()
    run = statement.repeater(1)
    synchronize()
    started = time.perf_counter()
    run()
    synchronize()
    ended = time.perf_counter()
    return _Pass(ended - started, ended - began)


def _counts_in(form: Form) -> tuple[Any, ...]:
    numbers = {path: text for path, text in form.others.items() if text.startswith("[") or text.lstrip("-").isdecimal()}
    return set(form.tensors), set(form.others), numbers


def _has_a_trend(times: list[float]) -> bool:
    """By the quickest pass of the first and the last quarter, which no stall can move."""
    quarter = max(len(times) // 4, 3)
    quick, slow = sorted((min(times[1 : quarter + 1]), min(times[-quarter:])))
    is_far = slow > max(_FACTOR_OF_A_SLOW_CALL * quick, quick + _SECONDS_OF_COLD_CACHES)
    return len(times) >= _FEWEST_TRIED_PASSES and is_far
