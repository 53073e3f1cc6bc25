"""Seeing which instructions of a patch run, on x86-64 Linux. Each breakpoint takes itself away when it is hit.

It rewrites the patch's code in memory, so a process that does this times nothing and checks no output.
"""

from __future__ import annotations

import ctypes
import mmap
import signal
import struct
from typing import Any

import numpy

_TRAP, _WITH_CONTEXT = 0xCC, 4


def _handler(distance: int) -> bytes:
    """Steps back over the trap, and puts back the byte that lies `distance` away. Any thread may get here."""
    return b"".join(
        (
            b"\x48\xff\x8a\xa8\0\0\0",  # dec qword [rdx + 168], the saved RIP
            b"\x48\x8b\x82\xa8\0\0\0",  # mov rax, [rdx + 168]
            b"\x48\xb9" + struct.pack("<q", distance),  # mov rcx, distance
            b"\x8a\x0c\x08",  # mov cl, [rax + rcx]
            b"\x88\x08",  # mov [rax], cl
            b"\xc3",  # ret
        )
    )


class Breakpoints:
    def __init__(self, library: str, offsets: Any) -> None:
        base = ctypes.c_size_t.from_address(ctypes.CDLL(library)._handle).value  # a handle starts with that
        first = int(offsets.min()) // mmap.PAGESIZE * mmap.PAGESIZE
        size, everything = int(offsets.max()) + 1 - first, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.mprotect(ctypes.c_size_t(base + first), ctypes.c_size_t(size), everything):
            raise OSError(ctypes.get_errno(), "the patch's code cannot be made writable")
        self._code = numpy.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(base + first))
        self._untouched, self._places = self._code.copy(), offsets - first
        self._page = mmap.mmap(-1, mmap.PAGESIZE, prot=everything)
        self._page.write(_handler(self._untouched.ctypes.data - self._code.ctypes.data))
        action = struct.pack("<Q128xi12x", ctypes.addressof(ctypes.c_char.from_buffer(self._page)), _WITH_CONTEXT)
        if libc.sigaction(signal.SIGTRAP, action, None):
            raise OSError(ctypes.get_errno(), "breakpoints cannot be caught")
        self._code[self._places] = _TRAP

    def take_hits(self) -> Any:
        """For each offset, whether it has run since this was last asked."""
        hits = self._code[self._places] != _TRAP
        self._code[self._places[hits]] = _TRAP
        return hits
