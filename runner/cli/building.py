"""`build`, `pin`, `cache` and `doctor`."""

import json
import time

import click

from runner.cli import options
from runner.cli.completion import FOR
from runner.console import notice
from runner.errors import ExitCode
from runner.text import aligned, byte_size, count, duration

_UNUSED_FOR_SECONDS = 30 * 86400


@click.command(epilog=options.SPEC_FORMS)
@click.argument("build", **options.SPEC)
@options.repeated(
    "--matrix",
    metavar="M",
    shell_complete=FOR["M"],
    help="Install what this matrix needs. Without it, torchvision comes along.",
)
@click.option("--dry-run", is_flag=True, help="Print the pins and build nothing. Needs no backend.")
@click.option("--push", metavar="REGISTRY/NAME", help="Push the build, for others to pull through TORCH_AB_REGISTRY.")
@options.stacked(options.as_json, options.building, options.with_request)
def build(request: options.Request, dry_run: bool, as_json: bool, push: str | None) -> None:
    """Resolve and build one spec, and measure nothing."""
    from runner.workflows.build import build_ahead

    pins = build_ahead(request, dry_run, push)
    lines = [f"{name:<12} {', '.join(v) if isinstance(v, list) else v}" for name, v in pins.items() if v]
    click.echo(json.dumps(pins, indent=1) if as_json else "\n".join(lines))


@click.command(epilog=options.SPEC_FORMS)
@options.stacked(options.two_sides, options.one_side, options.workload, options.building, options.environment)
@options.with_request
def pin(request: options.Request) -> None:
    """Print the pinned builds, for each shard's --pins. Builds nothing."""
    from runner.workflows.pinning import write_pins

    click.echo(write_pins(request))


@click.group(invoke_without_command=True)
@options.stacked(options.as_json, click.pass_context)
def cache(context: click.Context, as_json: bool) -> None:
    """List or prune the builds that the runner has made."""
    if context.invoked_subcommand is None:
        context.invoke(list_cache, as_json=as_json)


@cache.command("list")
@options.as_json
def list_cache(as_json: bool) -> None:
    """List the cache, with sizes and last uses. This is the default."""
    from runner.workflows.cache import cache_entries

    entries = cache_entries()
    if as_json:
        click.echo(json.dumps(list(map(vars, entries)), indent=1))
        return
    lines = [(e.key, e.kind, byte_size(e.size_bytes), f"{duration(time.time() - e.last_used)} ago") for e in entries]
    for line, entry in zip(aligned(lines, "<<>"), entries, strict=True):
        click.echo(f"{line}  {entry.description}")
    remark = f"{count(len(entries), 'item')}. Builds of one torch share most of their bytes."
    notice(remark if entries else "The cache is empty.")


@cache.command()
@click.argument("keys", metavar="[KEY…]", nargs=-1)
@click.option("--older-than", type=options.DURATION, help="What has not been used for this long.  [default: 30d]")
@click.option("--all", "everything", is_flag=True, help="Everything that the runner made.")
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
def prune(keys: tuple[str, ...], older_than: float | None, everything: bool, dry_run: bool) -> None:
    """Remove the named entries, or those that have not been used for a while."""
    from runner.workflows.cache import prune

    entry = None
    for entry in prune(keys, older_than or (None if keys or everything else _UNUSED_FOR_SECONDS), dry_run):
        click.echo(f"{'Would remove' if dry_run else 'Removed'} {entry.key}: {entry.description}")
    if entry is None:
        notice("Nothing to remove. --all takes everything.")


@click.command()
@options.device
def doctor(device: str) -> int:
    """Check the engine, the GPU, the indexes, the disk and the noise."""
    from runner.workflows.doctor import run_checks

    is_usable = True
    for check in run_checks(device):
        click.echo(f"{check.status:<7} {check.subject:<14} {check.finding}")
        is_usable &= check.status != "error"
    return ExitCode.DONE if is_usable else ExitCode.INFRASTRUCTURE


COMMANDS = (build, pin, cache, doctor)
