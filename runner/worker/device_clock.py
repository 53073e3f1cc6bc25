"""The time of kernels on the GPU's own timeline, without what the host takes to launch them.

A kernel that only waits holds the stream while the calls are queued behind it. They then run back to back.
"""

from __future__ import annotations

import time
from typing import Callable

import torch

from .state import CaseError

# In the GPU's cycles, at about 2 GHz.
_SHORTEST_HOLD, _CYCLES_PER_NANOSECOND = 40_000, 2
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
        self._cycles_per_call, self._most_calls = _SHORTEST_HOLD, _MOST_CALLS_IN_A_QUEUE

    def nanoseconds(self, repeater: Callable[[int], _Work], calls: int, make_ready: _Work) -> int:
        """A series of calls that was not held throughout does not count, and is made again."""
        total, failures, usual_hold = 0.0, 0, self._cycles_per_call
        while calls:
            number = min(calls, self._most_calls)
            make_ready()
            if (milliseconds := self._held(repeater(number), number)) is not None:
                total, calls, failures = total + milliseconds, calls - number, 0
            elif (failures := failures + 1) == _ATTEMPTS:  # no hold is long enough for a host that is blocked
                if number == 1:
                    raise CannotBeHeld
                self._most_calls, self._cycles_per_call, failures = max(number // 8, 1), usual_hold, 0
        return max(round(total * 1e6), 1)

    def _held(self, run: _Work, calls: int) -> float | None:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(self._cycles_per_call * calls)
        start.record()
        began = time.perf_counter_ns()
        run()
        end.record()
        was_held, queueing = not start.query(), time.perf_counter_ns() - began
        torch.cuda.synchronize()
        if was_held:
            return float(start.elapsed_time(end))
        self._cycles_per_call = 2 * max(_CYCLES_PER_NANOSECOND * queueing // calls, self._cycles_per_call)
        return None
