"""The differences between two results: in what their parts are, and in their values."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy

from runner.environments.replies import Leaf
from runner.measure.checks.results import FIRST, Result, ResultReader, Step
from runner.measure.checks.values import Gap, Pieces, Tolerance, gap_between, tolerance_for

NO_VALUE = "the statement has no value and changes nothing; end it in its result, or in a matrix name one with `output`"
_MISMATCHES_TO_NAME = 3
# Whatever works on the base's tensor then works on the head's too.
_HARMLESS_TRAITS = {"base": ["has gaps between its elements"], "head": []}


class Mismatch(NamedTuple):
    """Of one part of two results."""

    step: Step
    path: str
    note: str
    # Where only values differ. None for a difference that neither rounding nor chance can explain.
    gap: Gap | None = None
    # The base's.
    leaf: Leaf | None = None

    @property
    def is_text(self) -> bool:
        return self.leaf is not None and self.leaf.kind == "value"

    @property
    def is_incidental(self) -> bool:
        """A plain value beside the result, which may be a time."""
        return self.leaf is not None and self.leaf.is_optional and self.leaf.kind in ("number", "value", "list")


class Difference(NamedTuple):
    mismatches: tuple[Mismatch, ...] = ()
    # Why a part could not be compared.
    obstacle: str = ""
    # The base's parts that were compared, and those of them that are not equal bit for bit.
    compared: tuple[Leaf, ...] = ()
    unequal: tuple[Leaf, ...] = ()
    max_error: float = 0


def note_on(mismatches: Sequence[Mismatch]) -> str:
    """Of the earliest call that shows any."""
    own = [mismatch for mismatch in mismatches if mismatch.step == mismatches[0].step]
    notes = [f"{found.path}: " * (found.path != "output") + found.note for found in own[:_MISMATCHES_TO_NAME]]
    more = [f"and {len(own) - _MISMATCHES_TO_NAME} more parts"] * (len(own) > _MISMATCHES_TO_NAME)
    return f"on {own[0].step.name}, " * (own[0].step != FIRST) + "; ".join([*notes, *more])


def compare(reader: ResultReader, base: Result, head: Result, stride: int = 1) -> Difference:
    return _Comparer(reader, base, head, stride).compare()


def gap_of(
    reader: ResultReader, base: Result, other: Result, path: str, tolerance: Tolerance | None, stride: int
) -> Gap | None:
    """None if they have no such part of one shape."""
    sides = [(side.cell, side.leaves.get(path)) for side in (base, other)]
    leaf = sides[0][1]
    if not (leaf and all(own and own.pieces and own.shape == leaf.shape for _, own in sides)):
        return None
    for side in (base, other):
        start = side.starts.get(path)
        sides.append((side.cell, start if start and start.shape == leaf.shape and start.dtype == leaf.dtype else None))
    streams = [reader.pieces(cell, own, stride) if own else itertools.repeat(None) for cell, own in sides]
    pairs = itertools.zip_longest(*streams[:2], fillvalue=numpy.zeros(0))
    pieces = (Pieces(*pair, *starts) for pair, *starts in zip(pairs, *streams[2:], strict=False))
    # By a later call the base may have diverged, and what it then gives is no standard.
    return gap_between(pieces, tolerance, only_finite=base.step != FIRST)


class _Comparer:
    def __init__(self, reader: ResultReader, base: Result, head: Result, stride: int) -> None:
        self._reader, self._base, self._head, self._stride = reader, base, head, stride
        # One of two variants may well work in place, or return a view or a subclass, where the other does not.
        self._is_one_variant = base.cell.variant == head.cell.variant
        self._mismatches: list[Mismatch] = []
        self._max_error = 0.0

    def compare(self) -> Difference:
        base, head = self._base.content, self._head.content
        if head.error and not base.error:
            self._note("output", f"only the head fails, with {head.error}")
        elif bool(base.unreadable) != bool(head.unreadable):
            self._note(
                "output", f"only one side's output can be read; of the other, {base.unreadable or head.unreadable}"
            )
        if base.error or self._mismatches:
            return Difference(tuple(self._mismatches))
        outputs = list(self._outputs())
        pairs = [*outputs, *sorted(self._state(), key=lambda pair: not pair[0].is_parameter)]
        for one, other in pairs:
            self._compare_leaves(one, other)
        self._compare_modes()
        opaque = next((one for one, _ in outputs if one.kind == "opaque"), None)
        if base.unreadable:
            obstacle = f"the output cannot be read: {base.unreadable}"
        elif opaque:
            obstacle = f"{opaque.path} is of a type that cannot be compared: {opaque.text}"
        else:  # a counter that has gone up says nothing about the work
            obstacle = "" if outputs or any(one.kind not in ("number", "value") for one, _ in pairs) else NO_VALUE
        unequal = tuple(one for one, other in pairs if one.digest != other.digest)
        compared = tuple(one for one, _ in pairs)
        return Difference(tuple(self._mismatches), obstacle, compared, unequal, self._max_error)

    def _outputs(self) -> Iterator[tuple[Leaf, Leaf]]:
        base, head = ({leaf.path: leaf for leaf in side.content.leaves} for side in (self._base, self._head))
        odd = [path for path in base.keys() ^ head.keys() if not (base.get(path) or head[path]).is_optional]
        shared = [path for path in base if path in head]
        if odd or (not shared and (base or head)):
            self._note("output", f"the structure differs: only one side has {min(odd or [*base, *head])}")
        else:
            yield from ((base[path], head[path]) for path in shared)

    def _state(self) -> Iterator[tuple[Leaf, Leaf]]:
        states = self._base.state, self._head.state
        base, head = ({leaf.path: leaf for leaf in state.leaves} for state in states)
        for path, leaf in {**head, **base}.items():
            found = [side[path] for side in (base, head) if path in side]
            changes = sum(own.is_changed for own in found)
            if not changes or (leaf.is_by_product and not self._is_one_variant):
                continue
            if len(found) == 1:
                # One release keeps a count where another has a tensor.
                is_needed = not leaf.is_optional and math.prod(leaf.shape) > 1 and self._is_one_variant
                if is_needed and all(state.is_whole for state in states):
                    self._note(path, "only one side has it")
            elif found[0].is_optional != found[1].is_optional and max(math.prod(own.shape) for own in found) == 1:
                continue
            elif self._is_one_variant or leaf.is_parameter or (changes == 2 and not leaf.is_optional):
                yield base[path], head[path]

    def _compare_leaves(self, one: Leaf, other: Leaf) -> None:
        problems, gap = self._form_differences(one, other), None
        if one.digest != other.digest and one.kind == other.kind == "value":
            problems.append(f"{one.text} against {other.text}")
        if one.digest != other.digest and not problems and one.is_changed != other.is_changed:
            problems.append("only one side has updated it")  # a small step is within any tolerance
        is_in_form = bool(problems)
        if one.digest != other.digest:
            tolerance = tolerance_for(one, self._reader.case.matrix.tolerance)
            gap = gap_of(self._reader, self._base, self._head, one.path, tolerance, self._stride)
        if gap:
            self._max_error = max(self._max_error, math.inf if gap.odd else gap.largest)
            is_in_form |= bool(gap.odd) and not gap.is_as_finite
        if gap and (gap.wrong or gap.odd):
            size = "NaN or infinity on one side" if gap.odd else f"largest error {gap.largest:.4g}"
            problems.insert(0, f"{size}, in {gap.wrong + gap.odd:,} of {gap.values:,} values")
        if problems:
            note = "; ".join(problems)
            self._mismatches.append(Mismatch(self._base.step, one.path, note, None if is_in_form else gap, one))

    def _form_differences(self, one: Leaf, other: Leaf) -> list[str]:
        kinds = [leaf.text if leaf.kind == "opaque" and leaf.text else leaf.kind for leaf in (one, other)]
        if kinds[0] != kinds[1]:
            return [f"type {kinds[0]} against {kinds[1]}"]
        names = ("shape", "dtype", "memory format")
        aspects = zip(names, *((leaf.shape, leaf.dtype, leaf.layout) for leaf in (one, other)), strict=True)
        found = [f"{name} {first} against {second}" for name, first, second in aspects if first != second]
        for side, own, others in (("base", one, other), ("head", other, one)) if self._is_one_variant else ():
            accepted = [*others.traits, *_HARMLESS_TRAITS[side]]
            found += [f"only on the {side} it {trait}" for trait in own.traits if trait not in accepted]
        return found

    def _compare_modes(self) -> None:
        base, head = self._base.content.modes, self._head.content.modes
        for name in (name for name in base if self._is_one_variant and base[name] != head.get(name, base[name])):
            left = [side[name] or "as it was" for side in (base, head)]
            self._note(
                "output", f"the call leaves the global mode {name} {left[0]} on the base and {left[1]} on the head"
            )

    def _note(self, path: str, note: str) -> None:
        self._mismatches.append(Mismatch(self._base.step, path, note))
