"""Comparing two outputs, piece by piece, so that memory stays bounded however large they are."""

import base64
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from runner.environments.replies import FirstOutput, Leaf, Piece
from runner.model.records import Outputs

# (rtol, atol). Looser than torch.testing's for the short types: another build may sum in another order.
DEFAULT_TOLERANCE = {
    "float64": (1e-7, 1e-9),
    "float32": (1e-4, 1e-5),
    "float16": (4e-3, 1e-4),
    "bfloat16": (3e-2, 1e-3),
    "float8": (0.13, 1e-2),
    "complex128": (1e-7, 1e-9),
    "complex64": (1e-4, 1e-5),
    "complex32": (4e-3, 1e-4),
}
_MOST_PIECES = 1 << 20

# Gives one piece of one leaf.
PieceReader = Callable[[int, int], Piece]


class Difference(NamedTuple):
    result: Outputs
    note: str = ""
    max_error: float | None = None


def compare_outputs(
    base: FirstOutput,
    head: FirstOutput,
    readers: tuple[PieceReader, PieceReader],
    tolerance: dict[str, dict[str, float]],
) -> Difference:
    if unreadable := base.unreadable or head.unreadable:
        return Difference("unchecked", f"the output cannot be read: {unreadable}")
    if not base.leaves and not head.leaves:
        return Difference("unchecked", "the statement has no value; `output` can name one")
    paths = [[leaf.path for leaf in side.leaves] for side in (base, head)]
    if paths[0] != paths[1]:
        odd = sorted(set(paths[0]) ^ set(paths[1]))
        return Difference("differ", f"the structure differs: only one side has {odd[0] if odd else 'this order'}")
    notes, largest = [], 0.0
    for position, (one, other) in enumerate(zip(base.leaves, head.leaves, strict=True)):
        problems = _form_differences(one, other)
        if one.digest != other.digest and one.shape == other.shape and one.pieces and other.pieces:
            wrong, error = _compare_values(position, one, readers, _bounds(one, tolerance))
            largest = max(largest, error)
            if wrong:
                size = "NaN or infinity on one side" if math.isinf(error) else f"largest error {error:.4g}"
                problems.insert(0, f"{size}, in {wrong:,} of {math.prod(one.shape):,} values")
        if problems:
            notes.append(("" if one.path == "output" else f"{one.path}: ") + "; ".join(problems))
    max_error = largest if math.isfinite(largest) else None
    if notes:
        more = f"; and {len(notes) - 3} more parts" if len(notes) > 3 else ""
        return Difference("differ", "; ".join(notes[:3]) + more, max_error)
    if opaque := next((leaf for leaf in base.leaves if leaf.kind == "opaque"), None):
        return Difference("unchecked", f"{opaque.path} is of a type that cannot be compared: {opaque.text}")
    return Difference("match", max_error=max_error)


def _form_differences(one: Leaf, other: Leaf) -> list[str]:
    if one.kind != other.kind:
        return [f"type {one.kind} against {other.kind}"]
    if one.kind == "value" and one.digest != other.digest:
        return [f"{one.text} against {other.text}"]
    names = ("shape", "dtype", "memory format")
    aspects = zip(names, *((leaf.shape, leaf.dtype, leaf.layout) for leaf in (one, other)), strict=True)
    return [f"{name} {first} against {second}" for name, first, second in aspects if first != second]


def _bounds(leaf: Leaf, tolerance: dict[str, dict[str, float]]) -> tuple[float, float]:
    dtype = "float8" if leaf.dtype.startswith("float8") else leaf.dtype
    # A Python float has 64 bits, but has mostly come from `item()` of a float32.
    default_as = "float32" if leaf.kind in ("number", "list") and dtype in DEFAULT_TOLERANCE else dtype
    rtol, atol = DEFAULT_TOLERANCE.get(default_as, (0.0, 0.0))
    chosen = {**tolerance.get("*", {}), **tolerance.get(dtype, {})}
    return chosen.get("rtol", rtol), chosen.get("atol", atol)


def _compare_values(
    position: int, leaf: Leaf, readers: tuple[PieceReader, PieceReader], bounds: tuple[float, float]
) -> tuple[int, float]:
    """How many values are out of tolerance, and the largest error of any."""
    wrong, largest = 0, 0.0
    for piece in range(min(leaf.pieces, _MOST_PIECES)):
        one, other = (_elements(read(position, piece)) for read in readers)
        if one.shape != other.shape or not one.size:
            return math.prod(leaf.shape), math.inf
        unequal = (one != other) & ~(numpy.isnan(one) & numpy.isnan(other))
        if not unequal.any():
            continue
        one, other = one[unequal], other[unequal]
        with numpy.errstate(all="ignore"):
            wide = numpy.result_type(one, other, numpy.float64)
            errors = numpy.nan_to_num(numpy.abs(one.astype(wide) - other.astype(wide)), nan=math.inf, posinf=math.inf)
            if one.dtype.kind in "iu" and other.dtype.kind in "iu":
                errors = numpy.maximum(errors, 1)  # float64 cannot tell large neighbours apart
            allowed = bounds[1] + bounds[0] * numpy.abs(one.astype(wide))
            wrong += int(numpy.count_nonzero(numpy.isinf(errors) | (errors > allowed)))
        largest = max(largest, float(errors.max()))
    return wrong, largest


def _elements(piece: Piece) -> Any:
    data, dtype = base64.b64decode(piece.data), numpy.dtype(piece.dtype)
    return numpy.frombuffer(data, dtype, count=len(data) // dtype.itemsize)
