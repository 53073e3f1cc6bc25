"""`when` conditions. They are interpreted, never executed, so listing a matrix runs no code."""

import ast
import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from runner.cases.matrix_file.document import Scalar
from runner.errors import suggest

_CONSTANTS = {"true": True, "false": False, "null": None}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"len": len, "min": min, "max": max, "abs": abs}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
    ast.Not: operator.not_,
    ast.USub: operator.neg,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_SYNTAX = (
    *(ast.BoolOp, ast.And, ast.Or, ast.Compare, ast.UnaryOp, ast.BinOp, ast.Subscript),
    *(ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Call, *_OPERATORS),
)
_LONGEST = 1000
_GRAMMAR = "Use axis names, constants, comparisons, in, and, or, not, arithmetic, [index], len, min and max."


@dataclass(frozen=True)
class Condition:
    source: Scalar
    tree: ast.expr

    @classmethod
    def parse(cls, source: Scalar, names: Collection[str]) -> "Condition":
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
        return cls(source, tree)

    def holds(self, variables: Mapping[str, Any]) -> bool:
        try:
            return bool(_evaluate(self.tree, variables))
        except (TypeError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
            raise self.source.error(f"`when` fails for {dict(variables)}: {error}.") from None


def _evaluate(node: ast.expr, variables: Mapping[str, Any]) -> Any:
    def value(child: ast.expr) -> Any:
        return _evaluate(child, variables)

    match node:
        case ast.Constant():
            return node.value
        case ast.Name():
            return variables[node.id] if node.id in variables else _CONSTANTS[node.id]
        case ast.List() | ast.Tuple() | ast.Set():
            # All become lists, as axis values are, so that `size == (32, 32)` holds.
            return [value(item) for item in node.elts]
        case ast.BoolOp():
            return (all if isinstance(node.op, ast.And) else any)(value(item) for item in node.values)
        case ast.UnaryOp():
            return _OPERATORS[type(node.op)](value(node.operand))
        case ast.BinOp():
            operands = value(node.left), value(node.right)
            if not all(isinstance(operand, int | float) for operand in operands):
                raise TypeError("arithmetic needs numbers")
            return _OPERATORS[type(node.op)](*operands)
        case ast.Compare():
            terms = [value(term) for term in (node.left, *node.comparators)]
            return all(_OPERATORS[type(op)](*terms[at : at + 2]) for at, op in enumerate(node.ops))
        case ast.Subscript():
            return value(node.value)[value(node.slice)]
        case ast.Call(func=ast.Name(id=name)):
            return _FUNCTIONS[name](*(value(argument) for argument in node.args))
    raise TypeError("unsupported expression")
