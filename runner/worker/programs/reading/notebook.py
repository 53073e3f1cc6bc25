"""A Jupyter notebook as the lines of one script."""

from __future__ import annotations

import json
import re

SUFFIX = ".ipynb"


def is_a_notebook(name: str) -> bool:
    return name.lower().endswith(SUFFIX)


CELL_MARK = "# %%"
_IN_ANOTHER_LANGUAGE = re.compile(r"\s*%%(?!time|capture)")


def code_cells(content: bytes) -> list[str]:
    """Raises ValueError."""
    try:
        return ["".join(cell["source"]) for cell in json.loads(content)["cells"] if cell["cell_type"] == "code"]
    except (KeyError, TypeError):
        raise ValueError("it has no cells") from None


def without_outputs(content: bytes) -> bytes:
    empty: dict[str, object] = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    cells = [{**empty, "source": cell.splitlines(True)} for cell in code_cells(content)]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1).encode()


def lines_of(content: bytes) -> list[str]:
    lines = []
    for cell in code_cells(content):
        own = cell.strip().splitlines() if _IN_ANOTHER_LANGUAGE.match(cell) else cell.splitlines()
        lines += [CELL_MARK, *(own[:1] if _IN_ANOTHER_LANGUAGE.match(cell) else own)]
    return lines
