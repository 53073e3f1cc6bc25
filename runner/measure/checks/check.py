"""The check of a case's pairs of cells. A quick look settles most, and the others get the full inquiry."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence

from runner.environments.replies import Done
from runner.measure.checks.comparing import Difference, Mismatch, compare
from runner.measure.checks.envelope import Envelope
from runner.measure.checks.inquiry import Inquiry
from runner.measure.checks.outcome import Outcome, accuracy_of, can_run_in_float64, take_in_float64
from runner.measure.checks.results import FIRST, Result, ResultReader, Step
from runner.measure.checks.values import precision_of
from runner.measure.workers import CellFailure
from runner.model.experiment import Pair
from runner.model.records import Accuracy, Cell
from runner.worker import requests

_LATE, _OTHER_VALUES = Step("a late call"), Step("a call with other values in the same tensors", 0, "unseen")
# A statement with state is checked at these calls, as far as they are quick. Some optimizers begin in earnest late.
_CALLS, _SECONDS_FOR_CALLS = (3, 12), 2
# And at a late one, which is later still where calls are fast.
_LATE_CALL, _LATEST_CALL, _MOST_LATE_SECONDS, _SECONDS_FOR_FAST_CALLS = 1100, 10_000, 1, 0.05


class CaseCheck:
    """Given the first results, before any further call. `late_seconds` are for the calls before a late one."""

    def __init__(self, reader: ResultReader, first: Mapping[Cell, Result], pairs: Sequence[Pair], late_seconds: float):
        self._reader, self._late_seconds = reader, min(late_seconds, _MOST_LATE_SECONDS)
        with_state = {cell for pair in pairs if any(first[own].content.has_state for own in pair) for cell in pair}
        self._first = {cell: reader.with_state(own) if cell in with_state else own for cell, own in first.items()}
        self._seen = {pair: compare(reader, self._first[pair[0]], self._first[pair[1]]) for pair in pairs}
        # The pairs that the quick look may still settle.
        self._quick = [pair for pair in pairs if not (self._seen[pair].mismatches or self._has_state(pair))]
        self._accuracies: dict[Pair, Accuracy | None] = {}
        self._inexact = {pair for pair in pairs if self._seen[pair].unequal}
        # For those whose late calls differed, the number of that call. Then the cells that other values have crashed.
        self._late: dict[Pair, int] = {}
        self._crashes: dict[Cell, str] = {}
        self.forget()

    def forget(self) -> None:
        for cell in self._first:
            with contextlib.suppress(CellFailure):
                self._reader.workers.ask(cell, requests.Forget(), Done)

    def look_again(self) -> None:
        """The cells must still be prepared. The more calls they have made by now, the later the late one is."""
        late = self._call_all(_LATE)
        self._late = {pair: late[pair[1]].content.calls for pair in self._hand_over(late)}
        for pair in [pair for pair in self._quick if pair in self._inexact and set(pair) <= late.keys()]:
            self._look_at_accuracy(pair, late[pair[0]], late[pair[1]])
        self._hand_over(self._call_all(_OTHER_VALUES))
        self.forget()

    def outcome(self, pair: Pair, call_seconds: float = 0) -> Outcome:
        """From here on a setup may run again, which ends the other variants in its process."""
        seen, first = self._seen[pair], (self._first[pair[0]], self._first[pair[1]])
        if pair[1] in self._crashes and pair[0] not in self._crashes and self._can_follow(pair, _OTHER_VALUES):
            return _failing_on_other_values(self._crashes[pair[1]])
        plain = Outcome(seen.mismatches, seen.obstacle, (), seen.max_error, pair not in self._inexact)
        if pair in self._quick:
            return plain._replace(accuracy=self._accuracies.get(pair))
        steps = self._steps(pair, call_seconds)
        usual = [step for step in steps if not step.other_values]
        try:
            # With fewer calls each time: the base need not survive other values, or a great many calls.
            crash = ""
            for own in (*[steps] * (steps != usual), usual, usual[: _CALLS[0]]):
                try:
                    found = Inquiry(self._reader, first, seen, own).outcome()
                    return _failing_on_other_values(crash) if crash and not found.mismatches else found
                except CellFailure as failure:
                    if failure.cell != pair[0] and own is not steps:
                        raise
                    crash = failure.cause if failure.cell != pair[0] else ""
            return plain._replace(obstacle=seen.obstacle or "the base cannot be run again from its setup")
        finally:
            self.forget()

    def _has_state(self, pair: Pair) -> bool:
        return any(self._first[cell].content.changed_inputs for cell in pair)

    def _can_follow(self, pair: Pair, step: Step = _LATE) -> bool:
        """Whether such a later call is comparable. Those of two variants are if they read and change the same data."""
        base, head = (self._first[cell].content for cell in pair)
        if any(self._reader.case.variant(cell.variant).once for cell in pair):
            return False
        # One side's setup has then made a tensor from the others, which would not follow them.
        if step.other_values and base.variable_names != head.variable_names:
            return False
        is_alike = (base.variable_inputs, base.changed_inputs) == (head.variable_inputs, head.changed_inputs)
        return pair[0].variant == pair[1].variant or is_alike

    def _call_all(self, step: Step) -> dict[Cell, Result]:
        results = {}
        pairs = [pair for pair in self._quick if self._can_follow(pair, step)]
        for cell in dict.fromkeys(cell for pair in pairs for cell in pair):
            is_needed = step == _LATE and any(pair[0] == cell and pair in self._inexact for pair in pairs)
            try:
                result = self._reader.call(cell, step, copy_stride=self._stride() * is_needed)
                has_state = result.content.has_state and (step == _LATE or bool(self._first[cell].state.leaves))
                results[cell] = self._reader.with_state(result, self._stride() * is_needed) if has_state else result
            except CellFailure as failure:
                if step == _LATE:
                    raise
                self._crashes[cell] = failure.cause
        return results

    def _hand_over(self, results: Mapping[Cell, Result]) -> set[Pair]:
        """The pairs that differ in these are left to the inquiry."""
        differing = set()
        for pair in (pair for pair in self._quick if set(pair) <= results.keys()):
            if not self._can_follow(pair, results[pair[0]].step):
                continue
            try:
                found = self._compare_later(results[pair[0]], results[pair[1]])
            except CellFailure:  # another variant has crashed its process
                found = None
            if found and found.unequal:
                self._inexact.add(pair)
            if found is None or found.mismatches:
                differing.add(pair)
        self._quick = [pair for pair in self._quick if pair not in differing]
        return differing

    def _compare_later(self, base: Result, head: Result) -> Difference | None:
        """None if a side has begun to change its state."""
        if base.step == _LATE and (base.content.changed_inputs or head.content.changed_inputs):
            return None
        is_as_before = all(own.leaves == self._first[own.cell].leaves for own in (base, head))
        if is_as_before and not head.content.error:
            return Difference()
        return compare(self._reader, base, head, self._stride())

    def _look_at_accuracy(self, pair: Pair, base: Result, head: Result) -> None:
        rounded = [leaf for leaf in self._seen[pair].unequal if precision_of(leaf).rtol and leaf.path in base.leaves]
        if not (rounded and base.cell.build != head.cell.build and can_run_in_float64(self._first[base.cell])):
            return
        reader = self._reader
        with contextlib.suppress(CellFailure):
            wide = reader.call(base.cell, _LATE, in_float64=True)
            wide = reader.with_state(wide) if base.state.leaves else wide
            parts = [(leaf, Envelope(precision_of(leaf))) for leaf in rounded]
            for leaf, envelope in parts:
                take_in_float64(reader, base, wide, leaf, envelope, self._stride())
            accuracy = self._accuracies[pair] = accuracy_of(reader, head, wide, self._stride(), parts)
            if accuracy and accuracy.is_much_worse:  # that has to hold on equal inputs
                self._quick.remove(pair)

    def _stride(self) -> int:
        return max(result.stride for result in self._first.values())

    def _steps(self, pair: Pair, call_seconds: float) -> list[Step]:
        if not self._can_follow(pair):
            return [FIRST]
        seconds = call_seconds or max(self._first[cell].call_seconds for cell in pair)
        calls = [number for number in _CALLS if number == _CALLS[0] or number * seconds < _SECONDS_FOR_CALLS]
        wanted = max(_LATE_CALL, min(_SECONDS_FOR_FAST_CALLS / seconds, _LATEST_CALL))
        late = int(min(wanted, self._late_seconds / seconds))
        # A difference that was seen is looked for at the same call.
        late = max(late, min(self._late.get(pair, 0), int(self._reader.workers.launcher.patience_seconds / seconds)))
        # Two of them, since what goes wrong in cycles can be right at one.
        numbers = [1, 2, *calls, *(number for number in (late // 3, late) if number > calls[-1])]
        later = [Step(f"call {number:,}", number - before - 1) for before, number in itertools.pairwise(numbers)]
        other = [_OTHER_VALUES._replace(other_values="seen")] * self._can_follow(pair, _OTHER_VALUES)
        return [FIRST, *later, *other]


def _failing_on_other_values(cause: str) -> Outcome:
    return Outcome((Mismatch(_OTHER_VALUES, "output", f"only the head fails: {cause}"),))
