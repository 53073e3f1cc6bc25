"""`report`, `comment`, `repro` and `matrix`: the commands that run no build."""

import json
from pathlib import Path
from typing import Any

import click

from runner.cli import options
from runner.errors import InputError

_FORMAT_OF_SUFFIX = {".md": "md", ".txt": "text", ".log": "text", ".json": "json", ".csv": "csv", ".html": "html"}
_output = options.stacked(
    click.option("--output", type=options.PATH, metavar="FILE", help="Where to write.  [default: stdout]"),
    click.option("--force", is_flag=True, help="Replace an existing --output."),
)


def _refuse_existing(output: Path | None, force: bool) -> None:
    if output and output.is_file() and not force:
        raise InputError(f"{output} exists.", "Add --force to replace it.")


def _emit(text: str, output: Path | None) -> None:
    if output:
        output.write_text(text, encoding="utf-8")
    else:
        click.echo(text, nl=False)


@click.command()
@click.argument("paths", metavar="RUN | A.pkl B.pkl…", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["md", "text", "json", "csv", "html"]),
    help="[default: by --output's ending, else md for a run and text for pickles]",
)
@_output
@click.option("--col1", metavar="TEXT", help="For pickles: the head's column.")
@click.option("--col2", metavar="TEXT", help="For pickles: the base's column.")
@click.option("--description", metavar="TEXT", help="For pickles: the heading of the speed-up column.")
def report(
    paths: tuple[Path, ...],
    format_name: str | None,
    output: Path | None,
    force: bool,
    col1: str | None,
    col2: str | None,
    description: str | None,
) -> None:
    """Render a run again, or compare pickles in the older layout."""
    from runner.report.compare import compare
    from runner.report.formats import RENDERERS
    from runner.report.legacy import compare_pickles
    from runner.store.folder import RunFolder

    _refuse_existing(output, force)
    is_run = len(paths) == 1 and (not paths[0].is_file() or paths[0].suffix in (".json", ".jsonl", ".md"))
    if is_run:
        if col1 or col2 or description:
            raise InputError("--col1, --col2 and --description are for pickles.", "Leave them out for a run.")
        folder = RunFolder.open(paths[0])
        comparison = compare(folder, folder.read_ledger())
    else:
        comparison = compare_pickles(paths, col1, col2, description)
    format_name = format_name or _FORMAT_OF_SUFFIX.get(output.suffix if output else "", "md" if is_run else "text")
    _emit(RENDERERS[format_name](comparison), output)


@click.command()
@click.argument("path", metavar="RUN", type=options.PATH)
@click.option("--pr", "number", required=True, type=click.IntRange(min=1), metavar="N", help="The pull request.")
@options.repository
@click.option("--dry-run", is_flag=True, help="Print the comment and post nothing.")
def comment(path: Path, number: int, repo: str | None, dry_run: bool) -> None:
    """Create or update the PR comment for a run. Needs GITHUB_TOKEN."""
    from runner.github.client import GitHub
    from runner.github.comment import comment_body, comment_target, post
    from runner.report.compare import compare
    from runner.store.folder import RunFolder

    folder, target = RunFolder.open(path), comment_target(number, repo)
    body = comment_body(compare(folder, folder.read_ledger()))
    click.echo(body if dry_run else post(GitHub.from_environment(), target, body), nl=not dry_run)


@click.command()
@click.argument("path", metavar="RUN", type=options.PATH)
@options.repeated("--only", metavar="AXIS=VALUE[,…]", help="Narrow the run down to one row. May repeat.")
@_output
def repro(path: Path, only: tuple[str, ...], output: Path | None, force: bool) -> None:
    """Write a stand-alone script for one row of a run."""
    from runner.report.repro import script_for_one_row
    from runner.store.folder import RunFolder

    _refuse_existing(output, force)
    _emit(script_for_one_row(RunFolder.open(path), only), output)


@click.command()
@click.argument("matrix", metavar="[M]", required=False)
@options.stacked(options.device, options.selecting)
@click.option("--json", "as_json", is_flag=True, help="Print a list with one object per case.")
def matrix(matrix: str | None, as_json: bool, **given: Any) -> None:
    """Check a matrix and list its cases. Without M, list the shipped matrices."""
    from runner.console import notice
    from runner.matrix.expand import Selection, expand
    from runner.matrix.load import load_matrix, shipped_matrices
    from runner.matrix.values import strict_json
    from runner.text import count, one_line

    selection = Selection(given["device"], given["threads"] or (), given["only"], given["overrides"])
    if matrix is None:
        click.echo(json.dumps(list(shipped_matrices())) if as_json else "\n".join(shipped_matrices()))
        return
    loaded = load_matrix(matrix)
    cases = expand([loaded], selection)
    if as_json:
        objects = (
            {
                "matrix": loaded.name,
                "case": strict_json(c.values),
                "label": c.label,
                "threads": c.threads,
                "variants": [v.name for v in c.variants],
            }
            for c in cases
        )
        click.echo("[\n" + ",\n".join(map(json.dumps, objects)) + "\n]")
        return
    shows_threads = len({case.threads for case in cases}) > 1
    lines = []
    for case in cases:
        details = [variant.name for variant in case.variants if len(loaded.variants) > 1]
        details += [count(case.threads, "thread")] if shows_threads else []
        lines.append(one_line(case.label) + (f"  [{', '.join(details)}]" if details else ""))
    click.echo("\n".join(lines))
    notice(f"{loaded.name}: {count(len(cases), 'case')} on {selection.device}")


COMMANDS = (report, comment, repro, matrix)
