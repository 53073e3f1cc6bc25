"""What the host must know of a statement before it can plan its timing."""

from __future__ import annotations

import cProfile
import re
import time
from typing import Any

from .. import state
from ..metrics import METRICS
from ..metrics.call import Call
from ..spending import Spent
from ..statement import Statement
from .clock import Clock
from .usage import Usage

# Such a call is not made again only to learn its time.
_SLOW_CALL_NS = 20_000_000
_CLOCK = re.compile(r"time\.(perf_counter|monotonic|time|clock_gettime)|method now ")
_MOST_CLOCK_READS_PER_SECOND = 10_000
# For each call of the function that makes them. One that makes more is waiting.
_MOST_READS_OF_A_CHECK = 4


def calibrate(
    statement: Statement, clock: Clock, first: Spent, generators: set[str], compile_seconds: float | None
) -> dict[str, Any]:
    """`generators` are those that earlier calls have drawn from."""
    calls = _WatchedCalls(statement, clock)
    before = state.generator_states()
    statement.make_ready()
    metrics = {metric.NAME: metric.measure(Call(calls.run, clock.device, compile_seconds)) for metric in METRICS}
    if not calls.nanoseconds:
        calls.run()
    drawn = sorted({*generators, *state.draws_since(before)})
    nanoseconds = min(first.seconds * 1e9, *calls.nanoseconds)
    has_work_between = statement.has_work_between or clock.uses_own_timer(statement)
    if nanoseconds < _SLOW_CALL_NS or has_work_between:
        nanoseconds = clock.guess_nanoseconds(statement, drawn)
    return {
        "reads_a_clock": calls.reads_a_clock,
        "checks_a_clock": calls.checks_a_clock,
        "seconds": nanoseconds / 1e9,
        "metrics": metrics,
        "generators": drawn,
        "has_work_between": has_work_between,
        "kernel_share": clock.kernel_share(statement, nanoseconds),
        "is_alone": clock.is_alone(),
        "can_share_cpu": clock.can_share_cpu() and (first.was_busy or calls.was_busy) and not calls.has_spun,
    }


class _WatchedCalls:
    def __init__(self, statement: Statement, clock: Clock) -> None:
        self._statement = statement
        self._clock = clock
        self.nanoseconds: list[int] = []
        self.was_busy = False
        self.reads_a_clock = self.checks_a_clock = False
        # A loop that waits for a clock does less work if it has less of the CPU.
        self.has_spun = False

    def run(self) -> None:
        call = self._statement.repeater(1)
        profile = cProfile.Profile()
        usage = Usage.now(in_full=True)
        started = time.perf_counter_ns()
        profile.runcall(call)
        self._clock.synchronize()
        elapsed = time.perf_counter_ns() - started
        self.nanoseconds.append(elapsed)
        self.was_busy |= usage.was_busy(elapsed)
        functions: Any = profile.getstats()
        reads = _clock_reads(functions)
        self.reads_a_clock |= reads > 0
        self.checks_a_clock |= any(
            0 < _clock_reads(own.calls) <= _MOST_READS_OF_A_CHECK * own.callcount for own in functions
        )
        self.has_spun |= reads > _MOST_CLOCK_READS_PER_SECOND * elapsed / 1e9


def _clock_reads(functions: list[Any] | None) -> int:
    return sum(own.callcount for own in functions or () if isinstance(own.code, str) and _CLOCK.search(own.code))
