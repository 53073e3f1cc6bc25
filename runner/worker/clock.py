"""Timing calls: the warm-up, a block, and a watch over many calls in a row."""

from __future__ import annotations

import contextlib
import gc
import math
import os
import resource
import time
from typing import Iterator, NamedTuple, Sequence

import torch

from .company import has_children, has_one_thread
from .heap import Heap, Mark
from .requests import SINGLE_CALLS, Watch
from .state import seed_generators
from .statement import Statement

_SMALLEST_FLUSH_BYTES = 256 * 1024 * 1024
_SECONDS_TO_WAIT_FOR_FAULTS = 0.2
_MOST_EXTRA_WARM_UP_CALLS = 24
_CALIBRATION_NS = 500_000
LONG_CALL_NS = 200_000_000
_BATCH_NS = 50_000
_MOST_BATCHES = 50_000
_MOST_BYTES_TO_GROW = 1 << 30


class _Usage(NamedTuple):
    cpu_nanoseconds: int
    waits: int
    preemptions: int

    @classmethod
    def now(cls) -> _Usage:
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return cls(time.thread_time_ns(), usage.ru_nvcsw, usage.ru_nivcsw)

    def without_preemption(self, nanoseconds: int) -> int:
        """Of the time since this moment. A call that has slept keeps all of it, since that may be its own doing."""
        now = _Usage.now()
        is_preempted = now.preemptions > self.preemptions and now.waits == self.waits
        return max(1, min(nanoseconds, now.cpu_nanoseconds - self.cpu_nanoseconds)) if is_preempted else nanoseconds


class Clock:
    def __init__(self, device: str, cold_l2: bool) -> None:
        self._on_gpu = device == "cuda"
        self.heap = Heap()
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

    def warm_up(self, statement: Statement, least_calls: int, most_seconds: float, since: Mark) -> int:
        """Goes on from a call that began at `since`, until calls need no fresh pages. Returns how many there were."""
        mark, calls, without_faults, without_growth = since, 1, 0, 0
        while True:
            without_faults = 0 if self.heap.has_faulted(mark) else without_faults + 1
            without_growth = 0 if self.heap.has_grown(mark) else without_growth + 1
            seconds = time.monotonic() - since.time
            # Faults that leave the heap as it was may never stop.
            has_waited = seconds > _SECONDS_TO_WAIT_FOR_FAULTS and without_growth >= min(calls, 2)
            gives_up = calls >= least_calls + _MOST_EXTRA_WARM_UP_CALLS or seconds > most_seconds
            if calls >= least_calls and (without_faults >= 2 or has_waited or gives_up):
                return calls
            mark = self.heap.mark()
            run = max(1, least_calls - calls - 2)
            with self.undisturbed():
                statement.repeater(run)()
            calls += run

    def watch(self, statement: Statement, request: Watch) -> tuple[int, list[int]]:
        """The size of a batch, and the times. Every batch has the same draws, so that chance makes none slower."""
        batch, calls, most_bytes = request.batch, 0, math.inf
        times: list[int] = []
        shortest_with_work_between = 1 << 62
        is_alone = has_one_thread() and not has_children()
        with self.undisturbed(), contextlib.suppress(Exception):  # it may have fewer calls in it than a watch asks for
            statement.repeater(request.skipped_calls)()
            started = time.monotonic()
            while (seconds := time.monotonic() - started) < request.limit_seconds and len(times) < _MOST_BATCHES:
                if calls >= request.calls and seconds >= request.seconds:
                    break
                if len(times) == SINGLE_CALLS:
                    shortest = shortest_with_work_between if statement.has_work_between else min(times)
                    batch = batch or max(1, _BATCH_NS // shortest)
                    most_bytes = self.heap.mark().resident_bytes + _MOST_BYTES_TO_GROW
                if len(times) % 4 == 0 and self.heap.mark().resident_bytes > most_bytes:
                    break
                size = batch if len(times) >= SINGLE_CALLS else 1
                before, began = _Usage.now() if is_alone else None, time.perf_counter_ns()
                nanoseconds = self.nanoseconds(statement, size, request.generators, 0, False)
                if times:  # the first call may find that work done
                    shortest_with_work_between = min(shortest_with_work_between, time.perf_counter_ns() - began)
                times.append(before.without_preemption(nanoseconds) if before else nanoseconds)
                calls += size
                if gc.get_count()[0] > gc.get_threshold()[0]:
                    gc.collect(0)
        return batch or 1, times

    def guess_nanoseconds(self, statement: Statement, generators: list[str]) -> float:
        """Of one call. By the wall clock, since flushing takes time too."""

        def elapsed(calls: int) -> int:
            started = time.perf_counter_ns()
            self.nanoseconds(statement, calls, generators, calls, False)
            return time.perf_counter_ns() - started

        calls = 1
        while (nanoseconds := elapsed(calls)) < _CALIBRATION_NS * (40 if generators else 1):
            calls *= 3
        # The first calls grow the heap, and are several times slower for it.
        again = () if generators or nanoseconds > LONG_CALL_NS / 10 else (elapsed(calls) for _ in range(4))
        return min([nanoseconds, *again]) / calls

    def nanoseconds(
        self, statement: Statement, calls: int, generators: Sequence[str], seed: int, seeds_each_call: bool
    ) -> int:
        seed_generators(seed, generators)
        if not (seeds_each_call or statement.has_work_between) and self._l2_filler is None:
            return self._wall_time(statement, calls)
        total = 0
        for call in range(calls):
            if call and seeds_each_call:
                seed_generators(seed + call, generators)
            statement.make_ready()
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
