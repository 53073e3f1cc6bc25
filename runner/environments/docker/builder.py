"""Building images, and compiling in containers."""

import base64
import contextlib
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker.errors

from runner.builds.platform import PYTHONS
from runner.environments.base import Environment
from runner.environments.docker import engine, patching
from runner.environments.docker.cache import CCACHE_VOLUME, image_name, mark_used
from runner.environments.docker.container import CONFINED, ROOT, Container, copy_files_out, tar_of
from runner.environments.docker.engine import LABEL
from runner.environments.docker.layers import LAYER, save_with_layer
from runner.environments.log import BuildLog
from runner.leases import hold
from runner.model.build import Recipe
from runner.services import network
from runner.settings import asset_dir, setting

# Made by `make base-image`, with this Python.
_BOOTSTRAPPED_PARENT, _BOOTSTRAPPED_PYTHON = f"{LABEL}/base:latest", "3.11"
_STEPS, _PYTHON = "/tmp/torch-ab-steps", "/opt/uv/bin/python"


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
        if not engine.inspect_image(self.api, parent := self._parent(recipe)):
            engine.pull(self.api, parent, remedy)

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
        variables, settings = _reaching_the_index(recipe, steps), {"network_mode": setting("BUILD_NETWORK", "host")}
        shutil.copy(asset_dir("docker") / "layer.py", steps / "tools")
        with Container(self.api, bare.reference, ROOT, {}, settings).running() as container:
            container.copy_folder_in(steps, _STEPS)
            install = [_PYTHON, "tools/install.py", "--in-image", bare.home, "packages"]
            if container.run([_PYTHON, "tools/layer.py", LAYER, *install], _STEPS, variables, log.write):
                raise log.failure(f"Installing {summary}")
            save_with_layer(self.api, container, bare.reference, _STEPS, key, summary)

    def derive(self, key: str, wheel: Environment, summary: str, step: Path, log: BuildLog) -> None:
        patching.derive_image(self.api, key, wheel.reference, summary, step, log)

    def run_job(self, environment: Environment, folder: Path, compilers: Path | None, log: BuildLog) -> int:
        return patching.run_job(self.api, environment.reference, folder, compilers, log)

    def compile(self, builder: Environment, source: Path, flags: dict[str, str], output: Path, log: BuildLog) -> int:
        hold(CCACHE_VOLUME)
        with engine.engine_errors("making the ccache volume"):
            self.api.create_volume(CCACHE_VOLUME, labels={engine.LABEL: "ccache"})
        mark_used(CCACHE_VOLUME)
        # PyTorch's build downloads a few sources, so it has a network, but not the host's.
        settings = {**CONFINED, "binds": [f"{CCACHE_VOLUME}:/ccache"]}
        with Container(self.api, builder.reference, ROOT, {}, settings).running() as container:
            container.copy_in("/", tar_of({"work/compile.sh": (asset_dir("docker") / "compile.sh").read_bytes()}))
            with source.open("rb") as archive:
                container.copy_in("/work", archive)
            command = ["sh", "-c", "mkdir /work/output && exec sh /work/compile.sh /work/output"]
            if code := container.run(command, "/work/source", {"CCACHE_DIR": "/ccache", **flags}, log.write):
                return code
            copy_files_out(self.api, container.id, "/work/output", output, ".whl")
        return 0

    def _parent(self, recipe: Recipe) -> str:
        if recipe.cuda_toolkit:
            return setting("CUDA_IMAGE", f"nvidia/cuda:{recipe.cuda_toolkit}.0-cudnn-devel-ubuntu24.04")
        can_stand_in = recipe.python == _BOOTSTRAPPED_PYTHON and engine.inspect_image(self.api, _BOOTSTRAPPED_PARENT)
        return setting("BASE_IMAGE", _BOOTSTRAPPED_PARENT if can_stand_in else f"python:{recipe.python}-slim-bookworm")


def _reaching_the_index(recipe: Recipe, steps: Path) -> dict[str, str]:
    """Puts the certificates among the steps, and returns the variables. docker/install.py says why FTP_PROXY."""
    if certificates := network.certificates():
        (steps / "tools/certificates.pem").write_bytes(certificates)
    secrets = base64.b64encode(json.dumps(network.index_environment(recipe.index)).encode()).decode()
    return {**network.proxies(), "FTP_PROXY": secrets}
