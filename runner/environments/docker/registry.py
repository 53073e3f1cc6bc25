"""A registry as a cache that many machines share."""

import contextlib
import re
import tarfile
from pathlib import Path
from typing import Any

import docker.errors

from runner.console import Progress, notice
from runner.environments.docker import engine
from runner.environments.docker.cache import REPOSITORY, image_name
from runner.environments.docker.container import copy_files_out
from runner.errors import EngineError, InputError
from runner.scratch import owner_tag, scratch_dir

_NAME = re.compile(r"([A-Za-z0-9.-]+(:[0-9]+)?/)?[a-z0-9]+([._/-]+[a-z0-9]+)*")


class Registry:
    """Holds images under their keys, and compiled wheels too, which serve builds with other extras."""

    def __init__(self, api: Any, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise InputError(f"'{name}' is not REGISTRY/NAME.", "Write it in lower case, with no tag or scheme.")
        self._api, self._name = api, name

    def pull_build(self, key: str) -> bool:
        if not self._pull(key):
            return False
        with engine.engine_errors("tagging an image"):
            self._api.tag(f"{self._name}:{key}", REPOSITORY, key)
            self._api.remove_image(f"{self._name}:{key}")
        return True

    def pull_wheel(self, key: str, output: Path) -> bool:
        if not self._pull(f"wheel-{key}"):
            return False
        image = f"{self._name}:wheel-{key}"
        with engine.engine_errors("unpacking a shared wheel"), contextlib.ExitStack() as cleanup:
            cleanup.callback(self._api.remove_image, image)
            container = self._api.create_container(image, "unused", labels={engine.OWNER_LABEL: owner_tag()})["Id"]
            cleanup.callback(self._api.remove_container, container)
            copy_files_out(self._api, container, "/wheel", output, ".whl")
        return True

    def push_build(self, key: str) -> str:
        with engine.engine_errors("tagging an image"):
            self._api.tag(image_name(key), self._name, key)
        return self._push(key)

    def push_wheel(self, wheel: Path, key: str) -> None:
        with scratch_dir() as scratch, engine.engine_errors("packing a wheel"):
            with tarfile.open(scratch / "wheel.tar", "w") as tar:
                tar.add(wheel, f"wheel/{wheel.name}")
            self._api.import_image_from_file(str(scratch / "wheel.tar"), self._name, f"wheel-{key}")
        self._push(f"wheel-{key}")

    def _pull(self, tag: str) -> bool:
        """A cache that fails costs time, not the run."""
        image = f"{self._name}:{tag}"
        if reason := engine.why_not_pullable(self._api, image):
            if not re.search(r"unknown|not found", reason):
                notice(f"The registry {self._name} cannot be read ({reason}), so this is built here.")
            return False
        try:
            engine.pull(self._api, image)
        except EngineError as error:
            notice(f"{error.cause} It is built here instead.")
            return False
        return True

    def _push(self, tag: str) -> str:
        image = f"{self._name}:{tag}"
        try:
            with Progress(f"Pushing {image}") as progress, engine.engine_errors(f"pushing {image}"):
                events = self._api.push(self._name, tag, stream=True, decode=True)
                engine.follow_transfer(events, progress, f"pushing {image}")
        finally:
            with contextlib.suppress(docker.errors.APIError):
                self._api.remove_image(image)  # only the name
        return image
