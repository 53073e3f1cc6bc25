"""The virtual environments that the runner made."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from runner.environments.base import CacheEntry, Environment
from runner.environments.host import folder_bytes
from runner.scratch import cache_dir

# Written last, so an environment without it is half-made. Its time is the last use.
READY = "torch-ab-ready"


class VenvCache:
    def has(self, key: str) -> bool:
        return all((cache_dir("environments") / key / name).exists() for name in (READY, "bin/python"))

    def use(self, key: str) -> Environment:
        folder = cache_dir("environments") / key
        (folder / READY).touch()
        return Environment(str(folder / "bin/python"), key, home=str(folder))

    def entries(self) -> list[CacheEntry]:
        return [
            CacheEntry(m.parent.name, "environment", m.read_text(), folder_bytes(m.parent), m.stat().st_mtime)
            for m in cache_dir("environments").glob(f"*/{READY}")
        ]

    def remove(self, entry: CacheEntry) -> None:
        folder = cache_dir("environments") / entry.key
        (folder / READY).unlink()
        shutil.rmtree(folder)
        # uv's cache holds the same files by hard link, so nothing is freed while it does.
        shutil.rmtree(cache_dir("uv"), ignore_errors=True)


@contextlib.contextmanager
def whole_or_absent(key: str, summary: str) -> Iterator[Path]:
    folder = cache_dir("environments") / key
    shutil.rmtree(folder, ignore_errors=True)
    try:
        yield folder
        (folder / READY).write_text(summary)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
