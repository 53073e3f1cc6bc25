"""Which of the calls between two checked ones gave a result that stands out. Only the full check can judge it."""

from collections.abc import Sequence

import numpy
from numpy.lib.stride_tricks import sliding_window_view

# The gap between the sides stands out at this factor over that of the calls just before, and over rounding.
_FACTOR, _CALLS_BEFORE, _ROUNDING = 20, 9, 1e-6


def outlier_among(base: Sequence[float], head: Sequence[float]) -> int | None:
    """Its position, given the summaries of the same calls on each side."""
    if not head or len(base) != len(head):
        return None
    gaps = abs(numpy.subtract(base, head))
    padded = numpy.concatenate([numpy.full(_CALLS_BEFORE, numpy.median(gaps)), gaps[:-1]])
    usual = numpy.median(sliding_window_view(padded, _CALLS_BEFORE), axis=1)
    excess = gaps - _FACTOR * numpy.maximum(usual, _ROUNDING * abs(numpy.median(base)))
    # The first of those that are about as large, since an earlier call is the cheaper to reach.
    return int(numpy.argmax(excess >= excess.max() / 2)) if excess.max() > 0 else None
