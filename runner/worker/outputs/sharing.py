"""The memory that an output shares with others, or with itself. Only addresses are looked at, so a GPU's do too."""

from __future__ import annotations

import types
from typing import Any, Sequence

import numpy
import torch

from .leaves import Leaf

_MOST_WORK = 10_000


def note_sharing(outputs: Sequence[Leaf], inputs: Sequence[Leaf], earlier: Sequence[Leaf]) -> None:
    """Adds it to the traits of `outputs`."""
    own, others = _Places(outputs), {"an input": _Places(inputs), "an earlier output": _Places(earlier)}
    for position, (leaf, place) in enumerate(zip(own.leaves, own.places)):
        shared = [words for words, places in others.items() if places.overlap(place)]
        if not shared and own.overlap(place, position):
            shared.append("another part of the output")
        leaf.traits += [f"shares memory with {words}" for words in shared[:1]]
        if _overlaps_itself(place):
            leaf.traits.append("has elements that share memory")
        elif numpy.ptp(_bounds(place)) > place.nbytes:  # `view` refuses such a tensor
            leaf.traits.append("has gaps between its elements")


class _Places:
    def __init__(self, leaves: Sequence[Leaf]) -> None:
        found = [(leaf, place) for leaf in leaves if (place := _place_of(leaf)) is not None]
        self.leaves, self.places = [leaf for leaf, _ in found], [place for _, place in found]
        self._bounds = numpy.array([_bounds(place) for place in self.places], numpy.uint64).reshape(-1, 2)

    def overlap(self, place: Any, count: int | None = None) -> bool:
        """With one of the first `count`."""
        start, end = map(numpy.uint64, _bounds(place))
        near = numpy.flatnonzero((self._bounds[:count, 0] < end) & (self._bounds[:count, 1] > start))
        try:
            return any(numpy.shares_memory(place, self.places[at], _MOST_WORK) for at in near)  # type: ignore[arg-type]
        except RuntimeError:  # too hard to tell
            return True


def _place_of(leaf: Leaf) -> Any:
    """An array at the leaf's addresses, which must never be read."""
    if leaf.kind not in ("tensor", "array") or 0 in leaf.shape:
        return None
    if not isinstance(tensor := leaf.array, torch.Tensor):
        return leaf.array
    try:
        address, size = tensor.data_ptr(), tensor.element_size()
    except RuntimeError:  # a subclass that only wraps others
        return None
    strides = tuple(stride * size for stride in tensor.stride())
    form = {"data": (address, True), "shape": tuple(leaf.shape), "strides": strides, "typestr": f"|V{size}"}
    return numpy.asarray(types.SimpleNamespace(__array_interface__={**form, "version": 3})) if address else None


def _bounds(place: Any) -> tuple[int, int]:
    spans = [(size - 1) * stride for size, stride in zip(place.shape, place.strides)]
    address = place.__array_interface__["data"][0]
    return address + sum(min(span, 0) for span in spans), address + sum(max(span, 0) for span in spans) + place.itemsize


def _overlaps_itself(place: Any) -> bool:
    extent = place.itemsize
    for stride, size in sorted((abs(stride), size) for stride, size in zip(place.strides, place.shape) if size > 1):
        if stride < extent:
            return True
        extent += stride * (size - 1)
    return False
