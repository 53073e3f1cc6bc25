"""Builds as virtual environments in the cache, and workers as processes of the host."""

from runner.environments.backends import HOST
from runner.environments.base import Backend
from runner.environments.venv.builder import VenvBuilder
from runner.environments.venv.cache import VenvCache
from runner.environments.venv.runtime import HostRuntime


def connect() -> Backend:
    return Backend(HOST, VenvBuilder(), VenvCache(), HostRuntime(), is_isolated=False)
