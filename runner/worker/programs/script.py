"""A script, run as `python script.py` would run it."""

from __future__ import annotations

import builtins
import importlib.abc
import importlib.machinery
import importlib.util
import itertools
import linecache
import os
import sys
import types
from typing import TYPE_CHECKING, Any, Callable, ContextManager

import numpy

from ..errands import Reach, Rehearse, Survey
from . import function_timers
from .bare_clocks import Hooks
from .own_files import OwnFiles
from .player import BasePlayer
from .reading import notebook
from .reading.clocks import HINT_OF_A_CLOCK
from .reading.loops import HOOKS
from .readings import Readings
from .rewriting import rewritten
from .stand_in_clocks import StandInClocks
from .timers import Timers
from .unseen import Unseen
from .whereabouts import Whereabouts

if TYPE_CHECKING:
    from .stage import Stage


class Player(BasePlayer):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._files = OwnFiles(self.program["entries"][0], self.program["modules"], self.program["spans"] or ())
        self._clocks = StandInClocks(stage, self._files)
        whereabouts = self._whereabouts = Whereabouts(self._files, stage.namer)
        source = self._source = b"\n".join(self._files.contents.values())
        timers = Timers(stage, whereabouts, self._clocks, source)
        function_timers.install(timers, source)
        self._hooks = Hooks(stage, whereabouts, timers, self._clocks)
        self._unseen = Unseen(stage, whereabouts)
        self._main = types.ModuleType("__main__")
        self._code: dict[str, types.CodeType] = {}
        vars(builtins).update({HOOKS: self._hooks, "get_ipython": lambda: None})
        if notebook.is_a_notebook(self._files.entry):
            self._be_a_notebook()
        sys.meta_path.insert(0, _OwnModules(list(filter(self._needs_hooks, self._files.contents)), self._code_of))
        _seed_new_numpy_generators()

    def play(self) -> None:
        path = self._files.entry
        self._main = sys.modules["__main__"] = types.ModuleType("__main__")
        self._main.__file__ = path
        sys.argv = [path, *self.program["arguments"]]
        self._main.__package__ = os.path.dirname(self.program["entries"][0]).replace("/", ".") or None
        sys.path.insert(0, self.stage.folder.path)
        self.notes = self._hooks.notes
        self._clocks.readings = None if isinstance(self.stage.errand, Reach) else Readings(self._files)
        self._whereabouts.is_listing = isinstance(self.stage.errand, Survey)
        if self._whereabouts.is_listing:
            self._unseen.watch(self._source)
            self._clocks.on_a_librarys_reading = self._unseen.note_a_librarys_reading
        self._clocks.install()
        exec(self._code_of(path), vars(self._main))

    def can_go_on_to(self, key: str) -> bool:
        return not self.stage.has_passed(key)

    def paused(self) -> ContextManager[None]:
        return self._clocks.taken_out()

    def findings(self, has_failed: bool) -> dict[str, Any]:
        is_cut_short = has_failed and isinstance(self.stage.errand, Rehearse)
        found = self._clocks.readings.findings(not is_cut_short) if self._clocks.readings else {}
        lost = {**found.get("lost", {}), **self._unseen.lost}
        return {**found, "lost": dict(itertools.islice(lost.items(), 100))}

    def close(self) -> None:
        vars(self._main).clear()

    def _needs_hooks(self, path: str) -> bool:
        text = self._files.contents[path].decode(errors="replace")
        names_a_moved_path = any(moved in text for moved in self.program["moved"])
        return bool(self._files.pairs_in(path) or HINT_OF_A_CLOCK.search(text) or names_a_moved_path)

    def _code_of(self, path: str) -> types.CodeType:
        if path not in self._code:
            outline, is_a_rehearsal = self._files.outline(path), isinstance(self.stage.errand, Rehearse)
            tree = rewritten(outline, self._hooks.register(outline), self.program["moved"], is_a_rehearsal)
            self._code[path] = compile(tree, path, "exec", dont_inherit=True)
        return self._code[path]

    def _be_a_notebook(self) -> None:
        """TorchScript and tracebacks look up the lines."""
        path = self._files.entry
        linecache.cache[path] = 0, None, [f"{line}\n" for line in self._files.source(path).lines], path
        vars(builtins).update(display=print)


class _OwnModules(importlib.abc.MetaPathFinder):
    """The modules beside the script get the hooks too, since its timing helper may be in one of them."""

    def __init__(self, paths: list[str], code_of: Callable[[str], types.CodeType]) -> None:
        self._paths, self._code_of = set(paths), code_of
        self._names = {part for path in paths for part in os.path.splitext(path)[0].split(os.sep)[-2:]}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        is_possible = name.rpartition(".")[2] in self._names
        spec = importlib.machinery.PathFinder.find_spec(name, path) if is_possible else None
        if not (spec and (origin := os.path.abspath(spec.origin or "")) in self._paths):
            return None
        spec.loader.get_code = lambda name: self._code_of(origin)  # type: ignore[union-attr]
        return spec


def _seed_new_numpy_generators() -> None:
    make = numpy.random.default_rng
    numpy.random.default_rng = lambda seed=None: make(numpy.random.randint(2**31) if seed is None else seed)
