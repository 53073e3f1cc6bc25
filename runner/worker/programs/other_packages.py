"""Tells a timing that runs only other packages than torch, such as Pillow. In doubt, it is taken to run torch."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import sysconfig
import types
from pathlib import Path
from typing import Any

from .. import state
from .captured import Captured
from .folder import Folder
from .ledger import digest
from .naming import Form

# Through these, torch could be at work where no call of it is seen.
_UNSEEN = {"subprocess", "multiprocessing", "concurrent", "threading", "queue", "_queue", "asyncio", "socket", "ctypes"}
_STARTS_A_PROCESS = {"system", "popen", "fork", "posix_spawn", "waitpid"}
_WORKER = __name__.partition(".")[0]


def other_packages(statement: Captured, form: Form, folder: Folder) -> str:
    """A fingerprint of their files, after one more call. Empty if it runs torch, or nothing but Python."""
    modules = set(map(_owner_of, form.tensors.values()))
    if "torch" not in modules:
        modules |= _modules_run_by(statement)
    if "torch" in modules or modules & _UNSEEN or not modules <= sys.modules.keys():
        return ""
    files = (getattr(sys.modules[name], "__file__", None) for name in sorted(modules - {_WORKER}))
    packages = [file for file in files if file and not (folder.holds(file) or _is_of_python(file))]
    return digest(sys.version, *map(_content_of, packages)) if packages else ""


def _owner_of(form: str) -> str:
    return "numpy" if form.startswith("numpy ") else "PIL" if " image " in form else "torch"


def _modules_run_by(statement: Captured) -> set[str]:
    """By their top names."""
    names: set[Any] = set()

    def note(frame: types.FrameType, event: str, function: Any) -> None:
        if event == "call":
            names.add(frame.f_globals.get("__name__"))
        elif event == "c_call":
            module = function.__module__ or type(function.__self__).__module__
            names.add("subprocess" if module == "posix" and function.__name__ in _STARTS_A_PROCESS else module)

    generators = state.generator_states()
    with _noting_operators(names):
        sys.setprofile(note)
        try:
            statement.call()
        except Exception:  # its row will say what fails
            names.add("torch")
        finally:
            sys.setprofile(None)
    if state.draws_since(generators):  # another draw may lead to other code
        names.add("torch")
    return {name.partition(".")[0] for name in names if isinstance(name, str)}


def _noting_operators(names: set[Any]) -> Any:
    """A profiler hears nothing of `a + b`."""
    mode: Any = getattr(sys.modules.get("torch.overrides"), "TorchFunctionMode", contextlib.nullcontext)

    class Noting(mode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            names.add("torch")
            return function(*args, **(kwargs or {}))

    return Noting()


def _is_of_python(file: str) -> bool:
    return file.startswith(sysconfig.get_path("stdlib") + os.sep) and "-packages" not in file


@functools.lru_cache(None)
def _content_of(file: str) -> str:
    """Of a module, or of the package whose `__init__` it is. A version would miss an edit."""
    path, total = Path(file), hashlib.sha256()
    for own in sorted(path.parent.rglob("*")) if path.stem == "__init__" else [path]:
        if own.suffix in (".py", ".so", ".dylib"):
            total.update(own.read_bytes())
    return total.hexdigest()
