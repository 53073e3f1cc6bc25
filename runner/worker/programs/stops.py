"""Where a repro script has to stop: the lines and the variables that tell a timing from all that come before it."""

from __future__ import annotations

import collections
import contextlib
import types
from typing import Any, Sequence

from ..outputs.leaves import is_array
from .captured import Captured
from .naming import Namer
from .spot import Spot

_LONGEST_TEXT, _LONGEST_CODE, _DEEPEST_STACK = 100, 2000, 100


def texts_of(frames: Sequence[types.FrameType], namer: Namer) -> dict[str, str]:
    """Those of their variables that read the same in every run and build, written as a repro script writes them."""
    texts = {}
    for name, value in {name: value for frame in frames for name, value in frame.f_locals.items()}.items():
        with contextlib.suppress(Exception):  # an exotic object is no reason to fail the program
            parts = list(value.values()) if isinstance(value, dict) and len(value) < _LONGEST_TEXT else value
            if namer.is_plain(parts) or is_array(value) or hasattr(value, "__name__"):
                texts[name] = str(getattr(value, "__name__", None) or getattr(value, "shape", None) or value)
    steady = (name for name, text in texts.items() if " 0x" not in text and namer.text(text) == text)
    return {name: texts[name] for name in steady if len(texts[name]) <= _LONGEST_TEXT}


class StopBook:
    """Of one run of a program that is being listed."""

    def __init__(self) -> None:
        self._earlier: dict[str, list[dict[str, str]]] = collections.defaultdict(list)

    def add(self, spot: Spot, statement: Captured) -> dict[str, Any]:
        """Fields of its sighting. There are none if nothing tells it from an earlier one."""
        variables = {name: spot.texts[name] for name in spot.loop_variables if name in spot.texts}
        further = {name: spot.texts[name] for name in (*spot.arguments, *spot.roots) if name in spot.texts}
        alike = self._earlier[repr((spot.timer, spot.stack, variables))]
        is_usable = len(spot.stack) <= _DEEPEST_STACK and len(statement.stmt + spot.between) <= _LONGEST_CODE
        for earlier in alike:
            differing = [name for name, text in further.items() if earlier.get(name, text) != text]
            variables.update({name: further[name] for name in differing[:1]})
            is_usable = is_usable and bool(differing)
        alike.append(further)
        if not (spot.timer and spot.stack and is_usable):
            return {}
        place = {"timer": spot.timer, "stack": spot.stack, "variables": variables}
        return {**place, "code": statement.stmt, "between": spot.between}
