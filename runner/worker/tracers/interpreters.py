"""Carries the trace into the new interpreters that a case starts, such as the workers of a DataLoader."""

from __future__ import annotations

import json
import os
import re
import subprocess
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
_REPEAT_IMPORTS = """
import contextlib, importlib, json, os, sys
if not sys.gettrace():
    sys.exit('this interpreter has not joined the trace')
given = json.load(sys.stdin)
sys.path[:] = given["path"]
sys.pycache_prefix = given["bytecode"]
sys.dont_write_bytecode = not given["bytecode"]
import torch
for name in given["modules"]:
    with contextlib.suppress(Exception):
        importlib.import_module(name)
os._exit(0)
"""


def pass_on(seen: SeenLines) -> None:
    os.environ[_VARIABLE] = seen.address
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (_STARTUP, os.environ.get("PYTHONPATH"))))
    sys.path.append(_STARTUP)  # Inductor makes its workers' PYTHONPATH of this
    _watch_for_escapes(seen)


def repeat_imports() -> bool:
    """In a new interpreter, which is followed from its start. Says whether that has worked."""
    own = ("__main__", __name__.partition(".")[0])
    modules = [name for name in list(sys.modules) if name.partition(".")[0] not in own]
    given = json.dumps({"path": sys.path, "bytecode": sys.pycache_prefix, "modules": modules}, default=str)
    child = subprocess.run([sys.executable, "-c", _REPEAT_IMPORTS], input=given, text=True, check=False)
    return child.returncode == 0


def join() -> None:
    """In a new interpreter, as it starts."""
    seen = SeenLines(open(os.environ[_VARIABLE], "r+b"))  # noqa: SIM115
    tracer = PythonTracer(seen)
    if seen.places:
        tracer.start()
    _watch_for_escapes(seen)

    awaits_the_patch = bool(seen.settings["breakpoints"])

    def on_call(frame: Any, event: str, value: Any) -> Any:
        nonlocal awaits_the_patch
        # As soon as it is loaded, since the rest of torch's import calls into it.
        if awaits_the_patch and getattr(sys.modules.get("torch_ab_patch"), "_loaded", None):
            awaits_the_patch = False
            _follow_the_patch(seen)
        is_torch = frame.f_code.co_filename == seen.settings["torch"] and frame.f_code.co_name == "<module>"
        return in_torch if is_torch else tracer.on_call(frame, event, value)

    def in_torch(frame: Any, event: str, value: Any) -> Any:
        if event == "return":
            sys.settrace(tracer.on_call if seen.places else None)
            _follow_torchscript(seen)
            if awaits_the_patch:
                _follow_the_patch(seen)
        return in_torch

    sys.settrace(on_call)


def _follow_torchscript(seen: SeenLines) -> None:
    try:
        if seen.places:
            TorchScriptTracer(seen).start(sys.modules["torch"])
    except Exception:
        seen.mark_gap()


def _follow_the_patch(seen: SeenLines) -> None:
    try:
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
