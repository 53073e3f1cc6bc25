"""How long the kernel lets one of two sides run at a time, where both want the same CPU."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import platform
import sys
from typing import Iterator

# A side refills the caches after each switch. With the usual 3 ms, that can cost one side a tenth more than the other.
_LONG_SLICE_NS = 30_000_000
# Of sched_setattr, which only the newest glibc wraps. That of sched_getattr is the next.
_SYSTEM_CALL = {"x86_64": 314, "aarch64": 274}.get(platform.machine()) if sys.platform == "linux" else None


class _Attributes(ctypes.Structure):
    """The kernel's sched_attr."""

    _fields_ = (("others", ctypes.c_uint32 * 6), ("runtime", ctypes.c_uint64), ("more", ctypes.c_uint64 * 2))


@functools.lru_cache(maxsize=None)
def can_be_long() -> bool:
    """From Linux 6.12 on."""
    with long_slices():
        return bool(_attributes().runtime == _LONG_SLICE_NS)


@contextlib.contextmanager
def long_slices() -> Iterator[None]:
    _set_slice(_LONG_SLICE_NS)
    try:
        yield
    finally:
        _set_slice(0)  # the kernel's own


def _attributes() -> _Attributes:
    found = _Attributes()
    if _SYSTEM_CALL:
        ctypes.CDLL(None).syscall(_SYSTEM_CALL + 1, 0, ctypes.byref(found), ctypes.sizeof(found), 0)
    return found


def _set_slice(nanoseconds: int) -> None:
    wanted = _attributes()
    wanted.runtime = nanoseconds
    if _SYSTEM_CALL:
        ctypes.CDLL(None).syscall(_SYSTEM_CALL, 0, ctypes.byref(wanted), 0)
