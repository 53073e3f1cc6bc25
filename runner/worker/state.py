"""Process-wide state that a case can change: random generators, torch's switches and the CPU set."""

from __future__ import annotations

import contextlib
import functools
import os
import random
from typing import Any, Callable, Iterable

import numpy
import torch

GENERATORS = ("torch", "numpy", "python", "cuda")
_BACKEND_SWITCHES = (
    "mkldnn.enabled",
    "cudnn.enabled",
    "cudnn.benchmark",
    "cudnn.deterministic",
    "cudnn.allow_tf32",
    "cuda.matmul.allow_tf32",
)


class CaseError(Exception):
    """The case broke a rule of measuring. The message is shown as it is."""


def seed_generators(seed: int, names: Iterable[str] = GENERATORS) -> None:
    for name in names:
        if name == "torch":
            torch.default_generator.manual_seed(seed)
        elif name == "numpy":
            numpy.random.seed(seed)
        elif name == "python":
            random.seed(seed)
        elif torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)


def generator_states() -> dict[str, Any]:
    legacy: Any = numpy.random.get_state()
    return {
        "torch": torch.get_rng_state().tolist(),
        "numpy": (legacy[1].tobytes(), *legacy[2:]),
        "python": random.getstate(),
        "cuda": torch.cuda.get_rng_state().tolist() if torch.cuda.is_initialized() else None,
    }


@functools.lru_cache(maxsize=None)
def _switches() -> list[tuple[Callable[[], Any], Callable[[Any], Any]]]:
    switches = [
        (torch.is_grad_enabled, torch.set_grad_enabled),
        (torch.get_default_dtype, torch.set_default_dtype),
        (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    ]
    for path in _BACKEND_SWITCHES:
        *parents, name = path.split(".")
        owner = functools.reduce(getattr, parents, torch.backends)
        switches.append((functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)))
    return switches


def read_switches() -> list[Any]:
    values = []
    for read, _ in _switches():
        try:
            values.append(read())
        except (AttributeError, RuntimeError):  # not in this version, or set through a newer interface
            values.append(None)
    return values


def write_switches(values: list[Any]) -> None:
    """Variants share a process, so each gets back the switches that its own setup left."""
    for (read, write), value in zip(_switches(), values):
        with contextlib.suppress(AttributeError, RuntimeError):
            if value is not None and read() != value:
                write(value)


def current_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def pin_to(cpus: list[int]) -> None:
    """Every thread, including those that the imports started."""
    if cpus and hasattr(os, "sched_setaffinity"):
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cpus)
