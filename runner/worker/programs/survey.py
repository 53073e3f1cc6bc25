"""One look at a timing while the program makes it for the first time: what it is, and what it leaves behind."""

from __future__ import annotations

import time
from typing import Any

from ..dynamo import DynamoWatch
from ..outputs.variables import Variables
from .captured import Captured
from .folder import Folder
from .ledger import digest
from .naming import Namer
from .other_packages import other_packages
from .passes import is_slow, passes_of
from .spot import Spot

# A first pass of this length, and this much longer than the second, can outweigh a whole loop.
_FACTOR_OF_A_FIRST_PASS, _LEAST_SECONDS_OF_A_FIRST_PASS = 20, 0.25


def _as_written(statement: Captured, namer: Namer) -> str:
    """With a lambda's body or a function's name in place of `fn`."""
    if statement.function is None:
        return namer.with_callees(statement.stmt, statement.namespace)
    name, arguments = str(namer.value(statement.function)), statement.stmt[len("fn") :]
    if name.isidentifier() and getattr(statement.function, "__name__", "") != "<lambda>":
        return name + arguments
    return name if arguments == "()" else f"{statement.stmt}  # fn is {name}"


class Look:
    def __init__(self, spot: Spot, statement: Captured, namer: Namer, dynamo: DynamoWatch, folder: Folder) -> None:
        self._folder = folder
        self._spot, self._statement, self._namer, self._dynamo = spot, statement, namer, dynamo
        before = Variables(statement)
        self._form, self._digests = namer.form(statement.variables()), before.digests
        self._descriptions = {path: own.description for path, own in before.arrays.items()}
        self._text = _as_written(statement, namer)
        # The tensors that it works on. After `finish`, those that it has changed.
        self.tensors = [own.source for own in before.arrays.values()]
        # What a call takes right after another, if the first has taken far longer.
        self.warm_seconds: float | None = None
        self._files = folder.last_change()
        self._graphs, self._started = dynamo.graphs(), time.perf_counter()

    def finish(self, may_call_again: bool) -> dict[str, Any]:
        """Right after the first call."""
        seconds, statement, spot = time.perf_counter() - self._started, self._statement, self._spot
        has_compiled, after = self._dynamo.graphs() > self._graphs, Variables(statement)
        changes = statement.has_work_between or after.digests != self._digests
        self.tensors = [v.source for path, v in after.arrays.items() if v.description != self._descriptions.get(path)]
        # The rest of the program may need what it leaves.
        stays = has_compiled or not may_call_again or spot.has_results or self._folder.last_change() != self._files
        once = ""
        if spot.uses_up:
            once = "only"
        elif may_call_again and spot.is_single:
            once = self._why_only_once(seconds, has_compiled)
        elif may_call_again and spot.times_its_loops and not changes:
            once = "first" if self._outweighs_its_loop(seconds, has_compiled) else ""
        may_be_a_reference = may_call_again and not (once or changes or has_compiled) and spot.timer != "operator"
        return {
            "stmt": self._text[:2000],
            "setup": spot.setup[:2000],
            "form": self._form.tensors,
            "others": self._form.others,
            "seconds": max(float(f"{seconds:.2g}"), 1e-7),
            "effect": "changes" if changes else "stays" if stays else "",
            "once": once,
            "is_bare": spot.is_bare,
            "times_its_loops": spot.times_its_loops,
            "functions": digest(spot.timed, sorted(self._form.functions)),
            "other_packages": other_packages(statement, self._form, self._folder) if may_be_a_reference else "",
        }

    def _why_only_once(self, seconds: float, has_compiled: bool) -> str:
        if self._spot.imports:
            return "first"
        if self._namer.form(self._statement.variables()).is_reshaped_from(self._form):
            return "only"
        try:
            warm = self._seconds_of_another_call()
        except Exception:
            return "only"
        self.warm_seconds = warm if is_slow(seconds, warm) else None
        return "first" if has_compiled or self.warm_seconds else ""

    def _outweighs_its_loop(self, seconds: float, has_compiled: bool) -> bool:
        """As a first pass does that compiles, with no warm-up before the clock."""
        if seconds < _LEAST_SECONDS_OF_A_FIRST_PASS and not has_compiled:
            return False
        return seconds > max(_FACTOR_OF_A_FIRST_PASS, passes_of(self._spot.loops)) * self._seconds_of_another_call()

    def _seconds_of_another_call(self) -> float:
        started = time.perf_counter()
        self._statement.call()
        return time.perf_counter() - started
