"""`runner profile`: where the time of a case goes, for two or more subjects next to each other."""

import contextlib
import json
import statistics
from collections.abc import Sequence
from pathlib import Path

from runner.console import Show, notice
from runner.environments.backends import Backends
from runner.environments.provision import provision_all
from runner.environments.replies import Calibration, CallResult, Profile, Timing
from runner.errors import ExitCode
from runner.measure.processes.launcher import Group, Restarted, WorkerLauncher, open_launcher
from runner.measure.processes.pool import CellFailure, WorkerSet
from runner.model.echoes import Echoes
from runner.report import profile_table
from runner.report.profile_table import Cost, SubjectProfile
from runner.text import slug
from runner.worker import requests
from runner.workflows.pinning import pinned_builds
from runner.workflows.profile_subjects import Subject, profile_tables
from runner.workflows.programs import for_any_builds, listed
from runner.workflows.request import RunRequest

_SECONDS_PER_SUBJECT = 0.5
_FEWEST_CALLS, _MOST_CALLS = 3, 200
_FEWEST_DRAWS = 30
_UNPROFILED_SECONDS, _MOST_TURNS = 1.5, 15
_SUFFIXES = {"torch": ".trace.json", "cprofile": ".prof"}


def profile(request: RunRequest, profiler: str, axis: str | None, top: int, show: Show) -> ExitCode:
    request.check()
    if request.cases:
        profile_tables(request.cases, [r.spec.text for r in request.build_requests], axis)  # refuses before any build
    builds, out = pinned_builds(request, backends := Backends()), request.out_folder("profile")
    environments, texts, data, code = provision_all(builds, backends, out / "logs"), [], [], ExitCode.DONE
    experiment = for_any_builds(listed(request.experiment(builds), environments, backends, out))
    with open_launcher(experiment, environments, backends, out / "logs") as launcher:
        for number, table in enumerate(profile_tables(experiment.cases, [build.name for build in builds], axis), 1):
            title = launcher.echoes.masked(table.title)
            subjects = [subject._replace(name=launcher.echoes.masked(subject.name)) for subject in table.subjects]
            try:
                profiles = _profile_all(launcher, subjects, profiler, out / f"{number:02}-{slug(title)}")
                texts.append(profile_table.render(title, profiles, top))
                data.append(profile_table.as_data(title, profiles))
            except CellFailure as failure:
                texts.append(f"{title}\nfailed on {builds[failure.cell.build].name}: {failure.cause}")
                code = ExitCode.CASE_FAILED if failure.cell.build or len(builds) == 1 else code
            show(texts[-1] + "\n")
    (out / "profile.txt").write_text("\n\n".join(texts) + "\n", encoding="utf-8")
    (out / "profile.json").write_text(json.dumps({"format": 1, "profiler": profiler, "profiles": data}, indent=1))
    viewer = "Perfetto or chrome://tracing" if profiler == "torch" else "pstats or snakeviz"
    notice(f"All but the unprofiled times include the profiler's own cost. {out} has each side's file, for {viewer}.")
    return code


def _profile_all(
    launcher: WorkerLauncher, subjects: Sequence[Subject], profiler: str, stem: Path
) -> list[SubjectProfile]:
    """Raises CellFailure. Every subject makes the same number of calls, with the same seeds."""
    while True:
        with contextlib.suppress(Restarted), contextlib.ExitStack() as stack:
            # Subjects can be one cell of several cases, so each has a set of its own.
            sets = [stack.enter_context(contextlib.closing(WorkerSet(launcher, Group.of(s.case)))) for s in subjects]
            calibrations = list(map(_warm_up, sets, subjects))
            generators = tuple(sorted({name for calibration in calibrations for name in calibration.generators}))
            slowest = max(calibration.seconds for calibration in calibrations)
            fewest = _FEWEST_DRAWS if generators else _FEWEST_CALLS
            calls = max(fewest, min(int(_SECONDS_PER_SUBJECT / slowest), _MOST_CALLS))
            has_once = any(case.variant(cell.variant).once for _, case, cell in subjects)
            turns = 3 if has_once else max(1, min(round(_UNPROFILED_SECONDS / (calls * slowest)), _MOST_TURNS))
            block = requests.TimeBlock(calls, 1, generators, seeds_each_call=bool(generators))
            times = [
                [_seconds_per_call(*pair, block) for pair in zip(sets, subjects, strict=True)] for _ in range(turns)
            ]
            profiles = []
            for number, (workers, subject) in enumerate(zip(sets, subjects, strict=True)):
                file = Path(f"{stem}-{number + 1}-{slug(subject.name)}{_SUFFIXES[profiler]}")
                costs = _profile_one(workers, subject, profiler, block, file)
                profiles.append(SubjectProfile(subject.name, costs, file, statistics.median(t[number] for t in times)))
            return profiles


def _warm_up(workers: WorkerSet, subject: Subject) -> Calibration:
    _, case, cell = subject
    once = case.variant(cell.variant).once
    workers.begin(case, [cell])
    workers.prepare(case, cell)
    workers.ask(cell, requests.CheckedCall(), CallResult)
    calibration = workers.ask(cell, requests.Calibrate(once), Calibration)
    if not once:
        workers.prepare(case, cell, warm_up_calls=2, settles=True)
    return calibration


def _seconds_per_call(workers: WorkerSet, subject: Subject, block: requests.TimeBlock) -> float:
    _, case, cell = subject
    if case.variant(cell.variant).once:
        workers.prepare(case, cell, once=True)
        block = requests.TimeBlock(1)
    return workers.ask(cell, block, Timing).nanoseconds / block.calls / 1e9


def _profile_one(
    workers: WorkerSet, subject: Subject, profiler: str, block: requests.TimeBlock, file: Path
) -> dict[str, Cost]:
    _, case, cell = subject
    inside = f"{workers.launcher.sandboxes[cell.build].scratch}/profile{_SUFFIXES[profiler]}"
    calls = 1 if (once := case.variant(cell.variant).once) else block.calls
    workers.prepare(case, cell)
    request = requests.RunProfiler(profiler, calls, [*block.generators], inside, warms_up=not once)
    found = workers.ask(cell, request, Profile)
    workers.take_file(cell, inside, file)
    return _per_call(found, calls, workers.launcher.echoes)


def _per_call(profile: Profile, calls: int, echoes: Echoes) -> dict[str, Cost]:
    costs: dict[str, Cost] = {}
    for entry in profile.entries:  # two functions of one file can have one name
        name = echoes.masked(entry.name)
        so_far = costs.get(name, Cost(0, 0, None))
        memory = None if entry.memory is None else (so_far.memory or 0) + entry.memory / calls
        costs[name] = Cost(so_far.calls + entry.calls / calls, so_far.seconds + entry.seconds / calls, memory)
    return costs
