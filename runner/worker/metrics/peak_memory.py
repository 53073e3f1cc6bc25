"""The peak memory of one call, as torch's own allocator counts it."""

from __future__ import annotations

from typing import Any

from .call import Call

NAME, TITLE, UNIT = "peak_bytes", "Peak memory", "bytes"


def measure(call: Call) -> int | None:
    """Above what was held before the call."""
    import torch

    if call.device == "cuda":
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call.run()
        return int(torch.cuda.max_memory_allocated() - before)
    # The legacy profiler needs no Kineto, whose start-up is slow and noisy.
    try:
        from torch.autograd import profiler_legacy  # torch itself imports it only for torch.distributed

        profiler = profiler_legacy.profile(profile_memory=True)
        torch.autograd._enable_profiler_legacy(profiler.config())
    except (ImportError, AttributeError, RuntimeError):
        return None
    prepare = torch.autograd.profiler._prepare_profiler

    def give_way(*args: Any, **kwargs: Any) -> Any:
        """To a profiler of the statement's own, which cannot start beside another."""
        torch.autograd.profiler._prepare_profiler = prepare
        torch.autograd._disable_profiler_legacy()
        return prepare(*args, **kwargs)

    torch.autograd.profiler._prepare_profiler = give_way
    try:
        call.run()
    finally:
        is_running = torch.autograd.profiler._prepare_profiler is give_way
        torch.autograd.profiler._prepare_profiler = prepare
        threads = torch.autograd._disable_profiler_legacy() if is_running else None
    if threads is None:
        return None
    events = [event for thread in threads for event in thread if event.kind() == "memory_alloc"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_us()):
        held += event.cpu_memory_usage()
        peak = max(peak, held)
    return peak
