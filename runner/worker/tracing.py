"""Which lines of some files run. Their paths are those of the repository, or else from the installed package on."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import json
import os
import re
import resource
import sys
import sysconfig
import time
from pathlib import Path
from typing import Any

import numpy
import torch

from .breakpoints import Breakpoints
from .process.children import has_children
from .statement import Statement
from .tracers import interpreters
from .tracers.members import overridden_in
from .tracers.python import PythonTracer, lines_in_functions
from .tracers.seen import SeenLines, Taken
from .tracers.torchscript import TorchScriptTracer

# Later calls may take another way than the first, and find a cache filled or a step due.
_MOST_CALLS, _SECONDS_FOR_CALLS = 20, 0.01
# A DataLoader's workers make a batch after the statement has asked for it, and has got one that was ready.
_SECONDS_FOR_CHILDREN = 0.2
_PATCH = Path(torch.__file__).parent / "lib/libtorch_patch"


def installed(path: str) -> Path | None:
    top, _, rest = path.partition("/")
    spec = importlib.util.find_spec(top.partition(".")[0]) if path.endswith(".py") else None
    roots = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return next((file for root in roots if root and (file := Path(root, rest)).is_file()), None)


@functools.lru_cache(maxsize=None)
def of(*paths: str) -> Trace:
    """A process has one trace, which goes on for as long as it lives."""
    return Trace(list(paths))


class Trace:
    def __init__(self, paths: list[str]) -> None:
        self._python = {os.fspath(file): path for path in paths if (file := installed(path))}
        lines = _PATCH.with_suffix(".lines")
        table = json.loads(lines.read_bytes()) if lines.exists() else {}
        native = {path: numpy.array(table[path], int) for path in paths if path in table}
        self._lines = {path: own[0] for path, own in native.items()}
        offsets = numpy.concatenate([numpy.zeros(0, int), *(own[1] for own in native.values())])
        self._breakpoints = Breakpoints(str(_PATCH.with_suffix(".so")), offsets) if offsets.size else None
        settings = {"torch": torch.__file__, "breakpoints": self._breakpoints and self._breakpoints.settings}
        self._seen = SeenLines.create(self._python, settings)
        self._run_on_import: dict[str, list[int]] = {}
        if self._python or self._breakpoints:
            interpreters.pass_on(self._seen)
        if self._python:
            TorchScriptTracer(self._seen).start(torch)
            PythonTracer(self._seen).start()

    def lines_with_code(self) -> dict[str, list[int]]:
        """Only for the files that can be followed, and only in functions. A check asks this once, as it begins."""
        found = {path: numpy.unique(lines).tolist() for path, lines in self._lines.items()}
        for file, path in self._python.items():
            with contextlib.suppress(SyntaxError):
                code = compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)
                found[path] = sorted(set(lines_in_functions(code)))
        self._run_on_import = self._lines_of_earlier_imports(found)
        return found

    def follow(self, statement: Statement) -> dict[str, Any]:
        """A statement that raises has run some lines too."""
        statement.make_ready()
        before = self.take()
        ended_children = resource.getrusage(resource.RUSAGE_CHILDREN)
        with contextlib.suppress(Exception):
            statement.call()
            deadline = time.monotonic() + _SECONDS_FOR_CALLS
            for _ in range(0 if statement.has_work_between else _MOST_CALLS):
                if time.monotonic() < deadline:
                    statement.call()
        if has_children():
            time.sleep(_SECONDS_FOR_CHILDREN)
        during = self.take()
        # A process that the setup has started can do the statement's work.
        has_gaps = during.has_gaps or (before.has_gaps and has_children())
        has_had_help = has_children() or resource.getrusage(resource.RUSAGE_CHILDREN) != ended_children
        copied = self._lines_of_copied_headers(has_had_help)
        seen = {*before.ran, *during.ran}
        return {
            "lines": during.ran,
            "setup_lines": before.ran,
            "possible_lines": _united(before.possible, during.possible, self._run_on_import, copied),
            "overridden": {path: overridden_in(file) for file, path in self._python.items() if path in seen},
            "has_gaps": has_gaps,
        }

    def take(self) -> Taken:
        """What has run since this was last asked, by the paths of the files."""
        taken = self._seen.take()
        ran = {self._python[file]: lines for file, lines in taken.ran.items()}
        possible = {self._python[file]: lines for file, lines in taken.possible.items()}
        if self._breakpoints:
            hits, start = self._breakpoints.take_hits(), 0
            for path, lines in self._lines.items():
                if own := numpy.unique(lines[hits[start : start + lines.size]]).tolist():
                    ran[path] = own
                start += lines.size
        return Taken(ran, possible, taken.has_gaps)

    def _lines_of_earlier_imports(self, with_code: dict[str, list[int]]) -> dict[str, list[int]]:
        """torch, and what was loaded with it, was imported before the trace began."""
        files = {vars(module).get("__file__") for module in list(sys.modules.values()) if inspect.ismodule(module)}
        loaded = [path for file, path in self._python.items() if file in files and path in with_code]
        loaded += self._lines
        if not loaded:
            return {}
        has_worked = interpreters.repeat_imports()
        taken = self.take()
        if taken.has_gaps or not has_worked:
            return {path: with_code[path] for path in loaded}
        return _united(taken.ran, taken.possible)

    def _lines_of_copied_headers(self, has_had_help: bool) -> dict[str, list[int]]:
        """An extension or a kernel of Inductor has its own copy of a header's code, which has no breakpoints.

        Another process that has helped with the call may have loaded one.
        """
        headers = [path for path in self._lines if not path.endswith(".cpp")]
        if not (headers and (has_had_help or _has_an_extension())):
            return {}
        return {path: numpy.unique(self._lines[path]).tolist() for path in headers}


def _united(*parts: dict[str, list[int]]) -> dict[str, list[int]]:
    found: dict[str, set[int]] = {}
    for part in parts:
        for path, lines in part.items():
            found.setdefault(path, set()).update(lines)
    return {path: sorted(lines) for path, lines in found.items()}


def _has_an_extension() -> bool:
    """Inlined code leaves no sign in a library, so any counts but those of torch, numpy, Python and the system."""
    packages = [*torch.__path__, *numpy.__path__, sysconfig.get_config_var("DESTSHARED")]
    folders = tuple(os.path.realpath(folder) + os.sep for folder in packages if folder)
    system = {os.path.dirname(path) for path in _FIRST_LIBRARIES if os.path.basename(path).startswith("libc.so")}
    later = _loaded_libraries() - _FIRST_LIBRARIES
    return any(not path.startswith(folders) and os.path.dirname(path) not in system for path in later)


def _loaded_libraries() -> set[str]:
    try:
        maps = Path("/proc/self/maps").read_text(errors="replace")
    except OSError:  # then there are no breakpoints either
        return set()
    return set(re.findall(r"(?m)^\S+ r-xp [^/\n]*(/.*)$", maps))


# Those that torch and numpy have brought. The cases' packages are imported later than this module.
_FIRST_LIBRARIES = _loaded_libraries()
