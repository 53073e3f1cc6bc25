"""Carries a run folder to its end on this machine: builds what is missing, then measures what is missing."""

import contextlib
import threading
import time
from collections.abc import Sequence

from runner.analysis import reach
from runner.analysis.samples import Samples
from runner.analysis.scatter import t_quantile
from runner.analysis.verdict import FIRST_LOOK, INTERVAL_LEVEL
from runner.console import Progress, notice
from runner.environments.backends import Backends
from runner.environments.base import Environment
from runner.environments.choice import timing_runtime
from runner.environments.provision import as_made, provision_all
from runner.errors import InputError
from runner.measure.processes.launcher import open_launcher
from runner.measure.timing.executor import LiveExecutor
from runner.measure.timing.schedule import Position, Scheduler
from runner.model.records import EndRecord, ResumeRecord
from runner.store.folder import RunFolder
from runner.text import count
from runner.workflows.change.following import traces_of
from runner.workflows.live import LiveResults
from runner.workflows.programs import listed


def measure(
    folder: RunFolder,
    backends: Backends,
    more_seconds: float | None = None,
    is_a_step: bool = False,
    traces: bool = True,
) -> None:
    """`more_seconds` is a new budget from here on, which also reopens a run that has ended.

    A run that `is_a_step` of a search shows no rows, and measures small changes also where outputs differ.
    `traces` is whether to check that the cases run the changed code.
    """
    with folder.appending() as store:
        samples = Samples(folder.records(), store)
        if samples.end and samples.is_complete and not (more_seconds and samples.end.reason != "settled"):
            if more_seconds:
                notice("Every row is settled, so there is nothing more to measure.")
            return
        folder.restore()
        machine, earlier = timing_runtime(backends, folder.experiment.builds).machine(), folder.experiment.machine
        if samples.builds and any(
            other and other.id != machine.id for other in (earlier, *folder.experiment.shard_machines)
        ):
            cause = f"{folder.path} was measured on another machine, and times from two cannot be mixed."
            raise InputError(cause, "Resume it there, or start a new run here.")
        folder.update(machine=earlier if samples.builds and earlier else machine)
        if folder.experiment.cases or not folder.experiment.is_listed:
            environments = provision_all(folder.experiment.builds, backends, folder.logs)
            began = time.monotonic()
            if not samples.builds:
                folder.update(builds=list(map(as_made, folder.experiment.builds, environments)))
            matrices = listed(folder.experiment, environments, backends, folder.path).matrices
            if matrices != folder.experiment.matrices:
                folder.update(matrices=matrices)
        if not (cases := len(folder.experiment.cases)):  # more shards than cases
            samples.add(EndRecord(reason="settled", budget_seconds=0))
            return
        if more_seconds or samples.end:
            samples.add(ResumeRecord(budget_seconds=more_seconds and samples.seconds + more_seconds))
        if traces and not samples.traces:
            _trace(folder, environments, backends, samples)
        jobs = folder.experiment.options.jobs or 1
        with (
            open_launcher(folder.experiment, environments, backends, folder.logs, jobs) as launcher,
            contextlib.closing(LiveExecutor(launcher, samples, folder.path / "code")) as executor,
            Progress(f"Measuring {count(cases, 'case')}" + f", {jobs} at a time" * (jobs > 1)) as progress,
        ):
            # Its library takes half a second to load, which can pass while torch does.
            threading.Thread(target=t_quantile, args=(INTERVAL_LEVEL, FIRST_LOOK)).start()
            scheduler = Scheduler(
                folder.experiment, executor, samples, began=began + launcher.reservation.waited_seconds
            )
            scheduler.on_progress = lambda at: progress.update(_in_words(at, cases), at.seconds_left)
            scheduler.always_refines |= is_a_step
            if not is_a_step:
                live = LiveResults(folder.experiment, samples, progress)
                samples.on_added = live.show_problems
                scheduler.on_settled = live.show_rows
            scheduler.run()


def _trace(folder: RunFolder, environments: Sequence[Environment], backends: Backends, samples: Samples) -> None:
    """Before the wait for the timings, which may then not be worth it."""
    for record in list(traces_of(folder.experiment, environments, backends, folder.logs)):
        samples.add(record)
    files = reach.changed_files(samples.traces, [build.name for build in folder.experiment.builds])
    for sentence in reach.sentences(files, len(folder.experiment.builds) > 2):
        notice(sentence)


def _in_words(at: Position, cases: int) -> str:
    if at.is_timing:
        return f"timing, {at.cases_left} of {cases} cases open"
    return f"checking outputs, case {cases - at.cases_left + 1} of {cases}"
