"""Values in bands by their magnitude, so that the rounding of large ones excuses no error in small ones."""

from __future__ import annotations

from typing import Any

import numpy

_BITS_IN_A_BAND, _LOWEST_BAND = 2, -80


def bands_of(values: Any) -> Any:
    sizes = numpy.abs(values)
    return numpy.maximum(numpy.where(sizes > 0, numpy.frexp(sizes)[1] // _BITS_IN_A_BAND, _LOWEST_BAND), _LOWEST_BAND)


def top_of(band: int) -> float:
    return 2.0 ** min((band + 1) * _BITS_IN_A_BAND, 1000)


def note_largest(largest: dict[int, float], bands: Any, errors: Any) -> None:
    for band in (numpy.flatnonzero(numpy.bincount(bands - _LOWEST_BAND)) + _LOWEST_BAND).tolist():
        largest[band] = max(largest.get(band, 0.0), float(errors[bands == band].max()))
