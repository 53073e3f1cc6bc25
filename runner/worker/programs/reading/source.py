"""A Python file as a tree, also where it has IPython's magics."""

from __future__ import annotations

import ast
import importlib.util
import re
import warnings
from typing import Iterable, Iterator

from . import notebook

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SITES = (ast.Call, ast.Attribute, ast.With)
_MAGIC = re.compile(r"(\s*)([\w.]+\s*=\s*)?(%%|%|!)(\w*)(.*)")
_CELL_END = re.compile(r"#\s*(%%|In\[)")


class Source:
    def __init__(self, name: str, content: bytes) -> None:
        """Raises SyntaxError or ValueError."""
        is_a_notebook = notebook.is_a_notebook(name)
        self.name = name
        self.lines = notebook.lines_of(content) if is_a_notebook else importlib.util.decode_source(content).split("\n")
        self.tree = self._parse()
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}
        # The places from which a clock can be read, in an order that all versions of Python agree on.
        self.sites: list[ast.AST] = [node for node in _depth_first(self.tree) if isinstance(node, _SITES)]

    def text_of(self, node: ast.expr | ast.stmt) -> str:
        """Without its indentation. Columns count bytes."""
        lines = [line.encode() for line in self.lines[node.lineno - 1 : node.end_lineno]]
        indent = lines[0][: len(lines[0]) - len(lines[0].lstrip())]
        lines[-1] = lines[-1][: node.end_col_offset]
        rest = (line[len(indent) :] if line.startswith(indent) else line for line in lines[1:])
        return b"\n".join([lines[0][node.col_offset :], *rest]).decode()

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def scope_of(self, node: ast.AST) -> ast.AST:
        return next(outer for outer in self.ancestors(node) if isinstance(outer, (*FUNCTIONS, ast.Module)))

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(own for own in (node, *self.ancestors(node)) if isinstance(own, ast.stmt))

    def block_of(self, statement: ast.AST) -> list[ast.stmt]:
        return next(block for block in blocks_of(self.parents[statement]) if statement in block)

    def _parse(self) -> ast.Module:
        """Only a line that Python refuses is taken for a magic, so none inside a string is."""
        while True:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    return ast.parse("\n".join(self.lines), self.name)
            except SyntaxError as error:
                index = min(error.lineno or 1, len(self.lines)) - 1
                if not (magic := _MAGIC.fullmatch(self.lines[index])):
                    raise
                self._spell_out(index, *magic.groups(""))

    def _spell_out(self, index: int, indent: str, target: str, sign: str, name: str, rest: str) -> None:
        arguments = ["!" if sign == "!" else name, rest.strip()]
        if sign == "%%" and name in ("timeit", "time"):
            after = range(index + 1, len(self.lines))
            end = next((at for at in after if _CELL_END.match(self.lines[at])), len(self.lines))
            arguments.append("\n".join(self.lines[index + 1 : end]))
            self.lines[index + 1 : end] = [""] * (end - index - 1)
        self.lines[index] = f"{indent}{target}get_ipython().run_line_magic({', '.join(map(repr, arguments))})"


def _depth_first(root: ast.AST) -> Iterator[ast.AST]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += reversed(list(ast.iter_child_nodes(node)))


def blocks_of(node: ast.AST) -> list[list[ast.stmt]]:
    own = [getattr(node, field, None) for field in ("body", "orelse", "finalbody")]
    parts = [part.body for field in ("handlers", "cases") for part in getattr(node, field, ())]
    return [block for block in (*own, *parts) if isinstance(block, list) and block]


def statements_in(block: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """At any depth and in order, without those of functions and classes."""
    for statement in block:
        yield statement
        if not isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
            for inner in blocks_of(statement):
                yield from statements_in(inner)


def own_parts(statement: ast.stmt) -> list[ast.AST]:
    """What a statement evaluates itself. Of a compound one, that is its header."""
    children = ast.iter_child_nodes(statement)
    return [child for child in children if isinstance(child, (ast.expr, ast.withitem, ast.alias))]


def own_nodes(statement: ast.stmt) -> list[ast.AST]:
    return [node for part in own_parts(statement) for node in ast.walk(part)]


def loaded(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store)}


def stored(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def read_by(statement: ast.stmt) -> set[str]:
    is_update = isinstance(statement, ast.AugAssign)
    return loaded(own_nodes(statement)) | (stored(own_nodes(statement)) if is_update else set())


def carried_through(statements: Iterable[ast.stmt]) -> set[str]:
    """The names that are read before they are assigned, so that one pass hands them to the next."""
    early: set[str] = set()
    assigned: set[str] = set()
    for statement in statements:
        nodes = own_nodes(statement)
        inner = stored(part for node in nodes if isinstance(node, ast.comprehension) for part in ast.walk(node.target))
        early |= read_by(statement) - assigned - inner
        assigned |= stored(nodes) - inner
    return early & assigned


def last_name(node: ast.AST) -> str:
    """`c` of `a.b.c` and of `a.b.c()`."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""
