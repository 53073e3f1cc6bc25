"""Among an operator's calls, those that run the changed lines."""

from collections.abc import Sequence

from runner.cases.calls.changes import changes_of
from runner.cases.calls.matrix import case_for
from runner.cases.calls.sizes import ties_of
from runner.measure.screen import Screen
from runner.measure.tracer import Tracer
from runner.model.call import Call
from runner.model.experiment import Experiment
from runner.model.matrix import SOLE_VARIANT
from runner.workflows.change.choosing import Place, places_in

_MOST_ADDED, _MOST_ELEMENTS = 3, 2**20


class Aim:
    def __init__(self, tracer: Tracer, experiment: Experiment, probes: set[Place]) -> None:
        self._tracer, self._experiment, self._probes = tracer, experiment, probes
        self._hits: dict[Call, set[Place]] = {}

    def hits(self, call: Call) -> set[Place]:
        """A call that crashes the head is taken to have run all of them."""
        if self._probes and call not in self._hits:
            case = case_for(call, self._experiment.matrices[0], self._experiment.options.device)
            found = self._tracer.follow(case, SOLE_VARIANT)
            self._hits[call] = places_in(found.lines) & self._probes if found else self._probes
        return self._hits.get(call, set())

    def completed(self, calls: Sequence[Call], screen: Screen) -> list[Call]:
        """With those changes of layout, dtype and so on that reach further lines. The best call comes first."""
        found = sorted(calls, key=lambda call: -len(self.hits(call)))
        covered = set().union(*map(self.hits, found))
        if not found or covered == self._probes:
            return found
        first = found[0]
        changes = changes_of(first, ties_of(first, screen.accepts), [], _MOST_ELEMENTS)
        for call in (change.apply(first) for change in changes if change.aspect not in ("size", "values")):
            if covered == self._probes or len(found) == len(calls) + _MOST_ADDED:
                break
            if self.hits(call) - covered and screen.accepts(call):
                found.append(call)
                covered |= self.hits(call)
        return sorted(found, key=lambda call: not self.hits(call))
