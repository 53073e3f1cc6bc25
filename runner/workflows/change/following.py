"""Follows the cases through a head's changed files."""

import contextlib
import random
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from runner.analysis.edits import Edit
from runner.analysis.probes import Probe, probes_of
from runner.console import Progress
from runner.environments.backends import Backends
from runner.environments.base import Environment
from runner.environments.replies import TracedCall
from runner.measure.processes.launcher import Group, WorkerLauncher, open_launcher
from runner.measure.tracer import Tracer
from runner.model.build import ONLY_COMMENTS, Build
from runner.model.experiment import Experiment
from runner.model.matrix import Case
from runner.model.records import TracedFile, TraceRecord
from runner.workflows.change.edits import MOST_FILES, edits_of, has_a_change

# Once a case has run each changed file, the other cases can only add lines, which is worth this long.
_SECONDS_FOR_LINES = 10
# A case that hangs is to cost its whole timeout only once, when it is measured.
_SECONDS_TO_ANSWER = 120


def traces_of(
    experiment: Experiment, environments: Sequence[Environment], backends: Backends, logs: Path
) -> Iterator[TraceRecord]:
    """In sandboxes of its own, so that the run finds nothing compiled and no file written."""
    base, *heads = experiment.builds
    for position, build in enumerate(heads, 1):
        if unbuilt := _unbuilt_change(build):
            yield TraceRecord(build=position, files=unbuilt, cases_left=0)
    if not (changed := [at for at, head in enumerate(heads, 1) if has_a_change(base, head)]):
        return
    options = experiment.options.replace(timeout_seconds=min(experiment.options.timeout_seconds, _SECONDS_TO_ANSWER))
    with open_launcher(experiment.replace(options=options), environments, backends, logs) as launcher:
        for head in changed:
            if edits := edits_of(launcher, head):
                yield follow(launcher, head, edits, _mixed(experiment.cases))


def follow(launcher: WorkerLauncher, head: int, edits: Sequence[Edit], cases: Sequence[Case]) -> TraceRecord:
    files = [_FileTrace(edit) for edit in edits]
    followed = 0
    started = time.monotonic()
    with (
        contextlib.closing(Tracer(launcher, head, [edit.path for edit in edits])) as tracer,
        Progress("Checking that the cases run the changed code") as progress,
    ):
        for position, case in enumerate(cases, 1):
            progress.update(f"case {position:,} of {len(cases):,}")
            calls = [tracer.follow(case, variant.name) for variant in case.variants if not variant.reference]
            if all(call and not call.has_gaps for call in calls):
                followed += 1
            if tracer.lines_with_code is None:
                continue
            for file in files:
                file.add(filter(None, calls), tracer.lines_with_code)
            if all(file.ran == file.visible for file in files):
                followed = len(cases)
                break
            if time.monotonic() - started > _SECONDS_FOR_LINES and all(file.ran for file in files if file.visible):
                break
    records = tuple(file.record(tracer.lines_with_code) for file in files)
    return TraceRecord(build=head, files=records, cases_left=len(cases) - followed)


class _FileTrace:
    """Which of one file's changed lines the calls have run so far."""

    def __init__(self, edit: Edit) -> None:
        self._edit = edit
        self._probes: dict[int, Probe] = {}
        self.ran: set[int] = set()
        self._in_setup: set[int] = set()
        self._possible: set[int] = set()

    @property
    def visible(self) -> set[int]:
        """The changed lines that can be seen to run."""
        return {line for line, probe in self._probes.items() if probe.lines}

    def add(self, calls: Iterable[TracedCall], with_code: dict[str, list[int]]) -> None:
        if not self._probes and self._edit.path in with_code:
            self._probes = probes_of(self._edit, with_code[self._edit.path])
        for call in calls:
            overridden = call.overridden.get(self._edit.path)
            probes = self._probes
            if probes and overridden:
                probes = probes_of(self._edit, with_code[self._edit.path], overridden)
            self.ran |= self._shown_by(call.lines, probes)
            self._in_setup |= self._shown_by(call.setup_lines, probes)
            self._possible |= self._shown_by(call.possible_lines, probes)

    def record(self, with_code: dict[str, list[int]] | None) -> TracedFile:
        incomplete = {line for line, probe in self._probes.items() if not probe.is_complete}
        names = [(line, probe.name) for line, probe in sorted(self._probes.items()) if probe.name or probe.is_withheld]
        return TracedFile(
            path=self._edit.path,
            lines=tuple(sorted(self.visible)),
            ran=tuple(sorted(self.ran)),
            ran_in_setup=tuple(sorted(self._in_setup)),
            uncertain=tuple(sorted((incomplete | self._possible) - self.ran)),
            names=tuple(names),
            obstacle="" if self._probes else _obstacle(with_code),
        )

    def _shown_by(self, lines: dict[str, list[int]], probes: dict[int, Probe]) -> set[int]:
        executed = set(lines.get(self._edit.path, ()))
        return {line for line, probe in probes.items() if probe.lines & executed}


def _unbuilt_change(head: Build) -> tuple[TracedFile, ...]:
    """Where all the code of a change is left out, equal times must not read as a result."""
    if not head.recipe or head.recipe.torch_source:
        return ()
    paths = [path for path, reason in head.left_out.items() if reason != ONLY_COMMENTS]
    return tuple(TracedFile(path=path) for path in paths[:MOST_FILES])


def _obstacle(with_code: dict[str, list[int]] | None) -> str:
    if with_code is None:
        return "no case could be followed"
    return "only Python, and C++ that is patched in, can be followed"


def _mixed(cases: Sequence[Case]) -> list[Case]:
    """So that the first few differ, but with those together that share a process."""
    groups, chance = list(dict.fromkeys(map(Group.of, cases))), random.Random(0)
    return sorted(cases, key=lambda c: (groups.index(Group.of(c)), 0 if c.matrix.keeps_its_order else chance.random()))
