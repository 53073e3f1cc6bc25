"""Everything that the runner has made and may remove: images, environments, wheels and clones."""

import contextlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from runner.backends.base import Backend, CacheEntry
from runner.backends.choose import Backends
from runner.backends.host import folder_bytes
from runner.console import notice
from runner.errors import EngineError, InputError, suggest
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


class Cache:
    def __init__(self) -> None:
        backends = Backends()
        self._backends: list[Backend] = [backends["local"]]
        with contextlib.suppress(EngineError):  # without an engine there are no images to list
            self._backends.append(backends["docker"])
        self._removers: dict[CacheEntry, Callable[[], None]] = {}

    def entries(self) -> list[CacheEntry]:
        """The most recently used first."""
        self._removers = {
            entry: partial(backend.remove, entry) for backend in self._backends for entry in backend.cached()
        }
        for entry, path in _folders():
            self._removers[entry] = partial(shutil.rmtree, path, ignore_errors=True)
        return sorted(self._removers, key=lambda entry: -entry.last_used)

    def named(self, keys: Sequence[str]) -> list[CacheEntry]:
        entries = self.entries()
        known = [entry.key for entry in entries]
        for key in keys:
            if key not in known:
                raise InputError(f"The cache has no entry '{key}'.", suggest(key, known))
        return [entry for entry in entries if entry.key in keys]

    def remove(self, entry: CacheEntry) -> bool:
        try:
            self._removers[entry]()
        except EngineError as error:  # a running container holds it
            notice(f"{entry.key} is kept. {error.cause}")
            return False
        return True


def _folders() -> Iterator[tuple[CacheEntry, Path]]:
    def entry(path: Path, kind: str, description: str) -> tuple[CacheEntry, Path]:
        return CacheEntry(path.name, kind, description, folder_bytes(path), path.stat().st_mtime), path

    for wheel in cache_dir("wheels").glob("*/*.whl"):
        yield entry(wheel.parent, "wheel", wheel.name)
    for clone in cache_dir("repositories").glob("*/.git"):
        yield entry(clone.parent, "repository", "a git clone")
    for compiler in cache_dir("compilers").iterdir():
        yield entry(compiler, "compiler", "a compiler for patching wheels")
    for name, description in _WHOLE_FOLDERS.items():
        if any(cache_dir(name).iterdir()):
            yield entry(cache_dir(name), "files", description)
