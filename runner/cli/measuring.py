"""`ab`, `explore`, `run`, `resume` and `merge`."""

from pathlib import Path

import click

from runner.cli import options

_measuring = options.stacked(options.workload, options.building, options.running, options.judging, options.outcome)


@click.command(epilog=options.SPEC_FORMS)
@options.stacked(options.two_sides, _measuring)
@click.option("--dry-run", is_flag=True, help="Print the routes, the cases and the expected time, and build nothing.")
@options.with_request
def ab(request: options.Request, dry_run: bool) -> int:
    """Build two or more torches, measure them in turns, and report."""
    from runner.workflows import pinning, run

    if dry_run:
        click.echo(pinning.preview(request))
    return 0 if dry_run else run.start(request, click.echo).exit_code


@click.command(epilog=options.SPEC_FORMS)
@options.stacked(options.two_sides, options.workload, options.building, options.running)
@options.stacked(options.limits("10", "A cap on the time for screening.  [default: 100s]"), options.timing)
@options.outcome
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Another one tries other combinations."
)
@click.option("--dry-run", is_flag=True, help="Print the routes and the given cases, and build nothing.")
@options.with_request
def explore(request: options.Request, seed: int, dry_run: bool) -> int:
    """Find the inputs on which the head is slower or wrong.

    It varies the calls that the cases make. A search takes one head, and cannot be split with --shard or --slurm.
    """
    from runner.workflows import pinning
    from runner.workflows.explore.command import start

    if dry_run:
        click.echo(pinning.preview(request))
    return 0 if dry_run else start(request, seed, click.echo).exit_code


@click.command("run", epilog=options.SPEC_FORMS)
@options.stacked(options.one_side, _measuring, options.with_request)
def run_one(request: options.Request) -> int:
    """Measure one build, and compare the matrix's variants."""
    from runner.workflows import run

    return run.start(request, click.echo).exit_code


@click.command()
@click.argument("path", metavar="RUN", type=options.PATH)
@click.option("--budget", type=options.DURATION, help="Measure for this much longer, also if the run has finished.")
@click.option("--trust", is_flag=True, help="Go on with a folder from another machine, and run the code in it.")
def resume(path: Path, budget: float | None, trust: bool) -> int:
    """Finish an interrupted run or bisection, with its pinned builds."""
    from runner.workflows import run

    return run.resume(path, budget, trust, click.echo)


@click.command()
@click.argument("paths", metavar="RUN…", nargs=-1, required=True, type=options.PATH)
@click.option("--out", required=True, type=options.PATH, metavar="DIR", help="The folder for the merged run.")
def merge(paths: tuple[Path, ...], out: Path) -> int:
    """Join the shards of one run."""
    from runner.workflows import run

    return run.merge(paths, out, click.echo).exit_code


COMMANDS = (ab, explore, run_one, resume, merge)
