"""`report`, `comment`, `export`, `repro` and `matrix`: the commands that run no build."""

from pathlib import Path

import click

from runner.cli import options
from runner.cli.completion import FOR
from runner.errors import InputError

_FORMAT_OF_SUFFIX = {".md": "md", ".txt": "text", ".log": "text", ".json": "json", ".csv": "csv", ".html": "html"}
_FORMATS = click.Choice(list(dict.fromkeys(_FORMAT_OF_SUFFIX.values())))
_output = options.stacked(
    click.option("--output", type=options.PATH, metavar="FILE", help="Where to write.  [default: stdout]"),
    click.option("--force", is_flag=True, help="Replace an existing --output."),
)


def _emit(text: str, output: Path | None, force: bool) -> None:
    if output is None:
        click.echo(text, nl=False)
    elif output.is_file() and not force:
        raise InputError(f"{output} exists.", "Add --force to replace it.")
    else:
        output.write_text(text, encoding="utf-8")


@click.command()
@click.argument("paths", metavar="RUN | A.pkl B.pkl…", nargs=-1, required=True, type=options.PATH)
@click.option("--format", "form", type=_FORMATS, help="[default: by --output's ending, else md, or text for pickles]")
@_output
@click.option("--col1", metavar="TEXT", help="For pickles: the head's column.")
@click.option("--col2", metavar="TEXT", help="For pickles: the base's column.")
@click.option("--description", metavar="TEXT", help="For pickles: the heading of the speed-up column.")
def report(paths: tuple[Path, ...], form: str | None, output: Path | None, force: bool, **texts: str | None) -> None:
    """Render a run again, or compare pickles in the older layout."""
    from runner.workflows.publish import render

    form = form or _FORMAT_OF_SUFFIX.get(output.suffix if output else "")
    _emit(render(paths, form, (texts["col1"], texts["col2"], texts["description"])), output, force)


@click.command()
@click.argument("path", metavar="RUN", type=options.PATH)
@click.option("--pr", "number", required=True, type=click.IntRange(min=1), metavar="N", help="The pull request.")
@options.repository
@click.option("--dry-run", is_flag=True, help="Print the comment and post nothing.")
def comment(path: Path, number: int, repo: str | None, dry_run: bool) -> None:
    """Create or update the PR comment for a run. Needs GITHUB_TOKEN."""
    from runner.workflows.comment import comment_on

    click.echo(comment_on(path, number, repo, dry_run), nl=False)


@click.command()
@click.argument("path", metavar="RUN", type=options.PATH)
@click.option("--out", required=True, type=options.PATH, metavar="DIR", help="A new folder for the copy.")
def export(path: Path, out: Path) -> None:
    """Copy a run for sharing, without what is private."""
    from runner.workflows import publish

    publish.export(path, out)


@click.command()
@click.argument("path", metavar="RUN", type=options.PATH)
@options.repeated("--only", metavar="AXIS=VALUE[,…]", help="Narrow the run down to one row. May repeat.")
@_output
def repro(path: Path, only: tuple[str, ...], output: Path | None, force: bool) -> None:
    """Write a stand-alone script for one row of a run."""
    from runner.workflows.publish import script_for_one_row

    _emit(script_for_one_row(path, only), output, force)


@click.command()
@click.argument(
    "matrix",
    metavar="[M]",
    required=False,
    shell_complete=FOR["M"],
    callback=lambda context, option, name: name and (name,),
)
@click.option("--schema", is_flag=True, help="Print the JSON Schema of a matrix, for editors.")
@options.stacked(options.device, options.selecting, options.as_json, options.with_request)
def matrix(request: options.Request, as_json: bool, schema: bool) -> None:
    """Check a matrix or a script, and list its cases. Nothing is run. Without M, list the shipped matrices."""
    from runner.workflows.listing import list_cases, matrix_schema

    click.echo(matrix_schema() if schema else list_cases(request, as_json))


COMMANDS = (report, comment, export, repro, matrix)
