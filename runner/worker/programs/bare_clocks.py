"""What a rewritten script calls where it times a region, repeats one, or uses a clock that cannot be replaced."""

from __future__ import annotations

import ast
import collections
import contextlib
import itertools
import operator
import sys
import time
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, NamedTuple

import torch

from .captured import Captured
from .magics import run_magic
from .naming import Form
from .passes import Loop, passes_of
from .reading.outline import Outline
from .reading.regions import Region
from .spot import Spot
from .stand_in_clocks import StandInClocks
from .timers import Timers
from .whereabouts import Whereabouts

if TYPE_CHECKING:
    from .stage import Stage

# Of a loop that repeats a timing, and of one inside such a loop.
_MOST_PASSES, _MOST_INNER_PASSES = 10_000, 100
# A loop that waits for some seconds to be used up ends sooner when each pass takes longer than the last.
_REPEATS_AT_TRUE_SPEED = 100
_SECONDS_TO_REHEARSE_A_LOOP = 0.1


class _Timed(NamedTuple):
    """Of a region, what is needed once its tree has been rewritten."""

    code: str
    between: str
    loops_around: int
    encloses: bool
    # Fields of its spot.
    details: dict[str, Any]

    @classmethod
    def of(cls, region: Region) -> _Timed:
        header = [node for item in getattr(region.span.start, "items", ()) for node in ast.walk(item)]
        titles = [node.value for node in header if isinstance(node, ast.Constant) and isinstance(node.value, str)]
        is_whole = not any(isinstance(node, (ast.JoinedStr, ast.BinOp)) for node in header)
        earlier_imports = region.imports_before_torch
        details = {
            "labels": {"label": titles[0]} if titles and is_whole else {},
            "has_results": region.has_results,
            "is_single": not (region.repeats or region.loops_around),
            "times_its_loops": bool(region.repeats),
            "imports": bool(region.imports),
            "is_bare": earlier_imports is not None,
            "setup": earlier_imports or "",
            "uses_up": region.uses_up and not region.between,
            "is_a_timer": False,
            "timer": "clock",
            "between": region.between,
        }
        return cls(region.code, region.between, region.loops_around, region.encloses, details)


class Hooks:
    def __init__(self, stage: Stage, whereabouts: Whereabouts, timers: Timers, clocks: StandInClocks) -> None:
        self._stage, self._whereabouts, self._timers, self._clocks = stage, whereabouts, timers, clocks
        self.clock = clocks.in_place_of
        self.notes: list[str] = []
        self._regions: list[_Timed] = []
        # By the regions' numbers, what their first passes have shown.
        self._last_seconds: dict[int, float] = {}
        self._first_forms: dict[int, Form] = {}
        self._in_full: dict[int, Loop] = {}
        self._enclosing: set[int] = set()
        # The loops inside a clock that have begun since the last region, and the open ones around a clock.
        self._inside: list[Loop] = []
        self._around: list[tuple[Loop, collections.Counter[int]]] = []
        self._is_repeating, self._is_to_run, self._loop_has_gradients = False, True, True
        self._rehearsed_seconds: dict[Any, float] = collections.defaultdict(float)

    def register(self, outline: Outline) -> list[int]:
        first = len(self._regions)
        self._regions += map(_Timed.of, outline.regions)
        return list(range(first, len(self._regions)))

    def record(self, event: Any, *arguments: Any, **named: Any) -> Any:
        self._clocks.record(event, sys._getframe(1))
        return event.record(*arguments, **named)

    def elapsed(self, start: Any, end: Any) -> Any:
        milliseconds = self._clocks.milliseconds_between(start, end)
        return start.elapsed_time(end) if milliseconds is None else milliseconds

    def magic(self, *words: str) -> Any:
        return run_magic(self._timers, sys._getframe(1), words, self.notes)

    def value_of(self, expression: Callable[[], Any]) -> Any:
        return expression() if self._stage.is_inside_a_call else self._timers.time_expression(expression)

    def hurried(self, passes: Iterable[Any], place: Any, fewest: int) -> Iterator[Any]:
        """In a rehearsal, which only has to come by every clock."""
        for number, value in enumerate(passes, 1):
            began = time.monotonic()
            yield value
            self._rehearsed_seconds[place] += time.monotonic() - began
            if number >= fewest and self._rehearsed_seconds[place] > _SECONDS_TO_REHEARSE_A_LOOP:
                return

    def few(self, passes: Iterable[Any], *names: str) -> Iterable[Any]:
        return passes if self._stage.is_inside_a_call else self._until_the_shapes_recur(passes, names)

    def once(self, passes: Iterable[Any]) -> Iterable[Any]:
        if self._stage.is_inside_a_call:
            return passes
        loop = Loop(operator.length_hint(passes, 1))
        self._inside = [*self._inside, loop] if loop.length else []
        return _first_or_all(passes, loop)

    def repeats(self, passes: Iterable[Any] | None = None) -> Iterator[Any]:
        """From the second pass on, only the loop's bookkeeping runs. So it collects as many times as it expects."""
        passes, outer = itertools.count() if passes is None else passes, self._is_repeating
        if self._stage.is_inside_a_call:
            yield from passes
            return
        self._loop_has_gradients = torch.is_grad_enabled()
        loop, stated = Loop(1, is_open=True), operator.length_hint(passes)
        self._around.append((loop, collections.Counter()))
        try:
            for number, value in enumerate(passes):
                if number >= (_MOST_INNER_PASSES if outer else _MOST_PASSES) and not loop.is_in_full:
                    loop.length = max(loop.length, stated)
                    return
                yield value
                self._is_repeating = True
        finally:
            self._is_repeating, loop.is_open = outer, False
            self._around = [own for own in self._around if own[0] is not loop]

    @contextlib.contextmanager
    def as_in_the_loop(self) -> Iterator[None]:
        if not self._loop_has_gradients or torch.is_grad_enabled():
            yield
            return
        with torch.inference_mode(False), torch.enable_grad():
            yield

    def does_its_work(self) -> bool:
        """Of the pass that a loop around a clock is in."""
        is_in_full = any(loop.is_in_full for loop, _ in self._around[-1:])
        return not self._is_repeating or is_in_full or self._stage.is_inside_a_call

    def is_to_run(self) -> bool:
        return self._is_to_run or self._stage.is_inside_a_call

    @contextlib.contextmanager
    def region(self, number: int) -> Iterator[None]:
        if self._stage.is_inside_a_call:
            yield
            return
        inside, self._inside = self._inside, []
        around = self._count_a_pass(number)
        if number in self._in_full and self._in_full[number].is_open:
            self._is_to_run = True
            for loop in inside:
                loop.is_in_full = True
            yield
        elif self._is_repeating and number in self._enclosing:
            self._is_to_run = True
            yield
        elif self._is_repeating and number in self._last_seconds:
            if number in self._first_forms:
                self._compare_with_the_first_pass(number)
            self._is_to_run = self.does_its_work()
            yield
            self._clocks.move_by(passes_of(inside) * self._last_seconds[number])
        else:
            yield from self._first_pass(number, inside, around)

    def _count_a_pass(self, number: int) -> list[Loop]:
        """Gives the loops around the region that repeat it."""
        around = self._around[len(self._around) - self._regions[number].loops_around :]
        for loop, made in around[-1:]:
            made[number] += 1
            loop.length = max(loop.length, made[number])
        return [loop for loop, _ in around]

    def _first_pass(self, number: int, inside: list[Loop], around: list[Loop]) -> Iterator[None]:
        timed, scope, started = self._regions[number], self._scope(), self._clocks.now
        spot = self._spot_of(timed, scope)
        spot.loops = inside or around
        between = compile(timed.between, "<between the timed calls>", "exec", dont_inherit=True)

        def capture() -> Captured:
            return Captured(scope, timed.code, (lambda: exec(between, scope)) if timed.between else None)

        with self._stage.timing(spot, capture) as turn:
            self._is_to_run = turn.is_to_run or timed.encloses
            for loop in spot.loops:
                loop.is_in_full |= turn.is_in_full
            if inside and turn.is_in_full:
                self._in_full[number] = inside[0]
            yield
        if turn.encloses or timed.encloses:
            self._enclosing.add(number)
            return
        self._last_seconds[number] = turn.seconds
        if timed.between and turn.statement:
            self._first_forms[number] = self._stage.namer.form(turn.statement.variables())
        slowdown = max(1, turn.repeats / _REPEATS_AT_TRUE_SPEED) ** 4
        self._clocks.move_to(started + passes_of(inside) * turn.seconds * slowdown)

    def _spot_of(self, timed: _Timed, scope: dict[str, Any]) -> Spot:
        spot = self._whereabouts.spot(self._timers.title(timed.code, scope))
        spot.place.append(timed.code)
        spot.roots = Captured(scope, timed.code).variables()
        vars(spot).update(timed.details)
        # Around calls with nothing between them, events show what the wall clock shows.
        if timed.between and self._clocks.has_just_recorded_an_event:
            spot.is_timed_by_events, spot.timer = True, ""
        return spot

    def _scope(self) -> dict[str, Any]:
        frame = self._whereabouts.own_frames()[-1]
        return frame.f_globals if frame.f_locals is frame.f_globals else {**frame.f_globals, **frame.f_locals}

    def _until_the_shapes_recur(self, passes: Iterable[Any], names: tuple[str, ...]) -> Iterator[Any]:
        """A warm-up that fills a cache decides what the timing after it works on."""
        recent: collections.deque[dict[str, str]] = collections.deque(maxlen=2)
        for value in passes:
            scope = self._scope()
            shapes = self._stage.namer.form({name: scope[name] for name in names if name in scope}).tensors
            if shapes in recent:
                return
            recent.append(shapes)
            yield value

    def _compare_with_the_first_pass(self, number: int) -> None:
        first = self._first_forms.pop(number)
        now = self._stage.namer.form(Captured(self._scope(), self._regions[number].code).variables())
        flags = {path: text for path, text in first.others.items() if text in ("True", "False")}
        for path, text in {**first.tensors, **flags}.items():
            if (other := {**now.tensors, **now.others}.get(path, text)) != text:
                self.notes.append(
                    f"The loop around {self._whereabouts.spot('').line} has one row, but `{path}` is "
                    f"{text} in its first pass and {other} in its second. Loop over the values to get a row for each."
                )
                return


def _first_or_all(passes: Iterable[Any], loop: Loop) -> Iterator[Any]:
    loop.is_open = True
    try:
        for value in passes:
            yield value
            if not loop.is_in_full:
                return
    finally:
        loop.is_open = False
