"""Comparing two outputs, piece by piece, so that memory stays bounded however large they are."""

import base64
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy

from runner.environments.replies import Leaf, Leaves, Piece
from runner.model.records import Outputs
from runner.worker.bands import bands_of, note_largest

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
NO_VALUE = "the statement has no value and changes no tensor; `output` can name a value"
_MOST_PIECES = 1 << 20

# Gives one piece of one leaf.
PieceReader = Callable[[int, int], Piece]


class Mismatch(NamedTuple):
    """Of one part of two results."""

    path: str
    note: str
    # The largest error, where only values differ. None for a difference that chance cannot explain.
    error: float | None = None
    wrong_values: int = 1
    # Of the values that are out of tolerance: the largest error in each band of the base's magnitudes.
    by_band: Mapping[int, float] = {}


class Difference(NamedTuple):
    mismatches: tuple[Mismatch, ...] = ()
    # Why a part could not be compared.
    obstacle: str = ""
    max_error: float | None = None
    # The largest error of each part that has any, also within the tolerance.
    errors: tuple[tuple[str, float], ...] = ()

    @property
    def result(self) -> Outputs:
        return "differ" if self.mismatches else "unchecked" if self.obstacle else "match"

    @property
    def note(self) -> str:
        notes = [("" if path == "output" else f"{path}: ") + note for path, note, *_ in self.mismatches[:3]]
        more = [f"and {len(self.mismatches) - 3} more parts"] * (len(self.mismatches) > 3)
        return "; ".join([*notes, *more]) or self.obstacle


def compare_outputs(
    base: Leaves, head: Leaves, readers: tuple[PieceReader, PieceReader], tolerance: dict[str, dict[str, float]]
) -> Difference:
    if base.unreadable and head.unreadable:
        return Difference(obstacle=f"the output cannot be read: {base.unreadable}")
    if unreadable := base.unreadable or head.unreadable:
        return Difference((Mismatch("output", f"only one side's output can be read; of the other, {unreadable}"),))
    if not base.leaves and not head.leaves:
        return Difference(obstacle=NO_VALUE)
    paths = [[leaf.path for leaf in side.leaves] for side in (base, head)]
    if paths[0] != paths[1]:
        odd = min(set(paths[0]) ^ set(paths[1]), default="this order")
        return Difference((Mismatch("output", f"the structure differs: only one side has {odd}"),))
    mismatches, errors = [], dict[str, float]()
    for position, (one, other) in enumerate(zip(base.leaves, head.leaves, strict=True)):
        problems, error, wrong = _form_differences(one, other), math.inf, 1
        is_in_form, by_band = bool(problems), dict[int, float]()
        if one.digest != other.digest and one.kind == other.kind == "value":
            problems.append(f"{one.text} against {other.text}")
        elif one.digest != other.digest and one.shape == other.shape and one.pieces and other.pieces:
            wrong, error, is_as_finite = _compare_values(position, one, readers, _bounds(one, tolerance), by_band)
            errors[one.path], is_in_form = error, is_in_form or not is_as_finite
            if wrong:
                size = "NaN or infinity on one side" if math.isinf(error) else f"largest error {error:.4g}"
                problems.insert(0, f"{size}, in {wrong:,} of {math.prod(one.shape):,} values")
        if problems:
            mismatches.append(Mismatch(one.path, "; ".join(problems), None if is_in_form else error, wrong, by_band))
    opaque = next((leaf for leaf in base.leaves if leaf.kind == "opaque"), None)
    obstacle = f"{opaque.path} is of a type that cannot be compared: {opaque.text}" if opaque else ""
    largest = max(errors.values(), default=0.0)
    is_known = math.isfinite(largest) and (mismatches or not opaque)
    return Difference(tuple(mismatches), obstacle, largest if is_known else None, tuple(errors.items()))


def _form_differences(one: Leaf, other: Leaf) -> list[str]:
    kinds = [leaf.text if leaf.kind == "opaque" and leaf.text else leaf.kind for leaf in (one, other)]
    if kinds[0] != kinds[1]:
        return [f"type {kinds[0]} against {kinds[1]}"]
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
    position: int,
    leaf: Leaf,
    readers: tuple[PieceReader, PieceReader],
    bounds: tuple[float, float],
    by_band: dict[int, float],
) -> tuple[int, float, bool]:
    """How many values are out of tolerance, the largest error of any, and whether both sides are as finite.

    It fills in `by_band`.
    """
    wrong, largest = 0, 0.0
    # Whether each side has a NaN, an infinity, and a finite value. Chance can move those, but not make or remove them.
    has = numpy.zeros((2, 3), bool)
    for piece in range(min(leaf.pieces, _MOST_PIECES)):
        one, other = (elements_of(read(position, piece)) for read in readers)
        if one.shape != other.shape or not one.size:
            return math.prod(leaf.shape), math.inf, False
        has |= [[test(side).any() for test in (numpy.isnan, numpy.isinf, numpy.isfinite)] for side in (one, other)]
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
            is_wrong = numpy.isinf(errors) | (errors > allowed)
            wrong += int(numpy.count_nonzero(is_wrong))
            note_largest(by_band, bands_of(one[is_wrong].astype(wide)), errors[is_wrong])
        largest = max(largest, float(errors.max()))
    return wrong, largest, bool((has[0] == has[1]).all())


def elements_of(piece: Piece) -> Any:
    data, dtype = base64.b64decode(piece.data), numpy.dtype(piece.dtype)
    return numpy.frombuffer(data, dtype, count=len(data) // dtype.itemsize)
