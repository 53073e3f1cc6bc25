"""What each loop of a script is for: going through cases, repeating a timing, or warming up."""

from __future__ import annotations

import ast
import contextlib
import re
import textwrap
from typing import NamedTuple

from .clocks import SYNCHRONIZING
from .regions import LOOPS, Region, changing_names, only_repeats, takes_items, used_by_work
from .scope import Scope, counts
from .source import Source, carried_through, last_name, loaded, own_nodes, read_by, statements_in, stored

# Among the builtins, so that the script's own globals stay as they are.
HOOKS = "_ab_hooks"
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_PAUSING = ("sleep", "collect")


class Sweep(NamedTuple):
    """A loop whose variables name what is timed in it."""

    lines: range
    names: tuple[str, ...]
    # Those that may just number the batches of one case.
    positions: frozenset[str]
    # The lists and the positions in them from which its work takes a value, as in `sizes[i]`.
    selections: tuple[tuple[str, str], ...] = ()


def is_repeat(scope: Scope, loop: ast.For | ast.While, regions: list[Region]) -> bool:
    """Every pass does the same. Untimed work that hands something on to the next pass may be making the next case."""
    timed = {statement for region in regions for statement in statements_in(region.statements)}
    work = scope.work_in(loop.body)
    untimed = [node for statement in work if statement not in timed for node in own_nodes(statement)]
    made = {name for statement in work for name in stored(own_nodes(statement))}
    following = {name for s in work if s not in timed and read_by(s) & made for name in stored(own_nodes(s))}
    return only_repeats(scope, loop) and not takes_items(untimed) and not carried_through(work) & following


def sweeps_of(scope: Scope, regions: list[Region]) -> list[Sweep]:
    sweeps = []
    for loop in (statement for statement in scope.statements if isinstance(statement, LOOPS)):
        if not is_repeat(scope, loop, regions):
            if isinstance(loop, ast.For):
                names = _names_in(loop.target)
            else:
                varying = changing_names(scope, loop) | carried_through([loop, *scope.work_in(loop.body)])
                names = sorted(varying & used_by_work(scope, loop.body) & loaded(own_nodes(loop)))
            is_numbered = isinstance(loop, ast.While) or counts(loop.iter) or last_name(loop.iter) == "enumerate"
            positions = frozenset(name for name in names[:1] if is_numbered and _only_selects(scope, name, loop))
            lines = range(loop.body[0].lineno, (loop.body[-1].end_lineno or 0) + 1)
            named = tuple(name for name in names if name != "_")
            sweeps.append(Sweep(lines, named, positions, _selections(scope, loop, positions)))
    for node in (node for s in scope.statements for node in own_nodes(s) if isinstance(node, _COMPREHENSIONS)):
        used = loaded(ast.walk(node))
        names = [n for loop in node.generators for n in _names_in(loop.target) if n in used or not counts(loop.iter)]
        sweeps.append(Sweep(range(node.lineno, (node.end_lineno or 0) + 1), tuple(names), frozenset()))
    return sweeps


def work_between(region: Region) -> str:
    """From the end of the region round to its start, such as the forward pass that a backward pass needs."""
    scope, source = region.scope, region.scope.source
    first, last = region.statements[0], region.statements[-1]
    if scope.clocks.is_timing_context(outer := source.parents[first]) and isinstance(outer, ast.stmt):
        first = last = outer
    if region.repeats:
        return ""

    def untimed(block: list[ast.stmt]) -> list[ast.stmt]:
        return [part for statement in block for part in _untimed_parts(scope, statement)]

    block = source.block_of(first)
    after, before = untimed(block[block.index(last) + 1 :]), untimed(block[: block.index(first)])
    later: list[ast.stmt] = []
    earlier: list[ast.stmt] = []
    for outer in source.ancestors(first):
        if isinstance(outer, LOOPS):
            break
        if isinstance(outer, ast.stmt):
            block = source.block_of(outer)
            later += untimed(block[block.index(outer) + 1 :])
            earlier[:0] = untimed(block[: block.index(outer)])
    if all(_only_waits(scope, statement) for statement in (*after, *later, *earlier, *before)):
        return ""
    # What the script does outside a `with torch.no_grad()` must be done outside it here too.
    outside = textwrap.indent("\n".join(map(source.text_of, [*later, *earlier])), "    ")
    in_the_loop = [f"with {HOOKS}.as_in_the_loop():\n{outside}"] * bool(outside)
    return "\n".join([*map(source.text_of, after), *in_the_loop, *map(source.text_of, before)])


def is_warm_up(scope: Scope, loop: ast.For, timed: set[str]) -> bool:
    """Only where that is plain to see. Another such loop may be building the case, as with a model's layers."""
    work = [statement for statement in scope.work_in(loop.body) if not isinstance(statement, (ast.With, ast.If))]
    reads_a_clock = any(map(scope.clocks.are_read_in, statements_in(loop.body)))
    if not work or reads_a_clock or not only_repeats(scope, loop):
        return False
    around = [getattr(scope.node, "name", ""), *scope.source.lines[max(loop.lineno - 2, 0) : loop.lineno]]
    return any("warm" in text.lower() for text in around) or all(gist(statement) in timed for statement in work)


def timed_gists(source: Source, regions: list[Region]) -> set[str]:
    """Of what is between clocks, and of all that may be handed to a timer: lambdas, functions and code in strings."""
    found = {gist(statement) for region in regions for statement in statements_in(region.statements)}
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Lambda):
            found.add(gist(node.body))
        elif isinstance(node, ast.Call) and re.search(r"(?i)time|bench|repeat|magic", last_name(node)):
            for argument in (*node.args, *(keyword.value for keyword in node.keywords if keyword.arg == "stmt")):
                if isinstance(argument, ast.Name):
                    found.add(gist(ast.Call(argument, [], [])))
                elif isinstance(argument, ast.Constant) and isinstance(argument.value, str):
                    with contextlib.suppress(SyntaxError, ValueError):
                        found.update(map(gist, ast.parse(argument.value.strip()).body))
    return found


def gist(node: ast.AST) -> str:
    is_statement = isinstance(node, (ast.Expr, ast.Assign))
    return ast.dump(getattr(node, "value", node) if is_statement else node)


def _untimed_parts(scope: Scope, statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.With) and scope.clocks.is_timing_context(statement):
        return [part for inner in statement.body for part in _untimed_parts(scope, inner)]
    inner = list(statements_in([statement]))
    leaves = any(isinstance(part, (ast.Return, ast.Break, ast.Continue)) for part in inner)
    is_timed_itself = any(map(scope.is_about_time, inner))
    repeats = isinstance(statement, LOOPS) and only_repeats(scope, statement) and not carried_through(inner)
    pauses = last_name(getattr(statement, "value", statement)) in _PAUSING
    # `cache = {}` calls nothing, and yet decides what the next timed call has to do.
    resets = isinstance(statement, ast.Assign) and not read_by(statement)
    is_needed = resets or scope.is_work(statement) or _only_waits(scope, statement)
    return [statement] if is_needed and not (leaves or is_timed_itself or repeats or pauses) else []


def _only_waits(scope: Scope, statement: ast.stmt) -> bool:
    """For the GPU. That decides whether it is still busy when an event is recorded."""
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return not scope.is_work(statement) and any(SYNCHRONIZING.search(last_name(call)) for call in calls)


def _names_in(target: ast.expr) -> list[str]:
    names = [node for node in ast.walk(target) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    return [node.id for node in sorted(names, key=lambda node: (node.lineno, node.col_offset))]


def _selections(scope: Scope, loop: ast.For | ast.While, positions: frozenset[str]) -> tuple[tuple[str, str], ...]:
    found = []
    for node in (node for statement in scope.work_in(loop.body) for node in own_nodes(statement)):
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name) and isinstance(node.ctx, ast.Load):
            index = scope.source.text_of(node)[len(node.value.id) :].strip("[ ]")
            found += [(node.value.id, index)] * (index in positions)
    return tuple(dict.fromkeys(found))


def _only_selects(scope: Scope, name: str, loop: ast.For | ast.While) -> bool:
    """Whether the work has the name only in indices, in conditions and in seeds."""

    def selects(use: ast.AST) -> bool:
        for outer in scope.source.ancestors(use):
            is_index = isinstance(outer, ast.Subscript) and use in ast.walk(outer.slice)
            if is_index and getattr(scope.source.parents[outer], "func", None) is outer:
                return False  # it chooses a function
            if is_index or (isinstance(outer, ast.Call) and "seed" in last_name(outer)):
                return True
            if isinstance(outer, ast.stmt):
                return isinstance(outer, ast.If)
        return False

    names = scope.derived_from({name}, loop.body)
    nodes = (node for statement in scope.work_in(loop.body) for node in own_nodes(statement))
    return all(selects(node) for node in nodes if isinstance(node, ast.Name) and node.id in names)
