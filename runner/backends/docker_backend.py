"""Builds as images, and workers in containers. Nothing relies on a file system shared with the engine."""

import contextlib
import datetime
import os
import platform
import shutil
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from docker.types import DeviceRequest

from runner.backends import engine, host, images
from runner.backends.base import CacheEntry, Environment, Machine, Process, Sandbox
from runner.backends.container import (
    CONFINED,
    CPUS_LABEL,
    NOBODY,
    OWNER_LABEL,
    PYTHON,
    ROOT,
    Container,
    copy_files_out,
    remove_abandoned,
    tar_of,
)
from runner.backends.registry import Registry
from runner.builds.log import BuildLog
from runner.builds.model import BackendName, Recipe
from runner.builds.platform import PYTHONS
from runner.environments.docker import patching
from runner.errors import EngineError
from runner.frozen import content_key
from runner.scratch import cache_dir, is_from_this_host
from runner.settings import asset_dir, setting

CCACHE_VOLUME = f"{engine.LABEL}-ccache"
# The rest is for the engine and the runner, so that a case that eats memory takes only itself down.
_SHARE_OF_MEMORY = 0.85


class DockerBackend:
    name: BackendName = "docker"

    def __init__(self) -> None:
        self.api = engine.connect()
        with engine.engine_errors("asking about the engine"):
            self.info: dict[str, Any] = self.api.info()
            remove_abandoned(self.api)
        self._registry = self.registry_named(name) if (name := setting("REGISTRY")) else None

    def registry_named(self, name: str) -> Registry:
        return Registry(self.api, name)

    def machine(self) -> Machine:
        info = self.info
        if (info["Name"], info["KernelVersion"]) == (socket.gethostname(), platform.release()):
            return host.this_machine()
        return Machine(
            id=content_key(info["ID"], info["Name"])[:12],
            system=f"Linux {info['KernelVersion']}",
            architecture=info["Architecture"],
            cpus=tuple(range(info["NCPU"])),
            memory_bytes=info["MemTotal"],
            is_here=False,
        )

    def system_of(self, recipe: Recipe) -> str:
        return f"{images.parent_of(self.api, recipe)} {self.info['Architecture']}"

    def why_no_parent(self, python: str = "") -> str:
        """Empty if the parent image is present or can be pulled."""
        parent = images.parent_of(self.api, Recipe(python=python or PYTHONS[0]))
        if engine.inspect_image(self.api, parent) or not engine.why_not_pullable(self.api, parent):
            return ""
        return f"The parent image {parent} is not present and cannot be pulled."

    def require_gpu(self) -> None:
        remedy = "Install the NVIDIA Container Toolkit and restart Docker, or use --backend local."
        has_runtime = "nvidia" in self.info.get("Runtimes", {}) or self.info.get("DiscoveredDevices")
        if self.machine().is_here:
            host.require_nvidia_driver()
            if not has_runtime and not shutil.which("nvidia-container-runtime-hook"):
                raise EngineError("Docker cannot pass the GPU on: the container toolkit is missing.", remedy)
        elif not has_runtime:
            raise EngineError(
                "The Docker engine has no `nvidia` runtime, so it seems to have no GPU.",
                "On its host, install the NVIDIA Container Toolkit and run `nvidia-ctk runtime configure`.",
            )

    def cpus_used_by_other_hosts(self) -> set[int]:
        with engine.engine_errors("listing containers"):
            labels = [container["Labels"] for container in self.api.containers(filters={"label": CPUS_LABEL})]
        foreign = [label[CPUS_LABEL] for label in labels if not is_from_this_host(label.get(OWNER_LABEL, ""))]
        return {int(cpu) for cpus in foreign for cpu in cpus.split(",") if cpu.isdecimal()}

    def existing(self, target: str) -> Environment:
        if not engine.inspect_image(self.api, target):
            engine.pull(self.api, target)
        image = engine.inspect_image(self.api, target) or {}
        return Environment(image.get("Id", target))

    def has(self, key: str) -> bool:
        return engine.inspect_image(self.api, images.image_name(key)) is not None

    def find(self, key: str) -> Environment | None:
        name = images.image_name(key)
        if self.has(key) or (self._registry and self._registry.pull_image(key, name)):
            images.mark_used(key)
            return Environment(name, key)
        return None

    def prepare_parent(self, recipe: Recipe) -> None:
        parent = images.parent_of(self.api, recipe)
        try:
            self.existing(parent)
        except engine.EngineUnavailable:
            raise
        except EngineError as error:
            remedy = "Without a registry, `make base-image` makes a parent for Python 3.11; or set TORCH_AB_BASE_IMAGE."
            raise EngineError(error.cause, remedy) from None

    def install(self, key: str, recipe: Recipe, summary: str, context: Path, log: BuildLog) -> Environment:
        images.build_image(self.api, key, recipe, summary, context, log)
        images.mark_used(key)
        return Environment(images.image_name(key), key, is_new=True)

    def derive(self, key: str, wheel: Environment, summary: str, step: Path, log: BuildLog) -> Environment:
        patching.derive_image(self.api, key, wheel.reference, summary, step, log)
        images.mark_used(key)
        return Environment(images.image_name(key), key, is_new=True)

    def run_job(self, environment: Environment, folder: Path, compilers: Path | None, log: BuildLog) -> int:
        return patching.run_job(self.api, environment.reference, folder, compilers, log)

    def compile(self, builder: Environment, source: Path, flags: dict[str, str], output: Path, log: BuildLog) -> int:
        with engine.engine_errors("making the ccache volume"):
            self.api.create_volume(CCACHE_VOLUME, labels={engine.LABEL: "ccache"})
        images.mark_used(CCACHE_VOLUME)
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

    def fetch_shared_wheel(self, key: str, output: Path) -> bool:
        return self._registry is not None and self._registry.pull_wheel(key, output)

    @contextlib.contextmanager
    def sandbox(
        self, environment: Environment, files: dict[str, bytes], cpus: Sequence[int], device: str
    ) -> Iterator[Sandbox]:
        cpu_list = ",".join(map(str, cpus))
        settings = {
            **CONFINED,
            "network_mode": "none",
            "cpuset_cpus": cpu_list,
            "mem_limit": int(self.info["MemTotal"] * _SHARE_OF_MEMORY),
            "pids_limit": 8192,
            "shm_size": "2g",
        }
        if device == "cuda":
            visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0]
            which: dict[str, Any] = {"device_ids": [visible]} if visible else {"count": 1}
            settings["device_requests"] = [DeviceRequest(capabilities=[["gpu"]], **which)]
        container = Container(self.api, environment.reference, NOBODY, {CPUS_LABEL: cpu_list}, settings)
        with container.running():
            yield _DockerSandbox(container, files)

    def cached(self) -> list[CacheEntry]:
        with engine.engine_errors("listing images"):
            entries = images.cached_images(self.api)
            if self.api.volumes(filters={"label": engine.LABEL})["Volumes"]:
                volumes = self.api.df()["Volumes"]
                entries += [_volume_entry(volume) for volume in volumes if engine.LABEL in (volume["Labels"] or {})]
        return entries

    def remove(self, entry: CacheEntry) -> None:
        with engine.engine_errors(f"removing {entry.key}"):
            if entry.kind == "volume":
                self.api.remove_volume(entry.key)
            else:
                self.api.remove_image(images.image_name(entry.key))
        (cache_dir("images") / entry.key).unlink(missing_ok=True)


def _volume_entry(volume: dict[str, Any]) -> CacheEntry:
    name = volume["Name"]
    created = datetime.datetime.fromisoformat(volume["CreatedAt"].replace("Z", "+00:00")).timestamp()
    description = "compiler cache" if name == CCACHE_VOLUME else "a compiler for patching wheels"
    return CacheEntry(name, "volume", description, volume["UsageData"]["Size"], images.last_use(name, created))


class _DockerSandbox:
    root = "/torch-ab"
    scratch = "/tmp/torch-ab"
    bytecode_dir = "/tmp/torch-ab/bytecode"

    def __init__(self, container: Container, files: dict[str, bytes]) -> None:
        self._container = container
        self._archive = tar_of({f"{self.root[1:]}/{name}": content for name, content in files.items()})
        container.copy_in("/", self._archive)

    def spawn(self, python_code: str, folder: str, env: dict[str, str]) -> Process:
        identity = {"HOME": "/tmp", "USER": "nobody"}
        return self._container.execute([*PYTHON, "-c", python_code], folder, {**identity, **env})

    def revive(self) -> bool:
        if self._container.is_alive():
            return False
        self._container.remove()
        self._container.start()
        self._container.copy_in("/", self._archive)
        return True
