"""The process's random generators, its C library and its CPU set."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import platform
import random
from typing import Any, Callable, Iterable

import numpy
import torch

GENERATORS = ("torch", "numpy", "python", "cuda")
# Keeps the seeds of a case's own generators from those of the global ones.
_SEEDS_APART = 1000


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


def seed_own_generators(seed: int, objects: Iterable[Any]) -> None:
    """Those among a case's objects."""
    for own in objects:
        if issubclass(type(own), (random.Random, numpy.random.RandomState)):
            own.seed(seed + _SEEDS_APART)
        elif type(own) is numpy.random.Generator:
            own.bit_generator.state = type(own.bit_generator)(seed).state
        elif type(own) is getattr(torch, "Generator", None):
            own.manual_seed(seed + _SEEDS_APART)


def saved_generators() -> Callable[[], None]:
    """A function that puts all generators back to where they are now."""
    states: Any = torch.get_rng_state(), numpy.random.get_state(), random.getstate()
    on_gpu = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None

    def restore() -> None:
        for put_back, state in zip((torch.set_rng_state, numpy.random.set_state, random.setstate), states):
            put_back(state)
        if on_gpu is not None:
            torch.cuda.set_rng_state(on_gpu)

    return restore


def generator_states() -> dict[str, Any]:
    legacy: Any = numpy.random.get_state()
    return {
        "torch": torch.get_rng_state().tolist(),
        "numpy": (legacy[1].tobytes(), *legacy[2:]),
        "python": random.getstate()[1],
        "cuda": torch.cuda.get_rng_state().tolist() if torch.cuda.is_initialized() else None,
    }


def draws_since(before: dict[str, Any]) -> dict[str, str]:
    """For each generator that has moved, a mark of how far. Two builds that drew alike have equal marks."""
    moved = {name: now for name, now in generator_states().items() if now != before[name]}
    if "torch" in moved:  # the layout of its state is not the same in all versions, but its next numbers are
        twin = torch.Generator()
        twin.set_state(torch.get_rng_state())
        moved["torch"] = torch.empty(4, dtype=torch.int32, device="cpu").random_(generator=twin).tolist()
    return {name: hashlib.sha256(repr(now).encode()).hexdigest()[:16] for name, now in moved.items()}


@functools.lru_cache(maxsize=None)
def libc() -> str:
    """Such as `glibc 2.36`, or empty."""
    return " ".join(platform.libc_ver()).strip()


def current_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def pin_to(cpus: list[int]) -> None:
    """Every thread, including those that the imports started."""
    if cpus and hasattr(os, "sched_setaffinity"):
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cpus)
