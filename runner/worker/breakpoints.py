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

from .tracers.seen import address_of

_TRAP, _WITH_CONTEXT = 0xCC, 4
# Not every Python has these.
_MEMFD_CREATE, _CLOSE_ON_EXEC, _MAP_FIXED = 319, 1, 0x10
_LIBC = ctypes.CDLL(None, use_errno=True)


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
    """The code with the traps is shared memory, so a hit in any process shows here, and is set again for all."""

    def __init__(self, library: str, offsets: Any) -> None:
        first = int(offsets.min()) // mmap.PAGESIZE * mmap.PAGESIZE
        size = (int(offsets.max()) // mmap.PAGESIZE + 1) * mmap.PAGESIZE - first
        address = _address_of(library) + first
        # Unlike a temporary file, this one cannot lie on a file system that forbids running code.
        descriptor = _checked(_LIBC.syscall(_MEMFD_CREATE, b"breakpoints", _CLOSE_ON_EXEC))
        with open(descriptor, "wb", closefd=False) as file:
            file.write(ctypes.string_at(address, size))
        # The arguments of `share_code`, with which a new interpreter joins.
        self.settings: dict[str, Any] = {
            "library": library,
            "first": first,
            "size": size,
            "file": address_of(descriptor),
        }
        share_code(**self.settings)
        self._code = numpy.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
        self._places = offsets - first
        self._code[self._places] = _TRAP

    def take_hits(self) -> Any:
        """For each offset, whether it has run since this was last asked."""
        hits = self._code[self._places] != _TRAP
        self._code[self._places[hits]] = _TRAP
        return hits


def share_code(library: str, first: int, size: int, file: str) -> None:
    """Catches the traps in this process, and maps the file in place of that part of the library."""
    address = _address_of(library) + first
    # The handler and the untouched code stay for as long as the process does, and through its shutdown.
    handler = _map(0, mmap.PAGESIZE + size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
    untouched = handler + mmap.PAGESIZE
    ctypes.memmove(untouched, address, size)
    instructions = _handler(untouched - address)
    ctypes.memmove(handler, instructions, len(instructions))
    _checked(_LIBC.sigaction(signal.SIGTRAP, struct.pack("<Q128xi12x", handler, _WITH_CONTEXT), None))
    with open(file, "r+b") as shared:
        _map(address, size, mmap.MAP_SHARED | _MAP_FIXED, shared.fileno())


def _address_of(library: str) -> int:
    return ctypes.c_size_t.from_address(ctypes.CDLL(library)._handle).value  # a handle starts with that


def _map(address: int, size: int, flags: int, descriptor: int) -> int:
    everything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    _LIBC.mmap.restype = ctypes.c_ssize_t
    place = ctypes.c_size_t(address), ctypes.c_size_t(size)
    return _checked(_LIBC.mmap(*place, everything, flags, descriptor, ctypes.c_size_t(0)))


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), "breakpoints cannot be set in the patch's code")
    return result
