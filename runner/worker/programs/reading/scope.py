"""Tells a function's work from its bookkeeping: reading clocks, counting, collecting times and printing."""

from __future__ import annotations

import ast

from .clocks import USUAL_CLOCKS, Clocks
from .source import FUNCTIONS, Source, blocks_of, last_name, loaded, own_nodes, read_by, statements_in, stored

_COUNTING = ("range", "trange", "xrange", "count")
_PASSING_ON = ("tqdm", "list", "track")
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript)
_NO_WORK = (ast.Pass, ast.Break, ast.Continue, ast.Global, ast.Nonlocal)


def counts(iterable: ast.expr) -> bool:
    name = last_name(iterable)
    if not isinstance(iterable, ast.Call):
        return False
    if name == "repeat":
        return len(iterable.args) == 2 and isinstance(iterable.args[0], ast.Constant)
    is_plain = isinstance(iterable.func, ast.Name) or last_name(getattr(iterable.func, "value", iterable)) != "torch"
    return (name in _COUNTING and is_plain) or (name in _PASSING_ON and any(map(counts, iterable.args[:1])))


class Scope:
    def __init__(self, source: Source, node: ast.AST, clocks: Clocks) -> None:
        self.source, self.node, self.clocks = source, node, clocks
        self.statements = list(statements_in(blocks_of(node)[0] if blocks_of(node) else []))
        self._assignments: dict[str, list[ast.stmt]] = {}
        for statement in self.statements:
            for name in stored(own_nodes(statement)):
                self._assignments.setdefault(name, []).append(statement)
        signature = ast.walk(node.args) if isinstance(node, FUNCTIONS) else ()
        parameters = {part.arg for part in signature if isinstance(part, ast.arg)}
        # Each starts with every name, and loses those that one assignment speaks against.
        self._numbers = {name for name in self._assignments if name not in parameters}
        while wrong := {n for n in self._numbers if not all(map(self._makes_a_number, self._assignments[n]))}:
            self._numbers -= wrong
        self._times: set[str] = set()
        while more := {name for name in self._assignments.keys() - self._times if self._holds_a_time(name)}:
            self._times |= more

    def is_about_time(self, statement: ast.stmt) -> bool:
        nodes = own_nodes(statement)
        has_event = any(last_name(node) in ("elapsed_time", "Event") for node in nodes if isinstance(node, ast.Call))
        return bool(self.clocks.are_read_in(statement) or loaded(nodes) & self._times or has_event)

    def is_work(self, statement: ast.stmt) -> bool:
        if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
            return True
        if inner := blocks_of(statement):
            return self._only_fetches_items(statement) or any(self.is_work(part) for block in inner for part in block)
        if isinstance(statement, _NO_WORK) or self.is_about_time(statement) or self._makes_a_number(statement):
            return False
        nodes = own_nodes(statement)
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        if not all(map(self.clocks.is_idle, calls)):
            return True
        value = getattr(statement, "value", statement)
        if isinstance(statement, ast.Expr) and isinstance(value, ast.Call):
            return last_name(value) in ("append", "int", "float") and self._computes(nodes)
        is_plain = isinstance(statement, (ast.Expr, ast.Return)) or all(
            isinstance(target, ast.Name) for target in getattr(statement, "targets", [statement])
        )
        return not (is_plain and (value is None or not loaded(ast.walk(value))))

    def work_in(self, block: list[ast.stmt]) -> list[ast.stmt]:
        """At any depth, with the compound statements around it."""
        return [statement for statement in statements_in(block) if self.is_work(statement)]

    def worked_on(self, statement: ast.stmt) -> set[str]:
        """The names that it reads, without those that it only prints."""
        if not (isinstance(statement, ast.Expr) and last_name(statement.value) == "print"):
            return read_by(statement)
        calls = (node for node in own_nodes(statement) if isinstance(node, ast.Call) and not self.clocks.is_idle(node))
        return loaded(part for call in calls for part in ast.walk(call))

    def derived_from(self, names: set[str], block: list[ast.stmt]) -> set[str]:
        """These names, and those that the block's bookkeeping computes from them."""
        others = [statement for statement in statements_in(block) if not self.is_work(statement)]
        while more := {name for s in others if read_by(s) & names for name in stored(own_nodes(s))} - names:
            names = names | more
        return names

    def _only_fetches_items(self, loop: ast.stmt) -> bool:
        """As in `for batch in loader: pass`."""
        if not isinstance(loop, ast.For) or counts(loop.iter):
            return False
        inner = list(statements_in(loop.body))
        has_calls = any(isinstance(n, ast.Call) and last_name(n) != "len" for s in inner for n in own_nodes(s))
        return not has_calls and not any(map(self.is_about_time, inner))

    def _computes(self, nodes: list[ast.AST]) -> bool:
        return any(loaded(ast.walk(node)) - self._numbers for node in nodes if isinstance(node, _OPERATIONS))

    def _makes_a_number(self, statement: ast.stmt) -> bool:
        if isinstance(statement, ast.For):
            return counts(statement.iter)
        if not isinstance(statement, (ast.Assign, ast.AugAssign)):
            return False
        nodes = own_nodes(statement)
        is_arithmetic = not any(isinstance(node, (ast.Call, ast.Attribute, ast.Subscript, ast.List)) for node in nodes)
        return is_arithmetic and read_by(statement) <= self._numbers

    def _holds_a_time(self, name: str) -> bool:
        assignments = self._assignments[name]
        timed = [statement for statement in assignments if not blocks_of(statement) and self.is_about_time(statement)]
        # `total = 0` and `t = t / n` fit, but not a tensor of the same name.
        others = (s for s in assignments if s not in timed and read_by(s) - {name, "float"})
        # So does a reading in a branch that the run has not taken.
        return bool(timed) and all(last_name(getattr(s, "value", s)) in USUAL_CLOCKS for s in others)
