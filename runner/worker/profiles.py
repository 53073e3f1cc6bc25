"""Profiles of a statement, by operator or by Python function."""

from __future__ import annotations

import cProfile
import os
import pstats
import re
import sys
from collections import Counter
from typing import Any, Callable

import torch

_MAX_ENTRIES = 5000


def by_operator(run: Callable[[], None], device: str, path: str) -> list[dict[str, Any]]:
    activities = [torch.profiler.ProfilerActivity.CPU]
    if device == "cuda":
        activities.append(torch.profiler.ProfilerActivity.CUDA)
    # The first time pays for the profiler's start-up, and for the fresh pages that its records push the case into.
    for _ in range(2):
        with torch.profiler.profile(activities=activities, profile_memory=True) as profiler:
            run()
    profiler.export_chrome_trace(path)
    # An overload that calls its namesake is one call. torch's own count merges the two only now and then.
    calls = Counter(event.key for event in profiler.events() if getattr(event.cpu_parent, "key", "") != event.key)
    entries = []
    for event in profiler.key_averages():
        # torch 2.4 renamed `cuda` to `device` in these.
        side = "device" if hasattr(event, "self_device_time_total") else "cuda"
        is_kernel = event.device_type == torch.autograd.DeviceType.CUDA
        microseconds = getattr(event, f"self_{side}_time_total") if is_kernel else event.self_cpu_time_total
        memory = event.self_cpu_memory_usage + getattr(event, f"self_{side}_memory_usage")
        if event.key != "[memory]":
            name = f"[kernel] {event.key}" if is_kernel else event.key
            entries.append(_entry(name, calls[event.key], microseconds / 1e6, memory))
    return _largest(entries)


def by_function(run: Callable[[], None], path: str) -> list[dict[str, Any]]:
    profiler = cProfile.Profile()
    profiler.runcall(run)
    profiler.dump_stats(path)
    statistics: Any = pstats.Stats(profiler)
    own_folder = os.path.dirname(__file__)
    return _largest(
        [
            _entry(_portable_name(file, function), calls, own_seconds, None)
            for (file, _, function), (_, calls, own_seconds, _, _) in statistics.stats.items()
            if not file.startswith(own_folder) and not re.search(r"_lsprof|manual_seed", function)
        ]
    )


def _portable_name(file: str, function: str) -> str:
    """Without the install path, the line and any address, which all differ between builds."""
    if file == "~":
        # Tensor's base class lost its underscore in torch 2.2.
        return re.sub(r" at 0x[0-9a-f]+", "", function).replace("._TensorBase", ".TensorBase")
    if file.startswith("<"):
        return "<stmt>" if function == "_ab_loop" else re.sub(r" \d+ of .*>", ">", file) + f":{function}"
    torch_root = os.path.dirname(os.path.dirname(torch.__file__))
    roots = [os.path.join(os.path.abspath(root), "") for root in (torch_root, *sys.path)]
    root = max((root for root in roots if file.startswith(root)), key=len, default="")
    return f"{file[len(root) :]}:{function}"


def _entry(name: str, calls: int, seconds: float, memory: int | None) -> dict[str, Any]:
    return {"name": name[:300], "calls": calls, "seconds": seconds, "memory": memory}


def _largest(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(entries, key=lambda entry: -entry["seconds"])[:_MAX_ENTRIES]
