"""`ab`, `run`, `resume` and `merge`."""

from pathlib import Path
from typing import Any

import click

from runner.cli import options
from runner.errors import ExitCode, InputError


def _start(given: dict[str, Any]) -> int:
    from runner.cli.conduct import conduct
    from runner.cli.request import Request
    from runner.github import comment
    from runner.github.client import GitHub
    from runner.store.folder import RunFolder
    from runner.store.manifest import Shard, SlurmRequest

    more: dict[str, Any] = {}
    if given["shard"]:
        if given["slurm"] or given["comment"]:
            raise InputError(
                "--shard cannot go with --slurm or --comment.",
                "Comment on the merged run; --slurm makes its own shards.",
            )
        more["shard"] = Shard(index=given["shard"][0], count=given["shard"][1])
    if given["slurm"]:
        from runner.cluster import backend_for_jobs

        given = {**given, "backend": backend_for_jobs(given["backend"], given["cpus"])}
        more["slurm"] = SlurmRequest(shards=given["slurm"], parameters=dict(given["slurm_options"]))
    elif given["slurm_options"]:
        raise InputError("--slurm-option needs --slurm.", "Add --slurm N, the number of shards.")
    request = Request(given)
    request.check_input()
    if given.get("dry_run"):
        click.echo(request.preview())
        return ExitCode.DONE
    if given["comment"]:
        more["comment"] = comment.comment_target(given["comment"], given["repo"])
        comment.check_access(GitHub.from_environment(), more["comment"])
    manifest = request.manifest(request.pinned_builds(will_measure_here=not given["slurm"]), **more)
    return conduct(RunFolder.create(request.out_folder(), manifest), request.backends)


@click.command(
    epilog="SPEC: 2.1.0, stable, nightly[:DATE], a SHA, git:REF, pr:N, worktree[:PATH], patch:FILE, wheel:PATH, "
    "image:NAME, python:PATH."
)
@options.stacked(
    options.two_sides, options.workload, options.building, options.running, options.judging, options.outcome
)
@click.option("--dry-run", is_flag=True, help="Print the routes, the cases and the expected time, and build nothing.")
def ab(**given: Any) -> int:
    """Build two or more torches, measure them in turns, and report."""
    return _start(given)


@click.command()
@options.stacked(
    options.one_side, options.workload, options.building, options.running, options.judging, options.outcome
)
def run(**given: Any) -> int:
    """Measure one build, and compare the matrix's variants."""
    return _start(given)


@click.command()
@click.argument("path", metavar="RUN", type=options.PATH)
def resume(path: Path) -> int:
    """Finish an interrupted run or bisection, with its pinned builds."""
    from runner.backends.choose import Backends
    from runner.cli.conduct import conduct
    from runner.cli.diagnosing import resume_bisection
    from runner.store.folder import BISECTION, RunFolder

    if (path / BISECTION).exists():
        return resume_bisection(path)
    return conduct(RunFolder.open(path), Backends())


@click.command()
@click.argument("paths", metavar="RUN…", nargs=-1, required=True, type=options.PATH)
@click.option("--out", required=True, type=options.PATH, metavar="DIR", help="The folder for the merged run.")
def merge(paths: tuple[Path, ...], out: Path) -> int:
    """Join the shards of one run."""
    from runner.cli.conduct import conclude
    from runner.report.publish import publish
    from runner.store.folder import RunFolder, refuse_occupied
    from runner.store.merge import check_shards, join_journals, merged_manifest

    refuse_occupied(out)
    shards = check_shards([RunFolder.open(path) for path in paths])
    merged = RunFolder.create(out, merged_manifest(shards))
    join_journals(shards, merged.journal)
    return conclude(merged, publish(merged))


COMMANDS = (ab, run, resume, merge)
