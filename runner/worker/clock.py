"""Timing one block of calls."""

from __future__ import annotations

import contextlib
import gc
import os
import resource
import time
from typing import Iterator, Sequence

import torch

from .state import seed_generators
from .statement import Statement

_SMALLEST_FLUSH_BYTES = 256 * 1024 * 1024
_LONGEST_EXTRA_WARM_UP_SECONDS = 0.2
_MOST_WARM_UP_CALLS = 24
_HARMLESS_FAULTS = 4
_FAULTS_TO_TIME_AGAIN = 32
_LONGEST_BLOCK_TO_TIME_AGAIN_NS = 500_000_000


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


class Clock:
    def __init__(self, device: str, cold_l2: bool) -> None:
        self._on_gpu = device == "cuda"
        self._keeps_heap = "MALLOC_TRIM_THRESHOLD_" in os.environ
        self._null = os.open(os.devnull, os.O_WRONLY)
        self._log = os.dup(2)
        self._l2_filler = None
        if cold_l2:
            l2_bytes = getattr(torch.cuda.get_device_properties(0), "L2_cache_size", 0)
            size = max(_SMALLEST_FLUSH_BYTES, 2 * l2_bytes)
            self._l2_filler = torch.empty(size, dtype=torch.int8, device="cuda")

    def synchronize(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()

    @contextlib.contextmanager
    def undisturbed(self) -> Iterator[None]:
        """No garbage collection, and no waiting for whoever reads what the case prints."""
        for stream in (1, 2):
            os.dup2(self._null, stream)
        gc.disable()
        try:
            yield
        finally:
            gc.enable()
            for stream in (1, 2):
                os.dup2(self._log, stream)

    def warm_up(self, statement: Statement, least_calls: int) -> None:
        """Goes on while calls still grow the heap: a fresh page can cost more than the work on it."""
        deadline = time.monotonic() + _LONGEST_EXTRA_WARM_UP_SECONDS
        calls = calls_without_faults = 0
        with self.undisturbed():
            while calls < least_calls or (
                calls_without_faults < 2 and calls < _MOST_WARM_UP_CALLS and time.monotonic() < deadline
            ):
                faults = _page_faults()
                statement.repeater(1)()
                has_faulted = _page_faults() - faults > _HARMLESS_FAULTS
                calls, calls_without_faults = calls + 1, 0 if has_faulted else calls_without_faults + 1

    def block(self, statement: Statement, calls: int, generators: Sequence[str], seed: int) -> int:
        """The steady allocator pays for a page once. A block that grew the heap, as a larger draw does, is redone."""
        faults = _page_faults()
        nanoseconds = self.nanoseconds(statement, calls, generators, seed)
        has_grown = self._keeps_heap and _page_faults() - faults > _FAULTS_TO_TIME_AGAIN
        if has_grown and nanoseconds < _LONGEST_BLOCK_TO_TIME_AGAIN_NS:
            return self.nanoseconds(statement, calls, generators, seed)
        return nanoseconds

    def nanoseconds(self, statement: Statement, calls: int, generators: Sequence[str], seed: int) -> int:
        """A random statement gets a seed for each call, so that two sides stay on the same draws."""
        if not generators and self._l2_filler is None:
            return self._wall_time(statement, calls)
        total = 0
        for call in range(calls):
            seed_generators(seed + call, generators)
            total += self._wall_time(statement, 1) if self._l2_filler is None else self._cold_time(statement)
        return total

    def _wall_time(self, statement: Statement, calls: int) -> int:
        run = statement.repeater(calls)
        self.synchronize()
        started = time.perf_counter_ns()
        run()
        if self._on_gpu:
            torch.cuda.synchronize()
        return max(time.perf_counter_ns() - started, 1)

    def _cold_time(self, statement: Statement) -> int:
        """Events bracket the call on the GPU's own timeline, which leaves the flush out."""
        assert self._l2_filler is not None
        run = statement.repeater(1)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._l2_filler.zero_()
        start.record()
        run()
        end.record()
        torch.cuda.synchronize()
        return max(round(float(start.elapsed_time(end)) * 1e6), 1)
