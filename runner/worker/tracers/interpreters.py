"""Carries the trace into the new interpreters that a case starts, such as the workers of a DataLoader."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Any

from .python import PythonTracer
from .seen import SeenLines
from .torchscript import TorchScriptTracer

_VARIABLE = "TORCH_AB_TRACE"
_STARTUP = str(Path(__file__).with_name("startup"))
_PYTHON = re.compile(r"(?:^|[\s/;&|])python[\d.]*(?:\s|$)")
# These options keep an interpreter from importing a `sitecustomize` on PYTHONPATH, and so does another PYTHONPATH.
_ISOLATED = re.compile(r"python[\d.]*(?:\s+-[^cm\s]\S*)*?\s+-[a-zA-Z]*[IES]|\bPYTHONPATH=|\benv\s+-i")


def pass_on(seen: SeenLines) -> None:
    os.environ[_VARIABLE] = seen.address
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (_STARTUP, os.environ.get("PYTHONPATH"))))
    sys.path.append(_STARTUP)  # Inductor makes its workers' PYTHONPATH of this
    _watch_for_escapes(seen)


def join() -> None:
    """In a new interpreter, as it starts."""
    seen = SeenLines(open(os.environ[_VARIABLE], "r+b"))  # noqa: SIM115
    tracer = PythonTracer(seen)
    if seen.places:
        tracer.start()
    _watch_for_escapes(seen)

    def on_call(frame: Any, event: str, value: Any) -> Any:
        is_torch = frame.f_code.co_filename == seen.settings["torch"] and frame.f_code.co_name == "<module>"
        return in_torch if is_torch else tracer.on_call(frame, event, value)

    def in_torch(frame: Any, event: str, value: Any) -> Any:
        if event == "return":
            sys.settrace(tracer.on_call if seen.places else None)
            _follow_torch(seen)
        return in_torch

    sys.settrace(on_call)


def _follow_torch(seen: SeenLines) -> None:
    try:
        if seen.places:
            TorchScriptTracer(seen).start(sys.modules["torch"])
        if seen.settings["breakpoints"]:
            from ..breakpoints import share_code

            share_code(**seen.settings["breakpoints"])
    except Exception:
        seen.mark_gap()


def _watch_for_escapes(seen: SeenLines) -> None:
    """An interpreter that will not join leaves a gap."""

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("subprocess.Popen", "os.exec", "os.posix_spawn"):
            if _escapes(arguments[1], os.environ if arguments[-1] is None else arguments[-1]):
                seen.mark_gap()
        elif event == "os.system" and _escapes(arguments[0], os.environ):
            seen.mark_gap()

    sys.addaudithook(on_event)


def _escapes(command: Any, environment: Any) -> bool:
    words = command if isinstance(command, (list, tuple)) else [command]
    text = " ".join(map(os.fsdecode, words))
    is_passed_on = _VARIABLE in environment and _STARTUP in environment.get("PYTHONPATH", "")
    return bool(_PYTHON.search(text) and (_ISOLATED.search(text) or not is_passed_on))
