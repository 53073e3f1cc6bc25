"""Follows the cases through a head's changed files."""

import contextlib
import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.analysis.edits import Edit
from runner.console import Progress
from runner.environments.backends import Backends
from runner.environments.base import Environment
from runner.measure.launcher import Group, WorkerLauncher, open_launcher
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
    probes: dict[str, dict[int, int]] = {}
    ran, in_setup = ({edit.path: set[int]() for edit in edits} for _ in range(2))
    followed, started = 0, time.monotonic()
    with (
        contextlib.closing(Tracer(launcher, head, list(ran))) as tracer,
        Progress("Checking that the cases run the changed code") as progress,
    ):
        for position, case in enumerate(cases, 1):
            progress.update(f"case {position:,} of {len(cases):,}")
            calls = [tracer.follow(case, variant.name) for variant in case.variants if not variant.reference]
            followed += all(calls)
            if (with_code := tracer.lines_with_code) is None:
                continue
            probes = probes or {edit.path: edit.probes(with_code.get(edit.path, ())) for edit in edits}
            for call, (path, own) in ((call, entry) for call in filter(None, calls) for entry in probes.items()):
                for seen, lines in ((ran, call.lines), (in_setup, call.setup_lines)):
                    executed = set(lines.get(path, ()))
                    seen[path] |= {line for line, probe in own.items() if probe in executed}
            if all(ran[path] == own.keys() for path, own in probes.items()):
                followed = len(cases)
                break
            if time.monotonic() - started > _SECONDS_FOR_LINES and all(ran[path] for path in probes if probes[path]):
                break
    files = (
        TracedFile(
            path=path,
            lines=tuple(sorted(probes.get(path, ()))),
            ran=tuple(sorted(ran[path])),
            ran_in_setup=tuple(sorted(in_setup[path])),
            obstacle="" if probes.get(path) else _obstacle(path, tracer.lines_with_code),
        )
        for path in ran
    )
    return TraceRecord(build=head, files=tuple(files), cases_left=len(cases) - followed)


def _unbuilt_change(head: Build) -> tuple[TracedFile, ...]:
    """Where all the code of a change is left out, equal times must not read as a result."""
    if not head.recipe or head.recipe.torch_source:
        return ()
    paths = [path for path, reason in head.left_out.items() if reason != ONLY_COMMENTS]
    return tuple(TracedFile(path=path) for path in paths[:MOST_FILES])


def _obstacle(path: str, with_code: dict[str, list[int]] | None) -> str:
    if with_code is None:
        return "no case could be followed"
    if path in with_code:
        return "the changed lines lie in no function that this build has"
    return "only Python, and C++ that is patched in, can be followed"


def _mixed(cases: Sequence[Case]) -> list[Case]:
    """So that the first few differ, but with those together that share a process."""
    groups, chance = list(dict.fromkeys(map(Group.of, cases))), random.Random(0)
    return sorted(cases, key=lambda c: (groups.index(Group.of(c)), 0 if c.matrix.keeps_its_order else chance.random()))
