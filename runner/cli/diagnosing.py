"""`profile` and `bisect`."""

import click

from runner.cli import options

_PROFILERS = click.Choice(["torch", "cprofile"])
# So that `ab` can be replaced by `profile` in a command line.
_IGNORED = [click.option(flag, hidden=True, expose_value=False) for flag in ("--budget", "--threshold", "--fail-on")]


@click.command(epilog=options.SPEC_FORMS, context_settings={"show_default": True})
@click.option("--profiler", type=_PROFILERS, default="torch", help="By operator, or by Python function.")
@click.option("--by", "axis", metavar="AXIS", help="With --build: compare this axis's values, not the variants.")
@click.option("--top", type=click.IntRange(min=1), default=20, metavar="N", help="How many lines to show.")
@options.stacked(options.two_sides, options.one_side, options.workload, options.building, options.running, *_IGNORED)
@options.with_request
def profile(request: options.Request, profiler: str, axis: str | None, top: int) -> int:
    """Show where a case's time goes, side by side."""
    from runner.workflows.profile import profile

    return profile(request, profiler, axis, top, click.echo)


@click.command(epilog=options.SPEC_FORMS)
@click.option("--good", required=True, **options.SPEC, help="The older build, from before the change.")
@click.option("--bad", required=True, **options.SPEC, help="The newer build, which is slower or faster.")
@click.option("--keep-builds", is_flag=True, help="Leave the builds of all steps in the cache.")
@options.stacked(options.as_json, options.workload, options.building, options.running, options.judging)
@options.with_request
def bisect(request: options.Request, good: str, bad: str, keep_builds: bool, as_json: bool) -> int:
    """Find the release, nightly or commit in which one case changed."""
    from runner.workflows.bisect.command import start_bisection

    return start_bisection(request, (good, bad), keep_builds, as_json, click.echo)


COMMANDS = (profile, bisect)
