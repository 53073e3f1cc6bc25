"""Notices that a case has changed its process. A false alarm only costs that case a fork of its own."""

from __future__ import annotations

import operator
import os
import re
import sys
import types
from typing import Any, Iterable

from ..statement import MODULE_PREFIX
from ..switches import read_settings

# A C library's state cannot be looked at, so code that may reach it is taken to change it.
_OUT_OF_SIGHT = re.compile(r"ctypes|cffi|_C|library|_?(set|enable|disable|register)_\w+")
_PACKAGE = __name__.partition(".")[0]


class GlobalState:
    """The attributes of all modules and classes, the settings, and the containers that a case's code names."""

    def __init__(self) -> None:
        self._settings = _settings()
        self._names: set[str] = set()
        self._modules = [entries for name, entries in _module_entries() if not name.startswith(_PACKAGE)]
        classes = {id(own): own for entries in self._modules for own in entries.values() if issubclass(type(own), type)}
        self._namespaces = [(own, list(own.values())) for own in (*self._modules, *map(vars, classes.values()))]
        self._containers: dict[int, tuple[Any, list[Any]]] = {}

    def watch(self, code: str) -> None:
        """Before this code runs."""
        names = set(re.findall(r"[^\W\d]\w*", code)) - self._names
        self._names |= names
        for entries in self._modules if names else ():
            for value in (entries[name] for name in names & entries.keys()):
                if not (callable(value) or issubclass(type(value), types.ModuleType) or value is sys.modules):
                    self._containers.setdefault(id(value), (value, _contents(value)))

    @property
    def has_changed(self) -> bool:
        if any(map(_OUT_OF_SIGHT.fullmatch, self._names)) or _settings() != self._settings:
            return True
        for entries, values in self._namespaces:
            if len(entries) < len(values) or not all(map(operator.is_, entries.values(), values)):
                return True
            # Libraries add attributes all the time, as caches and as submodules.
            added = list(entries.items())[len(values) :] if len(entries) > len(values) else ()
            if any(name in self._names and not issubclass(type(value), types.ModuleType) for name, value in added):
                return True
        return not all(_are_same(_contents(owner), before) for owner, before in self._containers.values())


def _module_entries() -> Iterable[tuple[str, dict[str, Any]]]:
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), types.ModuleType) and not name.startswith(MODULE_PREFIX):
            yield name, object.__getattribute__(module, "__dict__")  # a lazy module would load itself


def _contents(owner: Any) -> list[Any]:
    if issubclass(type(owner), dict):
        return list(dict.values(owner))
    if type(owner) in (list, set):
        return list(owner)
    try:
        return list(object.__getattribute__(owner, "__dict__").values())
    except AttributeError:
        return []


def _are_same(now: list[Any], before: list[Any]) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _settings() -> list[Any]:
    # As those of dynamo and inductor, which keep their values to themselves.
    configs = [module for module in list(sys.modules.values()) if "ConfigModule" in type(module).__name__]
    values = [repr(getattr(config, name, None)) for config in configs for name in config._config]
    return [read_settings(), dict(os.environ), list(sys.path), values]
