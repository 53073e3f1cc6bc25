"""`runner profile`: where the time of a case goes, for two or more sides next to each other."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.backends.replies import Calibration, FirstCall, Profile
from runner.backends.worker import WorkerFailure
from runner.errors import InputError, suggest
from runner.matrix.model import Case, values_by_name
from runner.matrix.values import identity, show
from runner.measure.crew import CellFailure, Crew
from runner.measure.stage import Group, SandboxRestarted, Stage
from runner.store.records import Cell
from runner.text import slug

MOST_CASES = 32
_SECONDS_PER_SIDE = 0.5
_FEWEST_CALLS, _MOST_CALLS = 3, 200
_FEWEST_DRAWS = 30
_SUFFIXES = {"torch": ".trace.json", "cprofile": ".prof"}


@dataclass(frozen=True)
class Subject:
    name: str
    case: Case
    cell: Cell


@dataclass(frozen=True)
class Contest:
    title: str
    # The first is the one that the others are set against.
    subjects: tuple[Subject, ...]


@dataclass(frozen=True)
class Cost:
    """For one call of the statement."""

    calls: float
    seconds: float
    memory: float | None


@dataclass(frozen=True)
class SideProfile:
    name: str
    costs: dict[str, Cost]
    file: Path


def contests(cases: Sequence[Case], build_names: Sequence[str], axis: str | None) -> list[Contest]:
    if len(cases) > MOST_CASES:
        raise InputError(f"{len(cases)} cases are too many to profile.", f"Choose at most {MOST_CASES} with --only.")
    if len(build_names) > 1:
        if axis:
            raise InputError("--by is for one build.", "Use --build in place of --base and --head.")
        return list(_across_builds(cases, build_names))
    axis = axis or _the_varying_axis(cases)
    return list(_across_values(cases, axis) if axis and axis != "variant" else _across_variants(cases))


def _title(case: Case, detail: str = "") -> str:
    details = [*filter(None, [detail]), *([f"{case.threads} threads"] if len(case.matrix.threads) > 1 else [])]
    return case.label + (f" [{', '.join(details)}]" if details else "")


def _across_builds(cases: Sequence[Case], names: Sequence[str]) -> Iterator[Contest]:
    for case in cases:
        for variant in [variant for variant in case.variants if not variant.reference] or case.variants:
            subjects = tuple(Subject(name, case, Cell(build, variant.name)) for build, name in enumerate(names))
            yield Contest(_title(case, variant.name if len(case.matrix.variants) > 1 else ""), subjects)


def _across_variants(cases: Sequence[Case]) -> Iterator[Contest]:
    for case in cases:
        yield Contest(_title(case), tuple(Subject(v.name, case, Cell(0, v.name)) for v in case.variants))


def _the_varying_axis(cases: Sequence[Case]) -> str | None:
    """Where --only has left just one thing that differs, that is what is to be compared."""
    if len({case.matrix.name for case in cases}) > 1 or all(len(case.variants) > 1 for case in cases):
        return None
    varying = [name for name in cases[0].values if len({identity(case.values[name]) for case in cases}) > 1]
    return varying[0] if len(varying) == 1 else None


def _across_values(cases: Sequence[Case], axis: str) -> Iterator[Contest]:
    known = [name for case in cases for name in values_by_name(case.matrix.axes)]
    if not all(axis in case.values for case in cases):
        raise InputError(f"--by: there is no axis '{axis}'.", suggest(axis, dict.fromkeys([*known, "variant"])))
    groups: dict[tuple[str, int, str, str], list[Subject]] = {}
    for case in cases:
        # Names that one axis sets together change together.
        tied = next(choices[0] for choices in case.matrix.axes.values() if axis in choices[0])
        rest = " ".join(f"{name}={show(value)}" for name, value in case.values.items() if name not in tied)
        for variant in case.variants:
            subject = Subject(f"{axis}={show(case.values[axis])}", case, Cell(0, variant.name))
            groups.setdefault((case.matrix.name, case.threads, rest, variant.name), []).append(subject)
    comparable = {key: subjects for key, subjects in groups.items() if len(subjects) > 1} or groups
    for (matrix, _, rest, variant_name), subjects in comparable.items():
        yield Contest(f"{rest or matrix} [{variant_name}]", tuple(subjects))


def profile_contest(stage: Stage, contest: Contest, profiler: str, stem: Path) -> list[SideProfile]:
    """Raises CellFailure. Every side makes the same number of calls, with the same seeds."""
    while True:
        with (
            contextlib.suppress(SandboxRestarted),
            contextlib.closing(Crew(stage, Group.of(contest.subjects[0].case))) as crew,
        ):
            crew.start(range(len(stage.builds)))
            calibrations = [_warm_up(crew, subject) for subject in contest.subjects]
            generators: list[str] = sorted({name for calibration in calibrations for name in calibration.generators})
            affordable = int(_SECONDS_PER_SIDE / max(calibration.seconds for calibration in calibrations))
            calls = max(_FEWEST_DRAWS if generators else _FEWEST_CALLS, min(affordable, _MOST_CALLS))
            return [
                _profile(
                    crew,
                    subject,
                    profiler,
                    calls,
                    generators,
                    stem.with_name(f"{stem.name}-{number}-{slug(subject.name)}"),
                )
                for number, subject in enumerate(contest.subjects, 1)
            ]


def _warm_up(crew: Crew, subject: Subject) -> Calibration:
    crew.prepare(subject.case, subject.cell, new_case=True)
    first = crew.ask(subject.cell, "first_call", FirstCall, output="", check="", compiled=False)
    return crew.ask(subject.cell, "calibrate", Calibration, first_call_ns=first.nanoseconds)


def _profile(crew: Crew, subject: Subject, profiler: str, calls: int, generators: list[str], stem: Path) -> SideProfile:
    cell, stage = subject.cell, crew.stage
    inside = f"{stage.sandboxes[cell.build].scratch}/profile{_SUFFIXES[profiler]}"
    crew.prepare(subject.case, cell, new_case=True)
    profile = crew.ask(cell, "profile", Profile, profiler=profiler, calls=calls, generators=generators, path=inside)
    file = stem.with_name(stem.name + _SUFFIXES[profiler])
    try:
        crew.worker(cell.build).take_file(inside, file, stage.options.timeout_seconds)
    except WorkerFailure as failure:
        raise CellFailure(cell, failure.cause) from None
    costs: dict[str, Cost] = {}
    for entry in profile.entries:  # two functions of one file can have one name
        so_far = costs.get(entry.name, Cost(0, 0, None))
        memory = None if entry.memory is None else (so_far.memory or 0) + entry.memory / calls
        costs[entry.name] = Cost(so_far.calls + entry.calls / calls, so_far.seconds + entry.seconds / calls, memory)
    return SideProfile(subject.name, costs, file)
