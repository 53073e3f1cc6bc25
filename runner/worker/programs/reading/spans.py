"""Pairs the readings of a clock, and gives the statements between each two."""

from __future__ import annotations

import ast
import itertools
from typing import Iterator, NamedTuple

from .clocks import START, STOP, VALUE
from .scope import Scope
from .source import blocks_of, own_nodes


class Span(NamedTuple):
    start: ast.stmt
    stop: ast.stmt
    # The runs of statements between them that hold work, each within one block.
    parts: list[list[ast.stmt]]


def find_spans(scope: Scope) -> list[Span]:
    """Also those that have no work in them."""
    pairs = list(dict.fromkeys(_pairs(scope)))
    pairs = list(dict.fromkeys((*pairs, *_laps(scope, pairs))))
    spans = [Span(start, stop, _between(scope, start, stop)) for start, stop in pairs]
    for statement in scope.statements:
        if isinstance(statement, ast.With) and scope.clocks.is_timing_context(statement) and scope.is_work(statement):
            spans.append(Span(statement, statement, [statement.body]))
    return spans


def _laps(scope: Scope, pairs: list[tuple[ast.stmt, ast.stmt]]) -> Iterator[tuple[ast.stmt, ast.stmt]]:
    """Two times with one end in common, such as forward and forward with backward, also time what they differ by."""
    for one, other in itertools.combinations(pairs, 2):
        if (one[0] is other[0] or one[1] is other[1]) and {*one, *other} <= {*scope.source.block_of(one[0])}:
            start, stop = sorted(set(one) ^ set(other), key=scope.statements.index)
            is_next = not any(start.lineno < end.lineno < stop.lineno for pair in pairs for end in pair)
            yield from [(start, stop)] * bool(is_next and _between(scope, start, stop))


def _pairs(scope: Scope) -> Iterator[tuple[ast.stmt, ast.stmt]]:
    """A reading starts a timing only if a later one is set against it. What lies between two timings is neither's."""
    clocks, text_of = scope.clocks, scope.source.text_of
    marks: dict[str, ast.stmt] = {}
    unpaired: list[ast.stmt] = []
    started: ast.stmt | None = None

    def reading(operand: ast.expr, statement: ast.stmt) -> ast.stmt | None:
        parts = [part for part in ast.walk(operand) if isinstance(part, ast.expr)]
        is_here = any(clocks.role_of(part) for part in parts)
        return statement if is_here else marks.get(text_of(operand))

    for statement in scope.statements:
        nodes, roles, found = own_nodes(statement), clocks.roles_in(statement), []
        for one, other in _differences(nodes):
            ends = [end for end in (reading(one, statement), reading(other, statement)) if end]
            if len(set(ends)) == 2:
                found.append(sorted(ends, key=scope.statements.index))
        if STOP in roles and not found:
            named = [marks[text_of(node)] for node in nodes if isinstance(node, ast.Name) and text_of(node) in marks]
            found += [[start, statement]] if (start := named[0] if named else started) else []
        if roles & {START, STOP} or (VALUE in roles and not found):
            started = statement  # a stop too, as a lap ends where the next begins
        unpaired += [statement] * (VALUE in roles)
        for start, stop in found:
            unpaired = [other for other in unpaired if other not in (start, stop)]
            yield start, stop
        _update_marks(scope, statement, marks, is_reading=bool(roles & {VALUE, STOP}) and not found)
    # Such as two that go into lists, and are subtracted elsewhere.
    for statement in unpaired:
        beside = [other for other in scope.source.block_of(statement) if other in unpaired]
        if len(beside) == 2 and beside[0] is statement:
            yield statement, beside[1]
        elif len(beside) > 2:
            yield from zip([statement], beside[beside.index(statement) + 1 :])


def _differences(nodes: list[ast.AST]) -> Iterator[tuple[ast.expr, ast.expr]]:
    for node in nodes:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):
            yield node.left, node.right
            # As in `total = total + end - start`, and in `end * 1e3 - start * 1e3`.
            yield from itertools.product(_operands(node.left), _operands(node.right))
        elif isinstance(node, ast.Compare):
            yield node.left, node.comparators[0]
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "elapsed_time":
            yield from ((node.func.value, argument) for argument in node.args[:1])


def _is_a_difference(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub)


def _operands(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and not _is_a_difference(node):
        return [*_operands(node.left), *_operands(node.right)]
    return [node] * (not _is_a_difference(node))


def _update_marks(scope: Scope, statement: ast.stmt, marks: dict[str, ast.stmt], is_reading: bool) -> None:
    text_of = scope.source.text_of
    for node in own_nodes(statement):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and scope.clocks.is_event(node):
            marks[text_of(node.func.value)] = statement
    if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value:
        mark = statement if is_reading else marks.get(text_of(statement.value))
        for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
            for part in target.elts if isinstance(target, ast.Tuple) else [target]:
                marks.pop(text_of(part), None)
                marks.update({text_of(part): mark} if mark else {})


def _between(scope: Scope, start: ast.stmt, stop: ast.stmt) -> list[list[ast.stmt]]:
    source = scope.source
    above = [[s for s in (end, *source.ancestors(end)) if s in scope.statements] for end in (start, stop)]
    first, last = ([statement for statement in own if statement not in other] for own, other in (above, above[::-1]))
    if not (first and last):
        return []
    parts = [_after(scope, statement) for statement in first[:-1]]
    for inner, loop in zip(first, first[1:]):
        if isinstance(loop, (ast.For, ast.While)):  # started after some passes, so the later ones are whole
            parts.insert(0, loop.body[: loop.body.index(inner)] if inner in loop.body else [])
    parts.append([statement for statement in _after(scope, first[-1]) if statement.lineno <= last[-1].lineno])
    parts[-1] = parts[-1][: parts[-1].index(last[-1])] if last[-1] in parts[-1] else parts[-1]
    for statement in reversed(last[:-1]):
        block, outer = source.block_of(statement), source.parents[statement]
        if isinstance(outer, ast.Try) and block is not outer.body:
            parts.append(outer.body)
        parts.append(block[: block.index(statement)])
    if isinstance(stop, ast.While):
        parts.append(blocks_of(stop)[0])
    return [part for part in parts if any(map(scope.is_work, part))]


def _after(scope: Scope, statement: ast.stmt) -> list[ast.stmt]:
    block = scope.source.block_of(statement)
    return block[block.index(statement) + 1 :]
