"""How far apart the values of two leaves are. They come in pieces, so memory stays bounded however large they are."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy

from runner.environments.replies import Leaf


class Precision(NamedTuple):
    # Looser than torch.testing's for the short types: another build may sum in another order.
    rtol: float = 0
    # As a share of the values' usual size.
    atol: float = 0
    # The step from 1 to the next value.
    epsilon: float = 0


_PRECISIONS = {
    **dict.fromkeys(("float64", "complex128"), Precision(1e-9, 1e-11, 2**-52)),
    **dict.fromkeys(("float32", "complex64"), Precision(1e-4, 1e-5, 2**-23)),
    **dict.fromkeys(("float16", "complex32"), Precision(4e-3, 1e-4, 2**-10)),
    "bfloat16": Precision(3e-2, 1e-3, 2**-7),
    "float8": Precision(0.13, 1e-2, 2**-3),
}
# Values are put in bands by their magnitude, so that the rounding of large ones excuses no error in small ones.
_BITS_IN_A_BAND, _LOWEST_BAND, _BANDS = 2, -540, 1060
# Among so many different values, not all are near the truth by luck.
MANY_VALUES = 16
_VALUES_FOR_THE_USUAL_SIZE = 4096


class Tolerance(NamedTuple):
    precision: Precision
    # The user's own. Their `atol` is absolute.
    given: Mapping[str, float] = {}


def precision_of(leaf: Leaf) -> Precision:
    # A Python float has 64 bits, but has mostly come from `item()` of a float32.
    is_pythons = leaf.kind in ("number", "list") and leaf.dtype in _PRECISIONS
    return _PRECISIONS.get("float32" if is_pythons else _dtype_of(leaf), Precision())


def tolerance_for(leaf: Leaf, given: Mapping[str, Mapping[str, float]]) -> Tolerance:
    return Tolerance(precision_of(leaf), {**given.get("*", {}), **given.get(_dtype_of(leaf), {})})


def _dtype_of(leaf: Leaf) -> str:
    return "float8" if leaf.dtype.startswith("float8") else leaf.dtype


class Pieces(NamedTuple):
    """The same elements of each."""

    base: Any
    other: Any
    # Of a tensor that the statement has changed: as each side's setup left it.
    base_start: Any = None
    other_start: Any = None


@dataclass
class Gap:
    """Apart from `largest`, the errors are only those that are out of tolerance."""

    values: int = 0
    wrong: int = 0
    largest: float = 0
    total: float = 0
    # The sum of the base's sizes, which for a changed tensor are those of its steps. Then its largest value.
    signal: float = 0
    magnitude: float = 0
    # For each band of the base's magnitudes: how many values it has, and their largest error.
    counts: Any = field(default_factory=lambda: numpy.zeros(_BANDS, int))
    errors: Any = field(default_factory=lambda: numpy.zeros(_BANDS))
    different: set[complex] = field(default_factory=set)
    # Places where a NaN or an infinity is on one side only.
    odd: int = 0
    # Whether each side has a NaN, an infinity, and a finite value. Chance can move those, but not make or remove them.
    kinds: Any = field(default_factory=lambda: numpy.zeros((2, 3), bool))

    @property
    def is_as_finite(self) -> bool:
        return bool((self.kinds[0] == self.kinds[1]).all())

    @property
    def share(self) -> float:
        """The errors as a share of the sizes."""
        return self.total / self.signal if self.signal else math.inf if self.total else 0


def tops_of_bands() -> Any:
    return numpy.ldexp(1.0, numpy.minimum((numpy.arange(_BANDS) + _LOWEST_BAND + 1) * _BITS_IN_A_BAND, 1000))


def gap_between(all_pieces: Iterable[Pieces], tolerance: Tolerance | None, only_finite: bool = False) -> Gap:
    """Without a tolerance every error counts. `only_finite` passes over the places where the base is not finite."""
    gap = Gap()
    with numpy.errstate(all="ignore"):
        for pieces in all_pieces:
            _take_in(gap, pieces, tolerance, only_finite)
    return gap


def _take_in(gap: Gap, pieces: Pieces, tolerance: Tolerance | None, only_finite: bool) -> None:
    base, other = pieces.base, pieces.other
    gap.values += base.size
    if base.shape != other.shape:
        gap.odd += max(base.size, other.size)
        return
    is_finite = numpy.isfinite(base) & numpy.isfinite(other)
    if not is_finite.all():
        is_odd = ~is_finite & (base != other) & ~(numpy.isnan(base) & numpy.isnan(other))
        gap.odd += int(numpy.count_nonzero(is_odd & numpy.isfinite(base) if only_finite else is_odd))
        gap.kinds |= [[test(own).any() for test in (numpy.isnan, numpy.isinf, numpy.isfinite)] for own in (base, other)]
        pieces = Pieces(*(own if own is None else own[is_finite] for own in pieces))
    if pieces.base.size:
        gap.kinds[:, 2] = True
        _take_in_finite(gap, pieces, tolerance)


def _take_in_finite(gap: Gap, pieces: Pieces, tolerance: Tolerance | None) -> None:
    wide = numpy.result_type(pieces.base, pieces.other, numpy.float64)
    base, other, base_start, other_start = Pieces(*(own if own is None else own.astype(wide) for own in pieces))
    magnitudes, errors = numpy.abs(base), numpy.abs(base - other)
    if pieces.base.dtype.kind in "iu" and pieces.other.dtype.kind in "iu":
        errors = numpy.maximum(errors, pieces.base != pieces.other)  # float64 cannot tell large neighbours apart
    # The smaller one holds both for a step that is added and for a buffer that is overwritten.
    sizes = magnitudes if base_start is None else numpy.fmin(magnitudes, numpy.abs(base - base_start))
    if base_start is not None and other_start is not None:
        errors = numpy.fmin(errors, numpy.abs((base - base_start) - (other - other_start)))
    gap.signal += float(sizes.sum())
    gap.magnitude, gap.largest = max(gap.magnitude, float(magnitudes.max())), max(gap.largest, float(errors.max()))
    is_wrong = errors > (_allowed(tolerance, magnitudes, sizes) if tolerance else 0)
    gap.wrong += int(numpy.count_nonzero(is_wrong))
    gap.total += float(errors[is_wrong].sum())
    if tolerance:
        numpy.maximum.at(gap.errors, _bands_of(magnitudes[is_wrong]), errors[is_wrong])
        return
    numpy.maximum.at(gap.errors, bands := _bands_of(magnitudes), errors)
    gap.counts += numpy.bincount(bands, minlength=_BANDS)
    for part in (base[: 4 * MANY_VALUES], base):  # the first few are mostly enough
        if len(gap.different) < MANY_VALUES:
            gap.different.update(numpy.unique(part)[:MANY_VALUES].tolist())


def _allowed(tolerance: Tolerance, magnitudes: Any, sizes: Any) -> Any:
    precision, given = tolerance
    absolute = given.get("atol", precision.atol * _usual_size(sizes))
    if given:
        return absolute + given.get("rtol", precision.rtol) * magnitudes
    # Adding a step rounds it to the precision of the sum.
    return absolute + numpy.maximum(precision.rtol * sizes, precision.epsilon * magnitudes)


def _usual_size(sizes: Any) -> float:
    """The median of the different sizes, which neither a few huge values move, nor a mask's fill in most places."""
    between = sizes[(sizes > 0) & (sizes < sizes.max())]
    if not between.size:
        return float(sizes.max())
    different = numpy.unique(between[:: between.size // _VALUES_FOR_THE_USUAL_SIZE | 1])
    return float(different[(different.size - 1) // 2])


def _bands_of(magnitudes: Any) -> Any:
    bands = numpy.frexp(magnitudes)[1] // _BITS_IN_A_BAND - _LOWEST_BAND
    return numpy.where(magnitudes > 0, bands, 0)
