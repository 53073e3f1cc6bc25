"""Everything that the runner has made and may remove: images, environments, wheels and clones."""

import contextlib
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from runner.console import notice
from runner.environments import lineage
from runner.environments.backends import BACKENDS, Backends
from runner.environments.base import Cache, CacheEntry
from runner.environments.host import folder_bytes
from runner.errors import EngineError, InputError, suggest
from runner.leases import if_unused
from runner.scratch import cache_dir

# Folders of the cache that are one entry each.
_WHOLE_FOLDERS = {
    "uv": "downloads for virtual environments",
    "ccache": "compiler cache of the host",
    "patches": "compiled objects for patching wheels",
    "changes": "the diffs that repeat commands name",
    "bytecode": "bytecode for python: builds",
    "logs": "logs of `runner build`",
}


def cache_entries() -> dict[CacheEntry, Callable[[], None]]:
    """Each with what removes it, the most recently used first."""
    found: dict[CacheEntry, Callable[[], None]] = {e: partial(shutil.rmtree, path, True) for e, path in _folders()}
    for name in BACKENDS:
        with contextlib.suppress(EngineError):  # without an engine there are no images to list
            cache = Backends()[name].cache
            found |= {entry: partial(cache.remove, entry) for entry in cache.entries()}
    return dict(sorted(found.items(), key=lambda item: -item[0].last_used))


def prune(keys: Sequence[str], unused_seconds: float | None, dry_run: bool) -> Iterator[CacheEntry]:
    """Without keys, it looks at all entries."""
    entries = cache_entries()
    for key in set(keys) - {entry.key for entry in entries}:
        raise InputError(f"The cache has no entry '{key}'.", suggest(key, (entry.key for entry in entries)))
    left, removed = {entry.key: entry for entry in entries}, list[str]()

    def remove(key: str) -> Iterator[CacheEntry]:
        if _removed(key, (lambda: None) if dry_run else entries[left[key]]):
            removed.append(key)
            yield left.pop(key)

    for entry in entries:
        is_old = not unused_seconds or time.time() - entry.last_used > unused_seconds
        if (entry.key in keys or not keys) and is_old:
            yield from remove(entry.key)
    for key in lineage.left_behind(removed, left):
        yield from remove(key)


def remove_builds(keys: Collection[str], cache: Cache) -> set[str]:
    """The environments and wheels with these keys. Returns the keys that are in use, and so stay."""
    removals: dict[str, Callable[[], None]] = {
        key: partial(shutil.rmtree, path, True) for key in keys if (path := cache_dir("wheels") / key).exists()
    }
    removals |= {entry.key: partial(cache.remove, entry) for entry in cache.entries() if entry.key in keys}
    return {key for key, remove in removals.items() if not _removed(key, remove)}


def _removed(key: str, remove: Callable[[], None]) -> bool:
    with if_unused(key) as is_free:
        if not is_free:
            notice(f"{key} is kept, since a run is using it.")
            return False
        try:
            remove()
        except EngineError as error:  # a running container holds it
            notice(f"{key} is kept. {error.cause}")
            return False
    return True


def _folders() -> Iterator[tuple[CacheEntry, Path]]:
    def entry(path: Path, kind: str, description: str) -> tuple[CacheEntry, Path]:
        return CacheEntry(path.name, kind, description, folder_bytes(path), path.stat().st_mtime), path

    for wheel in cache_dir("wheels").glob("*/*.whl"):
        yield entry(wheel.parent, "wheel", wheel.name)
    for snapshot in cache_dir("libraries").glob("*/*.tar"):
        yield entry(snapshot.parent, "source", f"the source of {snapshot.stem}")
    for clone in cache_dir("repositories").glob("*/.git"):
        yield entry(clone.parent, "repository", "a git clone")
    for compiler in cache_dir("compilers").iterdir():
        yield entry(compiler, "compiler", "a compiler for patching wheels")
    for name, description in _WHOLE_FOLDERS.items():
        if any(cache_dir(name).iterdir()):
            yield entry(cache_dir(name), "files", description)
