"""What a process has had of its CPU, which tells its own time from that of others."""

from __future__ import annotations

import contextlib
import resource
import time
from typing import NamedTuple

# Of a call's time. A call that leaves its CPU idle for more must not be timed by CPU time.
MOST_IDLE_SHARE = 0.015


def queued_nanoseconds() -> int | None:
    """How long this thread has waited for a CPU. None where the system does not keep such exact accounts."""
    with contextlib.suppress(OSError), open("/proc/thread-self/schedstat", "rb") as stream:
        _, queued, slices = map(int, stream.read().split())
        return queued if slices else None
    return None


class Usage(NamedTuple):
    # In nanoseconds: of this process, and of the children that it has waited for.
    cpu: int
    childrens_cpu: int
    threads_cpu: int
    # How often it has given up the CPU, to sleep or to wait.
    waits: int
    queued: int

    @classmethod
    def now(cls, in_full: bool = False) -> Usage:
        waits = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        if not in_full:
            return cls(time.process_time_ns(), 0, 0, waits, 0)
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        childrens_cpu = round((children.ru_utime + children.ru_stime) * 1e9)
        return cls(time.process_time_ns(), childrens_cpu, time.thread_time_ns(), waits, queued_nanoseconds() or 0)

    def own_nanoseconds(self, elapsed: int, shares_cpu: bool) -> int:
        """Of the time since this moment, what the calls would have taken with the CPU to themselves."""
        now = Usage.now(shares_cpu)
        cpu = now.cpu - self.cpu
        if now.waits == self.waits:
            return min(elapsed, cpu)
        if not shares_cpu:
            return elapsed
        childrens_cpu = now.childrens_cpu - self.childrens_cpu
        of_others = childrens_cpu + cpu - (now.threads_cpu - self.threads_cpu)
        if of_others > MOST_IDLE_SHARE * cpu:  # it has waited for its own children or threads
            return cpu + childrens_cpu
        return elapsed - (now.queued - self.queued)

    def was_busy(self, elapsed: int) -> bool:
        """Whether the CPU had work of this process, or of its children, all the time since this moment."""
        now = Usage.now(in_full=True)
        cpu = now.cpu + now.childrens_cpu - self.cpu - self.childrens_cpu
        return now.waits == self.waits or cpu >= (1 - MOST_IDLE_SHARE) * elapsed
