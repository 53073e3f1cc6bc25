"""One look at a timing while the program makes it for the first time: what it is, and what it leaves behind."""

from __future__ import annotations

import time
from typing import Any

from ..dynamo import DynamoWatch
from ..outputs.variables import Variables
from .captured import Captured
from .naming import Namer
from .spot import Spot

# A first call that is this much longer than the second is what the author was after.
_FACTOR_OF_A_FIRST_CALL, _LEAST_SECONDS_OF_A_FIRST_CALL = 20, 0.25
# One that is this much longer may be.
_FACTOR_OF_A_SLOW_CALL, _LEAST_SECONDS_OF_A_SLOW_CALL = 3, 0.002


def _as_written(statement: Captured, namer: Namer) -> str:
    """With a lambda's body or a function's name in place of `fn`."""
    if statement.function is None:
        return statement.stmt
    name, arguments = str(namer.value(statement.function)), statement.stmt[len("fn") :]
    if name.isidentifier() and getattr(statement.function, "__name__", "") != "<lambda>":
        return name + arguments
    return name if arguments == "()" else f"{statement.stmt}  # fn is {name}"


class Look:
    def __init__(self, spot: Spot, statement: Captured, namer: Namer, dynamo: DynamoWatch) -> None:
        self._spot, self._statement, self._dynamo = spot, statement, dynamo
        self._form, self._before = namer.form(statement.variables()), Variables(statement).digests
        self._text = _as_written(statement, namer)
        # What a call takes right after another, if the first has taken far longer.
        self.warm_seconds: float | None = None
        self._graphs, self._started = dynamo.graphs(), time.perf_counter()

    def finish(self, has_failed: bool) -> dict[str, Any]:
        """Right after the first call."""
        seconds, statement = time.perf_counter() - self._started, self._statement
        has_compiled = self._dynamo.graphs() > self._graphs
        changes = statement.has_work_between or Variables(statement).digests != self._before
        once = "" if has_failed or not self._spot.is_single else self._why_only_once(seconds, has_compiled)
        once = "only" if self._spot.uses_up else once
        return {
            "stmt": self._text[:2000],
            "setup": self._spot.setup[:2000],
            "form": self._form.tensors,
            "others": self._form.others,
            "seconds": max(float(f"{seconds:.2g}"), 1e-7),
            "effect": "changes" if changes else "stays" if has_compiled or has_failed or self._spot.has_results else "",
            "once": once,
        }

    def _why_only_once(self, seconds: float, has_compiled: bool) -> str:
        if self._spot.imports or self._spot.uses_up:
            return "first"
        started = time.perf_counter()
        try:
            self._statement.call()
        except Exception:
            return "only"
        warm = time.perf_counter() - started
        self.warm_seconds = warm if is_slow(seconds, warm) else None
        if has_compiled or seconds > max(_FACTOR_OF_A_FIRST_CALL * warm, _LEAST_SECONDS_OF_A_FIRST_CALL):
            return "first"
        return "slower" if self.warm_seconds else ""


def is_slow(seconds: float, warm_seconds: float) -> bool:
    return seconds > max(_FACTOR_OF_A_SLOW_CALL * warm_seconds, warm_seconds + _LEAST_SECONDS_OF_A_SLOW_CALL)
