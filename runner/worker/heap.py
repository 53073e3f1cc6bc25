"""Whether calls are still growing the heap. A fresh page can cost many times the work that is done on it."""

from __future__ import annotations

import os
import platform
import resource
import time
from typing import NamedTuple

_HARMLESS_FAULTS = 4
_HARMLESS_BYTES = 128 << 10
# In a virtual machine, a page that the host has to find first can take this long.
_MOST_SECONDS_PER_FAULT = 1e-5
_HARMLESS_SHARE = 0.01


def libc() -> str:
    """Such as `glibc 2.36`, or empty."""
    return " ".join(platform.libc_ver()).strip()


class Mark(NamedTuple):
    time: float
    faults: int
    resident_bytes: int
    disk_reads: int


class Heap:
    def __init__(self) -> None:
        is_kept = "MALLOC_TRIM_THRESHOLD_" in os.environ and libc().startswith("glibc")
        self._sizes = os.open("/proc/self/statm", os.O_RDONLY) if is_kept else None

    def mark(self) -> Mark:
        pages = 0 if self._sizes is None else int(os.pread(self._sizes, 200, 0).split()[1])
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return Mark(time.monotonic(), usage.ru_minflt, pages * resource.getpagesize(), usage.ru_majflt)

    def has_faulted(self, since: Mark) -> bool:
        return self.mark().faults - since.faults > _HARMLESS_FAULTS

    def has_grown(self, since: Mark) -> bool:
        """By enough to show in the time. Only the steady allocator's heap counts, which pays for a page once."""
        now = self.mark()
        if now.disk_reads > since.disk_reads:  # even one page, such as code that is first run after a redraw
            return True
        grown = now.resident_bytes - since.resident_bytes
        cost = grown / resource.getpagesize() * _MOST_SECONDS_PER_FAULT
        return grown > _HARMLESS_BYTES and self.has_faulted(since) and cost > _HARMLESS_SHARE * (now.time - since.time)
