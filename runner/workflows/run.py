"""Starting, resuming and merging runs. Whatever stops one, what was measured is reported."""

import contextlib
import shlex
import signal
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from runner.analysis.comparison import Comparison
from runner.analysis.gate import exit_code
from runner.analysis.samples import Samples
from runner.console import Show, notice
from runner.environments.backends import Backends
from runner.errors import ExitCode, InputError, RunnerError
from runner.model.withholding import withheld_in
from runner.report import terminal
from runner.services.github import GitHub
from runner.settings import has_a_public_terminal
from runner.store import withheld
from runner.store.folder import BISECTION, EXPERIMENT, SHARDS, RunFolder, refuse_occupied
from runner.store.merge import check_shards, merge_into
from runner.workflows import comment, slurm
from runner.workflows.bisect.command import resume_bisection
from runner.workflows.measuring import measure
from runner.workflows.origin import require_own
from runner.workflows.pinning import is_trusted_on_the_host, pinned_builds
from runner.workflows.public.export import write_public_folder
from runner.workflows.publish import comparison_of, publish
from runner.workflows.request import RunRequest


class Outcome(NamedTuple):
    folder: RunFolder
    comparison: Comparison
    exit_code: ExitCode


def start(request: RunRequest, show: Show) -> Outcome:
    request = request.or_the_changes_operators()
    if request.shard and (request.slurm or request.comment):
        remedy = "Comment on the merged run; --slurm makes its own shards."
        raise InputError("--shard cannot go with --slurm or --comment.", remedy)
    if request.slurm:
        is_trusted = is_trusted_on_the_host(request)
        request = request.replace(backend=slurm.backend_for_jobs(request.backend, request.cpus, is_trusted))
    elif request.slurm_options:
        raise InputError("--slurm-option needs --slurm.", "Add --slurm N, the number of shards.")
    request.check()
    target = comment.checked_target(request.comment, request.repo)
    builds = pinned_builds(request, backends := Backends(), will_measure_here=not request.slurm)
    folder = RunFolder.create(request.out_folder(), request.experiment(builds).replace(comment=target))
    _warn_of_other_machines(folder)
    return _finish(folder, backends, show)


def resume(path: Path, more_seconds: float | None, is_trusted: bool, show: Show) -> ExitCode:
    if (path / BISECTION).exists():
        if more_seconds:
            raise InputError("--budget is not for resuming a bisection.", "Leave it out, or start a new one with it.")
        return resume_bisection(path, is_trusted, show)
    if (folder := RunFolder.open(path)).experiment.slurm and more_seconds:
        remedy = f"Resume each folder in {folder.path / SHARDS} on the node that measured it, and `runner merge` them."
        raise InputError("--budget cannot extend a run that Slurm has measured.", remedy)
    backends, shards = Backends(), map(RunFolder.open, folder.path.glob(f"{SHARDS}/*/{EXPERIMENT}"))
    only_reports = folder.is_finished() and not (more_seconds or folder.experiment.comment)
    if only_reports and Samples(folder.records()).is_complete:
        return conclude(folder, publish(folder), show).exit_code
    folder.require_own_files()
    if not is_trusted:
        require_own(folder.path, [own.experiment for own in (folder, *shards)], backends)
    return _finish(folder, backends, show, more_seconds).exit_code


def merge(paths: Sequence[Path], out: Path, show: Show) -> Outcome:
    refuse_occupied(out)
    folders = [RunFolder.open(path) for path in paths]
    with tempfile.TemporaryDirectory() as scratch:
        if any(folder.stored.is_public for folder in folders):
            folders = [_as_public(folder, Path(scratch, str(number))) for number, folder in enumerate(folders)]
        shards = check_shards(folders)
        merge_into(folder := RunFolder.create(out, shards[0].experiment.replace(shard=None)), shards)
    return conclude(folder, publish(folder), show)


def _as_public(folder: RunFolder, scratch: Path) -> RunFolder:
    if folder.stored.is_public:
        return folder
    public = write_public_folder(folder, scratch)
    public.path = folder.path  # which messages name
    return public


def _warn_of_other_machines(folder: RunFolder) -> None:
    """Before the wait, and not only when the shards are merged."""
    if folder.experiment.shard and withheld_in(folder.experiment) and not withheld.has_a_shared_key():
        notice(
            f"This shard has withheld values, so only shards from this machine merge with it. {withheld.SHARE_A_KEY}"
        )


def _finish(folder: RunFolder, backends: Backends, show: Show, more_seconds: float | None = None) -> Outcome:
    try:
        if folder.experiment.slurm:
            slurm.measure_on_slurm(folder, backends)
        else:
            measure(folder, backends, more_seconds)
    except InputError:
        raise
    except BaseException:
        with _uninterrupted(), contextlib.suppress(OSError):  # on a full disk, the journal is what counts
            if folder.journal.stat().st_size:
                _summarize(folder, publish(folder), show)
        notice(f"To go on from here: runner resume {shlex.quote(str(folder.path))}")
        raise
    try:
        comparison = publish(folder)
    except BaseException:
        notice(f"All is measured. To write the reports: runner resume {shlex.quote(str(folder.path))}")
        raise
    return conclude(folder, comparison, show)


def conclude(folder: RunFolder, comparison: Comparison, show: Show) -> Outcome:
    _summarize(folder, comparison, show)
    if target := folder.experiment.comment:
        try:
            body = comment.comment_body(comparison_of(folder))
            show(f"Comment: {comment.post(GitHub.from_environment(), target, body)}")
        except RunnerError:
            again = ["runner", "comment", str(folder.path), "--pr", str(target.number), "--repo", target.repository]
            notice(f"The run is saved, but the comment was not posted. To try again: {shlex.join(again)}")
            raise
    return Outcome(folder, comparison, exit_code(comparison))


def _summarize(folder: RunFolder, comparison: Comparison, show: Show) -> None:
    shown = comparison_of(folder) if has_a_public_terminal() else comparison
    show(terminal.render(shown).removesuffix("\n"))
    notice(f"Reports: {folder.path / 'speedup.md'}, and report.html and report.json beside it")


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """An impatient second Ctrl-C must not cost the report. Only the main thread gets signals."""
    with contextlib.ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ():
            restore.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        yield
