"""Workers in containers."""

import contextlib
import os
import platform
import shutil
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from docker.types import DeviceRequest

from runner.environments import host
from runner.environments.base import Environment, Process, Sandbox
from runner.environments.docker import engine
from runner.environments.docker.cache import REPOSITORY
from runner.environments.docker.container import NOBODY, OFFLINE, PYTHON, Container, shared_memory_volume, tar_of
from runner.environments.docker.engine import CPUS_LABEL, OWNER_LABEL
from runner.errors import EngineError
from runner.leases import hold
from runner.model.experiment import Machine
from runner.model.frozen import content_key
from runner.scratch import is_from_this_host
from runner.services.gpu import require_shareable_gpu

_PODMANS_WORDS = {"amd64": "x86_64", "arm64": "aarch64"}
_MEETING_DIR = "/torch-ab-turns"


@dataclass(frozen=True)
class ContainerRuntime:
    api: Any
    info: dict[str, Any]

    def machine(self) -> Machine:
        info = self.info
        if (info["Name"], info["KernelVersion"]) == (socket.gethostname(), platform.release()):
            return host.this_machine()
        return Machine(
            id=content_key(info["ID"], info["Name"])[:12],
            system=f"Linux {info['KernelVersion']}",
            architecture=_PODMANS_WORDS.get(info["Architecture"], info["Architecture"]),
            cpus=tuple(range(info["NCPU"])),
            memory_bytes=info["MemTotal"],
            is_here=False,
        )

    def require_gpu(self) -> None:
        remedy = "Install the NVIDIA Container Toolkit and restart Docker, or use --backend local."
        has_runtime = "nvidia" in self.info.get("Runtimes", {}) or self.info.get("DiscoveredDevices")
        if self.machine().is_here:
            require_shareable_gpu()
            if not has_runtime and not shutil.which("nvidia-container-runtime-hook"):
                raise EngineError("Docker cannot pass the GPU on: the container toolkit is missing.", remedy)
        elif not has_runtime:
            remedy = "On its host, install the NVIDIA Container Toolkit and run `nvidia-ctk runtime configure`."
            raise EngineError("The Docker engine has no `nvidia` runtime, so it seems to have no GPU.", remedy)

    def cpus_used_by_other_hosts(self) -> set[int]:
        with engine.engine_errors("listing containers"):
            labels = [container["Labels"] for container in self.api.containers(filters={"label": CPUS_LABEL})]
        foreign = [label[CPUS_LABEL] for label in labels if not is_from_this_host(label.get(OWNER_LABEL, ""))]
        return {int(cpu) for cpus in foreign for cpu in cpus.split(",") if cpu.isdecimal()}

    def existing(self, target: str) -> Environment:
        if not engine.inspect_image(self.api, target):
            engine.pull(self.api, target)
        image = engine.inspect_image(self.api, target) or {}
        for repository, key in engine.names_of(image):
            if repository == REPOSITORY:
                hold(key)
        return Environment(image.get("Id", target))

    def meeting_place(self) -> contextlib.AbstractContextManager[str]:
        return shared_memory_volume(self.api)

    @contextlib.contextmanager
    def sandbox(
        self, environment: Environment, files: dict[str, bytes], cpus: Sequence[int], device: str, meeting: str = ""
    ) -> Iterator[Sandbox]:
        cpu_list = ",".join(map(str, cpus))
        settings: dict[str, Any] = {**OFFLINE, "cpuset_cpus": cpu_list, "shm_size": "2g"}
        settings["binds"] = [f"{meeting}:{_MEETING_DIR}"] if meeting else []
        if device == "cuda":
            visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0]
            which: dict[str, Any] = {"device_ids": [visible]} if visible else {"count": 1}
            settings["device_requests"] = [DeviceRequest(capabilities=[["gpu"]], **which)]
        container = Container(self.api, environment.reference, NOBODY, {CPUS_LABEL: cpu_list}, settings)
        with container.running():
            yield _DockerSandbox(container, files, _MEETING_DIR if meeting else "")


class _DockerSandbox:
    root, scratch, bytecode_dir = "/torch-ab", "/tmp/torch-ab", "/tmp/torch-ab/bytecode"

    def __init__(self, container: Container, files: dict[str, bytes], meeting_dir: str) -> None:
        self._container, self.meeting_dir = container, meeting_dir
        self._archive = tar_of({f"{self.root[1:]}/{name}": content for name, content in files.items()})
        container.copy_in("/", self._archive)

    def spawn(self, python_code: str, folder: str, env: dict[str, str]) -> Process:
        user = {"HOME": "/tmp", "USER": "nobody"}
        return self._container.execute([*PYTHON, "-c", python_code], folder, {**user, **env})

    def revive(self) -> bool:
        if self._container.is_alive():
            return False
        self._container.remove()
        self._container.start()
        self._container.copy_in("/", self._archive)
        return True
