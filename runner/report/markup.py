"""Markdown's tables and folds."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], alignment: str, lines: Iterable[Sequence[str]]) -> str:
    rule = ["---:" if side == "r" else "---" for side in alignment]
    return "\n".join(map(_line, (header, rule, *lines)))


def _line(cells: Sequence[str]) -> str:
    # A table is split into cells first, so a pipe needs its backslash inside a code span too.
    escaped = (cell.replace("|", r"\|") for cell in cells)
    return f"| {' | '.join(escaped)} |"


def folded(summary: str, *parts: str) -> str:
    return "\n\n".join([f"<details><summary>{summary}</summary>", *parts, "</details>"])
