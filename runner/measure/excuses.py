"""Whether a difference between two results can be laid on the code under test.

An excuse has to be shown by experiment, and it covers values alone: never structure, shape, dtype or finiteness.
"""

import contextlib
import math
from typing import NamedTuple

from runner.errors import listing
from runner.measure.outputs import Difference, Mismatch
from runner.measure.results import Held, Result, ResultReader
from runner.measure.workers import CellFailure, WorkerSet
from runner.model.matrix import Case
from runner.model.records import Cell

_MOST_REPEATS, _EXACT_REPEATS, _JITTERED_REPEATS = 8, 2, 4
# The head may be this much further from the base than the base was ever seen to be from itself, and in this many
# times as many values.
_FACTOR_OF_OWN_ERROR, _FACTOR_OF_OWN_COUNT, _FACTOR_OF_ROUNDING = 5, 8, 10
_SAME_INPUTS = "make them with numpy.random.RandomState(0), which draws alike in every build"


class Explained(NamedTuple):
    difference: Difference
    # Why the values cannot be compared.
    excuse: str = ""
    remark: str = ""


class _Rerun(NamedTuple):
    result: Result
    inputs: Held
    # How the inputs that its setup made differed from the given ones, and which of them were replaced.
    unlike: Difference
    replaced: list[str]


def explain(workers: WorkerSet, case: Case, cells: tuple[Cell, Cell], difference: Difference) -> Explained:
    """If the results differ, this runs both cells again from their setups, the head on the base's inputs."""
    if difference.result == "differ":
        with contextlib.suppress(CellFailure):  # an excuse that cannot be shown is none
            found = _Inquiry(workers, case, cells).explain()
            if found.difference.result == "differ" or found.excuse or found.remark:
                return found
    return Explained(difference)  # also if it has differed only once, and nothing says why


class _Inquiry:
    def __init__(self, workers: WorkerSet, case: Case, cells: tuple[Cell, Cell]) -> None:
        self._workers, self._case, self._reader = workers, case, ResultReader(workers, case)
        workers.prepare_again(case, cells[0], fills_empty=True)
        self._given = self._reader.inputs(cells[0], "the given inputs")  # never called on, so they stay as they are
        self._base, self._head = self._rerun(cells[0], "the base's result"), self._rerun(cells[1], "the head's result")
        changed = {*self._base.result.content.changed, *self._head.result.content.changed}
        read = set(self._given.content.reachable) - changed
        self._others = [mismatch.path for mismatch in self._head.unlike.mismatches if mismatch.path in read]
        self._different = f"the two sides were given different inputs ({listing(self._others, 4)})"
        is_unseeded = any(mismatch.path in read for mismatch in self._base.unlike.mismatches)
        self._setups_drew_differently = is_unseeded or self._given.content.draws != self._head.inputs.content.draws

    def explain(self) -> Explained:
        found = self._reader.compare(self._base.result, self._head.result)
        if not found.mismatches:
            return self._agreement(found)
        draws = self._base.result.content.draws, self._head.result.content.draws
        how = "drew differently from one seed" if all(draws) else "did not both draw random numbers"
        if any(mismatch.error is None for mismatch in found.mismatches):
            return Explained(found, remark=f"the two sides {how}" if draws[0] != draws[1] else "")
        if draws[0] != draws[1]:
            if left := self._beyond_chance(found.mismatches):
                return Explained(
                    found._replace(mismatches=left), remark=f"the two sides {how}, but no seed explains this"
                )
            return Explained(found, f"the statement is random, and the two sides {how}")
        # The setups may have drawn more than could be replaced. Then the base fails to repeat itself from another seed.
        varies_seed = self._setups_drew_differently or bool(self._others and self._given.content.draws)
        if not (left := self._beyond_own_error(found.mismatches, varies_seed)):
            if varies_seed:
                cause = self._different if self._others else "the two setups drew differently from one seed"
                return Explained(found, f"{cause}, and not all inputs could be made the same; {_SAME_INPUTS}")
            return Explained(found, "the statement is random: the base does not repeat its own output")
        return self._beyond_rounding(found._replace(mismatches=left))

    def _agreement(self, found: Difference) -> Explained:
        if self._others and not self._setups_drew_differently:
            remedy = f", or draw them differently; {_SAME_INPUTS}" if self._given.content.draws else ""
            return Explained(found, f"{self._different}, so the builds compute them differently in the setup{remedy}")
        if replaced := listing(self._head.replaced, 4):
            return Explained(found, remark=f"the head was given the base's inputs ({replaced}) for this check")
        is_filled = self._given.content.has_unwritten or self._base.result.content.has_unwritten
        return Explained(found, remark="uninitialised memory was filled for this check" * is_filled)

    def _beyond_own_error(self, mismatches: tuple[Mismatch, ...], varies_seed: bool) -> tuple[Mismatch, ...]:
        for number in range(1, _MOST_REPEATS + 1):
            repeat = self._repeat(number * varies_seed)
            mismatches = tuple(mismatch for mismatch in mismatches if not _is_within(mismatch, repeat))
            if not mismatches or (number >= _EXACT_REPEATS and not repeat.mismatches and not repeat.errors):
                break
        return mismatches

    def _beyond_chance(self, mismatches: tuple[Mismatch, ...]) -> tuple[Mismatch, ...]:
        """Those on which the sides agree under no seed, and are further apart than a seed moves both."""
        compare, moved = self._reader.compare, (set[str](), set[str]())
        for draw in range(1, _MOST_REPEATS + 1):
            firsts = self._base.result, self._head.result
            again = [self._rerun(first.cell, f"another draw {at}", draw=draw).result for at, first in enumerate(firsts)]
            apart = {mismatch.path for mismatch in compare(*again).mismatches}
            for paths, first, other in zip(moved, firsts, again, strict=True):
                # A side that draws from a generator of its own shows that only in its next call.
                own = compare(first, other if first.content.draws else self._reader.call(first.cell, "the next call"))
                paths.update(mismatch.path for mismatch in mismatches if _is_within(mismatch, own))
            apart -= moved[0] & moved[1]
            if not (mismatches := tuple(mismatch for mismatch in mismatches if mismatch.path in apart)):
                break
        return mismatches

    def _beyond_rounding(self, found: Difference) -> Explained:
        """Adam turns a gradient that is all rounding error into a whole step, as for a bias before a norm."""
        trained = {*self._base.result.content.trained} & {*self._head.result.content.trained}
        left = found.mismatches
        for _ in range(_JITTERED_REPEATS if all(mismatch.path in trained for mismatch in left) else 0):
            own = dict(self._repeat(0, jitters=True).errors)
            if not (left := tuple(m for m in left if (m.error or 0) > _FACTOR_OF_ROUNDING * own.get(m.path, 0))):
                paths = listing((mismatch.path for mismatch in found.mismatches), 4)
                remark = f"{paths} is left out: the base moves it as far when its inputs change in their last bit"
                return Explained(found._replace(mismatches=()), remark=remark)
        return Explained(found)

    def _repeat(self, seed: int, jitters: bool = False) -> Difference:
        return self._reader.compare(self._base.result, self._rerun(self._given.cell, "a repeat", seed, jitters).result)

    def _rerun(self, cell: Cell, name: str, seed: int = 0, jitters: bool = False, draw: int = 0) -> _Rerun:
        self._workers.prepare_again(self._case, cell, seed, fills_empty=True)
        own = self._reader.inputs(cell, f"inputs for {name}")
        unlike = self._reader.compare_shared(self._given, own)
        replaced = self._reader.overwrite(own, self._given, jitters)
        return _Rerun(self._reader.call(cell, name, draw=draw), own, unlike, replaced)


def _is_within(mismatch: Mismatch, own: Difference) -> bool:
    """`own` is how a side differs from itself."""
    return any(
        (mismatch.error or 0) <= _FACTOR_OF_OWN_ERROR * (math.inf if same.error is None else same.error)
        and (same.error is None or mismatch.wrong_values <= _FACTOR_OF_OWN_COUNT * same.wrong_values)
        for same in own.mismatches
        if same.path == mismatch.path
    )
