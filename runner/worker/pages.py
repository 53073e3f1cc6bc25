"""Where torch's code lies in physical memory, which lasts for as long as the page cache keeps it."""

from __future__ import annotations

import contextlib
import importlib.util
import mmap
import os
from pathlib import Path
from typing import Iterator

_MAP_POPULATE = 0x8000  # Python names it from 3.10 on


def redraw(device: str) -> None:
    """Before torch is imported. Its libraries are then read into other pages, unless a process has them mapped."""
    for library in _libraries(device):
        with contextlib.suppress(OSError), library.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextlib.contextmanager
def held_in_memory(device: str) -> Iterator[None]:
    """For a call that has no warm-up. It would wait for the disk after a redraw by any worker, of any run."""
    with contextlib.ExitStack() as held:
        for library in _libraries(device):
            with contextlib.suppress(OSError, ValueError), library.open("rb") as file:  # the second, for an empty one
                held.enter_context(mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE | _MAP_POPULATE, mmap.PROT_READ))
        yield


def _libraries(device: str) -> list[Path]:
    """The GPU's are most of a wheel, and a case on the CPU runs none of them."""
    spec = importlib.util.find_spec("torch")
    if not (spec and spec.origin and hasattr(os, "posix_fadvise")):
        return []
    return [
        own for own in Path(spec.origin).with_name("lib").glob("*.so") if device == "cuda" or "cuda" not in own.name
    ]
