"""Timing calls: the warm-up, a block, and a watch over many calls in a row."""

from __future__ import annotations

import collections
import contextlib
import gc
import math
import os
import resource
import time
from typing import Iterator, NamedTuple, Sequence

import torch

from .company import has_children, has_one_thread
from .device_clock import CannotBeHeld, DeviceClock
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
_CALLS_FOR_KERNELS, _LONGEST_CALL_TO_HOLD_NS = 16, 50_000_000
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
    def __init__(self, device: str, cold_l2: bool, times_kernels: bool = False) -> None:
        self._on_gpu, self._times_kernels = device == "cuda", times_kernels
        self._device_clocks: dict[Statement, DeviceClock] = collections.defaultdict(DeviceClock)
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

    def forget_case(self) -> None:
        self._device_clocks.clear()

    def kernel_share(self, statement: Statement, call_nanoseconds: float) -> float | None:
        """Of the wall time. None where that is not what is timed, or where the statement waits for the GPU."""
        if not self._on_gpu or self._times_kernels or self._l2_filler is not None:
            return None
        if call_nanoseconds > _LONGEST_CALL_TO_HOLD_NS:  # one that waits costs 20 calls' time to find that out
            return None
        calls = (
            1 if statement.has_work_between else min(_CALLS_FOR_KERNELS, 1 + int(_CALIBRATION_NS / call_nanoseconds))
        )
        wall = min(self.nanoseconds(statement, calls, (), 0, False) for _ in range(2))
        with contextlib.suppress(CannotBeHeld):
            return self._device_time(statement, calls) / wall
        return None

    @contextlib.contextmanager
    def undisturbed(self, collects: bool = False) -> Iterator[None]:
        """No garbage collection unless it `collects`, and no waiting for whoever reads what the case prints."""
        for stream in (1, 2):
            os.dup2(self._null, stream)
        if not collects:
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
            return (self._device_time if self._times_kernels else self._wall_time)(statement, calls)
        total = 0
        for call in range(calls):
            if call and seeds_each_call:
                seed_generators(seed + call, generators)
            total += self._device_time(statement, 1) if self._times_kernels else self._single_time(statement)
        return total

    def first_call_nanoseconds(self, statement: Statement, generators: Sequence[str], seed: int) -> int:
        """Never by the device's clock, which may have to make a call again."""
        seed_generators(seed, generators)
        return self._single_time(statement)

    def _single_time(self, statement: Statement) -> int:
        statement.make_ready()
        return self._wall_time(statement, 1) if self._l2_filler is None else self._cold_time(statement)

    def _device_time(self, statement: Statement, calls: int) -> int:
        def make_ready() -> None:
            statement.make_ready()
            if self._l2_filler is not None:
                self._l2_filler.zero_()

        return self._device_clocks[statement].nanoseconds(statement.repeater, calls, make_ready)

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
