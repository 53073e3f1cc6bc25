"""Whether two random results could come from one distribution."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy

DRAWS = 8
# In standard errors. With Welch's test on eight draws a side, chance gets there less than once in 10,000.
_MOST_ERRORS = 10
_LEAST_SHARE = 1e-4


def figures_of(pieces: Iterable[tuple[Any, Any]]) -> Any:
    """From the pieces of one draw and of the base's first: its mean, its size, its power and their distance."""
    sums, count = numpy.zeros(4), 0
    with numpy.errstate(all="ignore"):
        for own, first in pieces:
            is_finite = numpy.isfinite(own) & numpy.isfinite(first)
            own, first = (side[is_finite].astype(numpy.result_type(side, numpy.float64)) for side in (own, first))
            sums += own.real.sum(), numpy.abs(own).sum(), (numpy.abs(own) ** 2).sum(), numpy.abs(own - first).sum()
            count += own.size
    sums /= max(count, 1)
    sums[2] **= 0.5
    return sums


def are_apart(base: Sequence[Any], head: Sequence[Any]) -> bool:
    """Given the figures of each draw."""
    if min(len(base), len(head)) < DRAWS:  # its shape is random too
        return False
    sides = numpy.array(base), numpy.array(head)
    error = numpy.sqrt(sum(side.var(axis=0, ddof=1) / len(side) for side in sides))
    distance = numpy.abs(sides[0].mean(axis=0) - sides[1].mean(axis=0))
    return bool((distance > numpy.maximum(_MOST_ERRORS * error, _LEAST_SHARE * sides[0][:, 1].mean())).any())
