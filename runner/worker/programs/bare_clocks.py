"""What a rewritten script calls where it reads a clock, times a region or repeats one.

Its clocks are make-believe. They move by what a region is said to take, so no pause for measuring shows in them.
"""

from __future__ import annotations

import ast
import contextlib
import datetime
import itertools
import operator
import sys
import time
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, NamedTuple

import torch

from .captured import Captured
from .magics import run_magic
from .naming import Form
from .reading.outline import Outline
from .reading.regions import Region
from .timers import Timers
from .whereabouts import Whereabouts

if TYPE_CHECKING:
    from .stage import Stage

_TICK = 1e-6
# Of a loop that repeats a timing, and of one inside such a loop.
_MOST_PASSES, _MOST_INNER_PASSES = 10_000, 100
# A loop that waits for some seconds to be used up ends sooner when each pass takes longer than the last.
_REPEATS_AT_TRUE_SPEED = 100


class _Timed(NamedTuple):
    """Of a region, what is needed once its tree has been rewritten."""

    code: str
    between: str
    labels: dict[str, str]
    has_results: bool
    is_single: bool
    imports: bool
    uses_up: bool

    @classmethod
    def of(cls, region: Region) -> _Timed:
        header = [node for item in getattr(region.span.start, "items", ()) for node in ast.walk(item)]
        titles = [node.value for node in header if isinstance(node, ast.Constant) and isinstance(node.value, str)]
        is_whole = not any(isinstance(node, (ast.JoinedStr, ast.BinOp)) for node in header)
        return cls(
            region.code,
            region.between,
            {"label": titles[0]} if titles and is_whole else {},
            region.has_results,
            is_single=not region.repeats and not region.between,
            imports=bool(region.imports),
            uses_up=region.uses_up and not region.between,
        )


class Hooks:
    def __init__(self, stage: Stage, whereabouts: Whereabouts, timers: Timers) -> None:
        self._stage, self._whereabouts, self._timers = stage, whereabouts, timers
        self._regions: list[_Timed] = []
        self._in_a_repeat: set[int] = set()
        self.notes: list[str] = []
        self._origins: dict[Any, Any] = {}
        self._last_seconds: dict[int, float] = {}
        self._calls, self._is_repeating, self._is_to_run = 1, False, True
        self._loop_has_gradients = True
        self._first_forms: dict[int, Form] = {}

    def register(self, outline: Outline) -> list[int]:
        first = len(self._regions)
        self._regions += map(_Timed.of, outline.regions)
        self._in_a_repeat |= {at for at, region in enumerate(outline.regions, first) if region.is_in_a_repeat}
        return list(range(first, len(self._regions)))

    def read(self, clock: Callable[..., Any], *arguments: Any) -> Any:
        reading = clock(*arguments)
        if self._stage.is_inside_a_call or not _is_a_clock(clock):
            return reading
        origin = self._origins.setdefault((clock.__name__, *arguments), reading)
        self._timers.now += _TICK
        if isinstance(origin, datetime.datetime):
            return origin + datetime.timedelta(seconds=self._timers.now)
        # From a whole second, so that the differences are rounded alike in every process.
        return origin + round(self._timers.now * 1e9) if isinstance(origin, int) else origin // 1 + self._timers.now

    def record(self, event: Any, *arguments: Any) -> Any:
        if not self._stage.is_inside_a_call:
            self._timers.now += _TICK
            with contextlib.suppress(AttributeError):
                event._ab_recorded = self._timers.now
        return event.record(*arguments)

    def elapsed(self, start: Any, end: Any) -> Any:
        if self._stage.is_inside_a_call or not all(hasattr(event, "_ab_recorded") for event in (start, end)):
            return start.elapsed_time(end)
        return (end._ab_recorded - start._ab_recorded) * 1e3

    def magic(self, *words: str) -> Any:
        return run_magic(self._timers, sys._getframe(1), words, self.notes)

    def once(self, passes: Iterable[Any]) -> Iterable[Any]:
        if self._stage.is_inside_a_call:
            return passes
        self._calls *= operator.length_hint(passes, 1)
        return itertools.islice(passes, 1) if self._calls else self._no_pass()

    def few(self, passes: Iterable[Any]) -> Iterable[Any]:
        return passes if self._stage.is_inside_a_call else itertools.islice(passes, 1)

    def repeats(self, passes: Iterable[Any] | None = None) -> Iterator[Any]:
        """From the second pass on, only the loop's bookkeeping runs. So it collects as many times as it expects."""
        passes, outer = itertools.count() if passes is None else passes, self._is_repeating
        if self._stage.is_inside_a_call:
            yield from passes
            return
        self._loop_has_gradients = torch.is_grad_enabled()
        try:
            for value in itertools.islice(passes, _MOST_INNER_PASSES if outer else _MOST_PASSES):
                yield value
                self._is_repeating = True
        finally:
            self._is_repeating = outer

    @contextlib.contextmanager
    def as_in_the_loop(self) -> Iterator[None]:
        if not self._loop_has_gradients or torch.is_grad_enabled():
            yield
            return
        with torch.inference_mode(False), torch.enable_grad():
            yield

    def is_first_pass(self) -> bool:
        return not self._is_repeating or self._stage.is_inside_a_call

    def is_to_run(self) -> bool:
        return self._is_to_run or self._stage.is_inside_a_call

    @contextlib.contextmanager
    def region(self, number: int) -> Iterator[None]:
        if self._stage.is_inside_a_call:
            yield
            return
        calls, self._calls, started = self._calls, 1, self._timers.now
        if self._is_repeating and number in self._last_seconds:
            if number in self._first_forms:
                self._compare_with_the_first_pass(number)
            self._is_to_run = False
            yield
            self._timers.now += calls * self._last_seconds[number]
            return
        timed, scope = self._regions[number], self._scope()
        spot = self._whereabouts.spot(self._timers.title(timed.code, scope))
        spot.place.append(timed.code)
        spot.labels, spot.has_results, spot.imports = timed.labels, timed.has_results, timed.imports
        spot.uses_up = timed.uses_up
        spot.is_single = timed.is_single and number not in self._in_a_repeat
        between = compile(timed.between, "<between the timed calls>", "exec", dont_inherit=True)

        def capture() -> Captured:
            return Captured(scope, timed.code, (lambda: exec(between, scope)) if timed.between else None)

        spot.roots = Captured(scope, timed.code).variables()
        with self._stage.timing(spot, capture) as turn:
            self._is_to_run = turn.is_to_run
            yield
        if not turn.encloses:
            self._last_seconds[number] = turn.seconds
            if timed.between and turn.statement:
                self._first_forms[number] = self._stage.namer.form(turn.statement.variables())
            self._timers.now = started + calls * turn.seconds * max(1, turn.repeats / _REPEATS_AT_TRUE_SPEED) ** 4

    def _scope(self) -> dict[str, Any]:
        frame = self._whereabouts.own_frames()[-1]
        return frame.f_globals if frame.f_locals is frame.f_globals else {**frame.f_globals, **frame.f_locals}

    def _compare_with_the_first_pass(self, number: int) -> None:
        first = self._first_forms.pop(number)
        now = self._stage.namer.form(Captured(self._scope(), self._regions[number].code).variables())
        flags = {path: text for path, text in first.others.items() if text in ("True", "False")}
        for path, text in {**first.tensors, **flags}.items():
            if (other := {**now.tensors, **now.others}.get(path, text)) != text:
                self.notes.append(
                    f"The loop around {self._whereabouts.spot('').line} is taken to repeat one timing, but `{path}` is "
                    f"{text} in its first pass and {other} in its second. Loop over the values to get a row for each."
                )
                return

    def _no_pass(self) -> Iterable[Any]:
        self._calls = 1
        return ()


def _is_a_clock(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    return function is getattr(time, name, None) or getattr(function, "__self__", None) is datetime.datetime
