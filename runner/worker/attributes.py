"""Finds and takes back what a case's code has changed in modules and classes: monkeypatches and configuration.

Libraries change their own variables all the time, to fill a cache or to start up lazily, and taking that back would
break them. So a change counts only where something points to the case as its author.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import os
import re
import sys
import types
import warnings
from typing import Any, Iterator, NamedTuple

from .statement import MODULE_PREFIX

_ABSENT = object()
_PLAIN = (bool, int, float, str, bytes, type(None))
_SETTER = re.compile(r"_?(set|enable|disable|use)_")


class Change(NamedTuple):
    owner: Any
    name: Any
    before: Any
    # The same in every process in which this change is made.
    text: str


class _Owner(NamedTuple):
    """A module, a class, or an object that holds settings."""

    itself: Any
    title: str
    before: dict[Any, Any]
    # Whether one of the matrix's files made it.
    is_own: bool
    # Its entries as they are at any time. None where they have to be asked for.
    live: Any


@functools.lru_cache(maxsize=64)
def _names_in(source: str) -> tuple[frozenset[str], frozenset[str]]:
    """The names that this code may assign to, and all that it mentions."""
    assigned: set[str] = set()
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
                assigned.add(node.attr)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                assigned.add(node.value.rpartition(".")[2])  # for `setattr` and `mock.patch`
            elif isinstance(node, ast.keyword) and node.arg:
                assigned.add(node.arg)
    return frozenset(assigned), frozenset(re.findall(r"\b[^\W\d]\w*", source))


def _is_config(owner: Any) -> bool:
    return "ConfigModule" in type(owner).__name__


def _entries(owner: Any) -> Any:
    if isinstance(owner, dict):
        return owner
    if _is_config(owner):  # as of dynamo and inductor
        return {name: getattr(owner, name) for name in owner._config}
    # Past any `__getattribute__`, which in a lazy module would load it.
    return vars(owner) if issubclass(type(owner), type) else object.__getattribute__(owner, "__dict__")


def _is_plain(value: Any) -> bool:
    return type(value) in _PLAIN or (type(value) in (tuple, list) and all(map(_is_plain, value)))


class Attributes:
    def __init__(self) -> None:
        self._folder = os.path.join(os.getcwd(), "")
        self._assigned: set[str] = set()
        self._mentioned: set[str] = set()
        self._modules: dict[str, Any] = {}
        self._owners: dict[int, _Owner] = {}

    def watch_for(self, sources: list[str]) -> None:
        """Call it before this code runs."""
        if self._learn(sources):
            self._modules.clear()
        self.take_in_new_modules()

    def take_in_new_modules(self) -> None:
        new = {name: module for name, module in list(sys.modules.items()) if self._modules.get(name) is not module}
        self._modules.update(new)
        for file in filter(None, map(self._own_file, new.values())):
            with contextlib.suppress(OSError), open(file, encoding="utf-8", errors="replace") as stream:
                self._learn([stream.read()])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for name, module in new.items():
                if not name.startswith((MODULE_PREFIX, __package__ or __name__)):
                    self._take_in_module(name, module)

    def changes(self) -> Iterator[Change]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for owner, title, before, is_own, now in list(self._owners.values()):
                try:
                    if (now := _entries(owner) if now is None else now) == before:
                        continue
                except Exception:  # a changed value may be one that cannot be compared
                    now = before if now is None else now
                for name in [*before, *(name for name in now if name not in before)]:
                    old, new = before.get(name, _ABSENT), now.get(name, _ABSENT)
                    is_equal = old is new or (_is_plain(old) and _is_plain(new) and old == new)
                    if not is_equal and self._is_the_cases(owner, name, old, new, is_own):
                        yield Change(owner, name, old, f"{title}.{name}={self._describe(new)}")

    def take_back(self, changes: list[Change]) -> None:
        for owner, name, before, _ in changes:
            if isinstance(owner, dict):
                owner.pop(name) if before is _ABSENT else owner.update({name: before})
            else:
                delattr(owner, name) if before is _ABSENT else setattr(owner, name, before)
        # One of the matrix's files may have made its changes as it was imported, and must make them again.
        for name in [name for name, module in self._modules.items() if changes and self._own_file(module)]:
            sys.modules.pop(name, None)
            del self._modules[name]
        if changes:
            self._owners = {key: entry for key, entry in self._owners.items() if not entry.is_own}

    def _learn(self, sources: list[str]) -> bool:
        known = len(self._mentioned)
        for assigned, mentioned in map(_names_in, sources):
            self._assigned |= assigned
            self._mentioned |= mentioned
        return len(self._mentioned) > known

    def _own_file(self, module: Any) -> str:
        with contextlib.suppress(Exception):
            file = object.__getattribute__(module, "__dict__")["__file__"]
            if file.endswith(".py") and os.path.abspath(file).startswith(self._folder):
                return str(file)
        return ""

    def _take_in_module(self, name: str, module: Any) -> None:
        is_own = bool(self._own_file(module))
        self._take_in(module, name, is_own)
        for attribute, value in self._owners[id(module)].before.items() if id(module) in self._owners else ():
            kind = type(value)
            if issubclass(kind, type):
                self._take_in(value, f"{name}.{attribute}", is_own and value.__module__ == name)
            elif is_own or attribute in self._mentioned:  # it may be a dict or an object that holds settings
                is_code = callable(value) or issubclass(kind, types.ModuleType) or value is sys.modules
                if not is_code and not attribute.startswith("__"):
                    self._take_in(value, f"{name}.{attribute}", is_own)

    def _take_in(self, owner: Any, title: str, is_own: bool) -> None:
        if id(owner) not in self._owners:
            with contextlib.suppress(Exception):  # it has no attributes of its own
                entries = _entries(owner)
                self._owners[id(owner)] = _Owner(
                    owner, title, dict(entries), is_own, None if _is_config(owner) else entries
                )

    def _is_the_cases(self, owner: Any, name: Any, old: Any, new: Any, is_own: bool) -> bool:
        if _is_config(owner):
            return _is_plain(new) or callable(new) or repr(old) != repr(new)
        if isinstance(new, types.ModuleType) and old is _ABSENT:
            return False
        if name in self._assigned or (old is not _ABSENT and self._is_own_function(new)):
            return True
        is_setting = old is not _ABSENT and (_is_plain(new) or isinstance(new, types.FunctionType))
        return is_setting and (is_own or (isinstance(owner, types.ModuleType) and self._has_setter(owner, name)))

    def _is_own_function(self, value: Any) -> bool:
        if not isinstance(value, types.FunctionType):
            return False
        module = str(value.__globals__.get("__name__"))
        return module.startswith(MODULE_PREFIX) or bool(self._own_file(sys.modules.get(module)))

    def _has_setter(self, module: Any, name: str) -> bool:
        """Whether the case calls a function of this module that sets the variable."""
        setters = (value for key, value in vars(module).items() if key in self._mentioned and _SETTER.match(key))
        return any(isinstance(setter, types.FunctionType) and name in setter.__code__.co_names for setter in setters)

    def _describe(self, value: Any) -> str:
        if _is_plain(value):
            return repr(value)[:1000]
        return str(getattr(value, "__qualname__", type(value).__name__))
