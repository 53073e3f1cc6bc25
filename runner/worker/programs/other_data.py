"""Notices a timing that is made again on other data, as after `x = x.sort().values` or `batch = next(batches)`."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any, Iterator

import numpy
import torch

from .. import state
from ..outputs.parts import Parts
from .spot import Spot

_MOST_OBJECTS, _MOST_ARRAYS, _SAMPLED_ELEMENTS = 100, 8, 64


class DataBook:
    """Of one run of a program that is being listed."""

    def __init__(self) -> None:
        self._left: dict[str, tuple[list[str], dict[str, Any]]] = {}
        # The keys of those that have found other data than they had left.
        self.varied: set[str] = set()

    def before(self, key: str, spot: Spot) -> None:
        """New random numbers are more of the same, so they make no other case."""
        if key in self._left and key not in self.varied:
            samples, generators = self._left[key]
            if samples != _samples_of(spot) and generators == state.generator_states():
                self.varied.add(key)

    def after(self, key: str, spot: Spot) -> None:
        if key not in self.varied:
            self._left[key] = _samples_of(spot), state.generator_states()


def _samples_of(spot: Spot) -> list[str]:
    samples = []
    for array in itertools.islice(_inputs_in(spot.roots), _MOST_ARRAYS):
        with contextlib.suppress(Exception):  # it is sparse, nested or without data
            flat = array.reshape(-1)
            samples.append(repr(flat[:: max(len(flat) // _SAMPLED_ELEMENTS, 1)].tolist()))
    return samples


def _inputs_in(roots: dict[str, Any]) -> Iterator[Any]:
    """Without weights, which training changes between any two timings."""
    pending, parts = list(roots.values()), Parts(follows_names=True)
    for value in itertools.islice(pending, _MOST_OBJECTS):  # which grows
        with contextlib.suppress(Exception):  # an exotic object is no reason to fail the program
            if isinstance(value, (torch.Tensor, numpy.ndarray)):
                if not getattr(value, "requires_grad", False):
                    yield value
            elif not isinstance(value, torch.nn.Module):
                pending += [part for _, part, is_open in itertools.islice(parts.of(value), _MOST_OBJECTS) if is_open]
