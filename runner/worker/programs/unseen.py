"""Notices where a script may time something that can get no row: in another process, or with torch's profiler."""

from __future__ import annotations

import functools
import multiprocessing.process
import os
import re
import subprocess
from typing import TYPE_CHECKING, Any, Callable

import torch

from .whereabouts import Whereabouts, frames

if TYPE_CHECKING:
    from .stage import Stage

_IN_A_PROCESS = "if there is one, it is in the process that this line starts"
_BY_A_PROFILER = "it is a profiler, which the runner cannot measure with"
# Their processes and profiles are not the script's doing.
_LIBRARIES = ("torch.utils.data", "torch._inductor", "torch._dynamo", "torch.utils.cpp_extension", "triton")


class Unseen:
    def __init__(self, stage: Stage, whereabouts: Whereabouts) -> None:
        self._stage, self._whereabouts = stage, whereabouts
        # From a line of the script to the reason.
        self.lost: dict[str, str] = {}

    def watch(self) -> None:
        """For a listing only, so that no timed call pays for it."""
        self._note_calls(multiprocessing.process.BaseProcess, "start", _IN_A_PROCESS)
        self._note_calls(subprocess.Popen, "__init__", _IN_A_PROCESS, _runs_python)
        self._note_calls(os, "system", _IN_A_PROCESS, _runs_python)
        if profiler := getattr(getattr(torch, "autograd", None), "profiler", None):
            self._note_calls(profiler.profile, "__init__", _BY_A_PROFILER, _is_enabled)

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
