"""The check of a case's pairs of cells. A quick look settles most, and the others get the full inquiry."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from runner.environments.replies import Done
from runner.measure.checks.comparing import Difference, Mismatch, compare
from runner.measure.checks.envelope import Envelope
from runner.measure.checks.inquiry import Inquiry
from runner.measure.checks.outcome import Outcome, accuracy_of, can_run_in_float64, take_in_float64
from runner.measure.checks.outliers import outlier_among
from runner.measure.checks.results import FIRST, Result, ResultReader, Step
from runner.measure.checks.values import precision_of
from runner.measure.processes.pool import CellFailure
from runner.model.experiment import Pair
from runner.model.records import Accuracy, Cell
from runner.worker import requests

_LATE = Step("a late call")
_OTHER_VALUES = (
    Step("a call with other values in the same tensors", other_values="inputs"),
    Step("a call with other values in the same weights", other_values="weights"),
)
# A statement with state is checked at these calls, as far as they are quick. Some optimizers begin in earnest late.
_CALLS, _SECONDS_FOR_CALLS = (3, 12), 2
# And at a late one, which is later still where calls are fast.
LATE_CALL, _LATEST_CALL, _MOST_LATE_SECONDS, _SECONDS_FOR_FAST_CALLS = 1100, 10_000, 1, 0.05


@dataclass
class _QuickLook:
    """What is known of one pair without a new setup."""

    first: Difference
    # Whether that may still settle it.
    is_enough: bool
    is_exact: bool
    accuracy: Accuracy | None = None
    # The number of a late call that has differed.
    late_call: int = 0
    # Among the calls before the late one.
    has_an_outlier: bool = False
    # Of a head that other values have crashed, and not its base.
    crash: Mismatch | None = None


class CaseCheck:
    """Given the first results, before any further call. `late_seconds` are for the calls before a late one."""

    def __init__(self, reader: ResultReader, first: Mapping[Cell, Result], pairs: Sequence[Pair], late_seconds: float):
        self._reader = reader
        self._summarised_calls = 0
        self._late_seconds = min(late_seconds, _MOST_LATE_SECONDS)
        with_state = {cell for pair in pairs if any(first[own].content.has_state for own in pair) for cell in pair}
        self._first = {cell: reader.with_state(own) if cell in with_state else own for cell, own in first.items()}
        self._looks = {pair: self._first_look(pair) for pair in pairs}
        self.forget()

    def forget(self) -> None:
        for cell in self._first:
            with contextlib.suppress(CellFailure):
                self._reader.workers.ask(cell, requests.Forget(), Done)

    def look_again(self, summarised_calls: int = 0) -> None:
        """The cells must still be prepared. The late call comes after those that they have made, and so many more."""
        self._summarised_calls = summarised_calls
        for step in (_LATE, *_OTHER_VALUES):
            pairs = [pair for pair, look in self._looks.items() if look.is_enough and self._can_follow(pair, step)]
            results = {cell: self._call(cell, step, pairs) for cell in dict.fromkeys(itertools.chain(*pairs))}
            for pair in pairs:
                self._take_in(pair, step, results[pair[0]], results[pair[1]])
        self.forget()

    def outcome(self, pair: Pair, call_seconds: float = 0) -> Outcome:
        """From here on a cell's setup may run again."""
        look = self._looks[pair]
        if look.crash:
            return Outcome((look.crash,))
        seen = look.first
        plain = Outcome(seen.mismatches, seen.obstacle, (), seen.max_error, look.is_exact, look.accuracy)
        if look.is_enough:
            return plain
        try:
            found = self._inquire(pair, self._steps(pair, call_seconds))
        finally:
            self.forget()
        return found or plain._replace(obstacle=seen.obstacle or "the base cannot be run again from its setup")

    def _first_look(self, pair: Pair) -> _QuickLook:
        base, head = (self._first[cell] for cell in pair)
        seen = compare(self._reader, base, head)
        has_state = base.content.changed_inputs or head.content.changed_inputs
        # A generator is a state too, and a side that leaves it otherwise gives other draws from then on.
        has_drawn_otherwise = base.content.draws != head.content.draws
        is_enough = not (seen.mismatches or has_state or has_drawn_otherwise)
        return _QuickLook(seen, is_enough, is_exact=not seen.unequal)

    def _inquire(self, pair: Pair, steps: list[Step]) -> Outcome | None:
        """With fewer calls each time: the base need not survive other values, or a great many calls."""
        usual = [step for step in steps if not step.other_values]
        crash = None
        for own in dict.fromkeys(map(tuple, (steps, usual, usual[: _CALLS[0]]))):
            try:
                found = self._inquire_along(pair, own)
                return Outcome((crash,)) if crash and not found.mismatches else found
            except CellFailure as failure:
                is_the_heads = failure.cell != pair[0]
                if is_the_heads and not own[-1].other_values:
                    raise
                crash = _crash(_OTHER_VALUES[0], failure) if is_the_heads else None
        return None

    def _inquire_along(self, pair: Pair, steps: Sequence[Step]) -> Outcome:
        inquiry = self._inquiry(pair, steps)
        found = inquiry.outcome()
        if found.mismatches or found.obstacle or not (steps := inquiry.steps_to_an_outlier()):
            return found
        closer = self._inquiry(pair, steps).outcome()
        return closer if closer.mismatches else found._replace(is_exact=False)

    def _inquiry(self, pair: Pair, steps: Sequence[Step]) -> Inquiry:
        look = self._looks[pair]
        for cell in pair if look.has_an_outlier else ():  # what counts the calls may outlive a setup
            self._reader.workers.restart(cell)
        return Inquiry(self._reader, (self._first[pair[0]], self._first[pair[1]]), look.first, steps)

    def _can_follow(self, pair: Pair, step: Step = _LATE) -> bool:
        """Whether such a later call is comparable. Those of two variants are if they read and change the same data."""
        base, head = (self._first[cell].content for cell in pair)
        if any(self._reader.case.variant(cell.variant).once for cell in pair):
            return False
        # One side's setup has then made a tensor from the others, which would not follow them.
        if step.other_values and base.variable_names != head.variable_names:
            return False
        is_one_variant = pair[0].variant == pair[1].variant
        if step.other_values == "weights":  # another variant may have frozen or packed them for good
            return is_one_variant and base.weight_names == head.weight_names != ""
        is_alike = (base.variable_inputs, base.changed_inputs) == (head.variable_inputs, head.changed_inputs)
        return is_one_variant or is_alike

    def _call(self, cell: Cell, step: Step, pairs: list[Pair]) -> Result | CellFailure:
        # The base's late result is kept where its accuracy will be wanted.
        is_kept = step == _LATE and any(pair[0] == cell and not self._looks[pair].is_exact for pair in pairs)
        stride = self._stride() if is_kept else 0
        try:
            calls = self._summarised_calls * (step == _LATE and any(cell in self._watched(pair) for pair in pairs))
            result = self._reader.call(cell, step, copy_stride=stride, calls_before=calls, summarises=True)
            has_state = result.content.has_state and (step == _LATE or bool(self._first[cell].state.leaves))
            return self._reader.with_state(result, stride) if has_state else result
        except CellFailure as failure:
            if step == _LATE:
                raise
            return failure

    def _watched(self, pair: Pair) -> tuple[Cell, ...]:
        """A head should repeat its own result. Only a random one needs the base's calls to be held against."""
        if self._reader.case.variant(pair[1].variant).reference:
            return ()
        return pair if self._first[pair[1]].content.draws else pair[1:]

    def _take_in(self, pair: Pair, step: Step, base: Result | CellFailure, head: Result | CellFailure) -> None:
        """A pair that differs in these is left to the inquiry."""
        look = self._looks[pair]
        if isinstance(base, CellFailure):  # it need not accept other values
            return
        if isinstance(head, CellFailure):
            look.crash = _crash(step, head)
            look.is_enough = False
            return
        found = self._compare_later(base, head)
        look.is_exact = look.is_exact and not (found and found.unequal)
        look.has_an_outlier = _has_an_outlier(base, head)
        look.is_enough = found is not None and not (found.mismatches or look.has_an_outlier)
        if step == _LATE and not look.is_enough:
            look.late_call = head.content.calls
        elif step == _LATE and not look.is_exact:
            self._look_at_accuracy(look, base, head)

    def _compare_later(self, base: Result, head: Result) -> Difference | None:
        """None if a side has begun to change its state."""
        if base.step == _LATE and (base.content.changed_inputs or head.content.changed_inputs):
            return None
        is_as_before = all(own.leaves == self._first[own.cell].leaves for own in (base, head))
        if is_as_before and not head.content.error:
            return Difference()
        return compare(self._reader, base, head, self._stride())

    def _look_at_accuracy(self, look: _QuickLook, base: Result, head: Result) -> None:
        rounded = [leaf for leaf in look.first.unequal if precision_of(leaf).rtol and leaf.path in base.leaves]
        if not (rounded and base.cell.build != head.cell.build and can_run_in_float64(self._first[base.cell])):
            return
        reader = self._reader
        with contextlib.suppress(CellFailure):
            wide = reader.call(base.cell, _LATE, in_float64=True)
            wide = reader.with_state(wide) if base.state.leaves else wide
            parts = [(leaf, Envelope(precision_of(leaf))) for leaf in rounded]
            for leaf, envelope in parts:
                take_in_float64(reader, base, wide, leaf, envelope, self._stride())
            look.accuracy = accuracy_of(reader, head, wide, self._stride(), parts)
            if look.accuracy and look.accuracy.is_much_worse:  # that has to hold on equal inputs
                look.is_enough = False

    def _stride(self) -> int:
        return max(result.stride for result in self._first.values())

    def _steps(self, pair: Pair, call_seconds: float) -> list[Step]:
        if not self._can_follow(pair):
            return [FIRST]
        seconds = call_seconds or max(self._first[cell].call_seconds for cell in pair)
        calls = [number for number in _CALLS if number == _CALLS[0] or number * seconds < _SECONDS_FOR_CALLS]
        wanted = max(LATE_CALL, min(_SECONDS_FOR_FAST_CALLS / seconds, _LATEST_CALL))
        late = int(min(wanted, self._late_seconds / seconds))
        # A difference that was seen is looked for at the same call.
        late = max(
            late, min(self._looks[pair].late_call, int(self._reader.workers.launcher.patience_seconds / seconds))
        )
        # Two of them, since what goes wrong in cycles can be right at one.
        lates = [number for number in (late // 3, late) if number > calls[-1]]
        timing = self._reader.case.timing  # a script's author looks at the end of its loop
        numbers = sorted({1, 2, *calls, *lates, timing.passes if timing and not timing.is_whole else 1})
        later = [Step(f"call {number:,}", number - before - 1) for before, number in itertools.pairwise(numbers)]
        other = [step._replace(are_seen=True) for step in _OTHER_VALUES if self._can_follow(pair, step)]
        return [FIRST, *later, *other]


def _has_an_outlier(base: Result, head: Result) -> bool:
    own = head.content.summaries
    expected = base.content.summaries if head.content.draws else own[:1] * len(own)
    return outlier_among(expected, own) is not None


def _crash(step: Step, failure: CellFailure) -> Mismatch:
    return Mismatch(step, "output", f"only the head fails: {failure.cause}")
