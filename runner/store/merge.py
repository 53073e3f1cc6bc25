"""Joining the shards of one run."""

from collections.abc import Sequence
from pathlib import Path

from runner.builds import proof
from runner.builds.model import Build
from runner.console import notice
from runner.errors import InputError, listing
from runner.store import journal
from runner.store.folder import RunFolder
from runner.store.manifest import Manifest
from runner.store.records import BuildRecord, EndRecord

# These may differ between machines without changing what is measured.
_LOCAL_OPTIONS = {"cpus", "budget_seconds", "timeout_seconds", "collect_code"}


def check_shards(folders: Sequence[RunFolder]) -> list[RunFolder]:
    """One finished run for each shard, in order."""
    first = folders[0]
    by_index: dict[int, RunFolder] = {}
    builds: dict[int, BuildRecord] = {}
    for folder in folders:
        shard = folder.manifest.shard
        if shard is None:
            raise InputError(f"{folder.path} is not a shard.", "Only runs that were made with --shard can be merged.")
        if difference := _difference(first.manifest, folder.manifest):
            remedy = "Run every shard with the same options, and pin the builds for all with `runner pin`."
            raise InputError(f"{folder.path} and {first.path} are not shards of one run: {difference}.", remedy)
        if shard.index in by_index:
            notice(
                f"Shard {shard.index} is given twice; {by_index[shard.index].path} counts and {folder.path} does not."
            )
            continue
        records = [r for r in journal.read_journal(folder.journal) if isinstance(r, BuildRecord | EndRecord)]
        if not any(isinstance(record, EndRecord) for record in records):
            raise InputError(f"Shard {shard.index} did not finish.", f"Finish it with `runner resume {folder.path}`.")
        for record in records:
            if isinstance(record, BuildRecord):
                known = builds.setdefault(record.build, record)
                if not proof.is_same_build(known.identity, record.identity, on_one_machine=False):
                    name = folder.manifest.builds[record.build].name
                    raise InputError(
                        f"In {folder.path}, {name} is another build than in {first.path}.", "Run it again."
                    )
        by_index[shard.index] = folder
    total = first.manifest.shard.count if first.manifest.shard else 0
    if missing := [f"{index}/{total}" for index in range(1, total + 1) if index not in by_index]:
        raise InputError(
            f"These shards are missing: {listing(missing, 50)}.", "Run them with --shard, and give their folders too."
        )
    return [by_index[index] for index in sorted(by_index)]


def merged_manifest(shards: Sequence[RunFolder]) -> Manifest:
    machines = tuple(shard.manifest.machine for shard in shards if shard.manifest.machine)
    return shards[0].manifest.model_copy(update={"shard": None, "shard_machines": machines})


def join_journals(shards: Sequence[RunFolder], target: Path) -> None:
    """The target appears whole or not at all."""
    partial = target.with_name(f".{target.name}.partial")
    partial.unlink(missing_ok=True)
    ends = []
    with journal.appending(partial) as store:
        for shard in shards:
            for record in journal.read_journal(shard.journal):
                if isinstance(record, EndRecord):
                    ends.append(record)
                else:
                    store(record)
        store(max(ends, key=lambda end: (end.reason == "budget", end.budget_seconds)))
    partial.replace(target)


def _difference(one: Manifest, other: Manifest) -> str:
    if one.shard and other.shard and one.shard.count != other.shard.count:
        return f"they are of {other.shard.count} and of {one.shard.count} shards"
    if [matrix.source for matrix in one.matrices] != [matrix.source for matrix in other.matrices]:
        return "their matrices differ"
    if list(map(_essence, one.builds)) != list(map(_essence, other.builds)):
        specs = [listing(build.pinned_spec for build in manifest.builds) for manifest in (other, one)]
        return (
            f"their builds differ ({specs[0]} against {specs[1]})"
            if specs[0] != specs[1]
            else "their builds' packages or settings differ"
        )
    options = [manifest.options.model_dump(exclude=_LOCAL_OPTIONS) for manifest in (one, other)]
    names = [name for name in options[0] if options[0][name] != options[1][name]]
    return f"their options differ ({listing(names)})" if names else ""


def _essence(build: Build) -> object:
    # An interpreter may lie elsewhere on each machine; what it reports of itself is compared instead.
    return (
        build.recipe and build.recipe.without_locations(),
        build.route,
        build.env,
        build.route == "image" and build.target,
    )
