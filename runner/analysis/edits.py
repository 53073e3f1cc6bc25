"""A changed file, and which of its lines with code stand for the change."""

import ast
import contextlib
import difflib
import re
import warnings
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

_NO_CODE = re.compile(r"\s*(//.*|/\*.*|\*(\s.*|/)?|#(\s.*)?|[\s{}()\[\];,]*)")


class Hunk(NamedTuple):
    # The new lines, counted from 1. For a deletion it is empty, and starts at the line that follows.
    lines: range
    indent: int


class Edit:
    def __init__(self, path: str, old: str, new: str) -> None:
        if path.endswith(".py"):
            old, new = _without_docstrings(old), _without_docstrings(new)
        self.path, self._lines = path, ["", *new.split("\n")]
        self.hunks = list(_hunks(["", *old.split("\n")], self._lines, "#" if path.endswith(".py") else "//"))

    def probes(self, with_code: Collection[int]) -> dict[int, int]:
        """From each changed line to the line whose running shows that it has run. Mostly that is the line itself."""
        code = {line for line in with_code if 0 < line < len(self._lines) and not _NO_CODE.fullmatch(self._lines[line])}
        found: dict[int, int] = {}
        for hunk in self.hunks:
            if own := [line for line in hunk.lines if line in code]:
                found |= {line: line for line in own}
            elif neighbour := self._neighbour(hunk, code):
                found[hunk.lines.start] = neighbour
        return found

    def distance_to(self, lines: Collection[int]) -> int:
        """From the nearest of these to the change."""
        return min(max(h.lines.start - line, line - h.lines.stop + 1, 0) for h in self.hunks for line in lines)

    @cached_property
    def function_names(self) -> list[str]:
        """By the lines at the margin that come before the changes, as PyTorch lays its code out."""
        found = []
        for hunk in self.hunks:
            heads = (self._lines[line] for line in range(min(hunk.lines.start, len(self._lines) - 1), 0, -1))
            head = next((text for text in heads if re.match(r"[A-Za-z_].*\(", text)), "")
            found += re.findall(r"(\w+)\)?\s*\(", head)[-1:]
        return list(dict.fromkeys(found))

    def _neighbour(self, hunk: Hunk, code: set[int]) -> int | None:
        """Deleted lines have no code, and GCC gives that of a macro's arguments to the macro's first line."""

        def first_in(lines: range) -> Iterator[int]:
            for line in lines:
                text = self._lines[line]
                if line in code and _indent(text) <= hunk.indent:
                    yield line
                    return
                if re.match(r"\s*#\s*(if|el|endif)", text) or (not _NO_CODE.fullmatch(text) and not _indent(text)):
                    return
                if text.startswith("}"):
                    return

        if not hunk.indent:
            return None
        around = range(hunk.lines.start - 1, 0, -1), range(hunk.lines.stop, len(self._lines))
        near = [line for lines in around for line in first_in(lines)]
        return max(near, key=lambda line: _indent(self._lines[line]), default=None)


def _without_docstrings(code: str) -> str:
    """Their lines are left blank."""
    lines = code.split("\n")
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, IndexError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for node in ast.walk(ast.parse(code)):
            if (
                isinstance(node, ast.Expr)
                and isinstance(node.value, ast.Constant)
                and isinstance(node.value.value, str)
            ):
                first, last = node.lineno - 1, node.end_lineno or node.lineno
                before, after = (
                    lines[first].encode()[: node.col_offset],
                    lines[last - 1].encode()[node.end_col_offset :],
                )
                if not (before + after).strip():
                    lines[first:last] = [""] * (last - first)
    return "\n".join(lines)


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())


def _hunks(old: list[str], new: list[str], comment: str) -> Iterator[Hunk]:
    """But for those of only comments and blank lines."""
    for kind, old_start, old_stop, start, stop in difflib.SequenceMatcher(None, old, new).get_opcodes():
        before, after = (
            [text.rstrip() for text in side if text.strip() and not text.lstrip().startswith(comment)]
            for side in (old[old_start:old_stop], new[start:stop])
        )
        if kind != "equal" and before != after:
            yield Hunk(range(start, stop), min(map(_indent, after or before)))
