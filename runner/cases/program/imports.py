"""The imports in a file's text, and whether running the file is sure to make them."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from runner.worker.programs.reading.source import FUNCTIONS, Source, last_name


class Import(NamedTuple):
    module: str
    # The number of its dots.
    level: int
    is_needed: bool


def imports_of(source: Source, is_in_a_package: bool) -> Iterator[Import]:
    """One under `try` or `if` may be for elsewhere. A package puts into its functions those that it can do without."""
    used = {last_name(node) for node in ast.walk(source.tree) if isinstance(node, ast.Name | ast.Attribute)}

    def is_reached(outer: ast.AST) -> bool:
        if isinstance(outer, FUNCTIONS):
            is_called_for_it = outer.decorator_list or outer.name.startswith(("__", "test", "forward", "init"))
            return not is_in_a_package and bool(outer.name in used or is_called_for_it)
        if isinstance(outer, ast.If):
            return "__main__" in source.text_of(outer.test)
        return not isinstance(outer, ast.Try)

    for node in ast.walk(source.tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            is_needed = all(map(is_reached, source.ancestors(node)))
            prefix = f"{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
            yield from (Import(prefix + alias.name, getattr(node, "level", 0), is_needed) for alias in node.names)
