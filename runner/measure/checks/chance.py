"""Whether two random results could come from one distribution."""

import itertools
from collections import defaultdict
from typing import Any

import numpy

from runner.measure.checks.comparing import Mismatch
from runner.measure.checks.reruns import Reruns
from runner.measure.checks.results import ResultReader
from runner.measure.processes.pool import CellFailure
from runner.model.records import Cell

DRAWS = 8
# In standard errors. With Welch's test on eight draws a side, chance gets there less than once in 10,000.
_MOST_ERRORS = 10
# Of the values' size: less is rounding.
_LEAST_SHARE = 1e-4
# A coin that falls eight times one way on the base, and the other way on the head, is far rarer than this.
_SHARE_OF_PLACES = 1e-3


def beyond_chance(
    reader: ResultReader, reruns: Reruns, head: Cell, suspects: list[Mismatch], seeds: tuple[int, int]
) -> list[Mismatch]:
    """Those of the earliest call in which the sides' draws are not alike. `seeds` are those of the second draw."""
    if not suspects or not all(own.gap for own in suspects):
        return [own for own in suspects if not own.gap]
    step = suspects[0].step
    suspects = [own for own in suspects if own.step == step]
    draws = defaultdict[tuple[Cell, str], Draws](Draws)
    try:
        for number, cell in itertools.product(range(1, DRAWS + 1), (reruns.base, head)):
            *_, result = reruns.rerun(cell, step, number * seeds[0], number * seeds[1])
            for first in (own.leaf for own in suspects if own.leaf):
                if (leaf := result.leaves.get(first.path)) and leaf.shape == first.shape:
                    elements = reader.elements(cell, leaf, reruns.stride)
                    draws[cell, first.path].add(elements, reader.elements(reruns.base, first, reruns.stride))
    except CellFailure:
        return suspects
    return [own for own in suspects if draws[reruns.base, own.path].are_apart_from(draws[head, own.path])]


class Draws:
    """Of one part of one side's result."""

    def __init__(self) -> None:
        # For each draw: its mean, its size, its power, and its distance from the base's first.
        self._figures: list[Any] = []
        # For each place, over all draws.
        self._lowest: Any = numpy.inf
        self._highest: Any = -numpy.inf

    def add(self, elements: Any, first: Any) -> None:
        with numpy.errstate(all="ignore"):
            is_finite = numpy.isfinite(elements) & numpy.isfinite(first)
            wide = numpy.result_type(elements, numpy.float64)
            own, first = (numpy.where(is_finite, side, 0).astype(wide) for side in (elements, first))
            sizes = numpy.abs(own)
            self._figures.append([own.real.mean(), sizes.mean(), (sizes**2).mean() ** 0.5, abs(own - first).mean()])
        self._lowest, self._highest = numpy.minimum(self._lowest, own.real), numpy.maximum(self._highest, own.real)

    def are_apart_from(self, other: "Draws") -> bool:
        """As a whole, or in places that chance hardly moves."""
        if min(len(self._figures), len(other._figures)) < DRAWS:  # its shape is random too
            return False
        sides = numpy.array(self._figures), numpy.array(other._figures)
        outcomes = sorted(len(numpy.unique(side, axis=0)) for side in sides)
        if outcomes == [1, DRAWS] or (outcomes == [1, 1] and (sides[0] != sides[1]).any()):  # one is not random at all
            return True
        error = numpy.sqrt(sum(side.var(axis=0, ddof=1) / len(side) for side in sides))
        distance, least = abs(sides[0].mean(axis=0) - sides[1].mean(axis=0)), _LEAST_SHARE * sides[0][:, 1].mean()
        if (distance > numpy.maximum(_MOST_ERRORS * error, least)).any():
            return True
        widths = numpy.maximum(self._highest - self._lowest, other._highest - other._lowest)
        gaps = numpy.maximum(self._lowest - other._highest, other._lowest - self._highest)
        places = numpy.count_nonzero(gaps > _MOST_ERRORS * widths + least + _LEAST_SHARE * abs(self._highest))
        return bool(places > 2 + _SHARE_OF_PLACES * gaps.size)
