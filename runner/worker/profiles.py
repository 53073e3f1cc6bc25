"""Profiles of a statement, by operator or by Python function."""

from __future__ import annotations

import cProfile
import os
import pstats
import re
import sys
from typing import Any, Callable, Iterator

import torch

_MAX_ENTRIES = 5000


def by_operator(run: Callable[[], None], device: str, path: str, warms_up: bool) -> list[dict[str, Any]]:
    activities = [torch.profiler.ProfilerActivity.CPU]
    if device == "cuda":
        activities.append(torch.profiler.ProfilerActivity.CUDA)
    # The first time pays for the profiler's start-up, and for the fresh pages that its records push the case into.
    for is_last in (False, True):
        with torch.profiler.profile(activities=activities, profile_memory=True) as profiler:
            if warms_up or is_last:
                run()
    profiler.export_chrome_trace(path)
    entries: dict[str, dict[str, Any]] = {}
    events = [event for event in profiler.events() if event.key != "[memory]"]
    for event, parent in _with_parents(events):
        name = f"[kernel] {event.key}" if _is_kernel(event) else event.key
        entry = entries.setdefault(name, _entry(name, 0, 0, 0))
        # torch 2.4 renamed `cuda` to `device`.
        on_gpu = event.device_memory_usage if hasattr(event, "device_memory_usage") else event.cuda_memory_usage
        costs = {"seconds": event.time_range.elapsed_us() / 1e6, "memory": event.cpu_memory_usage + on_gpu}
        for measure, cost in costs.items():
            entry[measure] += cost
            if parent:
                entries[parent.key][measure] -= cost
        entry["calls"] += not parent or parent.key != event.key  # an overload that calls its namesake is one call
    return _largest(list(entries.values()))


def _is_kernel(event: Any) -> bool:
    return bool(event.device_type == torch.autograd.DeviceType.CUDA)


def _with_parents(events: list[Any]) -> Iterator[tuple[Any, Any]]:
    open_events: dict[int, list[Any]] = {}
    for event in sorted(events, key=lambda event: (event.time_range.start, event.id)):
        stack = [] if _is_kernel(event) or event.is_async else open_events.setdefault(event.thread, [])
        while stack and not _is_inside(event.time_range, stack[-1].time_range):
            stack.pop()
        yield event, stack[-1] if stack else None
        stack.append(event)


def _is_inside(inner: Any, outer: Any) -> bool:
    """Older torches round to microseconds. A child can then end just after its parent, and torch counts it twice."""
    slack = 1 if isinstance(inner.start, int) else 0
    overlap, overhang = outer.end - inner.start, inner.end - outer.end
    return bool(overlap > 0 and (overhang <= 0 or overhang <= slack < overlap))


def by_function(run: Callable[[], None], path: str) -> list[dict[str, Any]]:
    profiler = cProfile.Profile()
    profiler.runcall(run)
    profiler.dump_stats(path)
    statistics: Any = pstats.Stats(profiler)
    entries = []
    for (file, _, function), (_, calls, own_seconds, _, _) in statistics.stats.items():
        if not file.startswith(os.path.dirname(__file__)) and not re.search(r"_lsprof|manual_seed", function):
            entries.append(_entry(_portable_name(file, function), calls, own_seconds, None))
    return _largest(entries)


def _portable_name(file: str, function: str) -> str:
    """Without the install path, the line and any address, which all differ between builds."""
    if file == "~":
        # Tensor's base class lost its underscore in torch 2.2.
        return re.sub(r" at 0x[0-9a-f]+", "", function).replace("._TensorBase", ".TensorBase")
    if file.startswith("<"):
        return "<stmt>" if function == "_ab_loop" else re.sub(r" of .*>", ">", file) + f":{function}"
    torch_root = os.path.dirname(os.path.dirname(torch.__file__))
    roots = [os.path.join(os.path.abspath(root), "") for root in (torch_root, *sys.path)]
    root = max((root for root in roots if file.startswith(root)), key=len, default="")
    return f"{file[len(root) :]}:{function}"


def _entry(name: str, calls: int, seconds: float, memory: int | None) -> dict[str, Any]:
    return {"name": name[:300], "calls": calls, "seconds": seconds, "memory": memory}


def _largest(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(entries, key=lambda entry: -entry["seconds"])[:_MAX_ENTRIES]
