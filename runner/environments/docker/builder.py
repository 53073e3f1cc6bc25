"""Building images, and compiling in containers."""

import base64
import contextlib
import json
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker.errors

from runner.builds.platform import PYTHONS
from runner.environments.base import Compile, Environment
from runner.environments.docker import engine, patching
from runner.environments.docker.cache import image_name
from runner.environments.docker.compiling import compile_in_a_container
from runner.environments.docker.container import OFFLINE, ROOT, Container, temporary_volume
from runner.environments.docker.engine import LABEL
from runner.environments.docker.layers import LAYER, save_with_layer
from runner.environments.log import BuildLog
from runner.model.build import Recipe
from runner.services import network
from runner.settings import asset_dir, setting

# Made by `make base-image`, with this Python.
_BOOTSTRAPPED_PARENT, _BOOTSTRAPPED_PYTHON = f"{LABEL}/base:latest", "3.11"
_STEPS, _DOWNLOADS, _PYTHON = "/tmp/torch-ab-steps", "/tmp/torch-ab-downloads", "/opt/uv/bin/python"
# Finding what has changed means reading folders that belong to others.
_TO_INSTALL = {**OFFLINE, "cap_add": ["DAC_OVERRIDE"]}


@dataclass(frozen=True)
class ImageBuilder:
    api: Any
    architecture: str

    def obstacle(self, python: str = "") -> str:
        parent = self._parent(Recipe(python=python or PYTHONS[0]))
        is_there = engine.inspect_image(self.api, parent) or not engine.why_not_pullable(self.api, parent)
        return "" if is_there else f"The parent image {parent} is not present and cannot be pulled."

    def system_of(self, recipe: Recipe) -> str:
        return f"{self._parent(recipe)} {self.architecture}"

    def prepare_parent(self, recipe: Recipe) -> None:
        remedy = "Without a registry, `make base-image` makes a parent for Python 3.11; or set TORCH_AB_BASE_IMAGE."
        if engine.inspect_image(self.api, parent := self._parent(recipe)):
            return
        if not recipe.cuda_toolkit or setting("CUDA_IMAGE"):
            engine.pull(self.api, parent, remedy)
            return
        images = _cuda_images(recipe.cuda_toolkit)
        found = next((image for image in images if not engine.why_not_pullable(self.api, image)), images[0])
        engine.pull(self.api, found, "Set TORCH_AB_CUDA_IMAGE to an image with that CUDA toolkit and cuDNN.")
        with engine.engine_errors("tagging an image"):
            self.api.tag(found, *parent.rsplit(":", 1))

    def install(self, key: str, recipe: Recipe, summary: str, steps: Path, log: BuildLog) -> None:
        variables = _reaching_the_index(recipe, steps)
        newest_layer = ""
        try:
            with engine.engine_errors("building an image"):
                events = self.api.build(
                    path=str(steps),
                    tag=image_name(key),
                    buildargs={"PARENT": self._parent(recipe), **variables},
                    labels={LABEL: summary},
                    # What the host reaches, a mirror on its loopback included, the build reaches too.
                    network_mode=setting("BUILD_NETWORK", "host"),
                    rm=True,
                    forcerm=True,
                    decode=True,
                )
                with contextlib.closing(events):  # the engine cancels a build whose connection ends
                    for event in events:
                        if reason := engine.stream_error(event):
                            raise log.failure(f"Installing {summary}", "" if "non-zero code" in reason else reason)
                        log.write(text := event.get("stream", ""))
                        if layer := re.fullmatch(r" ---> ([0-9a-f]{12})\n", text):
                            newest_layer = layer[1]
        except BaseException:
            # The engine refuses to remove a layer that a finished image shares.
            with contextlib.suppress(docker.errors.DockerException, OSError):
                if newest_layer and not self.api.inspect_image(newest_layer)["RepoTags"]:
                    self.api.remove_image(newest_layer)
            raise

    def extend(self, key: str, bare: Environment, recipe: Recipe, summary: str, steps: Path, log: BuildLog) -> None:
        variables, online = _reaching_the_index(recipe, steps), {"network_mode": setting("BUILD_NETWORK", "host")}
        shutil.copy(asset_dir("docker") / "layer.py", steps / "tools")
        install = [_PYTHON, "tools/install.py", "--in-image", bare.home, "packages"]

        @contextlib.contextmanager
        def having_run(command: list[str], settings: dict[str, Any], env: dict[str, str]) -> Iterator[Container]:
            with Container(self.api, bare.reference, ROOT, {}, settings).running() as container:
                container.copy_folder_in(steps, _STEPS)
                if container.run(command, _STEPS, env, log.write):
                    raise log.failure(f"Installing {summary}")
                yield container

        with contextlib.ExitStack() as stack:
            settings: dict[str, Any] = online
            if recipe.is_unreviewed:
                binds = {"binds": [f"{stack.enter_context(temporary_volume(self.api))}:{_DOWNLOADS}"]}
                with having_run([*install, f"--download={_DOWNLOADS}"], {**online, **binds}, variables):
                    install, settings, variables = [*install, f"--offline={_DOWNLOADS}"], {**_TO_INSTALL, **binds}, {}
            container = stack.enter_context(
                having_run([_PYTHON, "tools/layer.py", LAYER, *install], settings, variables)
            )
            save_with_layer(self.api, container, bare.reference, _STEPS, key, summary)

    def derive(self, key: str, wheel: Environment, summary: str, step: Path, log: BuildLog) -> None:
        patching.derive_image(self.api, key, wheel.reference, summary, step, log)

    def run_job(self, environment: Environment, folder: Path, compilers: Path | None, log: BuildLog) -> int:
        return patching.run_job(self.api, environment.reference, folder, compilers, log)

    def compile(self, job: Compile, log: BuildLog) -> int:
        return compile_in_a_container(self.api, job, log)

    def _parent(self, recipe: Recipe) -> str:
        if recipe.cuda_toolkit:
            return setting("CUDA_IMAGE", f"{LABEL}/cuda:{recipe.cuda_toolkit}")
        can_stand_in = recipe.python == _BOOTSTRAPPED_PYTHON and engine.inspect_image(self.api, _BOOTSTRAPPED_PARENT)
        return setting("BASE_IMAGE", _BOOTSTRAPPED_PARENT if can_stand_in else f"python:{recipe.python}-slim-bookworm")


def _cuda_images(toolkit: str) -> list[str]:
    """NVIDIA has not published every patch release on every Ubuntu."""
    systems = ("cudnn-devel-ubuntu24.04", "cudnn-devel-ubuntu22.04", "cudnn8-devel-ubuntu22.04")
    return [f"nvidia/cuda:{toolkit}.{patch}-{system}" for system in systems for patch in range(4)]


def _reaching_the_index(recipe: Recipe, steps: Path) -> dict[str, str]:
    """Puts the certificates among the steps, and returns the variables. docker/install.py says why FTP_PROXY."""
    if certificates := network.certificates():
        (steps / "tools/certificates.pem").write_bytes(certificates)
    secrets = base64.b64encode(json.dumps(network.index_environment(recipe.index)).encode()).decode()
    return {**network.proxies(), "FTP_PROXY": secrets}
