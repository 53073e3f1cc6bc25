"""Where torch's code lies in physical memory, which lasts for as long as the page cache keeps it."""

from __future__ import annotations

import contextlib
import importlib.util
import mmap
import os
from pathlib import Path

_MAP_POPULATE = 0x8000  # Python names it from 3.10 on


def redraw(device: str) -> None:
    """Before torch is imported. Its libraries are then read into other pages, unless a process has them mapped."""
    for library in _libraries(device):
        with contextlib.suppress(OSError), library.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def hold_in_memory(device: str) -> list[mmap.mmap]:
    """For a call that has no warm-up. It would wait for the disk after a redraw by any worker, of any run."""
    held = []
    for library in _libraries(device):
        with contextlib.suppress(OSError, ValueError), library.open("rb") as file:  # the second, for an empty one
            held.append(mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE | _MAP_POPULATE, mmap.PROT_READ))
    return held


def _libraries(device: str) -> list[Path]:
    """The GPU's are most of a wheel, and a case on the CPU runs none of them."""
    spec = importlib.util.find_spec("torch")
    if not (spec and spec.origin and hasattr(os, "posix_fadvise")):
        return []
    return [
        own for own in Path(spec.origin).with_name("lib").glob("*.so") if device == "cuda" or "cuda" not in own.name
    ]
