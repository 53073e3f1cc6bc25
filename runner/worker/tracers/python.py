"""Python that the interpreter runs. A fork inherits the trace."""

from __future__ import annotations

import dis
import inspect
import sys
import threading
import types
from typing import Any, Iterator

from .dynamo import DynamoTracer
from .seen import SeenLines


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
            return self._on_line(frame, event, value)
        return None

    def _on_line(self, frame: Any, event: str, value: Any) -> Any:
        self._seen.mark(frame.f_code.co_filename, frame.f_lineno or 0)
        return self._on_line


def lines_in_functions(code: types.CodeType) -> Iterator[int]:
    if _is_a_function(code):
        yield from (line for _, line in dis.findlinestarts(code) if line)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from lines_in_functions(inner)


def _is_a_function(code: types.CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_OPTIMIZED)
