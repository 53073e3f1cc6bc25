"""Puts the hooks of `script.py` into a file's tree. Lines keep their numbers, and the file itself is not changed."""

from __future__ import annotations

import ast
from typing import Any

from .reading.loops import HOOKS
from .reading.outline import MAGIC_METHODS, Outline
from .reading.regions import Region
from .reading.scope import Scope
from .reading.source import blocks_of, last_name, statements_in


def rewritten(outline: Outline, numbers: list[int], moved: dict[str, str]) -> ast.Module:
    """`numbers` has the number under which the hooks know each region. The outline's tree is used up."""
    source = outline.source
    timed = {statement for region in outline.regions for statement in region.statements}
    guarded = dict.fromkeys(s for loop, scope in outline.repeats.items() for s in _to_guard(scope, loop.body, timed))
    blocks = {statement: source.block_of(statement) for statement in (*guarded, *timed, *outline.repeats)}
    for statement in guarded:
        guard = ast.If(_hook("is_first_pass", statement), [statement], [])
        _replace(blocks[statement], [statement], [ast.copy_location(guard, statement)])
    for number, region in zip(numbers, outline.regions):
        _replace(blocks[region.statements[0]], region.statements, _wrapped(region, number))
    for loop in outline.repeats:
        if isinstance(loop, ast.For):
            loop.iter = _hook("repeats", loop, loop.iter)
        else:
            _replace(blocks[loop], [loop], [_as_for(loop)])
    for warm_up in outline.warm_ups:
        warm_up.iter = _hook("few", warm_up, warm_up.iter)
    tree: ast.Module = _Readings(outline, moved).visit(source.tree)
    return ast.fix_missing_locations(tree)


def _to_guard(scope: Scope, block: list[ast.stmt], timed: set[ast.stmt]) -> list[ast.stmt]:
    """The untimed work of a loop that repeats a timing. Its bookkeeping still runs in every pass."""
    found = []
    for statement in (statement for statement in block if statement not in timed and scope.is_work(statement)):
        inner = list(statements_in([statement]))
        if any(s in timed or isinstance(s, (ast.Break, ast.Continue)) or scope.is_about_time(s) for s in inner):
            found += [part for own in blocks_of(statement) for part in _to_guard(scope, own, timed)]
        else:
            found.append(statement)
    return found


def _wrapped(region: Region, number: int) -> list[ast.stmt]:
    first, leading = region.statements[0], []
    for loop in region.repeats:
        counted = _hook("once", loop.iter, loop.iter)
        if isinstance(loop, ast.For):
            loop.iter = counted
        else:
            leading.append(ast.copy_location(ast.Expr(counted), first))
            loop.iter = ast.copy_location(ast.Tuple([ast.Constant(0)], ast.Load()), first)
    item = ast.withitem(_hook("region", first, ast.Constant(number)), None)
    body = ast.copy_location(ast.If(_hook("is_to_run", first), list(region.statements), []), first)
    wrapper: Any = ast.copy_location(ast.With([item], [body]), first)
    return [*leading, wrapper]


def _as_for(loop: ast.While) -> ast.stmt:
    leaving = ast.If(ast.UnaryOp(ast.Not(), loop.test), [ast.Break()], [])
    loop.body.insert(0, ast.copy_location(leaving, loop))
    return ast.copy_location(ast.For(ast.Name("_ab_pass", ast.Store()), _hook("repeats", loop), loop.body, []), loop)


def _replace(block: list[ast.stmt], old: list[ast.stmt], new: list[ast.stmt]) -> None:
    at = block.index(old[0])
    block[at : at + len(old)] = new


def _hook(name: str, place: ast.AST, *arguments: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())
    call = ast.Call(function, list(arguments), [])
    for node in (call, function, function.value):
        ast.copy_location(node, place).__dict__.update(end_lineno=call.lineno, end_col_offset=call.col_offset)
    return call


class _Readings(ast.NodeTransformer):
    def __init__(self, outline: Outline, moved: dict[str, str]) -> None:
        self._clocks, self._moved = outline.clocks, moved

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        node.value = self._moved.get(node.value, node.value) if isinstance(node.value, str) else node.value
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        owner = node.func.value if isinstance(node.func, ast.Attribute) else None
        if self._clocks.reads_a_clock(node) and not node.keywords:
            return _hook("read", node, node.func, *node.args)
        if owner and self._clocks.is_event(node) and not node.keywords:
            return _hook("record", node, owner, *node.args)
        if owner and last_name(node) == "elapsed_time" and len(node.args) == 1:
            return _hook("elapsed", node, owner, *node.args)
        if owner and last_name(node) in MAGIC_METHODS and "ip" in last_name(owner).lower():
            return _hook("magic", node, *node.args)
        return node
