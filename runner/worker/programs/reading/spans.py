"""The code between two readings of a clock."""

from __future__ import annotations

import ast
import itertools
from typing import Iterator, NamedTuple, Sequence

from .scope import Scope
from .source import blocks_of, own_parts

_WRAPPERS = (ast.JoinedStr, ast.FormattedValue, ast.Starred)


class Span(NamedTuple):
    start: ast.stmt
    stop: ast.stmt
    # The runs of statements between them that hold work, each within one block.
    parts: list[list[ast.stmt]]


def spans_of(scope: Scope, pairs: Sequence[tuple[ast.stmt, ast.stmt]]) -> list[Span]:
    """Also those that have no work in them."""
    distinct = dict.fromkeys((*pairs, *_laps(scope, pairs)))
    return [Span(start, stop, _between(scope, start, stop)) for start, stop in distinct]


def expressions_between(scope: Scope, start: ast.AST, stop: ast.AST) -> list[ast.expr]:
    """The work in the statement that stops the clock, as in `elapsed(perf_counter(), x @ x)`."""
    clocks = scope.clocks

    def largest_without_a_reading(node: ast.AST) -> Iterator[ast.expr]:
        has_a_reading = any(map(clocks.is_reading, ast.walk(node)))
        if isinstance(node, ast.expr) and not (has_a_reading or isinstance(node, _WRAPPERS)):
            yield node
        else:
            for child in ast.iter_child_nodes(node):
                yield from largest_without_a_reading(child)

    def computes(node: ast.AST) -> bool:
        return isinstance(node, ast.BinOp) or (isinstance(node, ast.Call) and not clocks.is_idle(node))

    parts = own_parts(scope.source.statement_of(stop))
    found = (node for part in parts for node in largest_without_a_reading(part))
    return [node for node in found if _end(start) < _end(node) < _end(stop) and any(map(computes, ast.walk(node)))]


def _end(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


def _laps(scope: Scope, pairs: Sequence[tuple[ast.stmt, ast.stmt]]) -> Iterator[tuple[ast.stmt, ast.stmt]]:
    """Two times with one end in common, such as forward and forward with backward, also time what they differ by."""
    for one, other in itertools.combinations(pairs, 2):
        ends = {*one, *other}
        has_a_common_end = one[0] is other[0] or one[1] is other[1]
        if has_a_common_end and len(ends) == 3 and ends <= {*scope.source.block_of(one[0])} & {*scope.statements}:
            start, stop = sorted(ends - ({*one} & {*other}), key=scope.statements.index)
            is_next = not any(start.lineno < end.lineno < stop.lineno for pair in pairs for end in pair)
            yield from [(start, stop)] * bool(is_next and _between(scope, start, stop))


def _between(scope: Scope, start: ast.stmt, stop: ast.stmt) -> list[list[ast.stmt]]:
    source, order = scope.source, scope.statements
    if not {start, stop} <= {*order} or order.index(start) > order.index(stop):
        return []
    above = [[s for s in (end, *source.ancestors(end)) if s in order] for end in (start, stop)]
    first, last = ([statement for statement in own if statement not in other] for own, other in (above, above[::-1]))
    is_a_context = scope.clocks.is_timing_context(start)
    # A context manager may be asked for its time inside its block, at its end or after it.
    parts = [blocks_of(start)[0]] if is_a_context and (first or not last) else []
    if first and last:
        parts += _from_the_start(scope, first, last[-1]) + _to_the_stop(scope, last[:-1])
    elif is_a_context:
        parts += _to_the_stop(scope, last)
    if isinstance(stop, ast.While) and start is not stop:
        parts.append(stop.body)
    return [part for part in parts if any(map(scope.is_work, part))]


def _from_the_start(scope: Scope, first: list[ast.stmt], sibling: ast.stmt) -> list[list[ast.stmt]]:
    """`first` leads from the start out to the block that also holds the stop, in `sibling`."""
    parts = [_after(scope, statement) for statement in first[:-1]]
    for inner, loop in zip(first, first[1:]):
        if isinstance(loop, (ast.For, ast.While)):  # started after some passes, so the later ones are whole
            parts.insert(0, loop.body[: loop.body.index(inner)] if inner in loop.body else [])
    following = [statement for statement in _after(scope, first[-1]) if statement.lineno <= sibling.lineno]
    return [*parts, following[: following.index(sibling)] if sibling in following else following]


def _to_the_stop(scope: Scope, last: list[ast.stmt]) -> list[list[ast.stmt]]:
    parts = []
    for statement in reversed(last):
        block, outer = scope.source.block_of(statement), scope.source.parents[statement]
        if isinstance(outer, ast.Try) and block is not outer.body:
            parts.append(outer.body)
        parts.append(block[: block.index(statement)])
    return parts


def _after(scope: Scope, statement: ast.stmt) -> list[ast.stmt]:
    block = scope.source.block_of(statement)
    return block[block.index(statement) + 1 :]
