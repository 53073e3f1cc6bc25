"""Lays rows out by their axes: some axes go across, the others down, and each cell is one row."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from runner.analysis.comparison import Row
from runner.report.findings import axis_values

_MOST_COLUMNS, _MOST_LINES = 8, 26
_MOST_AXES, _MOST_AXES_ACROSS = 10, 3
_LEAST_FILLED_SHARE = 0.6
_Values = tuple[str, ...]


class Grid(NamedTuple):
    down: list[str]
    across: list[str]
    lines: list[_Values]
    columns: list[_Values]
    cells: dict[tuple[_Values, _Values], Row]


def grid_of(rows: Sequence[Row]) -> Grid | None:
    """None if the axes allow no compact one."""
    if len(rows) > _MOST_COLUMNS * _MOST_LINES:
        return None
    facts = list(map(axis_values, rows))
    names = _telling_axes(facts)
    if len(names) > _MOST_AXES or len(set(_keys(facts, names))) < len(rows):
        return None
    grids = []
    for across in (own for size in range(1, _MOST_AXES_ACROSS + 1) for own in itertools.combinations(names, size)):
        down = [name for name in names if name not in across]
        lines, columns = _keys(facts, down), _keys(facts, across)
        cells = dict(zip(zip(lines, columns, strict=True), rows, strict=True))
        grid = Grid(down, [*across], [*dict.fromkeys(lines)], [*dict.fromkeys(columns)], cells)
        fits = 1 < len(grid.columns) <= _MOST_COLUMNS and 1 < len(grid.lines) <= _MOST_LINES
        grids += [grid] if fits and _filled_share(grid) >= _LEAST_FILLED_SHARE else []
    # Of equally full ones, that whose headings take the least room.
    return max(grids, key=lambda grid: (_filled_share(grid), -len(grid.lines) - len(grid.columns)), default=None)


def most_telling_pair(rows: Sequence[Row]) -> list[str]:
    """The two axes that leave the least difference between the rows of one cell, the longer one first."""
    timed = [row for row in rows if row.speedup]
    facts, logs = list(map(axis_values, timed)), [math.log(row.speedup or 1) for row in timed]

    def unexplained(names: Sequence[str]) -> float:
        cells = defaultdict(list)
        for key, value in zip(_keys(facts, names), logs, strict=True):
            cells[key].append(value)
        means = {key: statistics.fmean(values) for key, values in cells.items()}
        return sum((value - means[key]) ** 2 for key, values in cells.items() for value in values)

    pair = min(itertools.combinations(_telling_axes(facts)[:_MOST_AXES], 2), key=unexplained, default=())
    return sorted(pair, key=lambda name: -len(set(_keys(facts, [name]))))


def _keys(facts: Sequence[dict[str, str]], names: Sequence[str]) -> list[_Values]:
    return [tuple(own.get(name, "") for name in names) for own in facts]


def _telling_axes(facts: Sequence[dict[str, str]]) -> list[str]:
    """Without those that follow from the others. Of two that go together, the one with more values stays."""
    order = list(dict.fromkeys(name for own in facts for name in own))
    sizes = {name: len(set(_keys(facts, [name]))) for name in order}
    names = [name for name in order if sizes[name] > 1]
    combinations = len(set(_keys(facts, names)))
    for name in sorted(names, key=lambda name: (sizes[name], -order.index(name))):
        others = [other for other in names if other != name]
        names = others if len(set(_keys(facts, others))) == combinations else names
    return names


def _filled_share(grid: Grid) -> float:
    return len(grid.cells) / (len(grid.lines) * len(grid.columns))
