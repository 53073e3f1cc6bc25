"""Whether anything of this process could run while its main thread waits."""

from __future__ import annotations

import contextlib
import os


def has_one_thread() -> bool:
    """False where the system does not tell."""
    with contextlib.suppress(OSError):
        return len(os.listdir("/proc/self/task")) == 1
    return False


def has_children() -> bool:
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False
