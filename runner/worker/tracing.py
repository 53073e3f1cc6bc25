"""Which lines of some files run. Their paths are those of the repository, or else from the installed package on."""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib.util
import inspect
import json
import os
import sys
import threading
import time
import types
from collections import defaultdict
from pathlib import Path
from typing import Any, Iterator

import numpy
import torch

from .breakpoints import Breakpoints
from .statement import Statement

# Later calls may take another way than the first, and find a cache filled or a step due.
_MOST_CALLS, _SECONDS_FOR_CALLS = 20, 0.01
_PATCH = Path(torch.__file__).parent / "lib/libtorch_patch"


def installed(path: str) -> Path | None:
    top, _, rest = path.partition("/")
    spec = importlib.util.find_spec(top.partition(".")[0]) if path.endswith(".py") else None
    roots = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return next((file for root in roots if root and (file := Path(root, rest)).is_file()), None)


@functools.lru_cache(maxsize=None)
def of(*paths: str) -> Trace:
    """A process has one trace, which goes on for as long as it lives."""
    return Trace(list(paths))


class Trace:
    def __init__(self, paths: list[str]) -> None:
        self._python = {os.fspath(file): path for path in paths if (file := installed(path))}
        self._seen: set[tuple[str, int]] = set()
        lines = _PATCH.with_suffix(".lines")
        table = json.loads(lines.read_bytes()) if lines.exists() else {}
        native = {path: numpy.array(table[path], int) for path in paths if path in table}
        self._lines = {path: own[0] for path, own in native.items()}
        offsets = numpy.concatenate([numpy.zeros(0, int), *(own[1] for own in native.values())])
        self._breakpoints = Breakpoints(str(_PATCH.with_suffix(".so")), offsets) if offsets.size else None
        if self._python:
            threading.settrace(self._on_call)
            sys.settrace(self._on_call)

    def lines_with_code(self) -> dict[str, list[int]]:
        """Only for the files that can be followed. What an import runs does not count."""
        found = {path: numpy.unique(lines).tolist() for path, lines in self._lines.items()}
        for file, path in self._python.items():
            with contextlib.suppress(SyntaxError):
                found[path] = sorted(set(_lines_in(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True))))
        return found

    def follow(self, statement: Statement) -> dict[str, Any]:
        """A statement that raises has run some lines too."""
        statement.make_ready()
        before = self.take()
        with contextlib.suppress(Exception):
            statement.call()
            deadline = time.monotonic() + _SECONDS_FOR_CALLS
            for _ in range(0 if statement.has_work_between else _MOST_CALLS):
                if time.monotonic() < deadline:
                    statement.call()
        return {"lines": self.take(), "setup_lines": before}

    def take(self) -> dict[str, list[int]]:
        """Those that have run since this was last asked."""
        found, seen = defaultdict(list), self._seen
        self._seen = set()
        for path, line in sorted(seen):
            found[path].append(line)
        if self._breakpoints:
            hits, start = self._breakpoints.take_hits(), 0
            for path, lines in self._lines.items():
                found[path] = numpy.unique(lines[hits[start : start + lines.size]]).tolist()
                start += lines.size
        return {path: lines for path, lines in found.items() if lines}

    def _on_call(self, frame: Any, event: str, value: Any) -> Any:
        if frame.f_code.co_filename in self._python and _is_a_function(frame.f_code):
            return self._on_line(frame, event, value)
        return None

    def _on_line(self, frame: Any, event: str, value: Any) -> Any:
        self._seen.add((self._python[frame.f_code.co_filename], frame.f_lineno or 0))
        return self._on_line


def _is_a_function(code: types.CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_OPTIMIZED)


def _lines_in(code: types.CodeType) -> Iterator[int]:
    if _is_a_function(code):
        yield from (line for _, line in dis.findlinestarts(code) if line)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _lines_in(inner)
