"""Timing calls: the warm-up, and a block."""

from __future__ import annotations

import contextlib
import os
import resource
import threading
import time
from typing import Iterator, Sequence

import torch

from ..process.children import has_children, thread_count
from ..requests import TimeBlock
from ..state import current_cpus, seed_generators
from ..statement import Statement
from . import slices
from .device_clock import CannotBeHeld, DeviceClock
from .usage import Usage, queued_nanoseconds

_SMALLEST_FLUSH_BYTES = 256 * 1024 * 1024
_MOST_WARM_UP_CALLS, _MOST_WARM_UP_SECONDS, _HARMLESS_FAULTS = 24, 0.5, 4
_CALIBRATION_NS = 500_000
_CALLS_FOR_KERNELS, _LONGEST_CALL_TO_HOLD_NS = 16, 50_000_000


class Clock:
    def __init__(self, device: str, cold_l2: bool, times_kernels: bool = False) -> None:
        self.device = device
        self._on_gpu = device == "cuda"
        self._times_kernels = times_kernels
        # No option has chosen a way to time the GPU, so a script's own way holds.
        self._is_plain_on_gpu = self._on_gpu and not (cold_l2 or times_kernels)
        self._device_clock = DeviceClock()
        # Whether the time that other processes have had the CPU is left out, and whether another side is one of them.
        self._is_own_time = self._shares_cpu = False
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

    def is_alone(self) -> bool:
        """Whether nothing of this process can run between two blocks. A GPU's driver has threads, but those sleep."""
        threads = threading.active_count() if self._on_gpu else thread_count()
        return threads == torch.get_num_threads() == 1 and not has_children()

    def can_share_cpu(self) -> bool:
        return self._knows_its_own_time() and slices.can_be_long()

    def _knows_its_own_time(self) -> bool:
        """Whether its own time can be told from that of another process on its CPU."""
        return not self._on_gpu and len(current_cpus()) == 1 and self.is_alone() and queued_nanoseconds() is not None

    def begin(self) -> None:
        """Before the blocks of a statement that has had its warm-up."""
        self._device_clock = DeviceClock()
        self._is_own_time = self._knows_its_own_time()

    def uses_own_timer(self, statement: Statement) -> bool:
        return self._is_plain_on_gpu and statement.own_timer is not None

    def kernel_share(self, statement: Statement, call_nanoseconds: float) -> float | None:
        """Of the wall time. None where that is not what is timed, or where the statement waits for the GPU."""
        if not self._is_plain_on_gpu or statement.own_timer or statement.is_timed_by_events:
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
    def silenced(self) -> Iterator[None]:
        """So that no call waits for whoever reads what it prints."""
        for stream in (1, 2):
            os.dup2(self._null, stream)
        try:
            yield
        finally:
            for stream in (1, 2):
                os.dup2(self._log, stream)

    def settle(self, statement: Statement, seconds_so_far: float) -> None:
        """Makes calls for as long as each takes fewer fresh pages than the one before, and still takes some."""
        deadline = time.monotonic() + _MOST_WARM_UP_SECONDS - seconds_so_far
        earlier = float("inf")
        for _ in range(_MOST_WARM_UP_CALLS):
            if time.monotonic() > deadline:
                return
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            statement.repeater(1)()
            faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
            if not _HARMLESS_FAULTS < faults < earlier - _HARMLESS_FAULTS:
                return
            earlier = faults

    def time_block(self, statement: Statement, block: TimeBlock) -> int:
        if block.lead_in:  # the other side has just had the caches
            seed_generators(block.seed + block.calls, block.generators)
            statement.repeater(block.lead_in)()
        self._shares_cpu = block.shares_cpu
        return self.nanoseconds(statement, block.calls, block.generators, block.seed, block.seeds_each_call)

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
        again = () if generators or nanoseconds > 20 * _CALIBRATION_NS else (elapsed(calls) for _ in range(4))
        return min([nanoseconds, *again]) / calls

    def nanoseconds(
        self, statement: Statement, calls: int, generators: Sequence[str], seed: int, seeds_each_call: bool
    ) -> int:
        seed_generators(seed, generators)
        calls *= statement.passes
        if self._is_plain_on_gpu and statement.own_timer:
            return max(round(1e9 * sum(statement.own_timer() for _ in range(calls))), 1)
        if not (seeds_each_call or statement.has_work_between) and self._l2_filler is None:
            return (self._device_time if self._times_kernels else self._wall_time)(statement, calls)
        total = 0
        for call in range(calls):
            if call and seeds_each_call:
                seed_generators(seed + call, generators)
            total += self._device_time(statement, 1) if self._times_kernels else self._single_time(statement)
        return total

    def _single_time(self, statement: Statement) -> int:
        statement.make_ready()
        if self._l2_filler is not None or (self._on_gpu and statement.is_timed_by_events):
            return self._event_time(statement)
        return self._wall_time(statement, 1)

    def _device_time(self, statement: Statement, calls: int) -> int:
        def make_ready() -> None:
            statement.make_ready()
            if self._l2_filler is not None:
                self._l2_filler.zero_()

        return self._device_clock.nanoseconds(statement.repeater, calls, make_ready)

    def _wall_time(self, statement: Statement, calls: int) -> int:
        run = statement.repeater(calls)
        self.synchronize()
        usage = Usage.now(self._shares_cpu) if self._is_own_time or self._shares_cpu else None
        started = time.perf_counter_ns()
        run()
        if self._on_gpu:
            torch.cuda.synchronize()
        elapsed = time.perf_counter_ns() - started
        return max(usage.own_nanoseconds(elapsed, self._shares_cpu) if usage else elapsed, 1)

    def _event_time(self, statement: Statement) -> int:
        """Events bracket the call on the GPU's own timeline, which leaves out a flush or other work before it."""
        run = statement.repeater(1)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        if self._l2_filler is not None:
            self._l2_filler.zero_()
        start.record()
        run()
        end.record()
        torch.cuda.synchronize()
        return max(round(float(start.elapsed_time(end)) * 1e6), 1)
