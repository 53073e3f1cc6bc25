"""The full check: both sides make the same calls on equal inputs, and are held to the base's own error.

That covers values alone: never structure, shape, dtype, sharing or finiteness.
"""

import contextlib
from collections.abc import Mapping, Sequence

from runner.environments.replies import Inputs
from runner.errors import listing
from runner.measure.checks.chance import beyond_chance
from runner.measure.checks.comparing import Difference, Mismatch, compare
from runner.measure.checks.outcome import Outcome, can_run_in_float64
from runner.measure.checks.outliers import outlier_among
from runner.measure.checks.own_error import OwnError
from runner.measure.checks.reruns import Reruns
from runner.measure.checks.results import FIRST, Result, ResultReader, Step
from runner.measure.checks.values import precision_of
from runner.measure.processes.pool import CellFailure

_SAME_INPUTS = "make them with numpy.random.RandomState(0), which draws alike in every build"


class Inquiry:
    """`first` has the results of the first look, and `seen` what differed in those. Making one runs both sides."""

    def __init__(
        self, reader: ResultReader, first: tuple[Result, Result], seen: Difference, steps: Sequence[Step]
    ) -> None:
        self._reader, self._first, self._seen = reader, first, seen
        self._base, self._head = first[0].cell, first[1].cell
        self._remarks: list[str] = []
        reruns = self._reruns = Reruns(reader, self._base, steps, max(result.stride for result in first))
        own = reruns.set_up(self._head)
        self._unlike = self._inputs_unlike(own)
        self._setups_drew_alike = own.draws == reruns.given.draws
        self._replaced = reruns.give_inputs(self._head, own)
        self._results: dict[Step, Result] = {}
        self._differences: dict[Step, Difference] = {}
        for result in reruns.results(self._head, copy_stride=reruns.stride, summarises=True):
            step = result.step
            self._results[step] = result
            self._differences[step] = compare(reader, reruns.reference[step], result, reruns.stride_at(step))

    def outcome(self) -> Outcome:
        suspects, first = self._suspects(), self._differences[FIRST]
        is_across_builds = self._base.build != self._head.build
        rounded = [leaf for leaf in first.unequal if is_across_builds and precision_of(leaf).rtol]
        own_error = OwnError(self._reader, self._reruns, self._results[FIRST], rounded)
        # Values cannot change a verdict that their form has decided.
        if all(own.gap or own.is_incidental or own.is_text for own in suspects):
            suspects = own_error.unexplained(suspects, can_run_in_float64(self._first[0]), self._seeds())
        accuracy = own_error.accuracy()
        if own_error.is_the_head_nearer(suspects):
            self._remarks.append("the head is far nearer than the base to the base's result in float64")
        obstacle = first.obstacle or self._other_inputs()
        if suspects and (cause := self._cause_of_chance(suspects, own_error)):
            suspects = [own for own in suspects if not (own.is_text and own_error.is_restless(own))]
            if suspects := beyond_chance(self._reader, self._reruns, self._head, suspects, self._seeds()):
                self._remarks.append(f"{cause}, but chance does not explain this")
            else:
                obstacle = cause
        obstacle = obstacle or self._only_noise(own_error)
        max_error = self._differences[suspects[0].step if suspects else FIRST].max_error
        is_exact = not (suspects or self._replaced or any(own.unequal for own in self._differences.values()))
        return Outcome(tuple(suspects), obstacle, tuple(self._remarks), max_error, is_exact, accuracy)

    def steps_to_an_outlier(self) -> list[Step]:
        """Its own steps up to a call between two of them whose result stands out, and that call. Empty if none does."""
        steps, calls = [*self._results], 0
        for position, step in enumerate(steps):
            sides = (own[step].content.summaries for own in (self._reruns.reference, self._results))
            if (before := outlier_among(*sides)) is not None:
                return [*steps[:position], Step(f"call {calls + before + 1:,}", before)]
            calls += step.calls_before + 1
        return []

    def _suspects(self) -> list[Mismatch]:
        suspects = [mismatch for found in self._differences.values() for mismatch in found.mismatches]
        suspects = [*self._stuck(suspects), *suspects]
        if not self._seen.mismatches or self._differences[FIRST].mismatches:
            return suspects
        if self._replaced:
            self._remarks.append(f"the head was given the base's inputs ({listing(self._replaced, 4)}) for this check")
        elif self._reruns.given.has_unwritten or self._reruns.reference[FIRST].content.has_unwritten:
            self._remarks.append("uninitialised memory was filled for this check")
        else:  # it has differed once, and nothing says why
            self._differences[FIRST] = self._differences[FIRST]._replace(max_error=self._seen.max_error)
            return [*self._seen.mismatches, *suspects]
        return suspects

    def _stuck(self, suspects: list[Mismatch]) -> list[Mismatch]:
        """Where the base draws anew for each call, and the head gives one result after any number of calls."""
        steps = [step for step in self._results if not step.other_values]
        if not self._reruns.reference[FIRST].content.draws or self._results[FIRST].content.draws:
            return []

        def results_of(side: Mapping[Step, Result], path: str) -> int:
            return len({side[step].leaves[path].digest for step in steps if path in side[step].leaves})

        return [
            Mismatch(own.step, own.path, "only the base gives other draws from one call to the next")
            for own in suspects
            if results_of(self._results, own.path) == 1 < results_of(self._reruns.reference, own.path)
        ][:1]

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

    def _only_noise(self, own_error: OwnError) -> str:
        """A part that is all rounding error is left out. If no other is left, nothing was checked."""
        first = self._differences[FIRST]
        if not (noise := [own.path for own in first.mismatches if own_error.is_noise(own)]):
            return ""
        words = f"{listing(noise, 4)} is left out: the base moves it as far when its inputs change in their last bits"
        if all(leaf.path in noise or leaf.is_optional for leaf in first.compared):
            return words
        self._remarks.append(words)
        return ""

    def _seeds(self) -> tuple[int, int]:
        """For the setup and for the calls: 1 where the sides drew differently, and else 0."""
        # The setups may have drawn more than could be replaced.
        in_the_setup = not self._setups_drew_alike or bool(self._unlike and self._reruns.given.draws)
        in_the_call = self._reruns.reference[FIRST].content.draws != self._results[FIRST].content.draws
        return int(in_the_setup), int(in_the_call)

    def _cause_of_chance(self, suspects: list[Mismatch], own_error: OwnError) -> str:
        in_the_setup, in_the_call = self._seeds()
        if in_the_call:
            both = self._reruns.reference[FIRST].content.draws and self._results[FIRST].content.draws
            how = "drew differently from one seed" if both else "did not both draw random numbers"
            return f"the statement is random, and the two sides {how}"
        if in_the_setup and any(map(own_error.is_restless, suspects)):
            return f"the two setups drew differently, and not all inputs could be made the same; {_SAME_INPUTS}"
        is_random = any(map(own_error.is_random, suspects))
        return "the statement is random: the base does not repeat its own output" if is_random else ""
