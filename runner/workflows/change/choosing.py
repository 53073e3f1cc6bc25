"""Which of OpInfo's operators run a change. Each is tried in the head, so no table of names is needed."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from runner.analysis.edits import Edit
from runner.analysis.probes import Probe, probes_of
from runner.console import Progress
from runner.environments.replies import Lines, OperatorSamples
from runner.environments.worker import WorkerFailure
from runner.errors import InputError, listing
from runner.measure.processes.launcher import Group, WorkerLauncher
from runner.text import count, short_path
from runner.worker.requests import ListSamples, StartTrace, TraceOperator

_USUAL_NUMBER, _MOST_OPERATORS, _MOST_CRASHES = 3, 6, 3
_SECONDS_TO_LIST, _SECONDS_FOR_ONE = 300, 60
# How far from a change that no sample runs one may come, and still count as near it.
_NEAR_LINES = 150
_HEAD = 1
Place = tuple[str, int]


class Choice(NamedTuple):
    # From each operator to why it was chosen, as the end of a sentence.
    reasons: dict[str, str]
    remarks: list[str]
    # The lines whose running shows that a changed one has run.
    probes: set[Place]


def places_in(lines: dict[str, list[int]]) -> set[Place]:
    return {(path, line) for path, own in lines.items() for line in own}


def choose_operators(launcher: WorkerLauncher, edits: Sequence[Edit]) -> Choice:
    sweep = _Sweep(launcher, edits)
    with Progress("Finding the operators that run the change") as progress:
        sweep.run(progress)
    choice = choose(edits, sweep.with_code, sweep.lines, sweep.crashed)
    if not choice.reasons:
        cause = f"No operator of OpInfo runs the changed code of {listing((edit.path for edit in edits), 3)}."
        raise InputError(cause, "Say what to measure, with --script, --stmt, --matrix or --op.")
    return choice


def choose(
    edits: Sequence[Edit], with_code: dict[str, list[int]], lines: dict[str, dict[str, list[int]]], crashed: list[str]
) -> Choice:
    """`lines` has what each operator's samples ran."""
    changes = {
        (edit.path, line): probe
        for edit in edits
        if edit.path in with_code
        for line, probe in probes_of(edit, with_code[edit.path]).items()
    }
    probes = {(path, line) for (path, _), probe in changes.items() for line in probe.lines}
    hits = {name: own for name, ran in lines.items() if (own := places_in(ran) & probes)}
    shown = {name: _changes_run(changes, lines[name]) for name in hits}
    likeness = {name: max(_likeness(name, edit) for edit in edits) for name in lines}

    def rank(name: str) -> tuple[int, ...]:
        """One that runs little else of these files has the most of its time in the change."""
        return -likeness[name], len(places_in(lines[name])), len(name)

    reasons, covered = dict.fromkeys(crashed, "its samples crash or hang the head"), set[Place]()
    while left := [name for name in hits if name not in reasons]:
        # First a changed line that none runs yet, and then a further use of a changed value.
        done = set[Place]().union(*(shown.get(name, ()) for name in reasons))
        best = min(left, key=lambda name: (-len(shown[name] - done), -len(hits[name] - covered), *rank(name)))
        if len(reasons) >= (_MOST_OPERATORS if hits[best] - covered else _USUAL_NUMBER):
            break
        reasons[best] = _reason({place: changes[place] for place in sorted(shown[best])})
        covered |= hits[best]
    for edit in (edit for edit in edits if edit.path not in {path for path, _ in covered}):
        distances = {name: edit.distance_to(ran[edit.path]) for name, ran in lines.items() if ran.get(edit.path)}
        near = sorted((n for n in distances if distances[n] <= _NEAR_LINES), key=lambda n: (distances[n], *rank(n)))
        named = sorted((name for name in lines if _likeness(name, edit)), key=lambda n: (-_likeness(n, edit), len(n)))
        why = "it runs code near the change in {}" if near else "its name is like those of the change in {}"
        for name in (near or named)[: max(0, min(2, _MOST_OPERATORS - len(reasons)))]:
            reasons.setdefault(name, why.format(short_path(edit.path)))
    others = sorted((name for name in hits if name not in reasons), key=rank)
    return Choice(
        reasons, [f"These run the change too, and --op adds them: {listing(others, 8)}."] * bool(others), probes
    )


def _changes_run(changes: dict[Place, Probe], lines: dict[str, list[int]]) -> set[Place]:
    ran = {path: set(own) for path, own in lines.items()}
    return {(path, line) for (path, line), probe in changes.items() if not probe.lines.isdisjoint(ran.get(path, ()))}


def _reason(changes: dict[Place, Probe]) -> str:
    names = list(dict.fromkeys(probe.name for probe in changes.values() if probe.name))
    plain = sum(not probe.name for probe in changes.values())
    deeds = []
    if names:
        deeds.append(f"uses {listing(names, 3)}")
    if plain:
        deeds.append(f"runs {count(plain, 'changed line')}")
    files = dict.fromkeys(short_path(path) for path, _ in changes)
    return f"it {' and '.join(deeds)} of {listing(files, 3)}"


def _likeness(operator: str, edit: Edit) -> int:
    """The length of its name, if a changed function has it as whole words. The file's name counts for less."""
    name = re.sub(r"[_\d]+d?$|^_+", "", re.sub(r"^(linalg|fft|special|masked)\.", "", operator).partition(".")[0])
    pattern = rf"(^|_){re.escape(name).replace('_', '_?')}(_|\d|$)".lower()
    stem = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", PurePosixPath(edit.path).stem).lower()
    is_in_the_file = re.search(pattern, stem) or stem.replace("_", "").removesuffix("kernel") == name.replace("_", "")
    in_a_function = any(re.search(pattern, function.lower()) for function in edit.function_names)
    return 100 + len(name) if in_a_function else len(name) if is_in_the_file else 0


class _Sweep:
    def __init__(self, launcher: WorkerLauncher, edits: Sequence[Edit]) -> None:
        self._launcher, self._paths = launcher, [edit.path for edit in edits]
        self.with_code: dict[str, list[int]] = {}
        self.lines: dict[str, dict[str, list[int]]] = {}
        self.crashed: list[str] = []

    def run(self, progress: Progress) -> None:
        while len(self.crashed) < _MOST_CRASHES:
            name = ""
            try:
                for name, total in self._in_one_process():  # noqa: B007
                    progress.advance_to(len(self.lines), total, f"{len(self.lines)} of {total} tried")
                return
            except WorkerFailure as failure:
                if not name:
                    remedy = "Say what to measure, with --script, --stmt or --matrix."
                    raise InputError(f"The head cannot list OpInfo's operators: {failure.cause}", remedy) from None
                self.crashed.append(name)

    def _in_one_process(self) -> Iterator[tuple[str, int]]:
        """Gives each operator before it is tried, and how many there are."""
        with self._launcher.workers(Group.of(self._launcher.experiment.cases[0]), [_HEAD]) as (worker,):
            names = list(dict.fromkeys(worker.ask(ListSamples(""), OperatorSamples, _SECONDS_TO_LIST).known))
            self.with_code = worker.ask(StartTrace(self._paths, True), Lines, _SECONDS_TO_LIST).lines
            for name in (name for name in names if name not in self.lines and name not in self.crashed):
                yield name, len(names)
                request = TraceOperator(name, self._paths)
                self.lines[name] = worker.ask(request, Lines, _SECONDS_FOR_ONE).lines if self.with_code else {}
