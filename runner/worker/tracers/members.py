"""The members of a file's classes for which a subclass or an instance has a value of its own."""

from __future__ import annotations

import gc
import inspect
import sys
from typing import Any


def overridden_in(file: str) -> list[str]:
    """Each as `Class.name`. A line that reads such a member may have got the other value."""
    modules = [own for own in list(sys.modules.values()) if inspect.ismodule(own) and vars(own).get("__file__") == file]
    classes = {
        id(own): own
        for module in modules
        for own in vars(module).values()
        if issubclass(type(own), type) and vars(own).get("__module__") == module.__name__
    }
    found = set()
    for owner in classes.values():
        for heir in _heirs_of(owner):
            found |= _overridden(owner, vars(heir))
    for instance in gc.get_objects() if classes else ():
        for owner in type(instance).__mro__:
            if id(owner) in classes and type(instance).__dictoffset__:
                found |= _overridden(owner, object.__getattribute__(instance, "__dict__"))
    return sorted(found)


def _heirs_of(owner: type) -> list[type]:
    heirs: list[type] = type.__subclasses__(owner)
    return [*heirs, *(own for heir in heirs for own in _heirs_of(heir))]


def _overridden(owner: type, attributes: Any) -> set[str]:
    members = {name: own for name, own in vars(owner).items() if not (callable(own) or name.startswith("__"))}
    return {f"{owner.__name__}.{name}" for name, own in members.items() if attributes.get(name, own) is not own}
