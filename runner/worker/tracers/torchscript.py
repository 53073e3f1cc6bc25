"""Python that TorchScript runs, by the source locations in the graph that is called."""

from __future__ import annotations

import ast
import functools
import re
import weakref
from collections import defaultdict
from pathlib import Path
from typing import Any, Iterator

from .seen import POSSIBLE, RAN, SeenLines

_NODE = re.compile(r"^( +)(.*) # (.+):(\d+):\d+$", re.MULTILINE)
_CALLEE = re.compile(r'(?:Function = prim::Constant|prim::CallMethod)\[name="(\w+)"\]')
_INDENT_OUTSIDE_BRANCHES = 2


class TorchScriptTracer:
    def __init__(self, seen: SeenLines) -> None:
        self._seen = seen
        self._marks: weakref.WeakKeyDictionary[Any, list[tuple[str, int, int]]] = weakref.WeakKeyDictionary()

    def start(self, torch: Any) -> None:
        for name in ("ScriptFunction", "ScriptMethod"):
            if kind := getattr(getattr(torch, "_C", None), name, None):
                kind.__call__ = self._wrapped(kind.__call__)

    def _wrapped(self, call: Any) -> Any:
        def traced(*args: Any, **kwargs: Any) -> Any:
            self._on_call(args[0])
            return call(*args, **kwargs)

        return traced

    def _on_call(self, scripted: Any) -> None:
        try:
            if scripted not in self._marks:
                # Only the first has the lines that call other functions.
                graphs = f"{scripted.graph}\n{scripted.inlined_graph}"
                self._marks[scripted] = list(self._marks_of(graphs, scripted.name))
            for file, line, how in self._marks[scripted]:
                self._seen.mark(file, line, how)
        except Exception:  # the case must run as it does without the trace
            self._seen.mark_gap()

    def _marks_of(self, graph: str, own_name: str) -> Iterator[tuple[str, int, int]]:
        nodes: dict[str, dict[int, int]] = defaultdict(dict)
        for indent, text, file, line in _NODE.findall(graph):
            # Constants are moved out of their branches.
            if len(indent) == _INDENT_OUTSIDE_BRANCHES and "prim::Constant" not in text:
                nodes[file][int(line)] = RAN
            else:
                nodes[file].setdefault(int(line), POSSIBLE)
        callees = {own_name, *_CALLEE.findall(graph)}
        for file in self._seen.places:
            for function in _functions_in(file):
                is_named = function.name in callees and not _has_arithmetic(function)
                for line, how in _lines_of(function, nodes[file], is_named):
                    yield file, line, how


@functools.lru_cache(maxsize=None)
def _functions_in(file: str) -> list[ast.FunctionDef]:
    return [node for node in ast.walk(ast.parse(Path(file).read_bytes())) if isinstance(node, ast.FunctionDef)]


def _has_arithmetic(function: ast.FunctionDef) -> bool:
    """One that only calls others may leave nothing in a graph but its name."""
    nodes = (node for statement in function.body for node in ast.walk(statement))
    return any(isinstance(node, (ast.BinOp, ast.AugAssign)) for node in nodes)


def _lines_of(function: ast.FunctionDef, nodes: dict[int, int], is_named: bool) -> Iterator[tuple[int, int]]:
    """A statement can lack a node, as `size = 3` does. Outside any branch it runs when its function does."""
    own = {nodes[line] for line in range(function.lineno, (function.end_lineno or 0) + 1) if line in nodes}
    if not (own or is_named):
        return
    for statement in (node for node in ast.walk(function) if isinstance(node, ast.stmt)):
        lines = _own_lines(statement)
        found = {nodes[line] for line in lines if line in nodes}
        is_outside_branches = statement is function or statement in function.body
        has_run = RAN in found or (RAN in own and is_outside_branches and not _is_behind_a_return(statement, function))
        yield from ((line, RAN if has_run else POSSIBLE) for line in lines)


def _own_lines(statement: ast.stmt) -> range:
    """Without those of the statements in it."""
    body = getattr(statement, "body", None)
    last = max(statement.lineno, body[0].lineno - 1) if body else statement.end_lineno or statement.lineno
    return range(statement.lineno, last + 1)


def _is_behind_a_return(statement: ast.stmt, function: ast.FunctionDef) -> bool:
    return any(isinstance(node, ast.Return) and node.lineno < statement.lineno for node in ast.walk(function))
