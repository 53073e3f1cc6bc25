"""From a request to its pinned builds: resolved now, or read from the file of `runner pin`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner.builds import cuda
from runner.builds.options import Target
from runner.builds.resolve import BuildRequest, resolve
from runner.console import notice
from runner.environments.backends import Backends
from runner.environments.base import Backend
from runner.environments.choice import assumed_target, choose_backend
from runner.environments.patch.capabilities import for_this_machine
from runner.environments.patch.library import refusals
from runner.errors import EngineError, InputError
from runner.measure.processes.cpus import check_cpus
from runner.model.build import Build
from runner.store.choices import is_a_newer_build
from runner.store.pins import Pins, read_pins
from runner.text import without_credentials
from runner.workflows.preview import announce, describe_run
from runner.workflows.request import RunRequest
from runner.workflows.routes import compile_patches, settle_routes


def pinned_builds(request: RunRequest, backends: Backends, will_measure_here: bool = True) -> list[Build]:
    """With any C++ patches compiled, since only that shows whether their route holds."""
    backend = _backend_for(request, backends)
    if will_measure_here:
        check_machine(request, backend)

    def resolved(refused_files: dict[str, str]) -> list[Build]:
        builds = _resolved(request, backend.target, refused_files)
        if request.device == "cuda":
            cuda.check_builds(builds, backend.target.gpu() if will_measure_here else None)
        return _with_needed_capabilities(builds, request, backend) if will_measure_here else builds

    if not request.pins:
        return settle_routes(resolved, backend, may_ask=True)
    announce(builds := resolved({}), backend)
    return compile_patches(builds, backend)


def builds_without_a_backend(request: RunRequest) -> list[Build]:
    return _resolved(request, assumed_target(request.backend))


def write_pins(request: RunRequest) -> str:
    request.check()
    requires, builds = request.build_options.requires or (), tuple(builds_without_a_backend(request))
    cuda.check_builds(builds, None)
    pins = Pins(device=request.device, requires=requires, builds=builds)
    return (pins if any(map(is_a_newer_build, builds)) else pins.replace(format=2)).model_dump_json(indent=1)


def preview(request: RunRequest) -> str:
    """For --dry-run, which also works without an engine."""
    (request := request.or_the_changes_operators()).check()
    try:
        backend = _backend_for(request, Backends())
    except EngineError as error:
        notice(f"{error}\nThis preview assumes an engine with an empty cache.")
        return describe_run(request.experiment(builds_without_a_backend(request)), None)
    builds = _with_needed_capabilities(_resolved(request, backend.target), request, backend)
    return describe_run(request.experiment(builds), backend)


def check_machine(request: RunRequest, backend: Backend) -> None:
    """Before any download."""
    if request.device == "cuda":
        backend.runtime.require_gpu()
    threads = max((case.threads for case in request.cases), default=1) if request.jobs > 1 else 1
    check_cpus(request.cpus, backend.runtime.machine(), request.jobs, threads)


def is_trusted_on_the_host(request: RunRequest) -> bool:
    return all(build.is_trusted for build in _wanted(request))


def _with_needed_capabilities(builds: list[Build], request: RunRequest, backend: Backend) -> list[Build]:
    """Pins and shards must give the same builds on other machines, so they keep all."""
    if request.pins or request.shard or request.slurm:
        return builds
    return for_this_machine(builds, request.matrices, backend)


def _wanted(request: RunRequest) -> Sequence[BuildRequest | Build]:
    return _from_pins(request, request.pins) if request.pins else request.build_requests


def _backend_for(request: RunRequest, backends: Backends) -> Backend:
    return choose_backend(backends, request.backend, _wanted(request), request.python)


def _resolved(request: RunRequest, target: Target, refused_files: dict[str, str] | None = None) -> list[Build]:
    if request.pins:
        return [b.replace(backend=b.only_backend or target.backend) for b in _from_pins(request, request.pins)]
    options = replace(request.build_options, refused_files=refused_files or {}, earlier_refusals=refusals())
    return resolve(request.build_requests, request.catalog, options, target)


def _from_pins(request: RunRequest, path: Path) -> tuple[Build, ...]:
    pins, typed = read_pins(path), [spec for spec in (request.build, request.base, *request.heads) if spec]
    if typed and [without_credentials(spec.strip()) for spec in typed] != [build.spec for build in pins.builds]:
        raise InputError(f"{path} pins other builds than those given.", "With --pins, leave the specs out.")
    names, packages = (request.base_name, request.head_names), (request.extras, request.base_with, request.head_with)
    if any((*names, *packages, request.env, request.base_env, request.head_env, request.build_env, request.leave_out)):
        cause = "--pins already fixes each build's name, code, packages and environment."
        raise InputError(cause, "Give those options to `runner pin`.")
    if pins.device != request.device or (len(pins.builds) == 1) != (request.build_flags == ("--build",)):
        raise InputError(f"{path} was written for another --device or command.", "Run `runner pin` again.")
    if missing := [text for text in request.build_options.requires or () if text not in pins.requires]:
        raise InputError(f"The matrix needs {missing[0]}, which {path} lacks.", "Give `runner pin` the same --matrix.")
    # An earlier release trusted a wheel from a URL.
    return tuple(b.replace(is_trusted=b.is_trusted and not re.match("(wheel:)?https?://", b.spec)) for b in pins.builds)
