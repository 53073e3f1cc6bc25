"""`when` conditions. They are interpreted, never executed, so listing a matrix runs no code."""

import ast
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from simpleeval import DEFAULT_OPERATORS, InvalidExpression, SimpleEval

from runner.cases.matrix_file.document import Scalar
from runner.errors import suggest
from runner.text import one_line

_CONSTANTS = {"true": True, "false": False, "null": None}
_FUNCTIONS = {"len": len, "min": min, "max": max, "abs": abs}
_COLLECTIONS = (ast.List, ast.Tuple, ast.Set)
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod)
_SYNTAX = (
    *(ast.BoolOp, ast.boolop, ast.Compare, ast.cmpop, ast.UnaryOp, ast.Not, ast.USub, ast.BinOp, *_ARITHMETIC),
    *(ast.Name, ast.Load, ast.Constant, ast.Subscript, ast.Call, *_COLLECTIONS),
)
_LONGEST = 1000
_GRAMMAR = "Use axis names, constants, comparisons, in, and, or, not, arithmetic, [index], len, min and max."


def read_condition(source: Scalar, names: Collection[str]) -> Callable[[dict[str, Any]], bool]:
    if len(source.text) > _LONGEST:
        raise source.error(f"`when` is longer than the limit of {_LONGEST} characters.")
    try:
        tree = ast.parse(f"({source.text}\n)", mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        raise source.error(f"`when` is not an expression: {source.text}", _GRAMMAR) from None
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for node in ast.walk(tree):
        if not isinstance(node, _SYNTAX) or (node in called and getattr(node, "id", "") not in _FUNCTIONS):
            raise source.error(f"`when` cannot hold `{ast.unparse(node) or source.text}`.", _GRAMMAR)
        if isinstance(node, ast.Name) and node not in called and node.id not in (*names, *_CONSTANTS):
            remedy = f"{suggest(node.id, names)} Text needs quotes."
            raise source.error(f"`when` uses the unknown name '{node.id}'.", remedy)
    arithmetic = {kind: partial(_on_numbers, DEFAULT_OPERATORS[kind]) for kind in _ARITHMETIC}
    interpreter = SimpleEval({**DEFAULT_OPERATORS, **arithmetic}, _FUNCTIONS)
    value = partial(interpreter.eval, source.text)
    # All become lists, as axis values are, so that `size == (32, 32)` holds.
    interpreter.nodes |= dict.fromkeys(_COLLECTIONS, lambda node: list(map(value, node.elts)))
    # Unlike Python's, these give a boolean. Format 1 finds its cases by position, so that must not change.
    interpreter.nodes[ast.BoolOp] = lambda node: (all if type(node.op) is ast.And else any)(map(value, node.values))

    def holds(variables: dict[str, Any]) -> bool:
        interpreter.names = {**_CONSTANTS, **variables}
        try:
            return bool(value(tree))
        except (InvalidExpression, TypeError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
            raise source.error(f"`when` fails for {one_line(str(variables))}: {error}.") from None

    return holds


def _on_numbers(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if not (isinstance(left, int | float) and isinstance(right, int | float)):
        raise TypeError("arithmetic needs numbers")
    return operation(left, right)
