"""Watches `torch.compile`, which can fall back to eager code or compile again without an error."""

from __future__ import annotations

import logging
import re
import sys

from .state import CaseError

_FALLBACK = re.compile(r"hit config\.\w*(cache_size|recompile)_limit|WON'T CONVERT")
# The step that encloses all others, as the releases name it. The backward graph is compiled later, by itself.
_WHOLE_COMPILE = re.compile(r"_compile((\.<locals>)?\.compile_inner)?|compile_fx\.<locals>\.bw_compiler")


class DynamoWatch(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._fallback = ""
        # dynamo's own records by their ids. `torch._dynamo.reset` lets go of them, and the sums must never fall.
        self._counters: dict[int, dict[str, int]] = {}
        self._times: dict[int, list[float]] = {}
        # A filter, because torch replaces this logger's handlers when it sets up its logging.
        logging.getLogger("torch._dynamo.convert_frame").addFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and _FALLBACK.search(message := record.getMessage()):
            self._fallback = message.strip().splitlines()[0][:300]
        return True

    def graphs(self) -> int:
        """How many graphs this process has compiled."""
        utils = sys.modules.get("torch._dynamo.utils")
        if counters := getattr(utils, "counters", None):
            self._counters[id(counters["stats"])] = counters["stats"]
        return sum(own["unique_graphs"] for own in self._counters.values())

    def seconds(self) -> float:
        """How long this process has spent compiling, by dynamo's own count."""
        utils = sys.modules.get("torch._dynamo.utils")
        times = getattr(utils, "compilation_time_metrics", None) or getattr(utils, "compilation_metrics", {})
        self._times.update({id(own): own for name, own in times.items() if _WHOLE_COMPILE.fullmatch(name)})
        return float(sum(map(sum, self._times.values())))

    def refuse_fallback(self) -> None:
        fallback, self._fallback = self._fallback, ""
        if fallback:
            raise CaseError(f"torch.compile fell back to eager code: {fallback}")
