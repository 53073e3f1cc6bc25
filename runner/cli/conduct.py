"""Seeing a run through: whatever stops it, what was measured is reported."""

import contextlib
import shlex
import signal
from collections.abc import Iterator

import click

from runner.backends.choose import Backends
from runner.console import notice
from runner.errors import ExitCode, InputError, RunnerError
from runner.github import comment
from runner.github.client import GitHub
from runner.measure.run import measure
from runner.report import terminal
from runner.report.model import Comparison
from runner.report.publish import exit_code, publish
from runner.store.folder import RunFolder


def conduct(folder: RunFolder, backends: Backends) -> ExitCode:
    try:
        if folder.manifest.slurm:
            from runner.cluster import measure_on_slurm

            measure_on_slurm(folder, backends)
        else:
            measure(folder, backends)
    except InputError:
        raise
    except (KeyboardInterrupt, RunnerError, OSError):
        with _uninterrupted(), contextlib.suppress(OSError):  # on a full disk, the journal is what counts
            if folder.journal.stat().st_size:
                show(folder, publish(folder))
        notice(f"To go on from here: runner resume {shlex.quote(str(folder.path))}")
        raise
    try:
        comparison = publish(folder)
    except (KeyboardInterrupt, OSError):
        notice(f"All is measured. To write the reports: runner resume {shlex.quote(str(folder.path))}")
        raise
    return conclude(folder, comparison)


def conclude(folder: RunFolder, comparison: Comparison) -> ExitCode:
    show(folder, comparison)
    if target := folder.manifest.comment:
        try:
            click.echo(f"Comment: {comment.post(GitHub.from_environment(), target, comment.comment_body(comparison))}")
        except RunnerError:
            again = ["runner", "comment", str(folder.path), "--pr", str(target.number), "--repo", target.repository]
            notice(f"The run is saved, but the comment was not posted. To try again: {shlex.join(again)}")
            raise
    return exit_code(comparison, folder.manifest.options)


def show(folder: RunFolder, comparison: Comparison) -> None:
    click.echo(terminal.render(comparison), nl=False)
    notice(f"Reports: {folder.path / 'speedup.md'}, and report.html and report.json beside it")


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """An impatient second Ctrl-C must not cost the report."""
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
