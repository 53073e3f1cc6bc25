"""`runner profile`: where the time of a case goes, for two or more subjects next to each other."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

from runner.console import Show, notice
from runner.environments.backends import Backends
from runner.environments.provision import provision_all
from runner.environments.replies import Calibration, FirstOutput, Profile
from runner.errors import ExitCode
from runner.measure.launcher import Group, SandboxRestarted, WorkerLauncher, open_launcher
from runner.measure.workers import CellFailure, WorkerSet
from runner.report import profile_table
from runner.report.profile_table import Cost, SubjectProfile
from runner.text import slug
from runner.worker import requests
from runner.workflows.pinning import pinned_builds
from runner.workflows.profile_subjects import Subject, profile_tables
from runner.workflows.request import RunRequest

_SECONDS_PER_SUBJECT = 0.5
_FEWEST_CALLS, _MOST_CALLS = 3, 200
_FEWEST_DRAWS = 30
_SUFFIXES = {"torch": ".trace.json", "cprofile": ".prof"}


def profile(request: RunRequest, profiler: str, axis: str | None, top: int, show: Show) -> ExitCode:
    request.check()
    profile_tables(request.cases, [r.spec.text for r in request.build_requests], axis)  # refuses before any build
    builds, out = pinned_builds(request, backends := Backends()), request.out_folder("profile")
    environments, texts, data, code = provision_all(builds, backends, out / "logs"), [], [], ExitCode.DONE
    with open_launcher(request.experiment(builds), environments, backends, out / "logs") as launcher:
        for number, table in enumerate(profile_tables(request.cases, [build.name for build in builds], axis), 1):
            try:
                profiles = _profile_all(launcher, table.subjects, profiler, out / f"{number:02}-{slug(table.title)}")
                texts.append(profile_table.render(table.title, profiles, top))
                data.append(profile_table.as_data(table.title, profiles))
            except CellFailure as failure:
                texts.append(f"{table.title}\nfailed on {builds[failure.cell.build].name}: {failure.cause}")
                code = ExitCode.CASE_FAILED if failure.cell.build or len(builds) == 1 else code
            show(texts[-1] + "\n")
    (out / "profile.txt").write_text("\n\n".join(texts) + "\n", encoding="utf-8")
    (out / "profile.json").write_text(json.dumps({"format": 1, "profiler": profiler, "profiles": data}, indent=1))
    viewer = "Perfetto or chrome://tracing" if profiler == "torch" else "pstats or snakeviz"
    notice(f"The times include the profiler's own cost. {out} has each side's file, for {viewer}.")
    return code


def _profile_all(
    launcher: WorkerLauncher, subjects: Sequence[Subject], profiler: str, stem: Path
) -> list[SubjectProfile]:
    """Raises CellFailure. Every subject makes the same number of calls, with the same seeds."""
    while True:
        workers = WorkerSet(launcher, Group.of(subjects[0].case))
        with contextlib.suppress(SandboxRestarted), contextlib.closing(workers):
            workers.start(range(len(launcher.builds)))
            calibrations = [_warm_up(workers, subject) for subject in subjects]
            generators: list[str] = sorted({name for calibration in calibrations for name in calibration.generators})
            affordable = int(_SECONDS_PER_SUBJECT / max(calibration.seconds for calibration in calibrations))
            calls, profiles = max(_FEWEST_DRAWS if generators else _FEWEST_CALLS, min(affordable, _MOST_CALLS)), []
            for number, (name, case, cell) in enumerate(subjects, 1):
                inside = f"{launcher.sandboxes[cell.build].scratch}/profile{_SUFFIXES[profiler]}"
                workers.prepare(case, cell, new_case=True)
                request = requests.RunProfiler(cell.variant, profiler, calls, generators, inside)
                found = workers.ask(cell, request, Profile)
                workers.take_file(cell, inside, file := Path(f"{stem}-{number}-{slug(name)}{_SUFFIXES[profiler]}"))
                profiles.append(SubjectProfile(name, _per_call(found, calls), file))
            return profiles


def _warm_up(workers: WorkerSet, subject: Subject) -> Calibration:
    workers.prepare(subject.case, subject.cell, new_case=True)
    workers.ask(subject.cell, requests.FirstCall(subject.cell.variant), FirstOutput)
    return workers.ask(subject.cell, requests.Calibrate(subject.cell.variant), Calibration)


def _per_call(profile: Profile, calls: int) -> dict[str, Cost]:
    costs: dict[str, Cost] = {}
    for entry in profile.entries:  # two functions of one file can have one name
        so_far = costs.get(entry.name, Cost(0, 0, None))
        memory = None if entry.memory is None else (so_far.memory or 0) + entry.memory / calls
        costs[entry.name] = Cost(so_far.calls + entry.calls / calls, so_far.seconds + entry.seconds / calls, memory)
    return costs
