"""A case's code, made ready to call and to time."""

from __future__ import annotations

import ast
import dis
import functools
import itertools
import linecache
import sys
import types
from typing import Any, Callable, Mapping

import torch

from .last_values import KEEP, LAST, Keeper, assigned_names, keeping_values
from .lines import setup_file, stmt_file

# Repeating the body keeps the loop's own cost near 1 ns a call.
UNROLL = 10
MODULE_PREFIX = "_case_"
_LOOP = """
def _ab_loop(_ab_unrolled, _ab_single):
    for _ab_ in _ab_unrolled:
        pass
    for _ab_ in _ab_single:
        pass
"""


class _WithoutAnnotations(ast.NodeTransformer):
    """An annotated name cannot be declared global."""

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return ast.copy_location(plain, node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return node


@functools.lru_cache(maxsize=64)
def _compile(source: str, name: str, mode: str = "exec") -> types.CodeType:
    # Tracebacks, TorchScript and dynamo look the source up by this name.
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    code: types.CodeType = compile(source, name, mode, dont_inherit=True)
    return code


@functools.lru_cache(maxsize=64)
def _compile_loop(stmt: str, name: str) -> types.CodeType:
    body = _WithoutAnnotations().visit(ast.parse(stmt)).body
    module: Any = ast.parse(_LOOP)
    function = module.body[0]
    function.body[0].body, function.body[1].body = body * UNROLL, body
    # What the statement assigns must stay visible to its next call.
    if names := [used for used in _compile(stmt, name).co_names if used.isidentifier()]:
        function.body.insert(0, ast.Global(names))
    code: types.CodeType = compile(ast.fix_missing_locations(module), name, "exec", dont_inherit=True)
    return code


@functools.lru_cache(maxsize=4096)
def global_names(code: types.CodeType) -> tuple[str, ...]:
    """Those that this code reads, with the functions inside it."""
    own = (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    inner = (name for part in code.co_consts if isinstance(part, types.CodeType) for name in global_names(part))
    return tuple(dict.fromkeys((*own, *inner)))


class Statement:
    """One variant of one case, with a namespace of its own."""

    # Then only the names that it reads are its business.
    shares_its_namespace = False
    # Whether `make_ready` has untimed work to do between two calls.
    has_work_between = False
    # On a GPU: a timer that makes calls of its own and gives the seconds of one, or else events around each call.
    own_timer: Callable[[], float] | None = None
    is_timed_by_events = False
    # Where one call stands for a whole loop of the statement.
    passes = 1
    calls = 0
    # What else the last `call` gave: the values of its other lines, and the names that it assigned.
    by_products: Mapping[str, Any] = {}

    def __init__(self, name: str, variables: dict[str, Any], setups: list[str], stmt: str) -> None:
        self._module = types.ModuleType(MODULE_PREFIX + name)
        sys.modules[self._module.__name__] = self._module  # dataclasses and dynamo look it up
        self.namespace = vars(self._module)
        self.namespace.update({"torch": torch, **variables})
        for position, setup in enumerate(setups):
            self.execute(setup, setup_file(name, len(setups) - position))
        self._take_on(stmt, stmt_file(name))

    def _take_on(self, stmt: str, file: str) -> None:
        self._file, self.code, self.stmt = file, _compile(stmt, file), stmt
        scope: dict[str, Any] = {}
        exec(_compile_loop(stmt, file), self.namespace, scope)
        self._loop = scope["_ab_loop"]

    def variables(self) -> dict[str, Any]:
        return {name: value for name, value in self.namespace.items() if not name.startswith("__")}

    def reachable_names(self) -> set[str]:
        names: set[str] = set()
        pending = list(global_names(self.code))
        while pending:
            name = pending.pop()
            if name in self.namespace and name not in names:
                names.add(name)
                value: Any = self.namespace[name]
                while isinstance(value, types.FunctionType):
                    if value.__globals__ is self.namespace:
                        pending.extend(global_names(value.__code__))
                    value = getattr(value, "__wrapped__", None)
        return names

    def make_ready(self) -> None:
        """For the next call."""

    def execute(self, source: str, name: str) -> None:
        exec(_compile(source, name), self.namespace)

    def evaluate(self, source: str, name: str) -> Any:
        return eval(_compile(source, name, "eval"), self.namespace)

    def call(self) -> Any:
        """Runs the statement once. Gives the value of the expression or the assignment that it ends in."""
        self.calls += 1
        keeper = self.namespace[KEEP] = Keeper()
        try:
            exec(keeping_values(self.stmt, self._file), self.namespace)
        finally:
            del self.namespace[KEEP]
        values = keeper.values
        value = values.pop(LAST, None)
        assigned = assigned_names(self.stmt, only_unread=value is not None)
        values.update({name: self.namespace.get(name) for name in assigned})
        self.by_products = {name: own for name, own in values.items() if own is not None and own is not value}
        return value

    def repeater(self, calls: int) -> Callable[[], None]:
        """A function that runs the statement `calls` times. It can be called once."""
        self.calls += calls
        unrolled, single = divmod(calls, UNROLL)
        loop, arguments = self._loop, (itertools.repeat(None, unrolled), itertools.repeat(None, single))
        return lambda: loop(*arguments)

    def close(self) -> None:
        sys.modules.pop(self._module.__name__, None)
        self.namespace.clear()
