"""Expressions over the axes. They are interpreted, never executed, so listing a matrix runs no code."""

import ast
import math
import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from simpleeval import DEFAULT_OPERATORS, InvalidExpression, SimpleEval

from runner.cases.matrix_file.document import Scalar
from runner.errors import suggest
from runner.text import one_line

_CONSTANTS = {"true": True, "false": False, "null": None}
_COLLECTIONS = (ast.List, ast.Tuple, ast.Set)
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow)
_SYNTAX = (
    *(ast.BoolOp, ast.boolop, ast.Compare, ast.cmpop, ast.UnaryOp, ast.Not, ast.USub, ast.BinOp, *_ARITHMETIC),
    *(ast.Name, ast.Load, ast.Constant, ast.Subscript, ast.Call, ast.IfExp, *_COLLECTIONS),
)
_LONGEST = 1000
_LARGEST_POWER_BITS = 1000
_BYTES_OF_ALIASES = {"bool": 1, "half": 2, "short": 2, "float": 4, "int": 4, "double": 8, "long": 8}
_BYTES_OF_ALIASES |= {"chalf": 4, "cfloat": 8, "cdouble": 16}


def _itemsize(dtype: Any) -> int:
    name = str(dtype).rpartition(".")[2]
    if bits := re.fullmatch(r"(?:q?u?int|b?float|complex|fp|bf)(8|16|32|64|128)(_e\dm\d\w*)?", name):
        return int(bits[1]) // 8
    if name not in _BYTES_OF_ALIASES:
        raise ValueError(f"'{dtype}' is not a dtype")
    return _BYTES_OF_ALIASES[name]


def _numbers(values: Any) -> Any:
    """Python would repeat a text or a list, to any length."""
    if not all(isinstance(value, int | float) for value in values):
        raise TypeError("arithmetic needs numbers")
    return values


def _calculated(kind: type[ast.operator], left: Any, right: Any) -> Any:
    _numbers((left, right))
    if kind is ast.Pow and abs(right) * math.log2(max(abs(left), 2)) > _LARGEST_POWER_BITS:
        raise OverflowError("the power is too large")
    return left**right if kind is ast.Pow else DEFAULT_OPERATORS[kind](left, right)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "len": len,
    "min": min,
    "max": max,
    "abs": abs,
    "log2": math.log2,
    "itemsize": _itemsize,
    "sum": lambda values: sum(_numbers(values)),
    "prod": lambda values: math.prod(_numbers(values)),
}
_GRAMMAR = "Use axis names, constants, comparisons, in, and, or, not, if-else, arithmetic, [index] and "
_GRAMMAR += f"the functions {', '.join(_FUNCTIONS)}."


def read_expression(
    key: str, source: Scalar, names: Collection[str], is_condition: bool = True
) -> Callable[[dict[str, Any]], Any]:
    if len(source.text) > _LONGEST:
        raise source.error(f"`{key}` is longer than the limit of {_LONGEST} characters.")
    try:
        tree = ast.parse(f"({source.text}\n)", mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        raise source.error(f"`{key}` is not an expression: {source.text}", _GRAMMAR) from None
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for node in ast.walk(tree):
        if not isinstance(node, _SYNTAX) or (node in called and getattr(node, "id", "") not in _FUNCTIONS):
            raise source.error(f"`{key}` cannot hold `{ast.unparse(node) or source.text}`.", _GRAMMAR)
        if isinstance(node, ast.Name) and node not in called and node.id not in (*names, *_CONSTANTS):
            remedy = f"{suggest(node.id, names)} Text needs quotes."
            raise source.error(f"`{key}` uses the unknown name '{node.id}'.", remedy)
    interpreter = SimpleEval({**DEFAULT_OPERATORS, **{k: partial(_calculated, k) for k in _ARITHMETIC}}, _FUNCTIONS)
    value = partial(interpreter.eval, source.text)
    # All become lists, as axis values are, so that `size == (32, 32)` holds.
    interpreter.nodes |= dict.fromkeys(_COLLECTIONS, lambda node: list(map(value, node.elts)))
    if is_condition:
        # Unlike Python's, these give a boolean. Format 1 finds its cases by position, so that must not change.
        interpreter.nodes[ast.BoolOp] = lambda node: (all if type(node.op) is ast.And else any)(map(value, node.values))

    def evaluate(variables: dict[str, Any]) -> Any:
        interpreter.names = {**_CONSTANTS, **variables}
        try:
            return value(tree)
        except (InvalidExpression, TypeError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
            raise source.error(f"`{key}` fails for {one_line(str(variables))}: {error}.") from None

    return evaluate


def read_amount(key: str, source: Scalar, names: Collection[str]) -> Callable[[dict[str, Any]], float]:
    """Of bytes or operations."""
    evaluate = read_expression(key, source, names, is_condition=False)

    def amount(variables: dict[str, Any]) -> float:
        if type(value := evaluate(variables)) not in (int, float) or not 0 <= value < 1e300:
            cause = f"`{key}` gives {one_line(repr(value), 60)} for {one_line(str(variables))}."
            raise source.error(cause, "It must give a number, 0 or more.")
        return float(value)

    return amount
