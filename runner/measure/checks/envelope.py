"""The base's own error in one part of a result: how far it is from itself when nothing that matters has changed."""

from dataclasses import dataclass, field
from typing import Any

import numpy

from runner.measure.checks.values import MANY_VALUES, Gap, Precision, tops_of_bands
from runner.model.records import Accuracy

# The head may be this many times as far off as the base. A lone value can be near the truth by luck.
_FACTOR, _FACTOR_FOR_ONE_VALUE, _VALUES_TO_GO_BY = 10, 200, 8
# As shares of the values' sizes. An error past the first leaves no result, and one under the second is no randomness.
_NOISE, NARROW = 0.5, 0.01
# The larger the base's error, the smaller the factor, so that a result of zeros is never within it.
_LEAST_FACTOR, _SHARE_FOR_THE_WHOLE_FACTOR, _LARGEST_SHARE = 3, 0.1, 0.7
# An error of so many steps of the dtype is never a finding.
_LEAST_STEPS = 5
_FACTOR_OF_SCATTER, _RARE_SHARE = 2, 1e-4
_SHORT_EPSILON, _STEPS_OF_A_BIAS = 1e-5, 1.5
# An output that moves this much more than its inputs has jumped, as a ReLU's gradient does.
_FACTOR_OF_A_JUMP = 30
_FACTOR_IN_A_BAND = 1000


@dataclass
class Envelope:
    precision: Precision
    # Against the same calls in float64.
    exact: Gap | None = None
    # Against repeats, each with the steps by which its inputs were moved.
    scatter: list[tuple[float, Gap]] = field(default_factory=list)

    @property
    def is_noise(self) -> bool:
        """Whether the part is nothing but rounding error, such as the gradient of a bias before a norm."""
        gaps = self._gaps()
        return max((gap.share for gap in gaps), default=0) >= _NOISE

    def covers(self, gap: Gap) -> bool:
        if gap.odd or not (gaps := self._gaps()):
            return False
        if self.exact and not self.precision.rtol:
            return self._covers_integers(gap, self.exact)
        factor = _factor_for(sum(len(own.different) for own in gaps))
        own = max(own.total / max(own.values, 1) for own in gaps)
        allowed = factor * own
        if not self.is_noise and factor == _FACTOR:
            size = gap.signal / max(gap.values, 1)
            allowed = min(allowed, max(_LEAST_FACTOR * own, _SHARE_FOR_THE_WHOLE_FACTOR * size), _LARGEST_SHARE * size)
        by_band = numpy.maximum(factor * _pooled(gaps), _LEAST_STEPS * self.precision.epsilon * tops_of_bands())
        if self.scatter:  # a sum's error follows the size of its terms, which moved inputs show
            by_band = numpy.maximum(by_band, _FACTOR_OF_SCATTER * _pooled([own for _, own in self.scatter]))
        return gap.total / max(gap.values, 1) <= allowed and bool((gap.errors <= by_band).all())

    def accuracy(self, head: Gap) -> Accuracy | None:
        """`head` is against the base's float64."""
        if not (base := self.exact) or base.share >= _NOISE:
            return None
        step = self.precision.epsilon * base.magnitude
        jumps = [
            gap.largest
            for steps, gap in self.scatter
            if gap.largest > _FACTOR_OF_A_JUMP * abs(steps) * max(base.largest, step)
        ]
        limit = max(_factor_for(len(base.different)) * max([base.largest, *jumps]), _LEAST_STEPS * step)
        # Five steps of a short float are several percent, and a bias of less than that shows in the average.
        is_short = self.precision.epsilon > _SHORT_EPSILON and len(base.different) >= MANY_VALUES
        is_biased = is_short and head.share > max(_FACTOR * base.share, _STEPS_OF_A_BIAS * self.precision.epsilon)
        is_much_worse = head.largest > limit or (is_biased and not jumps)
        overall = Accuracy(base_error=base.largest, head_error=head.largest, is_much_worse=is_much_worse)
        return overall if is_much_worse else self._loss_in_small_values(base, head) or overall

    def _loss_in_small_values(self, base: Gap, head: Gap) -> Accuracy | None:
        """As in the tail of a sigmoid, where the largest error says nothing."""
        epsilon = self.precision.epsilon
        own = numpy.maximum(_pooled([base, *(gap for _, gap in self.scatter)]), epsilon * tops_of_bands())
        bands = numpy.flatnonzero(head.errors > numpy.maximum(_FACTOR_IN_A_BAND * own, epsilon**2 * base.magnitude))
        if not bands.size or len(base.different) < MANY_VALUES:
            return None
        return Accuracy(base_error=_pooled([base])[bands[0]], head_error=head.errors[bands[0]], is_much_worse=True)

    def _covers_integers(self, gap: Gap, exact: Gap) -> bool:
        """By their number, since an index that rounding has tipped over can be off by anything."""
        scatter = (own.wrong for _, own in self.scatter if exact.wrong or own.wrong <= _RARE_SHARE * own.values)
        share = max([exact.wrong, *scatter]) / max(exact.values, 1)
        return gap.wrong / max(gap.values, 1) <= min(_FACTOR * share, _SHARE_FOR_THE_WHOLE_FACTOR)

    def _gaps(self) -> list[Gap]:
        """Those that count."""
        scatter = [gap for _, gap in self.scatter]
        if not self.exact:
            return scatter
        if self.exact.share >= _NOISE:  # unless moved inputs do the same, float64 has computed something else
            return [*scatter, self.exact] if any(gap.share >= _NOISE / _FACTOR for gap in scatter) else scatter
        # The last bit of a short float is no small change.
        is_coarse = self.precision.epsilon > _SHORT_EPSILON and len(self.exact.different) > 1
        return [
            self.exact,
            *(gap for gap in scatter if not is_coarse or gap.share <= max(self.exact.share, _RARE_SHARE)),
        ]


def _factor_for(values: int) -> float:
    return float(max(_FACTOR, _FACTOR_FOR_ONE_VALUE ** (1 / max(values, 1))))


def _pooled(gaps: list[Gap]) -> Any:
    """For each band, the largest error in values of about its size or less, and in larger ones where those are few."""
    errors = numpy.maximum.accumulate(numpy.max([gap.errors for gap in gaps], axis=0))
    enough = numpy.searchsorted(numpy.cumsum(gaps[0].counts), _VALUES_TO_GO_BY)
    return errors[numpy.clip(numpy.maximum(numpy.arange(errors.size) + 1, enough), 0, errors.size - 1)]
