"""Puts the recompiled code in charge when torch is imported.

This is copied into a patched build as `torch_ab_patch`, and a `.pth` file imports it in every process there.
It needs only Python 3.8.
"""

from __future__ import annotations

import os
import sys
from typing import Any

_TORCH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "torch")
_JUMP = b"\xff\x25\0\0\0\0"  # to the address that follows
_loaded: list[_Patch] = []


class _Patch:
    def __init__(self) -> None:
        import ctypes
        import json

        with open(os.path.join(_TORCH, "lib/libtorch_patch.json"), "rb") as stream:
            self.facts = json.load(stream)
        # torch's libraries load as its dependencies, so their exported symbols are looked up in it first.
        self._library = ctypes.CDLL(os.path.join(_TORCH, "lib/libtorch_patch.so"))
        offsets = self.facts.pop("jumps")
        self._base, *targets = (ctypes.c_size_t * (1 + len(offsets))).in_dll(self._library, "torch_ab_jumps")
        wheel = ctypes.CDLL(os.path.join(_TORCH, "lib/libtorch_cpu.so"))
        if ctypes.c_size_t.from_address(wheel._handle).value != self._base:  # a handle starts with the load address
            raise ImportError("the recompiled code is bound to another libtorch_cpu.so than this torch's")
        self._jumps = {self._base + at: _JUMP + to.to_bytes(8, "little") for at, to in zip(offsets, targets)}
        self._references = self.facts.pop("references")

    def redirect(self) -> None:
        import ctypes
        import mmap

        protect = ctypes.CDLL(None, use_errno=True).mprotect
        protect.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
        runnable = mmap.PROT_READ | mmap.PROT_EXEC
        for address, jump in self._jumps.items():
            page = address - address % mmap.PAGESIZE
            length = address + len(jump) - page
            if protect(page, length, runnable | mmap.PROT_WRITE):
                raise ImportError(f"torch's functions cannot be redirected: {os.strerror(ctypes.get_errno())}")
            ctypes.memmove(address, jump, len(jump))
            protect(page, length, runnable)

    def verify(self) -> int:
        """Reads back every pointer and entry through which the wheel reaches what was replaced."""
        import ctypes

        for name, offset, addend in self._references:
            ours = ctypes.addressof(ctypes.c_char.in_dll(self._library, name))
            if ctypes.c_size_t.from_address(self._base + offset).value != ours + addend:
                raise ImportError(f"torch still uses the wheel's own {name}; was it loaded early, as by LD_PRELOAD?")
        if any(ctypes.string_at(address, len(jump)) != jump for address, jump in self._jumps.items()):
            raise ImportError("one of the wheel's functions does not lead to the recompiled code")
        return len(self._references) + len(self._jumps)


class _BeforeTheExtension:
    """By then torch has loaded what it wants to be global, and none of its own libraries."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name == "torch._C" and not _loaded and os.path.samefile(next(iter(path)), _TORCH):
            patch = _Patch()
            patch.redirect()
            patch.verify()
            _loaded.append(patch)


def facts() -> dict[str, Any] | None:
    return {**_loaded[0].facts, "replaced": _loaded[0].verify()} if _loaded else None


sys.meta_path.insert(0, _BeforeTheExtension())
