"""The time that `torch.compile` took in the setup, and that of a first call which compiled."""

from __future__ import annotations

from .call import Call

NAME, TITLE, UNIT = "compile_seconds", "Compile time", "seconds"


def measure(call: Call) -> float | None:
    return call.compile_seconds
