"""Timing an import of torch or numpy, which the worker itself has behind it."""

from __future__ import annotations

import ast
import json
import re
import subprocess
import sys
import tempfile

from ..requests import Prepare
from ..state import CaseError

_PROGRAM = """
import resource, sys, time
def cpu():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
scope = {"inf": float("inf"), "nan": float("nan")}
scope.update(eval(sys.stdin.read(), scope))
for setup in scope.pop("_ab_setups"):
    exec(setup, scope)
code = compile(scope.pop("_ab_stmt"), "<stmt>", "exec")
before, started = cpu(), time.perf_counter()
exec(code, scope)
seconds = [time.perf_counter() - started, cpu() - before]
with open(sys.argv[1], "w") as answer:
    answer.write(str(seconds))
"""


def needs_bare_interpreter(request: Prepare) -> bool:
    imported = set()
    for node in ast.walk(ast.parse(request.stmt)):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            modules = [node.module or ""] if isinstance(node, ast.ImportFrom) else [name.name for name in node.names]
            imported |= {module.partition(".")[0] for module in modules}
    uses_torch = re.compile(r"\btorch\b").search
    if any(map(uses_torch, request.setups)):
        return False
    return "torch" in imported or ("numpy" in imported and not uses_torch(request.stmt))


def time_in_bare_interpreter(request: Prepare) -> tuple[float, float]:
    """The statement's seconds by the wall clock, and those of its CPU time."""
    bytecode = ["-X", f"pycache_prefix={sys.pycache_prefix}"] if sys.pycache_prefix else []
    scope = ascii({**request.variables, "_ab_setups": request.setups, "_ab_stmt": request.stmt})
    with tempfile.NamedTemporaryFile() as answer:
        command = [sys.executable, *bytecode, "-c", _PROGRAM, answer.name]
        if code := subprocess.run(command, input=scope.encode()).returncode:
            raise CaseError(f"the statement failed in an interpreter without torch, with exit code {code}")
        elapsed, cpu = json.load(answer)
    return max(elapsed, 1e-9), max(cpu, 1e-9)
