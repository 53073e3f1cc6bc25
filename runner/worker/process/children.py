"""Whether anything of this process could run while its main thread waits."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
import time
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def thread_count() -> int:
    """Only Python's own where the system does not tell."""
    with contextlib.suppress(OSError):
        return len(os.listdir("/proc/self/task"))
    return threading.active_count()


def adopt_orphans() -> None:
    """What a shell has started in the background then counts as a child, once that shell has ended."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def has_children() -> bool:
    with contextlib.suppress(ChildProcessError, AttributeError):  # macOS has no `waitid`
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


def goes_on_working(seconds: float) -> bool:
    """Whether a thread of Python's or a child runs while the main thread rests, as one that prefetches does."""
    before = _cpu_of_the_others()
    if before:
        time.sleep(seconds)
    return _cpu_of_the_others() != before


def _cpu_of_the_others() -> dict[int, str]:
    others = [thread.native_id or 0 for thread in threading.enumerate() if thread is not threading.current_thread()]
    found = {}
    with contextlib.suppress(OSError):  # one has just ended, or this is not Linux
        others += map(int, Path("/proc/thread-self/children").read_text().split())
    for other in others:
        with contextlib.suppress(OSError):
            found[other] = Path(f"/proc/{other}/schedstat").read_text()
    return found
