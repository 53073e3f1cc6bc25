"""Where torch's code lies in physical memory, which lasts for as long as the page cache keeps it."""

from __future__ import annotations

import contextlib
import importlib.util
import os
from pathlib import Path


def redraw() -> None:
    """Before torch is imported. Its libraries are then read into other pages, unless a process has them mapped."""
    spec = importlib.util.find_spec("torch")
    if not (spec and spec.origin and hasattr(os, "posix_fadvise")):
        return
    for library in Path(spec.origin).with_name("lib").glob("*.so"):
        with contextlib.suppress(OSError), library.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
