"""A script, run as `python script.py` would run it."""

from __future__ import annotations

import builtins
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
import types
from typing import TYPE_CHECKING, Any

import numpy

from .bare_clocks import Hooks
from .player import BasePlayer
from .reading.clocks import Clocks
from .reading.loops import HOOKS
from .reading.outline import Outline
from .reading.source import Source
from .rewriting import rewritten
from .timers import Timers
from .whereabouts import Whereabouts

if TYPE_CHECKING:
    from .stage import Stage


class Player(BasePlayer):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        sources = {}
        for name in self.program["modules"]:
            with open(name, "rb") as stream:
                sources[os.path.abspath(name)] = Source(name, stream.read())
        text = "\n".join(line for source in sources.values() for line in source.lines)
        clocks = Clocks(sources.values())
        outlines = {path: Outline(source, clocks) for path, source in sources.items()}
        whereabouts = Whereabouts(outlines, stage.namer)
        self._hooks = Hooks(stage, whereabouts, Timers(stage, whereabouts, text))
        trees = {
            path: rewritten(own, self._hooks.register(own), self.program["moved"]) for path, own in outlines.items()
        }
        self._code = {path: compile(tree, path, "exec", dont_inherit=True) for path, tree in trees.items()}
        self._main = types.ModuleType("__main__")
        vars(builtins).update({HOOKS: self._hooks, "get_ipython": lambda: None})
        sys.meta_path.insert(0, _OwnModules(self._code))
        _seed_new_numpy_generators()

    def play(self) -> None:
        path = os.path.join(self.stage.folder.path, self.program["entries"][0])
        self._main = sys.modules["__main__"] = types.ModuleType("__main__")
        self._main.__file__ = path
        sys.argv = [path, *self.program["arguments"]]
        sys.path.insert(0, os.path.dirname(path))
        self.notes = self._hooks.notes
        exec(self._code[path], vars(self._main))

    def can_go_on_to(self, key: str) -> bool:
        return not self.stage.has_passed(key)

    def close(self) -> None:
        vars(self._main).clear()


class _OwnModules(importlib.abc.MetaPathFinder):
    """The modules beside the script get the hooks too, since its timing helper may be in one of them."""

    def __init__(self, code: dict[str, types.CodeType]) -> None:
        self._code = code
        self._names = {part for path in code for part in os.path.splitext(path)[0].split(os.sep)[-2:]}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        is_possible = name.rpartition(".")[2] in self._names
        spec = importlib.machinery.PathFinder.find_spec(name, path) if is_possible else None
        if not (spec and (code := self._code.get(os.path.abspath(spec.origin or "")))):
            return None
        spec.loader.get_code = lambda name: code  # type: ignore[union-attr]
        return spec


def _seed_new_numpy_generators() -> None:
    make = numpy.random.default_rng
    numpy.random.default_rng = lambda seed=None: make(numpy.random.randint(2**31) if seed is None else seed)
