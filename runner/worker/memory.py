"""A statement's memory as the whole process has it: the peak of a call, and what each call keeps for good."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import os
import re
import sys
import time
from pathlib import Path
from typing import Any, Iterator

import torch

from .requests import MeasureMemory, Repeat
from .state import libc
from .statement import Statement

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_THRESHOLDS = {"MALLOC_TRIM_THRESHOLD_": _M_TRIM_THRESHOLD, "MALLOC_MMAP_THRESHOLD_": _M_MMAP_THRESHOLD}
_LARGE_BLOCK, _USUAL_THRESHOLD, _USUAL_MAPPINGS = 64 << 10, 32 << 20, 65536
# In the word before a block, by which glibc marks a mapping of its own.
_IS_MAPPED = 2
# Python only counts its small objects.
_BYTES_OF_AN_OBJECT = 32
# For each call. An entry of a list takes 8.
_BYTES_OF_FILLING, _CALLS_TO_SEE_FILLING = 4, 64
_CALLS_FOR_GARBAGE, _SECONDS_FOR_GARBAGE = 100, 1
_HARMLESS_BYTES, _WINDOWS, _MOST_BYTES_TO_GROW = 2048, 3, 256 << 20


class _Totals(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = (("others", ctypes.c_size_t * 8), ("free", ctypes.c_size_t), ("top", ctypes.c_size_t))


@functools.lru_cache(maxsize=None)
def _allocator() -> Any:
    """None unless it is that of glibc 2.33 or later."""
    library = ctypes.CDLL(None) if libc().startswith("glibc") and "alloc" not in os.getenv("LD_PRELOAD", "") else None
    if library is None or not hasattr(library, "mallinfo2"):
        return None
    library.mallinfo2.restype, library.malloc.restype = _Totals, ctypes.c_void_p
    library.malloc.argtypes, library.free.argtypes = [ctypes.c_size_t], [ctypes.c_void_p]
    return library


def set_thresholds(variables: dict[str, str]) -> None:
    """glibc reads these variables only as a program starts, which a fork does not."""
    for name in _THRESHOLDS.keys() & variables.keys() if libc().startswith("glibc") else ():
        ctypes.CDLL(None).mallopt(_THRESHOLDS[name], int(variables[name]))


class MemoryWatch:
    def __init__(self, device: str) -> None:
        self._on_gpu, self._kept = device == "cuda", 0
        self._held_at_first: int | None = None

    @contextlib.contextmanager
    def first_call(self) -> Iterator[None]:
        before = _held() if _allocator() else 0
        yield
        self._kept = _held() - before if _allocator() else 0

    def begin(self) -> None:
        """Once the first call's results have been let go."""
        if self._held_at_first is None and _allocator():
            self._held_at_first = _held()

    def measure(self, statement: Statement, request: MeasureMemory) -> dict[str, Any]:
        if self._held_at_first is None:
            return {}
        with_garbage = _held_with_garbage()
        held = _held()
        grown = held - self._held_at_first
        has_garbage = request.insists or with_garbage - held >= _LARGE_BLOCK
        has_grown = request.insists or grown > _HARMLESS_BYTES
        growth = [self._growth(statement, request.calls)] if has_grown else [0]
        if request.insists or growth[0] * request.calls > _HARMLESS_BYTES:  # the least window counts
            growth = sorted([*growth, *(self._growth(statement, request.calls) for _ in range(_WINDOWS - 1))])
        return {
            "kept": self._kept,
            "grown": grown,
            "growth": growth,
            "piled_up": _piled_up(statement) if has_garbage else 0,
            "resident_peak": None if self._on_gpu else _resident_peak(statement),
        }

    def _growth(self, statement: Statement, most_calls: int) -> float:
        """For each call. The runs double in length, so that a large leak is stopped before it fills the machine."""
        before, mapped, calls = _held(), _status("VmData"), 0
        while calls < most_calls and _status("VmData") - mapped < _MOST_BYTES_TO_GROW:
            run = min(max(calls, 1), most_calls - calls)
            statement.repeater(run)()
            calls += run
        return (_held() - before) / calls


def _held() -> int:
    gc.collect()
    return _held_with_garbage()


def _held_with_garbage() -> int:
    on_gpu = torch.cuda.memory_allocated() if torch.cuda.is_initialized() else 0
    objects = sys.getallocatedblocks() * _BYTES_OF_AN_OBJECT
    return int(_status("VmData", "RssShmem") - _allocator().mallinfo2().free + objects + on_gpu)


def _piled_up(statement: Statement) -> int:
    """The most that calls leave for the collector. Tensors in a cycle wait for it, however large they are."""
    gc.collect()
    statement.repeater(1)()
    if _held_with_garbage() - (before := _held()) < _LARGE_BLOCK:
        return 0
    deadline = time.monotonic() + _SECONDS_FOR_GARBAGE
    most = 0
    for _ in range(_CALLS_FOR_GARBAGE):
        statement.repeater(1)()
        most = max(most, _held_with_garbage() - before)
        if most > _MOST_BYTES_TO_GROW or time.monotonic() > deadline:
            break
    kept = max(_held() - before, 0)
    return max(most - kept, 0)


def repeat(statement: Statement, request: Repeat) -> dict[str, Any]:
    """The runs double in length, so that a large leak is stopped before it fills the machine."""
    deadline = time.monotonic() + request.seconds
    before = None
    calls = grown = 0
    seconds = [0.0]
    held: list[tuple[int, int]] = []
    while calls < request.calls and grown < _MOST_BYTES_TO_GROW and time.monotonic() < deadline:
        run = min(max(calls // 2, 1), request.calls - calls)
        started = time.perf_counter()
        statement.repeater(run)()
        seconds.append((time.perf_counter() - started) / run)
        calls += run
        now = _status("VmData") + (torch.cuda.memory_allocated() if torch.cuda.is_initialized() else 0)
        before = now if before is None else before  # the first call makes room for its own needs
        grown = now - before
        if calls >= _CALLS_TO_SEE_FILLING and _allocator():
            held.append((calls, _held_with_garbage()))
    marks = held[::-2][:3]  # two runs apart, since a list grows in steps and the last run can be short
    rates = [(later - earlier) / (end - start) for (end, later), (start, earlier) in zip(marks, marks[1:])]
    is_filling = len(rates) == 2 and min(rates) >= _BYTES_OF_FILLING
    return {"calls": calls, "grown": max(grown, 0), "seconds": min(seconds[-2:]), "is_filling": is_filling}


def data_bytes() -> int:
    return _status("VmData")


def _status(*names: str) -> int:
    file = Path("/proc/self/status")
    text = file.read_text(errors="replace") if file.exists() else ""
    return sum(1024 * int(number) for name in names for number in re.findall(rf"{name}:\s*(\d+)", text))


def _resident_peak(statement: Statement) -> int | None:
    statement.make_ready()
    run = statement.repeater(1)
    with _large_blocks_mapped():
        try:
            Path("/proc/self/clear_refs").write_text("5")  # resets the highest mark
        except OSError:
            return None
        before = _status("VmRSS")
        run()
        return max(_status("VmHWM") - before, 0)


@contextlib.contextmanager
def _large_blocks_mapped() -> Iterator[None]:
    """Each then takes fresh pages and gives them back, so that the peak does not follow the holes in the heap."""
    allocator, plugs = _allocator(), []
    allocator.mallopt(_M_MMAP_MAX, _USUAL_MAPPINGS)
    allocator.mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)
    size = _LARGE_BLOCK << (allocator.mallinfo2().free // _LARGE_BLOCK).bit_length()
    while size >= _LARGE_BLOCK:
        block = allocator.malloc(size)
        if block and not ctypes.c_size_t.from_address(block - ctypes.sizeof(ctypes.c_size_t)).value & _IS_MAPPED:
            plugs.append(block)
        else:
            allocator.free(block)
            size //= 2
    try:
        yield
    finally:
        allocator.mallopt(_M_MMAP_MAX, int(os.getenv("MALLOC_MMAP_MAX_", _USUAL_MAPPINGS)))
        allocator.mallopt(_M_MMAP_THRESHOLD, int(os.getenv("MALLOC_MMAP_THRESHOLD_", _USUAL_THRESHOLD)))
        for block in plugs:
            allocator.free(block)
