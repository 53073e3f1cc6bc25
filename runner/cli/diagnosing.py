"""`profile` and `bisect`."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from runner.cli import options
from runner.console import notice
from runner.errors import ExitCode, InputError, RunnerError, listing

if TYPE_CHECKING:
    from runner.diagnose.bisect import Bisector


@click.command()
@click.option(
    "--profiler",
    type=click.Choice(["torch", "cprofile"]),
    default="torch",
    show_default=True,
    help="By operator, or by Python function.",
)
@click.option(
    "--by", "axis", metavar="AXIS", help="With --build: set this axis's values against each other, not the variants."
)
@click.option(
    "--top", type=click.IntRange(min=1), default=20, show_default=True, metavar="N", help="How many lines to show."
)
@options.stacked(options.two_sides, options.one_side, options.workload, options.building, options.running)
@options.stacked(
    *(click.option(flag, hidden=True, expose_value=False) for flag in ("--budget", "--threshold", "--fail-on"))
)
def profile(profiler: str, axis: str | None, top: int, **given: Any) -> int:
    """Show where a case's time goes, side by side."""
    from runner.cli.request import Request
    from runner.diagnose import profile_table
    from runner.diagnose.profile import contests, profile_contest
    from runner.measure.crew import CellFailure
    from runner.measure.run import provision_all
    from runner.measure.stage import open_stage
    from runner.text import slug

    request = Request(given)
    request.check_input()
    contests(request.cases, [side.spec.text for side in request.sides], axis)  # refuses a bad choice before any build
    builds, out = request.pinned_builds(), request.out_folder("profile")
    environments = provision_all(builds, request.backends, out / "logs")
    tables, data, code = [], [], ExitCode.DONE
    with open_stage(builds, environments, request.cases, request.options, request.backends, out / "logs") as stage:
        for number, contest in enumerate(contests(request.cases, [build.name for build in builds], axis), 1):
            try:
                sides = profile_contest(stage, contest, profiler, out / f"{number:02}-{slug(contest.title)}")
                tables.append(profile_table.render(contest.title, sides, top))
                data.append(profile_table.as_data(contest.title, sides))
            except CellFailure as failure:
                tables.append(f"{contest.title}\nfailed on {builds[failure.cell.build].name}: {failure.cause}")
                code = ExitCode.CASE_FAILED if failure.cell.build or len(builds) == 1 else code
            click.echo(tables[-1] + "\n")
    (out / "profile.txt").write_text("\n\n".join(tables) + "\n", encoding="utf-8")
    (out / "profile.json").write_text(json.dumps({"format": 1, "profiler": profiler, "profiles": data}, indent=1))
    viewer = "Perfetto or chrome://tracing" if profiler == "torch" else "pstats or snakeviz"
    notice(f"The times include the profiler's own cost. {out} has each side's file, for {viewer}.")
    return code


@click.command()
@click.option("--good", required=True, metavar="SPEC", help="The older build, from before the change.")
@click.option("--bad", required=True, metavar="SPEC", help="The newer build, which is slower or faster.")
@click.option("--keep-builds", is_flag=True, help="Leave the builds of all steps in the cache.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@options.stacked(options.workload, options.building, options.running, options.judging)
def bisect(good: str, bad: str, keep_builds: bool, as_json: bool, **given: Any) -> int:
    """Find the first release, nightly or commit in which one case changed."""
    from runner.backends.choose import target_of
    from runner.builds.resolve import check_sides, resolve
    from runner.builds.spec import parse_spec
    from runner.cli.request import Request
    from runner.diagnose.bisect import Bisection, Bisector, for_bisecting
    from runner.diagnose.levels import History
    from runner.store.folder import refuse_occupied

    request = Request(given)
    rows = [f"{case.label} [{v.name}]" for case in request.cases for v in case.variants if not v.reference]
    if len(rows) != 1:
        raise InputError(
            f"A bisection follows one row, and {len(rows)} are chosen: {listing(rows, 3)}", "Choose one with --only."
        )
    sides = [request.side(parse_spec(text)) for text in (good, bad)]
    for side in sides:
        if side.spec.kind in ("wheel", "image", "python", "merge-base", "worktree", "patch"):
            raise InputError(
                f"{side.spec.text} has no place in torch's history.", "Give a release, a nightly or a commit."
            )
    check_sides(sides)
    if given["out"]:
        refuse_occupied(given["out"])
    backend = request.choose_backend(sides)
    request.check_machine(backend)
    how = for_bisecting(request.build_options)
    ends = resolve(sides, request.catalog, how, target_of(backend))
    History(request.catalog).check_order(*(end.pinned_spec for end in ends))
    state = Bisection(
        good=ends[0].pinned_spec,
        bad=ends[1].pinned_spec,
        template=request.manifest(ends),
        backend=backend.name,
        may_build_commits=backend.name == "docker" or given["backend"] == "local",
        requires=how.requires or (),
        python=how.python,
        from_source=how.from_source,
        keep_builds=keep_builds,
        as_json=as_json,
    )
    path = request.out_folder("bisect")
    bisector = Bisector(path, state, request.backends, request.catalog)
    bisector.save()
    return _finish(bisector, path)


def resume_bisection(path: Path) -> int:
    from runner.diagnose.bisect import Bisector

    return _finish(Bisector.open(path), path)


def _finish(bisector: "Bisector", path: Path) -> int:
    try:
        result = bisector.run()
    except (KeyboardInterrupt, RunnerError, OSError):
        notice(f"To go on from here: runner resume {shlex.quote(str(path))}")
        raise
    click.echo(json.dumps(result, indent=1) if bisector.state.as_json else _in_words(result))
    return ExitCode.CASE_FAILED if result["ends"]["verdict"] == "failed" else ExitCode.DONE


def _in_words(result: dict[str, Any]) -> str:
    if result["first_bad"] is None:
        return {
            "same": "The two ends do not differ, so there is nothing to bisect.",
            "failed": f"The case fails at an end, so it cannot be bisected: {result['ends']['error']}",
        }.get(
            result["ends"]["verdict"],
            "The two ends do not differ clearly, so there is nothing to bisect. Try a larger --budget.",
        )
    final = result["final"]
    direct = f"{final['verdict']}, {final['speedup']:.2f}×" if final["speedup"] else final["verdict"]
    lines = [
        f"Last good: {result['last_good']}",
        f"First bad: {result['first_bad']}",
        f"Confirmed by a direct comparison: {direct}."
        if result["confirmed"]
        else f"NOT confirmed: a direct comparison gives {direct}. The change may be spread over several builds.",
        f"Finest level searched: {result['level']}.",
        *(f"  Not searched, {reason}" for reason in result["not_searched"]),
        *([f"Skipped between the two: {listing(result['skipped'])}"] if result["skipped"] else []),
        f"Commits: {result['range']}",
    ]
    return "\n".join(lines)


COMMANDS = (profile, bisect)
