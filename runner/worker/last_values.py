"""The values that a statement's lines give, which Python would throw away."""

from __future__ import annotations

import ast
import collections
import functools
import types
from typing import Any

import numpy
import torch

# The name of a function that takes a key and a value, and the key of the value that the statement ends in.
KEEP, LAST = "__ab_keep", ""
_BLOCKS = (ast.With, ast.If, ast.For, ast.While, ast.Try)
_MOST_PASSES, _MOST_ELEMENTS = 100, 1 << 24


class Keeper:
    """Each key's last value, and as many of the tensors from a loop's earlier passes as are cheap to keep."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._passes: collections.Counter[str] = collections.Counter()
        self._elements = 0

    def __call__(self, key: str, value: Any) -> None:
        earlier = self.values.get(key)
        if isinstance(earlier, (torch.Tensor, numpy.ndarray)) and earlier is not value:
            self._passes[key] += 1
            self._elements += earlier.numel() if isinstance(earlier, torch.Tensor) else earlier.size
            if self._passes[key] <= _MOST_PASSES and self._elements <= _MOST_ELEMENTS:
                bare = earlier.detach() if isinstance(earlier, torch.Tensor) else earlier  # without its graph
                self.values[f"pass {self._passes[key]} of {key or 'the last line'}"] = bare
        self.values[key] = value


@functools.lru_cache(maxsize=64)
def keeping_values(stmt: str, file: str) -> types.CodeType:
    module = ast.parse(stmt)
    module.body = _keeping(module.body, True, False)
    code: types.CodeType = compile(ast.fix_missing_locations(module), file, "exec", dont_inherit=True)
    return code


@functools.lru_cache(maxsize=64)
def assigned_names(stmt: str, only_unread: bool) -> list[str]:
    """Without those that an underscore marks as scratch."""
    nodes = list(ast.walk(ast.parse(stmt)))
    assignments = [node for node in nodes if isinstance(node, (ast.Assign, ast.AnnAssign, ast.NamedExpr))]
    assigned = {name.id for node in assignments for name in _names_in(node) if isinstance(name.ctx, ast.Store)}
    read = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    return sorted(name for name in (assigned - read if only_unread else assigned) if not _is_scratch(name))


def overwritten_names(line: ast.stmt, body: list[ast.stmt]) -> set[str]:
    """Those that a line assigns, and a later line of its block assigns again before any has read them."""
    unread, found = _names_with(line, ast.Store), set()
    for later in body[body.index(line) + 1 :]:
        unread -= _names_with(later, ast.Load)
        found |= unread & _names_with(later, ast.Store) if isinstance(later, ast.Assign) else set()
    return {name for name in found if not _is_scratch(name)}


def _names_with(line: ast.stmt, context: type[ast.expr_context]) -> set[str]:
    return {node.id for node in _names_in(line) if isinstance(node.ctx, context)}


def _is_scratch(name: str) -> bool:
    return name[0] == "_" and name != "_"


def _names_in(root: ast.AST) -> list[ast.Name]:
    return [node for node in ast.walk(root) if isinstance(node, ast.Name)]


def _keeping(body: list[ast.stmt], is_at_the_end: bool, is_in_a_loop: bool) -> list[ast.stmt]:
    kept: list[ast.stmt] = []
    for line in body:
        is_last = is_at_the_end and line is body[-1]
        key = LAST if is_last else f"line {line.lineno}, column {line.col_offset + 1}"
        if isinstance(line, ast.Expr):
            kept.append(_keep(key, line.value))
            continue
        if isinstance(line, _BLOCKS):
            for field in ("body", "orelse"):
                if block := getattr(line, field, None):
                    setattr(
                        line, field, _keeping(block, is_last, is_in_a_loop or isinstance(line, (ast.For, ast.While)))
                    )
        kept.append(line)
        if (is_last or is_in_a_loop or overwritten_names(line, body)) and (target := _target_of(line, is_last)):
            kept.append(_keep(key, ast.copy_location(target, line)))
    return kept


def _keep(key: str, value: ast.expr) -> ast.stmt:
    call = ast.Call(ast.Name(KEEP, ast.Load()), [ast.Constant(key), value], [])
    return ast.copy_location(ast.Expr(call), value)


def _target_of(line: ast.stmt, with_scratch: bool) -> ast.expr | None:
    """What is assigned to an item or an attribute is found in the case's state."""
    if not (isinstance(line, (ast.Assign, ast.AnnAssign)) and line.value):
        return None
    target = line.targets[0] if isinstance(line, ast.Assign) else line.target
    stored = (own.id for own in _names_in(target) if isinstance(own.ctx, ast.Store))
    names: list[ast.expr] = [ast.Name(name, ast.Load()) for name in stored if with_scratch or not _is_scratch(name)]
    return ast.Tuple(names, ast.Load()) if len(names) > 1 else next(iter(names), None)
