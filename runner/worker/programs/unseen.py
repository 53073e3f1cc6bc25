"""Notices where a script may time something that gets no row: in another process, or with an unknown clock."""

from __future__ import annotations

import functools
import inspect
import multiprocessing.process
import os
import re
import resource
import subprocess
import types
from typing import TYPE_CHECKING, Any, Callable

import torch

from .whereabouts import Whereabouts, frames

if TYPE_CHECKING:
    from .stage import Stage

_IN_A_PROCESS = "if there is one, it is in the process that this line starts"
_BY_A_PROFILER = "it is a profiler, which the runner cannot measure with"
_BY_THE_SYSTEM = "the runner cannot measure with os.times or getrusage; use time.process_time"
_IN_A_LIBRARY = "it is read inside an installed library; put that library's module beside the script"
_NAME_OF_A_TIMER = re.compile(r"(?i)bench|tim(e|ing)|measure|latency|throughput|speed")
# These read clocks for progress bars, logs and waits, or are the worker itself.
_NO_TIMERS = (
    "tqdm",
    "rich",
    "logging",
    "threading",
    "queue",
    "selectors",
    "subprocess",
    "multiprocessing",
    "concurrent",
    "asyncio",
    "importlib",
    "_frozen_importlib",
    __name__.partition(".")[0],
)
# Their processes and profiles are not the script's doing.
_LIBRARIES = ("torch.utils.data", "torch._inductor", "torch._dynamo", "torch.utils.cpp_extension", "triton")


class Unseen:
    def __init__(self, stage: Stage, whereabouts: Whereabouts) -> None:
        self._stage, self._whereabouts = stage, whereabouts
        # From a line of the script to the reason.
        self.lost: dict[str, str] = {}

    def watch(self, source: bytes) -> None:
        """For a listing only, so that no timed call pays for it."""
        self._note_calls(multiprocessing.process.BaseProcess, "start", _IN_A_PROCESS)
        self._note_calls(subprocess.Popen, "__init__", _IN_A_PROCESS, _runs_python)
        self._note_calls(os, "system", _IN_A_PROCESS, _runs_python)
        if b"times(" in source:
            self._note_calls(os, "times", _BY_THE_SYSTEM)
        if re.search(rb"ru_[us]time|getrusage\(.*\)\[:?[012]?\]", source):  # and not only for memory
            self._note_calls(resource, "getrusage", _BY_THE_SYSTEM)
        if profiler := getattr(getattr(torch, "autograd", None), "profiler", None):
            self._note_calls(profiler.profile, "__init__", _BY_A_PROFILER, _is_enabled)

    def note_a_librarys_reading(self, caller: types.FrameType) -> None:
        """It counts if the script has handed that library code to run, or has called it by a timer's name."""
        if not self._is_the_scripts():
            return
        own, inner = self._whereabouts.own_frames()[-1], [caller]
        while (outer := inner[-1].f_back) and outer is not own:
            inner.append(outer)
        modules = [str(frame.f_globals.get("__name__")) for frame in inner]
        if modules[0].startswith(_NO_TIMERS) or any("importlib" in name for name in modules):
            return
        called = inspect.getargvalues(inner[-1])
        is_given_code = any(callable(called.locals.get(name)) for name in called.args if name not in ("self", "cls"))
        if is_given_code or any(_NAME_OF_A_TIMER.search(frame.f_code.co_name) for frame in inner):
            self.lost[self._whereabouts.line()] = _IN_A_LIBRARY

    def _note_calls(self, owner: Any, name: str, why: str, counts: Callable[..., bool] | None = None) -> None:
        real = getattr(owner, name)

        @functools.wraps(real)
        def noting(*args: Any, **kwargs: Any) -> Any:
            if self._is_the_scripts() and (counts is None or counts(*args, **kwargs)):
                self.lost[self._whereabouts.line()] = why
            return real(*args, **kwargs)

        setattr(owner, name, noting)

    def _is_the_scripts(self) -> bool:
        if self._stage.is_making_a_timing or not self._whereabouts.own_frames():
            return False
        return not any(str(frame.f_globals.get("__name__")).startswith(_LIBRARIES) for frame in frames())


def _runs_python(*args: Any, **kwargs: Any) -> bool:
    command = [own for own in (*args, kwargs.get("args")) if isinstance(own, (str, list, tuple))]
    return bool(re.search(r"\bpython[\d.]*\b(?![/.])|\btorchrun\b", str(command)))


def _is_enabled(profile: Any, enabled: bool = True, **others: Any) -> bool:
    return enabled
