"""Timing an import of torch or numpy, which the worker itself has behind it."""

from __future__ import annotations

import ast
import json
import re
import subprocess
import sys
import tempfile
from typing import Any

from .state import CaseError

_PROGRAM = """
import sys, time
scope = {"inf": float("inf"), "nan": float("nan")}
scope.update(eval(sys.stdin.read(), scope))
for setup in scope.pop("_ab_setups"):
    exec(setup, scope)
code = compile(scope.pop("_ab_stmt"), "<stmt>", "exec")
started = time.perf_counter_ns()
exec(code, scope)
nanoseconds = time.perf_counter_ns() - started
with open(sys.argv[1], "w") as answer:
    answer.write(str(nanoseconds))
"""


def needs_bare_interpreter(setups: list[str], stmt: str) -> bool:
    imported = set()
    for node in ast.walk(ast.parse(stmt)):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            modules = [node.module or ""] if isinstance(node, ast.ImportFrom) else [name.name for name in node.names]
            imported |= {module.partition(".")[0] for module in modules}
    uses_torch = re.compile(r"\btorch\b").search
    if any(map(uses_torch, setups)):
        return False
    return "torch" in imported or ("numpy" in imported and not uses_torch(stmt))


def time_in_bare_interpreter(variables: dict[str, Any], setups: list[str], stmt: str) -> int:
    bytecode = ["-X", f"pycache_prefix={sys.pycache_prefix}"] if sys.pycache_prefix else []
    scope = ascii({**variables, "_ab_setups": setups, "_ab_stmt": stmt})
    with tempfile.NamedTemporaryFile() as answer:
        command = [sys.executable, *bytecode, "-c", _PROGRAM, answer.name]
        if code := subprocess.run(command, input=scope.encode()).returncode:
            raise CaseError(f"the statement failed in an interpreter without torch, with exit code {code}")
        return max(int(json.load(answer)), 1)
