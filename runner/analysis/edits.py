"""A changed file and its hunks."""

import ast
import difflib
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from runner.analysis.outline import cpp, python
from runner.analysis.outline.definition import Definition


class Hunk(NamedTuple):
    # The new lines, counted from 1. For a deletion it is empty, and starts at the line that follows.
    lines: range
    old_lines: range
    indent: int


class Edit:
    def __init__(self, path: str, old: str, new: str, is_private: bool = False) -> None:
        """Of a private file, such as a library's, no report may quote a name."""
        self.path, self.is_private = path, is_private
        self.is_python = path.endswith(".py")
        self._old, self._new = old, new
        if self.is_python:
            old, new = _without_docstrings(old), _without_docstrings(new)
        else:
            old, new = cpp.without_comments(path, old), cpp.without_comments(path, new)
        # By their numbers.
        self.old_lines = ["", *old.split("\n")]
        self.lines = ["", *new.split("\n")]
        self.hunks = list(_hunks(self.old_lines, self.lines, "#" if self.is_python else "//"))

    @cached_property
    def definitions(self) -> list[Definition]:
        return self._outline(self._new)

    @cached_property
    def old_definitions(self) -> list[Definition]:
        return self._outline(self._old)

    def distance_to(self, lines: Collection[int]) -> int:
        """From the nearest of these to the change."""
        return min(max(h.lines.start - line, line - h.lines.stop + 1, 0) for h in self.hunks for line in lines)

    @cached_property
    def function_names(self) -> list[str]:
        """By the lines at the margin that come before the changes, as PyTorch lays its code out."""
        found = []
        for hunk in self.hunks:
            heads = (self.lines[line] for line in range(min(hunk.lines.start, len(self.lines) - 1), 0, -1))
            head = next((text for text in heads if re.match(r"[A-Za-z_].*\(", text)), "")
            found += re.findall(r"(\w+)\)?\s*\(", head)[-1:]
        return list(dict.fromkeys(found))

    def _outline(self, code: str) -> list[Definition]:
        return python.definitions(self.path, code) if self.is_python else cpp.definitions(self.path, code)


def _without_docstrings(code: str) -> str:
    """Their lines are left blank."""
    module = python.parse(code)
    # Python also ends a line at a lone carriage return, and the numbers would then not fit.
    if module is None or re.search(r"\r(?!\n)", code):
        return code
    lines = code.split("\n")
    for node in ast.walk(module):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str):
            first, last = node.lineno - 1, node.end_lineno or node.lineno
            before = lines[first].encode()[: node.col_offset]
            after = lines[last - 1].encode()[node.end_col_offset :]
            if not (before + after).strip():
                lines[first:last] = [""] * (last - first)
    return "\n".join(lines)


def indent_of(text: str) -> int:
    return len(text) - len(text.lstrip())


def _hunks(old: list[str], new: list[str], comment: str) -> Iterator[Hunk]:
    """But for those of only comments and blank lines."""
    for kind, old_start, old_stop, start, stop in difflib.SequenceMatcher(None, old, new).get_opcodes():
        before, after = (
            [text.rstrip() for text in side if text.strip() and not text.lstrip().startswith(comment)]
            for side in (old[old_start:old_stop], new[start:stop])
        )
        if kind != "equal" and before != after:
            yield Hunk(range(start, stop), range(old_start, old_stop), min(map(indent_of, after or before)))
