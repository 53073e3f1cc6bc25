"""The time of the first call, where it went through `torch.compile`."""

from __future__ import annotations

from .call import Call

NAME, TITLE, UNIT = "compile_seconds", "Compile time", "seconds"


def measure(call: Call) -> float | None:
    return call.first_seconds if call.first_has_compiled else None
