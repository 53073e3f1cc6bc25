"""Measuring the base's own error in the parts that are in doubt, and explaining by it what can be."""

import contextlib
from collections.abc import Iterable, Iterator

from runner.environments.replies import Leaf
from runner.measure.checks.comparing import Mismatch, gap_of
from runner.measure.checks.envelope import NARROW, Envelope
from runner.measure.checks.outcome import accuracy_of, take_in_float64
from runner.measure.checks.reruns import Reruns
from runner.measure.checks.results import FIRST, Result, ResultReader, Step
from runner.measure.checks.values import Gap, precision_of, tolerance_for
from runner.measure.processes.pool import CellFailure
from runner.model.records import Accuracy

# By how many steps of their dtype the inputs are moved. The large ones show where a result can jump.
_JITTERS = (1, -64, -1, 16, 4)
# After two of them, a head is given up that is this many times as far off as the base, and by this share of the values.
_JITTERS_FOR_ALL, _HOPELESS_FACTOR, _HOPELESS_SHARE = 2, 1e4, 0.1
_FACTOR_OF_NEARER, _SHARE_THAT_LASTS, _SHARE_OF_STABLE_CALLS = 10, 0.5, 0.1

_Part = tuple[Step, Leaf]


class OwnError:
    """`head` is the head's first result, and `rounded` has the parts of it whose accuracy is wanted."""

    def __init__(self, reader: ResultReader, reruns: Reruns, head: Result, rounded: list[Leaf]) -> None:
        self._reader, self._reruns, self._head, self._rounded = reader, reruns, head, rounded
        self._envelopes: dict[tuple[Step, str], Envelope] = {}
        # The parts that the base does not repeat, and those of them that move by more than rounding.
        self._restless: set[tuple[Step, str]] = set()
        self._random: set[tuple[Step, str]] = set()
        # Those in which the sides are as far apart in float64.
        self._lasting: set[tuple[Step, str]] = set()
        self._wide: Result | None = None

    def unexplained(self, suspects: list[Mismatch], in_float64: bool, seeds: tuple[int, int]) -> list[Mismatch]:
        """`seeds` are for the plain repeat, which draws otherwise wherever the sides did."""
        with contextlib.suppress(CellFailure):  # an excuse that cannot be shown is none
            if in_float64 and (suspects or self._rounded):
                self._run_in_float64([*_parts_of(suspects), *((FIRST, leaf) for leaf in self._rounded)])
            if parts := _parts_of(self._left(suspects)):
                self._repeat(parts, seeds)
            for number, steps in enumerate(_JITTERS):
                if not (parts := self._open_parts(self._left(suspects), number)):
                    break
                for step, leaf, gap in self._gaps(self._reruns.jittered(self._last_of(parts), steps), parts):
                    self._envelope(step, leaf).scatter += [(steps, gap)] if gap else []
            if in_float64:
                self._find_the_lasting(suspects)
        return self._left(suspects)

    def is_the_head_nearer(self, suspects: list[Mismatch]) -> bool:
        """To the truth, in the first of these parts."""
        leaf = next((own.leaf for own in suspects if own.step == FIRST), None)
        exact = leaf and self._envelope(FIRST, leaf).exact
        if not (leaf and exact and self._wide):
            return False
        gap = gap_of(self._reader, self._wide, self._head, leaf.path, None, self._reruns.stride)
        return gap is not None and not gap.odd and _FACTOR_OF_NEARER * gap.largest < exact.largest

    def accuracy(self) -> Accuracy | None:
        parts = [(leaf, self._envelope(FIRST, leaf)) for leaf in self._rounded]
        with contextlib.suppress(CellFailure):
            if self._wide:
                return accuracy_of(self._reader, self._head, self._wide, self._reruns.stride, parts)
        return None

    def is_random(self, mismatch: Mismatch) -> bool:
        return (mismatch.step, mismatch.path) in self._random

    def is_restless(self, mismatch: Mismatch) -> bool:
        return (mismatch.step, mismatch.path) in self._restless

    def is_noise(self, mismatch: Mismatch) -> bool:
        return mismatch.leaf is not None and self._envelope(mismatch.step, mismatch.leaf).is_noise

    def _run_in_float64(self, parts: list[_Part]) -> None:
        for result in self._reruns.in_float64(self._last_of(parts)):
            reference = self._reruns.reference[result.step]
            for leaf in {leaf.path: leaf for step, leaf in parts if step == result.step}.values():
                envelope = self._envelope(result.step, leaf)
                take_in_float64(self._reader, reference, result, leaf, envelope, self._reruns.stride)
            self._wide = self._wide or result

    def _find_the_lasting(self, suspects: list[Mismatch]) -> None:
        """Rounding adds up over many steps, and can then cover a fault. But only a fault remains in float64."""
        if self._left(suspects) or self._head.cell.variant != self._reruns.base.variant:
            return
        drifting = [own for own in suspects if own.step != FIRST and self._is_stable(own)]
        if not drifting:
            return
        last = self._last_of(_parts_of(drifting))
        sides = self._reruns.in_float64(last), self._reruns.in_float64(last, self._head.cell)
        for base, head in zip(*sides, strict=False):
            for own in (own for own in drifting if own.step == base.step):
                gap = gap_of(self._reader, base, head, own.path, None, self._reruns.stride)
                if gap and own.gap and gap.largest > _SHARE_THAT_LASTS * own.gap.largest:
                    self._lasting.add((own.step, own.path))

    def _is_stable(self, suspect: Mismatch) -> bool:
        """Otherwise the calls may blow up even the rounding of float64."""
        exact = suspect.leaf and precision_of(suspect.leaf).rtol and self._envelope(suspect.step, suspect.leaf).exact
        return isinstance(exact, Gap) and exact.share < _SHARE_OF_STABLE_CALLS

    def _repeat(self, parts: list[_Part], seeds: tuple[int, int]) -> None:
        results = self._reruns.rerun(self._reruns.base, self._last_of(parts), *seeds)
        for step, leaf, gap in self._gaps(results, parts):
            self._restless.add((step, leaf.path))
            if gap and not gap.odd and gap.share <= NARROW and precision_of(leaf).rtol:
                self._envelope(step, leaf).scatter.append((1, gap))
            else:
                self._random.add((step, leaf.path))

    def _gaps(self, results: Iterable[Result], parts: list[_Part]) -> Iterator[tuple[Step, Leaf, Gap | None]]:
        """Of the parts that have not come out bit for bit as before."""
        for result in results:
            reference = self._reruns.reference[result.step]
            for leaf in (leaf for step, leaf in parts if step == result.step):
                again = result.leaves.get(leaf.path)
                if not (again and again.digest == leaf.digest):
                    gap = gap_of(self._reader, reference, result, leaf.path, None, self._reruns.stride)
                    yield result.step, leaf, gap

    def _open_parts(self, suspects: list[Mismatch], jitters_so_far: int) -> list[_Part]:
        """Those that one more run might explain. Without a suspect, that goes for a loss of accuracy too."""
        if not suspects:
            accuracy = self.accuracy()
            return [(FIRST, leaf) for leaf in self._rounded if accuracy and accuracy.is_much_worse]
        return _parts_of(own for own in suspects if self._has_hope(own, jitters_so_far))

    def _has_hope(self, suspect: Mismatch, jitters_so_far: int) -> bool:
        if self.is_random(suspect) or not (suspect.gap and suspect.leaf) or suspect.gap.odd:
            return False
        shares = (_HOPELESS_FACTOR * gap.share for _, gap in self._envelope(suspect.step, suspect.leaf).scatter)
        return jitters_so_far < _JITTERS_FOR_ALL or suspect.gap.share <= max([_HOPELESS_SHARE, *shares])

    def _left(self, suspects: list[Mismatch]) -> list[Mismatch]:
        return [suspect for suspect in suspects if not self._explains(suspect)]

    def _explains(self, suspect: Mismatch) -> bool:
        if suspect.is_incidental and self.is_restless(suspect):
            return True
        is_lasting = (suspect.step, suspect.path) in self._lasting
        if not (suspect.gap and suspect.leaf) or self.is_random(suspect) or is_lasting:
            return False
        envelope = self._envelope(suspect.step, suspect.leaf)
        is_bound = suspect.step == FIRST and tolerance_for(suspect.leaf, self._reader.case.matrix.tolerance).given
        return envelope.covers(suspect.gap) and (envelope.is_noise or not is_bound)

    def _envelope(self, step: Step, leaf: Leaf) -> Envelope:
        return self._envelopes.setdefault((step, leaf.path), Envelope(precision_of(leaf)))

    def _last_of(self, parts: list[_Part]) -> Step:
        return max((step for step, _ in parts), key=list(self._reruns.reference).index)


def _parts_of(mismatches: Iterable[Mismatch]) -> list[_Part]:
    return [(mismatch.step, mismatch.leaf) for mismatch in mismatches if mismatch.leaf]
