"""Which backend a run uses."""

import platform
from collections.abc import Sequence

from runner.builds.options import Target
from runner.builds.resolve import BuildRequest
from runner.console import notice
from runner.environments.backends import CONTAINERS, HOST, Backends
from runner.environments.base import Backend, Runtime
from runner.errors import EngineError, InputError
from runner.model.build import Build
from runner.services.gpu import local_gpu

UNREVIEWED = "A commit or a download is unreviewed code, so it is not run on the host unasked."


def choose_backend(
    backends: Backends, wanted: str, builds: Sequence[BuildRequest | Build], python: str = ""
) -> Backend:
    bound = {build.only_backend: build.spec for build in reversed(builds) if build.only_backend}
    on_the_host = bound.pop(HOST, None)
    for name, spec in bound.items():
        if wanted not in ("auto", name):
            raise InputError(f"{spec} needs a container.", f"Use --backend {name}.")
    if wanted == HOST or all(build.only_backend == HOST for build in builds):
        return backends[HOST]
    try:
        backend = backends[next(iter(bound), CONTAINERS) if wanted == "auto" else wanted]
        makes_any = not all(build.only_backend for build in builds)
        if wanted == "auto" and makes_any and (reason := backend.builder.obstacle(python)):
            raise EngineError(reason, "Run `make base-image`, or set TORCH_AB_BASE_IMAGE.")
    except EngineError as error:
        if wanted != "auto" or bound:
            raise
        if not all(build.is_trusted for build in builds):
            cause = f"{error.cause} {UNREVIEWED}"
            remedy = error.remedy.replace(", or use --backend local", "")
            raise EngineError(cause, f"{remedy} If you trust the code, use --backend local.") from None
        notice(f"{error.cause} Using virtual environments on the host.")
        return backends[HOST]
    if on_the_host and not backend.runtime.machine().is_here:
        cause = f"{on_the_host} runs on this machine and the Docker engine on another."
        raise InputError(cause, "A comparison needs one machine: use --backend local.")
    return backend


def timing_runtime(backends: Backends, builds: Sequence[Build]) -> Runtime:
    """The one that knows the machine on which these builds are timed."""
    return backends[next((build.backend for build in builds if build.backend != HOST), HOST)].runtime


def assumed_target(wanted: str) -> Target:
    """For a dry run, which asks no engine."""
    architecture = platform.machine().replace("arm64", "aarch64")
    return Backends()[HOST].target if wanted == HOST else Target(CONTAINERS, architecture, lambda _: "", local_gpu)
