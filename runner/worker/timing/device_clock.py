"""The time of kernels on the GPU's own timeline, without what the host takes to launch them.

A kernel that only waits holds the stream while the calls are queued behind it. They then run back to back.
"""

from __future__ import annotations

import time
from typing import Callable

import torch

from ..state import CaseError

# In the GPU's cycles, at about 2 GHz.
_SHORTEST_HOLD, _CYCLES_PER_NANOSECOND = 40_000, 2
_SPARE_HOLD, _SHARE_OF_THE_SPARE_KEPT = 40_000_000, 0.9
_MOST_CALLS_IN_A_QUEUE, _ATTEMPTS = 64, 3
_Work = Callable[[], object]


class CannotBeHeld(CaseError):
    def __init__(self) -> None:
        super().__init__(
            "the statement waits for the GPU, or launches more kernels than can be queued, so its kernels cannot be "
            "timed alone; use --clock wall"
        )


class DeviceClock:
    """Learns how long one statement must be held for, and how many of its calls fit into the queue."""

    def __init__(self) -> None:
        self._cycles_per_call, self._spare_cycles = _SHORTEST_HOLD, 0
        self._most_calls, self._most_calls_held, self._waits = _MOST_CALLS_IN_A_QUEUE, 0, 0

    def nanoseconds(self, repeater: Callable[[int], _Work], calls: int, make_ready: _Work) -> int:
        """Only a series of a new length is made again. Dropping later ones would drop just the calls that wait."""
        total, failures, usual_hold = 0.0, 0, self._cycles_per_call
        while calls:
            number = min(calls, self._most_calls)
            make_ready()
            milliseconds, was_held, queueing = self._series(repeater(number), number)
            enough = max(2 * _CYCLES_PER_NANOSECOND * queueing // number, _SHORTEST_HOLD)
            if was_held:
                self._cycles_per_call, self._most_calls_held = enough, max(number, self._most_calls_held)
                self._spare_cycles = int(self._spare_cycles * _SHARE_OF_THE_SPARE_KEPT)
            elif number <= self._most_calls_held:
                self._note_an_overrun()
            else:
                self._cycles_per_call = max(enough, 2 * self._cycles_per_call)
                if (failures := failures + 1) == _ATTEMPTS:  # no hold is long enough for a host that is blocked
                    if number == 1:
                        raise CannotBeHeld
                    self._most_calls, self._cycles_per_call, failures = max(number // 8, 1), usual_hold, 0
                continue
            total, calls, failures = total + milliseconds, calls - number, 0
        return max(round(total * 1e6), 1)

    def _note_an_overrun(self) -> None:
        """The host has stalled, or the statement has waited. A stall seldom outlasts a far longer hold again."""
        self._waits += self._spare_cycles > _SPARE_HOLD // 2
        self._spare_cycles = _SPARE_HOLD
        if self._waits == _ATTEMPTS:
            raise CannotBeHeld

    def _series(self, run: _Work, calls: int) -> tuple[float, bool, int]:
        """Its milliseconds on the GPU, whether the hold outlasted the launches, and their nanoseconds."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(self._cycles_per_call * calls + self._spare_cycles)
        start.record()
        began = time.perf_counter_ns()
        run()
        end.record()
        was_held, queueing = not start.query(), time.perf_counter_ns() - began
        torch.cuda.synchronize()
        return float(start.elapsed_time(end)), was_held, queueing
