"""The backends. `--help` reads this, so a backend's module is imported only when it is used."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from runner.errors import InputError, suggest

if TYPE_CHECKING:
    from runner.environments.base import Backend


class Registration(NamedTuple):
    # Its `connect()` returns the Backend.
    module: str
    # Where a report says that a build ran.
    place: str


# `auto` is the first of these if it can be had, and otherwise the second.
CONTAINERS, HOST = "docker", "local"
BACKENDS = {
    CONTAINERS: Registration("runner.environments.docker", "in a container"),
    HOST: Registration("runner.environments.venv", "on the host"),
}


class Backends(dict[str, "Backend"]):
    """Each is connected to when it is first asked for."""

    def __missing__(self, name: str) -> "Backend":
        if name not in BACKENDS:
            raise InputError(f"There is no backend '{name}'.", suggest(name, BACKENDS))
        return self.setdefault(name, import_module(BACKENDS[name].module).connect())
