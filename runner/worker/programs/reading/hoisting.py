"""Gives a call that shares its statement with a clock a statement of its own, as in `return f(x), time() - start`."""

from __future__ import annotations

import ast

from .clocks import Clocks
from .source import Source


def hoist_timed_calls(source: Source, clocks: Clocks) -> None:
    """Each new statement has the place of its expression, and so that expression's text."""
    for statement in [node for node in ast.walk(source.tree) if isinstance(node, (ast.Return, ast.Assign))]:
        items = statement.value.elts if isinstance(statement.value, ast.Tuple) else []
        last = max((at for at, item in enumerate(items) if any(map(clocks.is_reading, ast.walk(item)))), default=0)
        calls = [node for item in items[:last] for node in ast.walk(item) if isinstance(node, ast.Call)]
        if all(map(clocks.is_idle, calls)) or any(isinstance(item, ast.Starred) for item in items):
            continue
        block, parent = source.block_of(statement), source.parents[statement]
        for at, item in enumerate(items[:last]):
            name = f"_ab_item_{statement.lineno}_{at}"
            own = ast.copy_location(ast.Assign([ast.copy_location(ast.Name(name, ast.Store()), item)], item), item)
            items[at] = ast.copy_location(ast.Name(name, ast.Load()), item)
            block.insert(block.index(statement), own)
            source.parents.update({own: parent, item: own, own.targets[0]: own, items[at]: statement})
