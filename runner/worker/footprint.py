"""What a case has changed in its process, outside its own namespace."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from typing import Iterator

from .attributes import Attributes
from .switches import read_settings, write_settings


def _operator_overrides() -> int:
    return len(getattr(sys.modules.get("torch.library"), "_impls", ()))


class Footprint:
    def __init__(self) -> None:
        self._settings, self._environment = read_settings(), dict(os.environ)
        self._attributes: Attributes | None = None
        self._overrides: int | None = None
        # Looking through all modules takes a while, so it is not done twice for one setup that changed none.
        self._may_have_attributes = False

    def watch_for(self, sources: list[str]) -> None:
        """Also follows modules and classes from here on, which takes time."""
        self._attributes = self._attributes or Attributes()
        self._attributes.watch_for(sources)
        self._may_have_attributes = True
        # torch registers operators by itself too, for instance when it compiles.
        if any("library" in source.lower() for source in sources):
            self._overrides = _operator_overrides()

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """An import will not happen again, so what it changes must stay."""
        settings, environment, overrides = read_settings(), dict(os.environ), _operator_overrides()
        yield
        untouched = {name for name, value in settings.items() if value == self._settings[name]}
        self._settings.update({name: value for name, value in read_settings().items() if name in untouched})
        self._environment.update(os.environ.items() - environment.items())
        if self._overrides is not None:
            self._overrides += _operator_overrides() - overrides
        if self._attributes:
            self._attributes.take_in_new_modules()

    def digest(self) -> str:
        """Empty if there is nothing but switches that can be turned back and forth at will."""
        settings = read_settings()
        write_settings(self._settings)
        changes = [f"{name}={value}" for name, value in read_settings().items() if value != self._settings[name]]
        write_settings(settings)
        changes += [f"{name}={value}" for name, value in os.environ.items() ^ self._environment.items()]
        attributes = [change.text for change in self._attributes.changes()] if self._attributes else []
        self._may_have_attributes = bool(attributes)
        changes += attributes + ["operators"] * self._has_overridden_operators()
        return hashlib.sha256(repr(sorted(changes)).encode()).hexdigest()[:16] if changes else ""

    def erase(self) -> bool:
        """False if something is left, so that only a new process is clean."""
        for name in os.environ.keys() - self._environment.keys():
            del os.environ[name]
        os.environ.update(self._environment.items() - os.environ.items())
        try:
            if self._attributes and self._may_have_attributes:
                self._attributes.take_back(list(self._attributes.changes()))
        except Exception:
            return False
        return write_settings(self._settings) and not self._has_overridden_operators()

    def _has_overridden_operators(self) -> bool:
        return self._overrides not in (None, _operator_overrides())
