"""Python that the interpreter runs. A fork inherits the trace."""

from __future__ import annotations

import dis
import functools
import inspect
import re
import sys
import threading
import types
from typing import Any, Iterator

from .dynamo import DynamoTracer
from .seen import RECORDED, SeenLines

# What runs under these is made into a graph, which then does its work without it.
_RECORDER = re.compile(r"/torch/(_?export/|fx/_symbolic_trace\.py|jit/_trace\.py|onnx/)")


class PythonTracer:
    def __init__(self, seen: SeenLines) -> None:
        self._seen, self._files = seen, seen.places
        self._dynamo = DynamoTracer(seen)

    def start(self) -> None:
        threading.settrace(self.on_call)
        sys.settrace(self.on_call)

    def on_call(self, frame: Any, event: str, value: Any) -> Any:
        code = frame.f_code
        if code.co_name == "step" or code.co_filename in self._dynamo.compiled_files:
            self._dynamo.on_call(frame)
        if code.co_filename in self._files and _is_a_function(code):
            on_line = self._on_recorded_line if _is_being_recorded(frame) else self._on_line
            return on_line(frame, event, value)
        return None

    def _on_line(self, frame: Any, event: str, value: Any) -> Any:
        self._seen.mark(frame.f_code.co_filename, frame.f_lineno or 0)
        return self._on_line

    def _on_recorded_line(self, frame: Any, event: str, value: Any) -> Any:
        self._seen.mark(frame.f_code.co_filename, frame.f_lineno or 0, RECORDED)
        return self._on_recorded_line


def _is_being_recorded(frame: Any) -> bool:
    while frame and not _is_a_recorder(frame.f_code.co_filename):
        frame = frame.f_back
    return frame is not None


@functools.lru_cache(maxsize=None)
def _is_a_recorder(file: str) -> bool:
    return bool(_RECORDER.search(file))


def lines_in_functions(code: types.CodeType) -> Iterator[int]:
    if _is_a_function(code):
        yield from (line for _, line in dis.findlinestarts(code) if line)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from lines_in_functions(inner)


def _is_a_function(code: types.CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_OPTIMIZED)
