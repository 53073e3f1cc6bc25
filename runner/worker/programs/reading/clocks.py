"""Which calls read a clock: Python's own, CUDA events, and the script's small helpers around those."""

from __future__ import annotations

import ast
import re
from typing import Iterable

from .source import FUNCTIONS, Source, last_name, own_nodes, statements_in

_TIME = ("time", "perf_counter", "monotonic", "process_time", "thread_time")
_CLOCKS = {
    *(f"time.{name}{unit}" for name in _TIME for unit in ("", "_ns")),
    *("timeit.default_timer", "datetime.datetime.now", "datetime.datetime.utcnow"),
}
SYNCHRONIZING = re.compile(r"(?i)(?<!a)sync|barrier")
# Calls that compute nothing worth timing.
_IDLE = re.compile(
    r"print|len|range|round|str|repr|format|int|float|join|[lr]just|append|write|writerow|flush|info|debug|warning|log"
    r"|set_description|set_postfix|is_available|is_initialized|total_seconds|Event|record|elapsed_time|current_stream"
)
_STOPPING = re.compile(r"(?i)stop|end|toc|finish")
_MOST_STATEMENTS_OF_A_HELPER = 12
# What a helper does: gives the time, keeps it, takes a difference, or is a context manager that does all that.
VALUE, START, STOP, CONTEXT = "value", "start", "stop", "context"


class Clocks:
    def __init__(self, sources: Iterable[Source]) -> None:
        nodes = [node for source in sources for node in ast.walk(source.tree)]
        self._imported: dict[str, str] = {}
        self._aliases: set[str] = set()
        self._helpers: dict[str, str] = {}
        self.synchronizing_helpers: set[str] = set()
        self.has_events = any(last_name(node) == "elapsed_time" for node in nodes if isinstance(node, ast.Call))
        for learn in (self._learn_import, self._learn_alias, self._learn_alias, *[self._learn_helper] * 3):
            for node in nodes:
                learn(node)

    def is_clock(self, function: ast.AST) -> bool:
        return self._dotted(function) in _CLOCKS or last_name(function) in self._aliases

    def is_event(self, call: ast.Call) -> bool:
        return self.has_events and isinstance(call.func, ast.Attribute) and call.func.attr == "record"

    def role_of(self, node: ast.AST) -> str:
        """Empty if it is no call that reads a clock."""
        if not isinstance(node, ast.Call):
            return ""
        if (self.is_clock(node.func) and not node.args) or self.is_event(node):
            return VALUE
        return self._helpers.get(last_name(node), "")

    def roles_in(self, statement: ast.stmt) -> set[str]:
        return set(map(self.role_of, own_nodes(statement))) - {""}

    def is_timing_context(self, statement: ast.AST) -> bool:
        items = statement.items if isinstance(statement, ast.With) else ()
        return any(self._helpers.get(last_name(item.context_expr)) == CONTEXT for item in items)

    def is_idle(self, call: ast.Call) -> bool:
        name, is_torch = last_name(call), self._dotted(call.func).startswith(("torch.", "numpy."))
        is_conversion = name in ("int", "float", "log") and isinstance(call.func, ast.Attribute)
        is_plain = (
            _IDLE.fullmatch(name) and not is_conversion and not (is_torch and name in ("round", "range", "append"))
        )
        return bool(is_plain or SYNCHRONIZING.search(name) or self.role_of(call))

    def _dotted(self, node: ast.AST) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self._dotted(node.value)}.{node.attr}"
        return self._imported.get(node.id, node.id) if isinstance(node, ast.Name) else ""

    def _learn_import(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import):
            self._imported.update({alias.asname: alias.name for alias in node.names if alias.asname})
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                offered = [c for c in _CLOCKS if c.rpartition(".")[0] == node.module and alias.name in ("*", _tail(c))]
                # By its name alone, since another file may use that name for the module.
                self._aliases.update(alias.asname or _tail(clock) for clock in offered)
                if node.module == "datetime":
                    self._imported[alias.asname or alias.name] = f"datetime.{alias.name}"

    def _learn_alias(self, node: ast.AST) -> None:
        named: list[tuple[str | None, ast.expr | None]] = []
        if isinstance(node, ast.Assign):
            named = [(last_name(target), node.value) for target in node.targets]
        elif isinstance(node, ast.keyword):
            named = [(node.arg, node.value)]
        elif isinstance(node, ast.arguments):
            named = [(name.arg, value) for name, value in zip(reversed(node.args), reversed(node.defaults))]
            named += [(name.arg, value) for name, value in zip(node.kwonlyargs, node.kw_defaults)]
        for name, value in named:
            if name and isinstance(value, (ast.Name, ast.Attribute)) and self.is_clock(value):
                self._aliases.add(name)

    def _learn_helper(self, node: ast.AST) -> None:
        if isinstance(node, FUNCTIONS) and (role := self._role_of_function(node)):
            self._add_helper(node.name, role, node)
        elif isinstance(node, ast.ClassDef):
            entering = [method for method in node.body if getattr(method, "name", "") == "__enter__"]
            if any(self.role_of(part) for method in entering for part in ast.walk(method)):
                self._add_helper(node.name, CONTEXT, node)
        elif isinstance(node, ast.Assign):
            if isinstance(node.value, ast.Lambda) and self.role_of(node.value.body) == VALUE:
                self._add_helper(last_name(node.targets[0]), VALUE, node)
            elif self.role_of(node.value) == CONTEXT:
                self._add_helper(last_name(node.targets[0]), CONTEXT, node)

    def _add_helper(self, name: str, role: str, node: ast.AST) -> None:
        self._helpers[name] = role
        called = {last_name(part) for part in ast.walk(node) if isinstance(part, ast.Call)}
        if called & self.synchronizing_helpers or any(SYNCHRONIZING.search(one) or one == "record" for one in called):
            self.synchronizing_helpers.add(name)

    def _role_of_function(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
        statements = list(statements_in(function.body))
        nodes = [node for statement in statements for node in own_nodes(statement)]
        readings = [role for role in map(self.role_of, nodes) if role]
        if readings and any("contextmanager" in last_name(decorator) for decorator in function.decorator_list):
            return CONTEXT
        is_small = len(statements) <= _MOST_STATEMENTS_OF_A_HELPER
        if len(readings) != 1 or readings == [CONTEXT] or not is_small:
            return ""
        if not all(self.is_idle(node) for node in nodes if isinstance(node, ast.Call)):
            return ""
        if STOP in readings or _STOPPING.search(function.name) or any(isinstance(node, ast.Sub) for node in nodes):
            return STOP
        gives = (s.value for s in statements if isinstance(s, ast.Return) and s.value)
        return VALUE if any(last_name(value) != "self" for value in gives) else START


def _tail(dotted: str) -> str:
    return dotted.rpartition(".")[2]
