"""The steps of a search, and the run folder that it leaves."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

from runner.analysis.edits import Edit
from runner.analysis.repeat import repeat_command
from runner.cases.calls.matrix import FILE, case_for
from runner.console import Progress, Show
from runner.environments.backends import Backends
from runner.environments.choice import timing_runtime
from runner.environments.provision import as_made, provision_all
from runner.errors import InputError, listing
from runner.measure.processes.cpus import cores_of
from runner.measure.processes.launcher import WorkerLauncher, open_launcher
from runner.measure.screen import PAST_A_BOUND, Screen, for_screening
from runner.model.call import Call
from runner.model.experiment import Experiment, Options
from runner.model.records import EndRecord, TraceRecord
from runner.model.search import RAN, Search
from runner.scratch import write_atomically
from runner.store.folder import RunFolder, refuse_occupied
from runner.text import count
from runner.workflows import comment, run
from runner.workflows.change.edits import edits_of, has_a_change
from runner.workflows.change.following import follow
from runner.workflows.explore.boundary import settle_size
from runner.workflows.explore.causes import Causes, Suspect
from runner.workflows.explore.confirming import Confirmed, chosen, confirm, label_of
from runner.workflows.explore.given import look_at_given
from runner.workflows.explore.recording import record
from runner.workflows.explore.screening import Screening
from runner.workflows.explore.sensitivity import visible_slowdown_percent
from runner.workflows.explore.worst_size import find_worst_size
from runner.workflows.pinning import pinned_builds
from runner.workflows.programs import listed
from runner.workflows.public.view import PublicView
from runner.workflows.publish import publish
from runner.workflows.request import RunRequest

_SUSPECTS = "suspects"
_SECONDS_TO_SCREEN, _SHARE_TO_SHRINK = 100, 0.5
_SHARE_TO_REPEAT = 0.25
_MOST_THREADS = 8


def start(request: RunRequest, seed: int, show: Show) -> run.Outcome:
    _check(request := request.or_the_changes_operators())
    target = comment.checked_target(request.comment, request.repo)
    builds, out = pinned_builds(request, backends := Backends()), request.out_folder("explore")
    environments, logs = provision_all(builds, backends, out / "logs"), out / "logs"
    given = listed(request.experiment(list(map(as_made, builds, environments))), environments, backends, out)
    started, machine = time.monotonic(), timing_runtime(backends, builds).machine()
    seconds = given.options.budget_seconds or _SECONDS_TO_SCREEN
    with open_launcher(given, environments, backends, logs) as launcher:
        given_looks = look_at_given(launcher, seconds, out / "code")
        recording = record(launcher)
        edits = edits_of(launcher, 1) if has_a_change(*given.builds) else []
    if not (recording.calls or given_looks.suspects):
        raise recording.refusal()
    calls = [[own.call for own in function] for function in recording.calls]
    cores = min(len(request.cpus or cores_of(machine)), _MOST_THREADS) if request.device == "cpu" else 1
    threads = request.threads or sorted({1, cores, *(case.threads for case in given.cases)})
    slowest = max((own.seconds for function in recording.calls for own in function), default=0)
    experiment = for_screening(given, threads, slowest).replace(machine=machine)
    with open_launcher(experiment, environments, backends, logs) as launcher:
        screening, suspects, undecided, visible = _search(launcher, calls, threads, seed, seconds)
        traces = [_trace(launcher, screening, edits)] if edits and calls else []
        confirmed = Confirmed([], [], [experiment.matrices[0].replace(cases=())], [*launcher.records.values()], 0)
    worst = chosen(suspects)
    # A given case's setup can take far longer than a variation may. But a head that hangs would use all of that time.
    may_hang = any(PAST_A_BOUND.search(own.look.cause) for own in worst)
    if given_looks.suspects or not may_hang:
        experiment = experiment.replace(options=experiment.options.replace(timeout_seconds=request.timeout_seconds))
    if worst or given_looks.rows:
        confirmed = confirm(experiment, worst, backends, out / _SUSPECTS, given_looks)
    lesser = [(label_of(own), own.symptom) for own in suspects if own not in worst]
    # Beside a finding of its kind, a lesser suspect changes nothing for the reader.
    shown = {finding.symptom for finding in confirmed.findings}
    undecided += [f"{name} ({symptom})" for name, symptom in lesser if symptom not in shown]
    gaps = [*recording.gaps]
    number = confirmed.lesser + sum(symptom in shown for _, symptom in lesser)
    if number:
        gaps.append(f"Left for after a fix: {count(number, 'lesser suspect')}.")
    if rejected := [f"{own.operator} of {[*own.tensors[0].shape]}" for own in screening.rejected_calls()]:
        gaps.append(f"Not searched: {listing(dict.fromkeys(rejected))}. The base does not run that on random values.")
    search = Search(
        seed=seed,
        seconds=round(time.monotonic() - started, 1),
        command=_command(given, seed),
        coverage=screening.coverage(),
        given=given_looks.fates,
        has_judged_the_given=True,
        findings=tuple(confirmed.findings),
        dropped=confirmed.dropped,
        undecided=(*confirmed.undecided, *undecided),
        gaps=tuple(gaps),
        has_passed_over=bool(rejected) or not recording.is_whole,
        visible_slowdown_percent=visible,
    )
    options = experiment.options.replace(budget_seconds=None, timeout_seconds=request.timeout_seconds)
    matrices = [confirmed.matrices[0].replace(choice=given.matrices[0].choice), *confirmed.matrices[1:]]
    experiment = experiment.replace(matrices=matrices, options=options, search=search, comment=target)
    confirmed.records.extend(traces)
    return run.conclude(folder := _write(out, experiment, confirmed), publish(folder), show)


def _check(request: RunRequest) -> None:
    if request.shard or request.slurm or request.slurm_options:
        raise InputError("A search cannot be split over machines.", "Give each machine a --seed of its own.")
    if len(request.heads) > 1:
        raise InputError("A search compares one head with the base.", "Give each head a search of its own.")
    request.check()
    if request.out:
        refuse_occupied(request.out / _SUSPECTS)
        if (request.out / FILE).exists():
            raise InputError(f"{request.out / FILE} exists, and would be overwritten.", "Choose another --out.")


def _search(
    launcher: WorkerLauncher, calls: Sequence[Sequence[Call]], threads: Sequence[int], seed: int, seconds: float
) -> tuple[Screening, list[Suspect], list[str], int | None]:
    """Also gives those that looked wrong only once, in words, and the least slowdown that the screen sees."""
    with contextlib.closing(Screen(launcher)) as screen:
        screening = Screening(screen, calls, threads, seed)
        with Progress(f"Screening variations of {count(len(calls), 'operator')}") as progress:
            screening.run(seconds, lambda tried, left: progress.update(f"{tried:,} tried", left))
        with Progress("Shrinking the suspects"):
            suspects = (causes := Causes(screen, screening, _SHARE_TO_SHRINK * seconds)).find()
            for suspect in chosen(suspects):
                if suspect.symptom == "slower":
                    suspect.worst = find_worst_size(causes, suspect)
                settle_size(causes, suspect)
        with Progress("Measuring the screen's noise"):
            threshold = launcher.options.threshold_percent
            visible = visible_slowdown_percent(screening, threshold, _SHARE_TO_REPEAT * seconds)
    once = [f"{own.given.operator}, {own.words} ({symptom}, but only once)" for symptom, own in causes.unrepeated]
    return screening, suspects, once, visible


def _trace(launcher: WorkerLauncher, screening: Screening, edits: Sequence[Edit]) -> TraceRecord:
    """Of the variations that ran in both builds."""
    (matrix,) = launcher.experiment.matrices
    calls = sorted((own.call for own, look in screening.looks.items() if look.fate in RAN), key=lambda c: c.threads)
    return follow(launcher, 1, edits, [case_for(call, matrix, launcher.options.device) for call in calls])


def _command(given: Experiment, seed: int) -> str:
    # The repeated command leaves out the threshold that is the default of `ab`.
    is_silent = given.options.threshold_percent == Options().threshold_percent
    own = ["--threshold", f"{given.options.threshold_percent:g}"] * is_silent
    return repeat_command(PublicView(given).experiment, ["explore", "--seed", str(seed), *own])


def _write(out: Path, experiment: Experiment, confirmed: Confirmed) -> RunFolder:
    folder = RunFolder.create(out, experiment)
    with folder.appending() as store:
        for own in (*confirmed.records, EndRecord(reason="settled", budget_seconds=0)):
            store(own)
    if (varied := confirmed.matrices[0]).cases:
        write_atomically(out / FILE, varied.text.encode())
    return folder
