"""The virtual environments that the runner made."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from runner.environments.base import CacheEntry, Environment
from runner.environments.host import folder_bytes
from runner.leases import if_unused
from runner.scratch import cache_dir, scratch_dir

# Written last, so an environment without it is half-made. Its time is the last use.
READY = "torch-ab-ready"
_INSTALLED = "lib/*/site-packages/*.dist-info"
# The packages that come in a new version with each torch, and are nearly all of its size.
_PART_OF_TORCH = ("torch", "triton", "pytorch_triton", "nvidia")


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
        own = {path.name for path in folder.glob(_INSTALLED) if path.name.startswith(_PART_OF_TORCH)}
        (folder / READY).unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):  # another prune came first
            shutil.rmtree(folder)
        _free_unpacked(own)


def _free_unpacked(packages: set[str]) -> None:
    """uv holds an environment's files by hard link, so they go only with its copy. It fetches a lost one again."""
    with if_unused("uv") as is_free, scratch_dir() as trash:
        if is_free:
            unused = packages - {path.name for path in cache_dir("environments").glob(f"*/{_INSTALLED}")}
            found = {path.parent for path in cache_dir("uv").glob("archive-*/*/*.dist-info") if path.name in unused}
            for number, unpacked in enumerate(found):
                with contextlib.suppress(OSError):  # it lies on another file system, so it shares no bytes
                    unpacked.rename(trash / str(number))  # in one step, since uv would install a half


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
