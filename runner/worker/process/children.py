"""Whether anything of this process could run while its main thread waits."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading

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
