"""A statement that is taken out of a running program, with the variables that it finds there."""

from __future__ import annotations

import ast
from typing import Any, Callable

from ..last_values import overwritten_names
from ..outputs.leaves import is_array
from ..statement import Statement, global_names
from .reading.source import carried_through, own_nodes, statements_in, stored

TIMED_CODE = "<timed code>"


class Captured(Statement):
    shares_its_namespace = True
    # What the program has handed to a timer, if that is no text.
    function: Any = None

    def __init__(self, namespace: dict[str, Any], stmt: str, between: Callable[[], Any] | None = None) -> None:
        """`between` is the untimed work from one call to the next."""
        self.namespace, self._between, self._is_ready = namespace, between, True
        self.has_work_between = between is not None
        self._take_on(stmt, TIMED_CODE)
        body = ast.parse(stmt).body
        statements = list(statements_in(body))
        self._temporaries = {n for s in statements for n in stored(own_nodes(s))} - carried_through(statements)
        assignments = [s for s in statements if isinstance(s, (ast.Assign, ast.AnnAssign))]
        targets = [node for s in assignments for node in getattr(s, "targets", None) or [getattr(s, "target", s)]]
        self._results = sorted(stored(node for target in targets for node in ast.walk(target)) & self._temporaries)

    @classmethod
    def of_call(
        cls, function: Any, args: Any = (), kwargs: Any = None, between: Callable[[], Any] | None = None
    ) -> Captured:
        arguments = ", ".join(["*args"] * bool(args) + ["**kwargs"] * bool(kwargs))
        call = cls({"fn": function, "args": args, "kwargs": kwargs}, f"fn({arguments})", between)
        call.function = function
        return call

    def variables(self) -> dict[str, Any]:
        names = (name for name in global_names(self.code) if name not in self._temporaries)
        return {name: self.namespace[name] for name in names if name in self.namespace}

    def reachable_names(self) -> set[str]:
        return set(self.variables())

    def make_ready(self) -> None:
        if self._between and not self._is_ready:
            self._between()
        self._is_ready = True

    def call(self) -> Any:
        """A script seldom ends in a bare value, so what it assigns and what its other lines give are results too."""
        if self.passes > 1:
            self.repeater(self.passes - 1)()
        self.make_ready()
        self._is_ready, self.calls = False, self.calls + 1
        module, values = ast.parse(self.stmt), {}
        for number, line in enumerate(module.body, 1):
            if isinstance(line, ast.Expr):
                value = eval(compile(ast.Expression(line.value), self._file, "eval", dont_inherit=True), self.namespace)
                is_last = line is module.body[-1]
                if (is_last and value is not None) or is_array(value):
                    values["the last line" if is_last else f"line {number}"] = value
            else:
                exec(compile(ast.Module([line], []), self._file, "exec", dont_inherit=True), self.namespace)
                for name in sorted(overwritten_names(line, module.body)):
                    if is_array(value := self.namespace.get(name)):
                        values[f"{name} of line {number}"] = value
        results = {**{name: self.namespace.get(name) for name in self._results}, **values}
        return results if len(results) > 1 else next(iter(results.values()), None)

    def repeater(self, calls: int) -> Callable[[], None]:
        plain = super().repeater
        if not self._between:
            return plain(calls)
        if calls == 1 and self._is_ready:
            self._is_ready = False
            return plain(1)

        def with_the_work_between() -> None:
            for _ in range(calls):
                self.make_ready()
                self._is_ready = False
                plain(1)()

        return with_the_work_between

    def close(self) -> None:
        """The namespace may be the program's own."""
