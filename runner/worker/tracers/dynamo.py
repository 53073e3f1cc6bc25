"""Python that `torch.compile` only reads. Its lines run whenever the code that was made of them does."""

from __future__ import annotations

import sys
import types
from typing import Any

from .seen import RAN, RECORDED, SeenLines

_TRANSLATOR = "torch/_dynamo/symbolic_convert.py"


class DynamoTracer:
    def __init__(self, seen: SeenLines) -> None:
        self._seen = seen
        # By the function that is being compiled, until what was made of it is first called.
        self._read: dict[types.CodeType, set[tuple[str, int]]] = {}
        # By what was made. A function is compiled again for other arguments, and may then take another branch.
        self._compiled: dict[types.CodeType, set[tuple[str, int]]] = {}
        self.compiled_files: set[str] = set()

    def on_call(self, frame: Any) -> None:
        code = frame.f_code
        try:
            if code.co_name == "step" and code.co_filename.endswith(_TRANSLATOR):
                self._on_instruction(frame.f_locals["self"])
            elif code.co_filename in self.compiled_files:
                self._on_function(code)
        except Exception:  # these are dynamo's internals, and an error here would end the trace
            self._seen.mark_gap()

    def _on_instruction(self, translator: Any) -> None:
        file = translator.f_code.co_filename
        if file not in self._seen.places or translator.instruction_pointer is None:
            return
        line = translator.instructions[translator.instruction_pointer].starts_line or translator.lineno
        root = translator.output.root_tx.f_code
        self._read.setdefault(root, set()).add((file, line))
        self.compiled_files.add(root.co_filename)
        self._seen.mark(file, line, RECORDED if translator.output.export else RAN)

    def _on_function(self, code: types.CodeType) -> None:
        if code not in self._compiled:
            original = sys.modules["torch._dynamo.utils"].orig_code_map.get(code)
            if original is None:
                return
            self._compiled[code] = self._read.pop(original, set())
        for file, line in self._compiled[code]:
            self._seen.mark(file, line)
