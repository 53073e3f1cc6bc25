"""Which backend a run uses."""

import platform
from collections.abc import Sequence
from typing import TYPE_CHECKING

from runner.backends.base import Backend
from runner.backends.local import LocalBackend
from runner.builds.model import BackendName, Build
from runner.builds.resolve import Side, Target
from runner.console import notice
from runner.errors import EngineError, InputError

if TYPE_CHECKING:
    from runner.backends.docker_backend import DockerBackend


class Backends:
    """Each is made when it is first needed, so a run on the host never imports the Docker SDK."""

    def __init__(self) -> None:
        self._docker: DockerBackend | None = None
        self._local = LocalBackend()

    @property
    def docker(self) -> "DockerBackend":
        if self._docker is None:
            try:
                from runner.backends.docker_backend import DockerBackend
            except ImportError:
                raise EngineError("The Docker SDK is not installed.", "Run `pip install docker`.") from None
            self._docker = DockerBackend()
        return self._docker

    def __getitem__(self, name: BackendName) -> Backend:
        return self.docker if name == "docker" else self._local

    def timing_on(self, builds: Sequence[Build]) -> Backend:
        """The backend that knows the machine on which these builds are timed."""
        return self["docker" if any(build.backend == "docker" for build in builds) else "local"]

    def choose(self, wanted: str, sides: Sequence[Side], python: str = "") -> Backend:
        specs = [side.spec for side in sides]
        image = next((spec.text for spec in specs if spec.kind == "image"), "")
        on_the_host = [spec.text for spec in specs if spec.kind == "python"]
        if wanted == "local" and image:
            raise InputError(f"{image} needs a container.", "Use --backend docker.")
        if wanted == "local" or len(on_the_host) == len(specs):
            return self._local
        try:
            needs_parent = any(spec.kind not in ("image", "python") for spec in specs)
            docker = self.docker
            if needs_parent and wanted == "auto" and (reason := docker.why_no_parent(python)):
                raise EngineError(reason, "Run `make base-image`, or set TORCH_AB_BASE_IMAGE.")
        except EngineError as error:
            if wanted == "docker" or image:
                raise
            if _runs_a_commit(sides):
                raise EngineError(
                    f"{error.cause} A commit is unreviewed code, so it is not run on the host unasked.",
                    f"{error.remedy} If you trust the code, use --backend local.".replace(
                        ", or use --backend local", ""
                    ),
                ) from None
            notice(f"{error.cause} Using virtual environments on the host.")
            return self._local
        if on_the_host and not docker.machine().is_here:
            raise InputError(
                f"{on_the_host[0]} runs on this machine and the Docker engine on another.",
                "A comparison needs one machine: use --backend local.",
            )
        return docker


def _runs_a_commit(sides: Sequence[Side]) -> bool:
    return any(side.spec.is_commit or any("@" in extra for extra in side.extras) for side in sides)


def target_of(backend: Backend) -> Target:
    architecture = backend.machine().architecture if backend.name == "docker" else None
    return Target(backend.name, architecture, backend.system_of)


def assumed_target(wanted: str) -> Target:
    """For a dry run, which asks no engine."""
    if wanted == "local":
        return target_of(LocalBackend())
    return Target("docker", platform.machine().replace("arm64", "aarch64"), lambda recipe: "")
