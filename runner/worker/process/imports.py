"""Watches a case's imports. They happen once in a process, so a parent can make them for all later forks."""

from __future__ import annotations

import contextlib
import importlib.abc
import importlib.machinery
import os
import sys
import threading
import time
import types
from typing import Any, Callable, Iterator


class ImportWatch:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.has_imported = False
        self._is_importing = False
        self._shareable: list[str] = []
        self._installed = {entry for entry in sys.path if entry and os.path.abspath(entry) != os.getcwd()}
        self._environment = dict(os.environ)

    def take_shareable(self) -> list[str]:
        """The modules that would have come out the same if they had been imported before the setup."""
        modules, self._shareable = self._shareable, []
        return modules

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        # The interpreter looks this function up for every module that it has not loaded yet.
        machinery: Any = sys.modules["_frozen_importlib"]
        load = machinery._find_and_load
        dynamo = getattr(sys.modules.get("torch._C"), "_dynamo", None)
        set_frame_hook = getattr(getattr(dynamo, "eval_frame", None), "set_eval_frame", lambda hook: None)

        def watched(name: str, *rest: Any) -> Any:
            hook = set_frame_hook(None)  # under a compiled function, dynamo would try to compile all that follows
            try:
                is_nested = self._is_importing or threading.current_thread() is not threading.main_thread()
                if is_nested or name in sys.modules:
                    return load(name, *rest)
                with self._importing(name) if self._is_installed(name) else contextlib.nullcontext():
                    module = load(name, *rest)
                self.has_imported = True
                return module
            finally:
                set_frame_hook(hook)

        machinery._find_and_load = watched
        try:
            yield
        finally:
            machinery._find_and_load = load

    @contextlib.contextmanager
    def accepting_variables(self) -> Iterator[None]:
        """For code that is not the case's own. What it sets keeps no later import from being shared."""
        before = dict(os.environ)
        yield
        self._environment.update(os.environ.items() - before.items())

    @contextlib.contextmanager
    def _importing(self, name: str) -> Iterator[None]:
        # A module may read a variable only as it is imported.
        changed = os.environ.items() - self._environment.items()
        is_shareable = all(variable.startswith("PYTEST_") for variable, _ in changed)
        started = time.perf_counter()
        self._is_importing = True
        try:
            with self.accepting_variables():
                yield
        finally:
            self._is_importing = False
            self.seconds += time.perf_counter() - started
        if is_shareable:
            self._shareable.append(name)

    def _is_installed(self, name: str) -> bool:
        """And not one of the case's own files, or found in a folder that the case has added."""
        added = [entry for entry in sys.path if entry not in self._installed]
        return importlib.machinery.PathFinder.find_spec(name.partition(".")[0], added) is None


def after_import(name: str, action: Callable[[types.ModuleType], None]) -> None:
    """It imports nothing itself, since a script may first set the variables that the module reads."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _AfterImport(name, action))


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, action: Callable[[types.ModuleType], None]) -> None:
        self._name, self._action = name, action

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name == self._name else None
        if spec:
            execute = spec.loader.exec_module

            def execute_and_act(module: types.ModuleType) -> None:
                execute(module)
                self._action(module)

            spec.loader.exec_module = execute_and_act
        return spec or None
