"""Puts the hooks of `bare_clocks.py` into a file's tree. Lines keep their numbers, and the file stays as it is."""

from __future__ import annotations

import ast
from typing import Any

from .reading.clocks import DATETIME_METHODS, HINT_OF_A_CLOCK
from .reading.loops import HOOKS
from .reading.outline import MAGIC_METHODS, Outline
from .reading.regions import Region
from .reading.scope import Scope
from .reading.source import Source, blocks_of, last_name, loaded, statements_in, stored

# In a rehearsal: of a loop that only repeats, and of one that may come to another clock in a later pass.
_FEWEST_REPEATS, _FEWEST_PASSES = 2, 17
_SHELL_METHODS = ("system", "getoutput")
_PASSES = "_ab_passes"


def rewritten(outline: Outline, numbers: list[int], moved: dict[str, str], is_a_rehearsal: bool) -> ast.Module:
    """`numbers` has the number under which the hooks know each region. The outline's tree is used up."""
    source = outline.source
    hurried = _loops_to_hurry(source) if is_a_rehearsal else {}
    timed = {statement for region in outline.regions if not region.encloses for statement in region.statements}
    guarded = dict.fromkeys(s for loop, scope in outline.repeats.items() for s in _to_guard(scope, loop.body, timed))
    wrapped = [statement for region in outline.regions for statement in region.statements]
    blocks = {statement: source.block_of(statement) for statement in (*guarded, *wrapped, *outline.repeats)}
    # From the outermost on, each of which gives its statements a new block.
    for number, region in sorted(zip(numbers, outline.regions), key=lambda own: -_size_of(own[1])):
        body = list(region.statements)
        _replace(blocks[body[0]], body, _wrapped(region, number, body))
        blocks.update(dict.fromkeys(body, body))
    for statement in guarded:
        guard = ast.If(_hook("does_its_work", statement), [statement], [])
        _replace(blocks[statement], [statement], [ast.copy_location(guard, statement)])
    for loop in outline.repeats:
        if isinstance(loop, ast.For):
            loop.iter = _hook("repeats", loop, loop.iter)
        else:
            _replace(blocks[loop], [loop], [_as_for(loop)])
    for warm_up in outline.warm_ups:
        names = sorted(loaded(node for statement in warm_up.body for node in ast.walk(statement)))
        warm_up.iter = _hook("few", warm_up, warm_up.iter, *map(ast.Constant, names))
    for place, (header, fewest) in enumerate(hurried.items()):
        arguments = ast.Constant(f"{source.name}:{place}"), ast.Constant(fewest)
        header.iter = _hook("hurried", header.iter, header.iter, *arguments)
    tree: ast.Module = _Expressions(outline, moved).visit(source.tree)
    return ast.fix_missing_locations(tree)


def _size_of(region: Region) -> int:
    return len(list(statements_in(region.statements))) + region.encloses


def _loops_to_hurry(source: Source) -> dict[ast.For | ast.comprehension, int]:
    """Each with the fewest passes that it is to make. Not those of a model, which a compiler may trace."""
    found = {}
    for loop in (node for node in ast.walk(source.tree) if isinstance(node, (ast.For, ast.comprehension))):
        scope = source.scope_of(loop)
        if not isinstance(scope, ast.stmt) or HINT_OF_A_CLOCK.search(source.text_of(scope)):
            whole = loop if isinstance(loop, ast.For) else source.parents[loop]
            uses_its_variable = stored(ast.walk(loop.target)) & loaded(ast.walk(whole))
            found[loop] = _FEWEST_PASSES if uses_its_variable else _FEWEST_REPEATS
    return {loop: fewest for loop, fewest in found.items() if not getattr(loop, "is_async", False)}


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


def _wrapped(region: Region, number: int, body: list[ast.stmt]) -> list[ast.stmt]:
    first, leading = body[0], []
    for loop in region.repeats:
        counted = _hook("once", loop.iter, loop.iter)
        if isinstance(loop, ast.For):
            loop.iter = counted
        else:
            leading.append(ast.copy_location(ast.Assign([ast.Name(_PASSES, ast.Store())], counted), first))
            loop.iter = ast.copy_location(ast.Name(_PASSES, ast.Load()), first)
    item = ast.withitem(_hook("region", first, ast.Constant(number)), None)
    condition = ast.copy_location(ast.If(_hook("is_to_run", first), body, []), first)
    wrapper: Any = ast.copy_location(ast.With([item], [condition]), first)
    return [*leading, wrapper]


def _as_for(loop: ast.While) -> ast.stmt:
    leaving = ast.If(ast.UnaryOp(ast.Not(), loop.test), [ast.Break()], [])
    loop.body.insert(0, ast.copy_location(leaving, loop))
    return ast.copy_location(ast.For(ast.Name("_ab_pass", ast.Store()), _hook("repeats", loop), loop.body, []), loop)


def _replace(block: list[ast.stmt], old: list[ast.stmt], new: list[ast.stmt]) -> None:
    at = block.index(old[0])
    block[at : at + len(old)] = new


def _hook(name: str, place: ast.AST, *arguments: ast.expr) -> ast.Call:
    function = ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())
    call = ast.Call(function, list(arguments), [])
    for node in (call, function, function.value):
        ast.copy_location(node, place).__dict__.update(end_lineno=call.lineno, end_col_offset=call.col_offset)
    return call


class _Expressions(ast.NodeTransformer):
    def __init__(self, outline: Outline, moved: dict[str, str]) -> None:
        self._timed, self._moved = outline.expressions, moved

    def visit(self, node: ast.AST) -> Any:
        visited = super().visit(node)
        if node not in self._timed:
            return visited
        function: Any = ast.parse("lambda: None", mode="eval").body
        function.body = visited
        return _hook("value_of", node, ast.copy_location(function, node))

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        node.value = self._moved.get(node.value, node.value) if isinstance(node.value, str) else node.value
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        may_be_a_clock = node.attr in DATETIME_METHODS and isinstance(node.ctx, ast.Load)
        if may_be_a_clock and last_name(node.value) != "self":
            return _hook("clock", node, node)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.func, ast.Attribute):
            return node
        owner, name = node.func.value, node.func.attr
        if name == "record" or (name == "elapsed_time" and len(node.args) == 1):
            # The call keeps its place, by which a reading is known.
            node.func = _hook("record" if name == "record" else "elapsed", node).func
            node.args.insert(0, owner)
        elif name in MAGIC_METHODS and "ip" in last_name(owner).lower():
            return _hook("magic", node, *node.args)
        elif name in _SHELL_METHODS and "ipython" in last_name(owner).lower():
            return _hook("magic", node, ast.Constant("!"))
        return node
