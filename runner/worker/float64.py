"""A statement's rounding error: how far its value is from that of the same calls in float64."""

from __future__ import annotations

import collections
import hashlib
import itertools
from typing import Any, Callable

import numpy
import torch

from .bands import bands_of, note_largest
from .outputs import MAX_LEAVES, Leaf, leaves
from .statement import Statement
from .variables import Variables

_WIDE = ("float64", "complex128")
# Among so many different values, not all are near the truth by luck.
_MANY_VALUES = 16


def rounding_errors(statement: Statement, value_of_a_call: Callable[[], Any]) -> dict[str, Any]:
    """Only for a statement that changes no input."""
    try:
        with _in_float64():
            exact = value_of_a_call()
    except Exception:  # an operator may lack float64
        exact = None
    # Last, so that the names which the statement assigns keep their dtypes.
    plain = value_of_a_call()
    references = {leaf.path: leaf for leaf in itertools.islice(leaves(exact, "output"), MAX_LEAVES)}
    pairs = ((leaf, references.get(leaf.path)) for leaf in itertools.islice(leaves(plain, "output"), MAX_LEAVES))
    errors = [_error_of(leaf, wide) for leaf, wide in pairs if wide and _is_rounded_from(leaf, wide)]
    return {"errors": errors, "inputs": _digest_of_inputs(statement)}


def _in_float64() -> Any:
    """Each tensor is widened on its way into a call, so the case's own stay as they are."""
    # With the narrow tensor, so that its id is not given to another.
    widened: dict[int, tuple[Any, Any]] = {}
    casts = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)

    def widen(value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return torch.complex128 if value.is_complex else torch.float64 if value.is_floating_point else value
        if isinstance(value, torch.Tensor) and widen(value.dtype) != value.dtype:
            if id(value) not in widened:
                widened[id(value)] = value, value.to(widen(value.dtype))
            return widened[id(value)][1]
        return type(value)(map(widen, value)) if type(value) in (list, tuple) else value

    class Widening(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            function = torch.Tensor.double if function in casts else function
            return widen(function(*widen(tuple(args)), **{name: widen(v) for name, v in (kwargs or {}).items()}))

    return Widening()


def _dtype_of(leaf: Leaf) -> str:
    """A Python float has mostly come from `item()` of a float32."""
    name = "" if leaf.array is None else str(leaf.array.dtype).replace("torch.", "")
    return "float32" if leaf.kind in ("number", "list") and name == "float64" else name


def _is_rounded_from(leaf: Leaf, wide: Leaf) -> bool:
    is_narrow = ("float" in _dtype_of(leaf) or "complex" in _dtype_of(leaf)) and _dtype_of(leaf) not in _WIDE
    return is_narrow and leaf.shape == wide.shape and wide.array is not None and str(wide.array.dtype).endswith(_WIDE)


def _error_of(leaf: Leaf, wide: Leaf) -> dict[str, Any]:
    """Over the values that are finite in both. The check of outputs sees to the others."""
    by_band: dict[int, float] = {}
    counts: collections.Counter[int] = collections.Counter()
    different: set[Any] = set()
    magnitude = 0.0
    for index in range(leaf.piece_count):
        own, exact = leaf.piece(index), wide.piece(index)
        finite = numpy.isfinite(own) & numpy.isfinite(exact)
        own, exact = own[finite], exact[finite]
        note_largest(by_band, bands := bands_of(exact), numpy.abs(own - exact))
        magnitude = max(magnitude, float(numpy.abs(exact).max(initial=0)))
        counts.update(dict(zip(*(side.tolist() for side in numpy.unique(bands, return_counts=True)))))
        for part in (exact[:_MANY_VALUES], exact):  # the first few are mostly enough
            if len(different) < _MANY_VALUES:
                different.update(numpy.unique(part)[:_MANY_VALUES].tolist())
    return {
        "path": leaf.path,
        "error": max(by_band.values(), default=0.0),
        "magnitude": magnitude,
        "epsilon": torch.finfo(getattr(torch, _dtype_of(leaf))).eps,
        "values": len(different),
        "bands": [(band, counts[band], error) for band, error in sorted(by_band.items())],
    }


def _digest_of_inputs(statement: Statement) -> str:
    found = Variables(statement)
    digests = sorted(own.description["digest"] for own in found.arrays.values() if own.name in found.reachable)
    return hashlib.sha256(repr(digests).encode()).hexdigest()[:32]
