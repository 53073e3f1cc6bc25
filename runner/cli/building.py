"""`build`, `pin`, `cache` and `doctor`."""

import json
import time
from typing import Any

import click

from runner.cli import options
from runner.console import notice
from runner.errors import ExitCode, InputError
from runner.text import byte_size, count, duration

_UNUSED_FOR_SECONDS = 30 * 86400


@click.command()
@click.argument("build", metavar="SPEC")
@options.building
@options.repeated(
    "--matrix", "matrices", metavar="M", help="Install what this matrix needs. Without it, torchvision comes along."
)
@click.option("--dry-run", is_flag=True, help="Print the pins and build nothing. Needs no backend.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--push", metavar="REGISTRY/NAME", help="Push the build, for others to pull through TORCH_AB_REGISTRY.")
def build(dry_run: bool, as_json: bool, push: str | None, **given: Any) -> None:
    """Resolve and build one spec, and measure nothing."""
    from runner.builds.summary import pins_of
    from runner.cli.request import Request

    if push and (dry_run or given["backend"] == "local"):
        raise InputError("--push needs an image, so it cannot go with --dry-run or --backend local.")
    request = Request({**given, "backend": "docker"} if push else given)
    if dry_run:
        pins = pins_of(request.builds_without_a_backend()[0])
    else:
        from runner.measure.inspect import build_and_inspect

        pins = build_and_inspect(request.pinned_builds(will_measure_here=False)[0], request.backends, push)
    lines = [
        f"{name:<12} {', '.join(value) if isinstance(value, list) else value}" for name, value in pins.items() if value
    ]
    click.echo(json.dumps(pins, indent=1) if as_json else "\n".join(lines))


@click.command()
@options.stacked(options.two_sides, options.one_side, options.workload, options.building, options.environment)
def pin(**given: Any) -> None:
    """Print the pinned builds, for each shard's --pins. Builds nothing."""
    from runner.cli.request import Request
    from runner.store.pins import Pins

    request = Request(given)
    request.check_input()
    builds = tuple(request.builds_without_a_backend())
    click.echo(
        Pins(device=given["device"], requires=request.build_options.requires or (), builds=builds).model_dump_json(
            indent=1
        )
    )


@click.group(invoke_without_command=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_context
def cache(context: click.Context, as_json: bool) -> None:
    """List or prune the builds that the runner has made."""
    if context.invoked_subcommand is None:
        context.invoke(list_cache, as_json=as_json)


@cache.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_cache(as_json: bool) -> None:
    """List the cache, with sizes and last uses. This is the default."""
    from dataclasses import asdict

    from runner.builds.cache import Cache

    entries = Cache().entries()
    if as_json:
        click.echo(json.dumps([asdict(entry) for entry in entries], indent=1))
        return
    for entry in entries:
        age = time.time() - entry.last_used
        ago = duration(age) if age < 2 * 86400 else f"{age / 86400:.0f} days"
        click.echo(
            f"{entry.key:<22} {entry.kind:<11} {byte_size(entry.size_bytes):>10} {ago:>8} ago  {entry.description}"
        )
    notice(
        f"{count(len(entries), 'item')}. Builds of one torch share most of their bytes."
        if entries
        else "The cache is empty."
    )


@cache.command()
@click.argument("keys", metavar="[KEY…]", nargs=-1)
@click.option("--older-than", type=options.DURATION, help="What has not been used for this long.  [default: 30d]")
@click.option("--all", "everything", is_flag=True, help="Everything that the runner made.")
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
def prune(keys: tuple[str, ...], older_than: float | None, everything: bool, dry_run: bool) -> None:
    """Remove the named entries, or those that have not been used for a while."""
    from runner.builds.cache import Cache

    store = Cache()
    entries = store.named(keys) if keys else store.entries()
    if older_than or not (keys or everything):
        entries = [entry for entry in entries if time.time() - entry.last_used > (older_than or _UNUSED_FOR_SECONDS)]
    for entry in entries:
        if dry_run or store.remove(entry):
            click.echo(f"{'Would remove' if dry_run else 'Removed'} {entry.key}: {entry.description}")
    if not entries:
        notice("Nothing to remove. --all takes everything.")


@click.command()
@options.device
def doctor(device: str) -> int:
    """Check the engine, the GPU, the indexes, the disk and the CPU's noise."""
    from runner.doctor import run_checks

    is_usable = True
    for check in run_checks(device):
        click.echo(f"{check.status:<7} {check.subject:<14} {check.finding}")
        is_usable &= check.status != "error"
    return ExitCode.DONE if is_usable else ExitCode.INFRASTRUCTURE


COMMANDS = (build, pin, cache, doctor)
