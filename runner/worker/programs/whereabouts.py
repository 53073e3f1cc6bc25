"""Reads a script's stack: the lines that it is at, its loop variables and its functions' arguments."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import sys
import types
import weakref
from typing import Any, Iterator

from ..outputs.leaves import is_array
from .naming import Namer, fields_of
from .own_files import OwnFiles
from .reading.loops import Sweep
from .spot import Spot
from .stops import texts_of

# A longer list holds data, such as a label for each sample.
_MOST_VALUES_OF_A_SWEEP = 500


class Whereabouts:
    def __init__(self, files: OwnFiles, namer: Namer) -> None:
        self._files, self._namer = files, namer
        # Whether a spot gets its `texts`, which only a listing needs.
        self.is_listing = False
        self._serials: dict[int, tuple[Any, int]] = {}
        self._next_serial = itertools.count()
        namer.text_of_lambda = self._text_of_lambda

    def own_frames(self) -> list[types.FrameType]:
        """From the outermost on."""
        return [frame for frame in frames() if self._files.holds(frame.f_code.co_filename)][::-1]

    def line(self) -> str:
        """The innermost."""
        return self._line_of(self.own_frames()[-1])

    def _line_of(self, frame: types.FrameType) -> str:
        return f"{self._files.name_of(frame.f_code.co_filename)}:{frame.f_lineno}"

    def spot(self, timed: str, made_at: Spot | None = None) -> Spot:
        """A timer object is the same timing wherever it is run, so `made_at` gives the lines."""
        own = self.own_frames()
        lines = list(map(self._line_of, own))
        spot = Spot(lines[0] if len(lines) == 1 else lines[-2] if lines else "", timed, [lines])
        spot.marks = [frame.f_lasti for frame in own]
        if made_at:
            spot = Spot(made_at.line, timed, [*made_at.place], dict(made_at.values), [*made_at.positions])
            spot.marks, spot.arguments = [*made_at.marks], dict(made_at.arguments)
        for frame in own:
            variables = dict(frame.f_locals)
            self._add_arguments(spot, frame, variables)
            outline = self._files.outline(frame.f_code.co_filename)
            spot.warms_up |= any(frame.f_lineno in lines for lines in outline.warm_up_lines)
            for sweep in outline.sweeps:
                if frame.f_lineno in sweep.lines:
                    named = {name: variables[name] for name in sweep.names if name in variables}
                    if not (made_at and any(map(_is_a_timer, named.values()))):
                        self._add_loop(spot, named, sweep.positions)
                        self._add_selections(spot, sweep, {**frame.f_globals, **variables})
                        spot.loop_variables += named
        if made_at:
            spot.stack, spot.texts, spot.loop_variables = made_at.stack, made_at.texts, made_at.loop_variables
        elif self.is_listing:
            spot.stack, spot.texts = list(dict.fromkeys(lines)), texts_of(own, self._namer)
        return spot

    def _add_selections(self, spot: Spot, sweep: Sweep, scope: dict[str, Any]) -> None:
        for name, index in sweep.selections:
            values = scope.get(name)
            if isinstance(values, (list, tuple, range, dict)) and len(values) <= _MOST_VALUES_OF_A_SWEEP:
                with contextlib.suppress(LookupError, TypeError):
                    if self._namer.is_plain(value := values[scope[index]]):
                        spot.values.setdefault(name, self._namer.value(value))

    def _add_loop(self, spot: Spot, variables: dict[str, Any], positions: frozenset[str]) -> None:
        namer, flat = self._namer, {}
        for name, value in variables.items():
            flat.update(fields_of(value) or {name: value})
        plain = {name: namer.value(value) for name, value in flat.items() if namer.is_plain(value)}
        arrays = {name: found for name, value in flat.items() if (found := list(_arrays_in(value)))}
        # Beside a plain name, a function or a tensor says nothing new, and may be another one in each build.
        has_a_name = any(isinstance(value, str) for value in plain.values())
        shown = {name: namer.value(value) for name, value in flat.items() if name in plain or not has_a_name}
        spot.place.append(plain or shown)
        spot.marks += [self._serial(array) for found in arrays.values() for array in found]
        for name, value in shown.items():
            is_taken = spot.values.get(name, value) != value
            spot.values[f"{name}_{len(spot.place)}" if is_taken else name] = value
        spot.positions += positions

    def _add_arguments(self, spot: Spot, frame: types.FrameType, variables: dict[str, Any]) -> None:
        names, spread, keywords = inspect.getargs(frame.f_code)
        given = {name: variables[name] for name in (*names, spread or "") if name in variables and name.isidentifier()}
        if isinstance(more := variables.get(keywords or ""), dict):
            given.update(more)
        given.pop("self", None)
        spot.arguments.update({str(name): self._namer.value(value) for name, value in given.items()})

    def _serial(self, array: Any) -> int:
        """Two tensors of one form are two cases all the same. An id alone could be given out again."""
        reference, serial = self._serials.get(id(array), (lambda: None, 0))
        if reference() is not array:
            serial = next(self._next_serial)
            with contextlib.suppress(TypeError):
                self._serials[id(array)] = weakref.ref(array), serial
        return serial

    def _text_of_lambda(self, code: types.CodeType) -> str:
        outline = self._files.outline(code.co_filename) if self._files.holds(code.co_filename) else None
        names = {*code.co_names, *code.co_freevars}
        fitting = [e for e in (outline.lambdas if outline else ()) if e[0] == code.co_firstlineno and names <= e[1]]
        nearest = min((len(entry[1]) for entry in fitting), default=0)
        texts = [text for _, used, text in fitting if len(used) == nearest]
        constants = [repr(value) for value in code.co_consts if value is not None]
        return max(texts, key=lambda text: sum(constant in text for constant in constants), default="")


def frames() -> Iterator[types.FrameType]:
    frame: types.FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _is_a_timer(value: Any) -> bool:
    return hasattr(type(value), "timeit")


def _arrays_in(value: Any) -> Iterator[Any]:
    items = value if isinstance(value, (tuple, list)) else (value,)
    return filter(is_array, itertools.islice(items, 16))
