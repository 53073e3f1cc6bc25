"""One number for each of many calls, cheap enough for those that are not compared. It shows which one should be."""

from __future__ import annotations

import contextlib
import itertools
import math
import zlib
from typing import Any

import numpy

from .leaves import Leaf, leaves

_MOST_LEAVES, _MOST_ELEMENTS = 16, 1 << 12
# Unequal, so that the order of the values counts. A sample can have more elements than are aimed at.
_WEIGHTS = 1 + numpy.arange(8 * _MOST_ELEMENTS) * math.sqrt(2) % 1


def summary_of(value: Any) -> float:
    total = 0.0
    with contextlib.suppress(Exception), numpy.errstate(all="ignore"):  # a checked call says what is unreadable
        for leaf in itertools.islice(leaves(value, ""), _MOST_LEAVES):
            total += 0 if leaf.is_optional else _of_a_leaf(leaf)
    return total if math.isfinite(total) else -1.0


def _of_a_leaf(leaf: Leaf) -> float:
    if leaf.array is None:
        return zlib.crc32(f"{leaf.kind} {leaf.text}".encode(errors="replace")) / 2**32
    if math.prod(leaf.shape) > _MOST_ELEMENTS:
        along_one = _MOST_ELEMENTS ** (1 / sum(size > 1 for size in leaf.shape))
        sample = tuple(slice(None, None, math.ceil(size / along_one)) for size in leaf.shape)
        leaf = Leaf("", leaf.kind, leaf.array[sample])
    values = leaf.piece(0)[: len(_WEIGHTS)]
    values = numpy.where(numpy.isfinite(values), values, 1.0)
    # The sign counts, but no two values cancel.
    return float((abs(values) + values.real / 2) @ _WEIGHTS[: len(values)])
