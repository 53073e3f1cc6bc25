"""The calls that the given cases make in the base."""

import contextlib
from collections import defaultdict
from typing import NamedTuple

from runner.cases.calls.strides import with_shape
from runner.console import Progress
from runner.environments.replies import RecordedCall, RecordedCalls
from runner.errors import InputError, listing
from runner.measure.processes.launcher import Group, Restarted, WorkerLauncher
from runner.measure.processes.pool import CellFailure, WorkerSet
from runner.model.matrix import Case, Variant
from runner.model.records import Cell
from runner.text import count
from runner.worker.requests import RecordCalls

_MOST_CASES = 300


class Recording(NamedTuple):
    # By function. The functions that took the most time come first.
    calls: list[list[RecordedCall]]
    # What could not be recorded, in words.
    gaps: list[str]
    # Whether all work that the cases do is among the calls.
    is_whole: bool

    def refusal(self) -> InputError:
        """For one without calls."""
        cause = " ".join(["The cases make no call to torch that can be varied.", *self.gaps[:2]])
        remedy = "Give a statement that computes something from a tensor, and that runs on the base."
        return InputError(cause, f"{remedy} A backward pass needs its forward pass in the statement too.")


def record(launcher: WorkerLauncher) -> Recording:
    all_cases = launcher.experiment.cases
    cases = all_cases[:: -(-len(all_cases) // _MOST_CASES)]
    gaps = [f"Only {len(cases)} of the {len(all_cases):,} cases were recorded."] * (len(cases) < len(all_cases))
    calls: dict[str, dict[str, RecordedCall]] = defaultdict(dict)
    obstacles: dict[str, dict[str, None]] = defaultdict(dict)
    idle: list[str] = []
    with Progress(f"Recording the calls of {count(len(cases), 'case')}") as progress:
        for group in dict.fromkeys(map(Group.of, cases)):
            with contextlib.closing(WorkerSet(launcher, group)) as workers:
                for case, variant in ((c, v) for c in cases if Group.of(c) == group for v in c.variants):
                    progress.update(case.label)
                    found = _calls_of(workers, case, variant)
                    idle += [case.label] * (not (found.calls or found.left_out or variant.reference))
                    for own in found.calls:
                        # This bounds the storage behind a view.
                        tensors = [with_shape(tensor, tensor.shape) for tensor in own.call.tensors]
                        own = own.replace(call=own.call.replace(threads=case.threads, tensors=tensors))
                        calls[own.call.function].setdefault(repr(own.call), own)
                    for name, cause in found.left_out.items():
                        obstacles[cause][name] = None
    gaps += [f"Not varied: {listing(names, 4)}, since {cause}." for cause, names in obstacles.items()][:10]
    is_whole = bool(calls) and not gaps
    if calls and idle:
        gaps.append(f"No work to vary was seen in: {listing((label[:200] for label in dict.fromkeys(idle)), 4)}.")
    ordered = [list(own.values()) for own in calls.values()]
    return Recording(sorted(ordered, key=lambda own: -sum(call.total_seconds for call in own)), gaps, is_whole)


def _calls_of(workers: WorkerSet, case: Case, variant: Variant) -> RecordedCalls:
    if variant.reference or variant.compiled:
        return RecordedCalls(calls=[], left_out={variant.name: "it is compiled"} if variant.compiled else {})
    while True:
        try:
            with contextlib.suppress(Restarted):
                workers.begin(case, [cell := Cell(0, variant.name)])
                workers.prepare(case, cell)
                return workers.ask(cell, RecordCalls(), RecordedCalls)
        except CellFailure as failure:
            return RecordedCalls(calls=[], left_out={case.label[:200]: f"it fails on the base ({failure.cause[:300]})"})
