"""Which calls read a clock: Python's own, CUDA events, and the script's small helpers around those."""

from __future__ import annotations

import ast
import re
from typing import Iterable

from .source import FUNCTIONS, Source, last_name, own_nodes, statements_in, stored

_TIME = ("time", "perf_counter", "monotonic", "process_time", "thread_time")
# These take the kind of clock, or a time zone.
_WITH_AN_ARGUMENT = ("time.clock_gettime", "time.clock_gettime_ns", "datetime.datetime.now")
_CLOCKS = {
    *(f"time.{name}{unit}" for name in _TIME for unit in ("", "_ns")),
    *("timeit.default_timer", "datetime.datetime.utcnow", *_WITH_AN_ARGUMENT),
}
SYNCHRONIZING = re.compile(r"(?i)(?<!a)sync|barrier")
# With an argument, a name such as `sync_batch_norm` is work.
_WAITING = re.compile(r"(?i)(sync(hroni[sz]e)?|barrier)$|cuda|gpu|device|stream")
# Calls that compute nothing worth timing.
_IDLE = re.compile(
    r"print|len|str|repr|format|[lr]just|append|write|writerow|flush|info|debug|warning"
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

    def reads_a_clock(self, call: ast.Call) -> bool:
        takes_one = self._dotted(call.func) in _WITH_AN_ARGUMENT or "gettime" in last_name(call)
        return self.is_clock(call.func) and (takes_one or not call.args)

    def is_event(self, call: ast.Call) -> bool:
        return self.has_events and isinstance(call.func, ast.Attribute) and call.func.attr == "record"

    def role_of(self, node: ast.AST) -> str:
        """Empty if it is no call that reads a clock."""
        if not isinstance(node, ast.Call):
            return ""
        if self.reads_a_clock(node) or self.is_event(node):
            return VALUE
        return self._helpers.get(last_name(node), "")

    def roles_in(self, statement: ast.stmt) -> set[str]:
        return set(map(self.role_of, own_nodes(statement))) - {""}

    def is_timing_context(self, statement: ast.AST) -> bool:
        items = statement.items if isinstance(statement, ast.With) else ()
        return any(self._helpers.get(last_name(item.context_expr)) == CONTEXT for item in items)

    def is_helper(self, function: ast.AST) -> bool:
        name = getattr(function, "name", "")
        return name in self._helpers or name.startswith("__")

    def is_idle(self, call: ast.Call) -> bool:
        name, owner = last_name(call), getattr(call.func, "value", None)
        if self.role_of(call) or (SYNCHRONIZING.search(name) and (not call.args or _WAITING.search(name))):
            return True
        has_text = any(isinstance(getattr(node, "value", None), str) for node in ast.walk(call))
        # Tensors, threads and torch have methods of these names too.
        if name in ("int", "float", "round", "range"):
            return owner is None
        if name in ("log", "join"):
            return has_text or self._dotted(call.func).endswith("path.join")
        return bool(_IDLE.fullmatch(name)) and self._dotted(call.func) != "numpy.append"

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
        if isinstance(node, FUNCTIONS) and node.name != "__init__" and (role := self._role_of_function(node)):
            self._add_helper(node.name, role, node)
        elif isinstance(node, ast.ClassDef):
            methods = [method for method in node.body if isinstance(method, FUNCTIONS)]
            entering = [method for method in methods if method.name == "__enter__"]
            if any(self.role_of(part) for method in entering for part in ast.walk(method)):
                self._add_helper(node.name, CONTEXT, node)
            elif any(self._role_of_function(method) for method in methods if method.name == "__init__"):
                self._add_helper(node.name, START, node)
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
        # A lap takes a difference, and keeps a new reading for the next.
        is_a_lap = len(readings) == 2 and self.roles_in(statements[-1]) and not stored(own_nodes(statements[-1]))
        is_a_lap = is_a_lap and isinstance(statements[-1], ast.Assign)
        if not (len(readings) == 1 or is_a_lap) or CONTEXT in readings or not is_small:
            return ""
        if not all(self.is_idle(node) for node in nodes if isinstance(node, ast.Call)):
            return ""
        if STOP in readings or _STOPPING.search(function.name) or any(isinstance(node, ast.Sub) for node in nodes):
            return STOP
        gives = (s.value for s in statements if isinstance(s, ast.Return) and s.value)
        return VALUE if any(last_name(value) != "self" for value in gives) else START


def _tail(dotted: str) -> str:
    return dotted.rpartition(".")[2]
