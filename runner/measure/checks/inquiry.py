"""The full check: both sides make the same calls on equal inputs, and are held to the base's own error.

That covers values alone: never structure, shape, dtype, sharing or finiteness.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from runner.environments.replies import Inputs, Leaf
from runner.errors import listing
from runner.measure.checks import chance
from runner.measure.checks.comparing import Difference, Mismatch, compare, gap_of
from runner.measure.checks.envelope import NARROW, Envelope
from runner.measure.checks.outcome import Outcome, accuracy_of, can_run_in_float64, take_in_float64
from runner.measure.checks.reruns import Reruns
from runner.measure.checks.results import FIRST, Result, ResultReader, Step
from runner.measure.checks.values import precision_of, tolerance_for
from runner.measure.workers import CellFailure
from runner.model.records import Accuracy, Cell

# By how many steps of their dtype the inputs are moved. The large ones show where a result can jump.
_JITTERS = (1, -64, -1, 16, 4)
# A head that is this many times as far off as the base under the first two is not worth the others.
_HOPELESS_FACTOR = 1e4
_SAME_INPUTS = "make them with numpy.random.RandomState(0), which draws alike in every build"


class Inquiry:
    """`first` has the results of the first look, and `seen` what differed in those."""

    def __init__(self, reader: ResultReader, first: tuple[Result, Result], seen: Difference, steps: Sequence[Step]):
        self._reader, self._first, self._seen = reader, first, seen
        self._base, self._head = (result.cell for result in first)
        self._reruns = Reruns(reader, self._base, steps, max(result.stride for result in first))
        self._differences: dict[Step, Difference] = {}
        self._envelopes: dict[tuple[Step, str], Envelope] = {}
        # The parts that the base does not repeat, and those of them that move by more than rounding.
        self._restless: set[tuple[Step, str]] = set()
        self._random: set[tuple[Step, str]] = set()
        self._remarks: list[str] = []
        self._wide: Result | None = None

    def outcome(self) -> Outcome:
        suspects = self._run_the_head()
        first = self._differences[FIRST]
        rounded = [leaf for leaf in first.unequal if precision_of(leaf).rtol] * (self._base.build != self._head.build)
        # Values cannot change a verdict that their form has decided.
        if all(own.gap or _is_incidental(own) or _is_text(own) for own in suspects):
            with contextlib.suppress(CellFailure):  # an excuse that cannot be shown is none
                suspects = self._beyond_own_error(suspects, rounded)
        accuracy, obstacle = self._accuracy(rounded), first.obstacle or self._other_inputs
        if suspects and (cause := self._cause_of_chance(suspects)):
            if left := self._beyond_chance(suspects):
                suspects = left
                self._remarks.append(f"{cause}, but chance does not explain this")
            else:
                suspects, obstacle = [], cause
        max_error = self._differences[suspects[0].step].max_error if suspects else first.max_error
        is_exact = not (suspects or self._replaced or any(own.unequal for own in self._differences.values()))
        obstacle = obstacle or self._only_noise()
        return Outcome(tuple(suspects), obstacle, tuple(self._remarks), max_error, is_exact, accuracy)

    def _run_the_head(self) -> list[Mismatch]:
        reruns = self._reruns
        own = reruns.set_up(self._head)
        self._unlike = self._inputs_unlike(own)
        self._replaced, self._setups_drew_alike = reruns.give_inputs(self._head, own), own.draws == reruns.given.draws
        for result in reruns.results(self._head, copy_stride=reruns.stride):
            step = result.step
            self._differences[step] = compare(self._reader, reruns.reference[step], result, reruns.stride_at(step))
            if step == FIRST:
                self._head_first = result
        suspects = [mismatch for found in self._differences.values() for mismatch in found.mismatches]
        is_filled = reruns.given.has_unwritten or reruns.reference[FIRST].content.has_unwritten
        if self._seen.mismatches and not self._differences[FIRST].mismatches:
            if self._replaced:
                self._remarks.append(
                    f"the head was given the base's inputs ({listing(self._replaced, 4)}) for this check"
                )
            elif is_filled:
                self._remarks.append("uninitialised memory was filled for this check")
            else:  # it has differed once, and nothing says why
                self._differences[FIRST] = self._differences[FIRST]._replace(max_error=self._seen.max_error)
                suspects[:0] = self._seen.mismatches
        return suspects

    def _inputs_unlike(self, own: Inputs) -> list[str]:
        """Those that the statement only reads, and that the head's setup has made otherwise."""
        given, first = self._reruns.given, self._reruns.reference[FIRST]
        changed = {leaf.path for result in self._first for leaf in result.state.leaves if leaf.is_changed}
        paths = set(given.reachable).intersection(leaf.path for leaf in own.leaves) - changed
        base, head = (
            Result(cell, FIRST, first.content.replace(leaves=[e for e in side.leaves if e.path in paths], modes={}))
            for cell, side in ((self._base, given), (self._head, own))
        )
        return [mismatch.path for mismatch in compare(self._reader, base, head, self._reruns.stride).mismatches]

    @property
    def _other_inputs(self) -> str:
        """The statement agrees on equal inputs, but the setup hides a difference."""
        if not (self._unlike and self._seen.mismatches and self._setups_drew_alike) or self._is_unseeded():
            return ""
        remedy = f", or draw them differently; {_SAME_INPUTS}" if self._reruns.given.draws else ""
        self._remarks.clear()
        inputs = f"the two sides were given different inputs ({listing(self._unlike, 4)})"
        return f"{inputs}, so the builds compute them differently in the setup{remedy}"

    def _is_unseeded(self) -> bool:
        given = {leaf.path: leaf.digest for leaf in self._reruns.given.leaves if leaf.path in self._unlike}
        with contextlib.suppress(CellFailure):
            return any(given.get(own.path, own.digest) != own.digest for own in self._reruns.set_up(self._base).leaves)
        return False

    def _beyond_own_error(self, suspects: list[Mismatch], rounded: list[Leaf]) -> list[Mismatch]:
        reruns = self._reruns
        if (rounded or suspects) and can_run_in_float64(self._first[0]):
            for result in reruns.in_float64(suspects[-1].step if suspects else FIRST):
                wanted = [own.leaf for own in suspects if own.step == result.step and own.leaf]
                for leaf in {leaf.path: leaf for leaf in (*wanted, *rounded * (result.step == FIRST))}.values():
                    envelope = self._envelope(result.step, leaf)
                    take_in_float64(self._reader, reruns.reference[result.step], result, leaf, envelope, reruns.stride)
                self._wide = self._wide or result
        # First as it is. Where the sides drew differently, so does this.
        for number, steps in enumerate((0, *_JITTERS)):
            suspects = [own for own in suspects if not self._is_explained(own)]
            open_parts = [(own.step, own.leaf) for own in suspects if own.leaf and self._is_open(own, number)]
            accuracy = self._accuracy(rounded) if steps and not suspects else None
            open_parts += [(FIRST, leaf) for leaf in rounded if accuracy and accuracy.is_much_worse]
            if not open_parts and (steps or not rounded):
                break
            if open_parts:
                last = max((step for step, _ in open_parts), key=list(reruns.reference).index)
                results = reruns.jittered(last, steps) if steps else reruns.rerun(self._base, last, *self._seeds(1))
                self._take_in_scatter(results, open_parts, steps)
        return [own for own in suspects if not self._is_explained(own)]

    def _is_open(self, suspect: Mismatch, repeats: int) -> bool:
        """Whether one more repeat might explain it."""
        key = suspect.step, suspect.path
        if not repeats:
            return True
        if key in self._random or not suspect.gap or suspect.gap.odd:
            return False
        scatter = self._envelopes[key].scatter if key in self._envelopes else []
        is_hopeless = all(suspect.gap.share > max(_HOPELESS_FACTOR * gap.share, 0.1) for _, gap in scatter)
        return repeats < 3 or not is_hopeless

    def _take_in_scatter(self, results: Iterable[Result], parts: list[tuple[Step, Leaf]], steps: float) -> None:
        for result in results:
            reference, leaves = self._reruns.reference[result.step], result.leaves
            for leaf in (leaf for step, leaf in parts if step == result.step):
                key, again = (result.step, leaf.path), leaves.get(leaf.path)
                if not steps and again and again.digest == leaf.digest:
                    continue
                if not steps:
                    self._restless.add(key)
                gap = gap_of(self._reader, reference, result, leaf.path, None, self._reruns.stride)
                if not steps and (not gap or gap.odd or gap.share > NARROW or not precision_of(leaf).rtol):
                    self._random.add(key)
                elif gap:
                    self._envelope(result.step, leaf).scatter.append((steps or 1, gap))

    def _envelope(self, step: Step, leaf: Leaf) -> Envelope:
        return self._envelopes.setdefault((step, leaf.path), Envelope(precision_of(leaf)))

    def _is_explained(self, suspect: Mismatch) -> bool:
        key, leaf = (suspect.step, suspect.path), suspect.leaf
        if _is_incidental(suspect) and key in self._restless:
            return True
        if not (suspect.gap and leaf and key in self._envelopes) or key in self._random:
            return False
        envelope = self._envelopes[key]
        is_bound = suspect.step == FIRST and tolerance_for(leaf, self._reader.case.matrix.tolerance).given
        return envelope.covers(suspect.gap) and (envelope.is_noise or not is_bound)

    def _accuracy(self, rounded: list[Leaf]) -> Accuracy | None:
        parts = [(leaf, self._envelope(FIRST, leaf)) for leaf in rounded]
        with contextlib.suppress(CellFailure):
            if self._wide:
                return accuracy_of(self._reader, self._head_first, self._wide, self._reruns.stride, parts)
        return None

    def _only_noise(self) -> str:
        """A part that is all rounding error is left out. If no other is left, nothing was checked."""
        first = self._differences[FIRST]
        envelopes = {own.path: self._envelopes.get((FIRST, own.path)) for own in first.mismatches}
        if not (noise := [path for path, envelope in envelopes.items() if envelope and envelope.is_noise]):
            return ""
        words = f"{listing(noise, 4)} is left out: the base moves it as far when its inputs change in their last bits"
        if all(leaf.path in noise or leaf.is_optional for leaf in first.compared):
            return words
        self._remarks.append(words)
        return ""

    def _seeds(self, number: int) -> tuple[int, int]:
        """For the setup and the calls. The setups may have drawn more than could be replaced."""
        setups_differ = not self._setups_drew_alike or bool(self._unlike and self._reruns.given.draws)
        return number * setups_differ, number * self._calls_drew_differently

    @property
    def _calls_drew_differently(self) -> bool:
        return self._reruns.reference[FIRST].content.draws != self._head_first.content.draws

    def _cause_of_chance(self, suspects: list[Mismatch]) -> str:
        if self._calls_drew_differently:
            both = self._reruns.reference[FIRST].content.draws and self._head_first.content.draws
            how = "drew differently from one seed" if both else "did not both draw random numbers"
            return f"the statement is random, and the two sides {how}"
        if not any((own.step, own.path) in self._restless for own in suspects):
            return ""
        if self._seeds(1)[0]:
            return f"the two setups drew differently, and not all inputs could be made the same; {_SAME_INPUTS}"
        return "the statement is random: the base does not repeat its own output"

    def _beyond_chance(self, suspects: list[Mismatch]) -> list[Mismatch]:
        """Those of the earliest call in which many draws of each side are not alike."""
        suspects = [own for own in suspects if not (_is_text(own) and (own.step, own.path) in self._restless)]
        if not suspects or not all(own.gap for own in suspects):
            return [own for own in suspects if not own.gap]
        step, draws = suspects[0].step, defaultdict[tuple[Cell, str], chance.Draws](chance.Draws)
        suspects, reference = [own for own in suspects if own.step == step], self._reruns.reference[step]
        try:
            for number, cell in ((n, cell) for n in range(1, chance.DRAWS + 1) for cell in (self._base, self._head)):
                *_, result = self._reruns.rerun(cell, step, *self._seeds(number))
                leaves = result.leaves
                for leaf in (own.leaf for own in suspects if own.leaf):
                    if (own := leaves.get(leaf.path)) and own.shape == leaf.shape:
                        sides = ((cell, own), (reference.cell, leaf))
                        elements = (self._reader.elements(*side, self._reruns.stride) for side in sides)
                        draws[cell, leaf.path].add(*elements)
        except CellFailure:
            return suspects
        return [own for own in suspects if draws[self._base, own.path].are_apart_from(draws[self._head, own.path])]


def _is_incidental(mismatch: Mismatch) -> bool:
    """A plain value beside the result, which may be a time or an address."""
    return bool(mismatch.leaf and mismatch.leaf.is_optional and mismatch.leaf.kind in ("number", "value", "list"))


def _is_text(mismatch: Mismatch) -> bool:
    return bool(mismatch.leaf and mismatch.leaf.kind == "value")
