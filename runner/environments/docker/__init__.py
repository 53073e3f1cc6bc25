"""Builds as images, and workers in containers. Nothing relies on a file system shared with the engine."""

from functools import partial

from runner.environments.backends import CONTAINERS
from runner.environments.base import Backend
from runner.environments.docker import engine
from runner.environments.docker.builder import ImageBuilder
from runner.environments.docker.cache import ImageCache
from runner.environments.docker.container import remove_abandoned
from runner.environments.docker.registry import Registry
from runner.environments.docker.runtime import ContainerRuntime


def connect() -> Backend:
    api = engine.connect()
    with engine.engine_errors("asking about the engine"):
        info = api.info()
        remove_abandoned(api)
    parts = ImageBuilder(api, info["Architecture"]), ImageCache(api), ContainerRuntime(api, info)
    return Backend(CONTAINERS, *parts, is_isolated=True, version=info["ServerVersion"], registry=partial(Registry, api))
