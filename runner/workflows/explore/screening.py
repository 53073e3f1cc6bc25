"""Which variations are looked at, and in what order: the given calls, each single change, and then combinations."""

import math
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from runner.cases.calls.changes import changes_of
from runner.cases.calls.code import whole_code
from runner.cases.calls.forms import form_changes, form_pairs, may_be_undefined
from runner.cases.calls.sizes import ties_of
from runner.cases.calls.strides import is_storage_bounded
from runner.cases.calls.variation import Change, Variation
from runner.measure.screen import Look
from runner.model.call import Call
from runner.model.search import RAN, Coverage, Fate

_Item = TypeVar("_Item")
_COMBINATIONS, _MOST_CHANGES = 400, 4
# A given call may be larger or slower, and is then the bound for its own variations.
_MOST_ELEMENTS, _LONGEST_CALL_SECONDS = 2**22, 0.1


class Looker(Protocol):
    def accepts(self, call: Call) -> bool: ...

    def look(self, call: Call) -> Look: ...

    def goes_wrong(self, call: Call, seed: int) -> bool: ...

    def reads_unwritten(self, call: Call) -> bool: ...

    def close(self) -> None:
        """The next look starts fresh processes."""


class Screening:
    """`given` has the calls of each function. The first of those gets every single change."""

    def __init__(self, screen: Looker, given: Sequence[Sequence[Call]], threads: Sequence[int], seed: int) -> None:
        self._screen, self._given, self._threads = screen, given, threads
        # One for each, since their order depends on their times.
        self._chance = {calls[0].function: random.Random(f"{seed} {calls[0].function}") for calls in given}
        self.looks: dict[Variation, Look] = {}
        self._changes: dict[Call, list[Change]] = {}
        self._seen: set[str] = set()
        self._unreached = Counter[str]()

    def run(self, seconds: float, on_progress: Callable[[int, float], None]) -> None:
        deadline = time.monotonic() + seconds

        def has_time() -> bool:
            on_progress(len(self.looks), left := deadline - time.monotonic())
            return left > 0

        for variation in _in_turns(self._singles(calls, has_time) for calls in self._given):
            if has_time():
                self._look_at(variation)
            else:
                self._unreached[variation.given.operator] += 1
        runnable = [own for calls in self._given if (own := [call for call in calls if self._has_run(call)])]
        for calls in runnable * math.ceil(_COMBINATIONS / max(len(runnable), 1)):
            if not has_time():
                break
            self._look_at(self._combination(calls, self._chance[calls[0].function]))

    def changes_for(self, given: Call) -> list[Change]:
        if given not in self._changes:
            ties = ties_of(given, self._screen.accepts)
            changes = changes_of(given, ties, self._threads, self._most_elements(given))
            self._changes[given] = [*changes, *form_changes(given)]
        return self._changes[given]

    def look_within_bounds(self, variation: Variation) -> Look:
        # With room for a length that is rounded up.
        if variation.changes and variation.call.elements > 1.1 * self._most_elements(variation.given):
            return Look("too large")
        call = variation.call
        # Gaps in several dimensions multiply, however narrow each is.
        if variation.changes and not all(map(is_storage_bounded, call.tensors)):
            return Look("too large")
        if may_be_undefined(call) and not self._screen.accepts(call.replace(asserts_its_form=True)):
            return Look("rejected")
        return self._screen.look(call)

    def coverage(self) -> tuple[Coverage, ...]:
        fates, aspects = defaultdict[str, Counter[Fate]](Counter), defaultdict[str, Counter[str]](Counter)
        for variation, look in self.looks.items():
            fates[variation.given.operator][look.fate] += 1
            if look.fate in RAN:
                aspects[variation.given.operator].update({change.aspect for change in variation.changes})
        for operator, number in self._unreached.items():
            fates[operator]["not reached"] = number
        return tuple(Coverage(operator=name, fates=own, aspects=aspects[name]) for name, own in fates.items())

    def rejected_calls(self) -> list[Call]:
        """Given ones that the base does not run on random values, with gradients or without."""
        given = [own.given for own, look in self.looks.items() if not own.changes]
        ran = {_forward(call) for call in given if self._has_run(call)}
        return [call for call in dict.fromkeys(map(_forward, given)) if call not in ran]

    def _has_run(self, given: Call) -> bool:
        return self.looks.get(Variation(given), Look("not reached")).fate in RAN

    def _most_elements(self, given: Call) -> int:
        seconds = self.looks[Variation(given)].seconds
        affordable = max(given.elements, 1) * _LONGEST_CALL_SECONDS / seconds if seconds > 1e-3 else _MOST_ELEMENTS
        # In coarse steps, so that noise seldom changes what a seed tries.
        return max(2 * given.elements, min(_MOST_ELEMENTS, 1 << 2 * int(math.log(max(affordable, 1), 4) + 1e-9)))

    def _singles(self, calls: Sequence[Call], has_time: Callable[[], bool]) -> Iterator[Variation]:
        """Each is looked at before the next is asked for."""
        waiting = iter(calls)
        for given in waiting:
            yield Variation(given)
            if self._has_run(given):
                if not has_time():
                    self._unreached[given.operator] += 1
                    break
                singles = [Variation(given, (change,)) for change in self.changes_for(given)]
                pairs = [Variation(given).with_change(one).with_change(other) for one, other in form_pairs(given)]
                yield from _in_turns([iter([*singles, *pairs]), map(Variation, waiting)])
        yield from map(Variation, waiting)

    def _combination(self, calls: Sequence[Call], chance: random.Random) -> Variation:
        """Of changes that the base has not rejected by themselves. Each kind is as likely, however many it has."""
        by_aspect, variation = defaultdict(list), Variation(given := chance.choice(calls))
        for change in self.changes_for(given):
            if self.looks.get(Variation(given, (change,)), Look("compared")).fate in RAN:
                by_aspect[change.aspect].append(change)
        kinds = list(by_aspect.values())
        for changes in chance.sample(kinds, min(len(kinds), chance.randint(2, _MOST_CHANGES))):
            variation = variation.with_change(chance.choice(changes))
        return variation

    def _look_at(self, variation: Variation) -> None:
        if (code := whole_code(variation.call, "cpu")) not in self._seen or not variation.changes:
            self._seen.add(code)
            self.looks[variation] = self.look_within_bounds(variation)


def _forward(call: Call) -> Call:
    return call.replace(tensors=[own.replace(requires_grad=False) for own in call.tensors])


def _in_turns(streams: Iterable[Iterator[_Item]]) -> Iterator[_Item]:
    left = list(streams)
    while left:
        for stream in list(left):
            if (item := next(stream, None)) is None:
                left.remove(stream)
            else:
                yield item
