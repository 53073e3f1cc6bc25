"""Writing other values into a case's own tensors, and putting the first ones back."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any, Callable

import numpy
import torch

from .float64 import wide_dtype
from .variables import Variable

# It keeps signs, order and most ranges, and changes more than the exponent.
_FACTOR = 0.75
_ORDERS = (numpy.greater_equal, numpy.less_equal)
_MOST_STEPS_OF_A_SHORT_FLOAT = 1.6


def is_writable(variable: Variable) -> bool:
    """Whether its leaf is its own memory, and not something that was made from it."""
    source = variable.source
    if not isinstance(source, torch.Tensor):
        return variable.leaf.kind == "array" and variable.leaf.array is source
    return variable.leaf.kind == "tensor" and source.layout == torch.strided and not source.is_quantized


def is_floating(variable: Variable) -> bool:
    return "float" in variable.leaf.dtype or "complex" in variable.leaf.dtype


class Rewriter:
    def __init__(self) -> None:
        self._undoings: list[Callable[[], object]] = []

    def take_back(self) -> None:
        while self._undoings:
            with contextlib.suppress(Exception):  # the statement has resized it
                self._undoings.pop()()

    def write_other_values(self, variables: list[Variable], is_seen: bool) -> None:
        """Reversed and scaled, since few operators are blind to both. A matrix stays positive definite."""
        for variable in variables:
            self._write(variable, functools.partial(_other_values, variable), is_seen)

    def jitter(self, variables: list[Variable], steps: float) -> None:
        for variable in filter(is_floating, variables):
            self._write(variable, functools.partial(_jittered, variable, steps), False)

    def widen(self, variables: list[Variable]) -> None:
        """Each stays the object that it is, so that modules and optimizers still hold it."""
        for tensor in (variable.source for variable in variables if isinstance(variable.source, torch.Tensor)):
            with contextlib.suppress(Exception):  # a subclass may refuse
                narrow = tensor.data
                tensor.data = narrow.to(wide_dtype(narrow.dtype))
                self._undoings.append(functools.partial(_narrow, tensor, narrow))

    def _write(self, variable: Variable, changed: Callable[[Any], Any], is_seen: bool) -> None:
        with contextlib.suppress(Exception), numpy.errstate(all="ignore"):  # read-only, or expanded
            elements = variable.leaf.elements()
            variable.leaf.overwrite_all(numpy.array(changed(elements), elements.dtype), is_seen)
            self._undoings.append(functools.partial(variable.leaf.overwrite_all, elements, is_seen))


def _narrow(tensor: Any, narrow: Any) -> None:
    tensor.data = narrow
    if tensor.is_leaf and tensor.grad is not None:
        tensor.grad.data = tensor.grad.data.to(narrow.dtype)


def _other_values(variable: Variable, elements: Any) -> Any:
    """Sorted ones may be offsets or boundaries, and keep their order."""
    rows = elements.reshape(-1, variable.leaf.shape[-1])
    is_sorted = rows.shape[1] > 1 and any(order(rows[:, 1:], rows[:, :-1]).all() for order in _ORDERS)
    if is_floating(variable):
        return (elements if is_sorted else elements[::-1]) * _FACTOR
    # The columns of a table of indices can have ranges of their own.
    longest = int(numpy.argmax(variable.leaf.shape))
    return elements if is_sorted else numpy.flip(elements.reshape(variable.leaf.shape), longest).reshape(-1)


def _jittered(variable: Variable, steps: float, elements: Any) -> Any:
    """By a smooth function of each value, so that ties and order stay. A whole number may be a count, and stays too."""
    leaf = variable.leaf
    epsilon = (torch.finfo if isinstance(leaf.array, torch.Tensor) else numpy.finfo)(leaf.array.dtype).eps
    if epsilon > 1e-5:
        steps = math.copysign(min(abs(steps), _MOST_STEPS_OF_A_SHORT_FLOAT), steps)
    moves = elements * (float(steps * epsilon) * numpy.cos(5 * numpy.log(numpy.abs(elements)) + steps))
    return numpy.where((elements == numpy.round(elements)) | ~numpy.isfinite(moves), elements, elements + moves)
