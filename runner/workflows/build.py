"""`runner build`: makes a build, and starts it once to see that it is what was asked for."""

from typing import Any

from runner.environments.backends import CONTAINERS, HOST, Backends
from runner.environments.provision import as_made, compiled_sources, compiled_wheel, provision
from runner.errors import InputError
from runner.leases import hold
from runner.measure.processes.launcher import Group, close_all, open_launcher
from runner.model.build import Build, WheelFile
from runner.scratch import cache_dir
from runner.workflows.pinning import builds_without_a_backend, pinned_builds
from runner.workflows.request import RunRequest


def build_ahead(request: RunRequest, dry_run: bool, push: str | None) -> dict[str, Any]:
    if push and (dry_run or request.backend == HOST):
        raise InputError("--push needs an image, so it cannot go with --dry-run or --backend local.")
    if dry_run:
        return _pins_of(builds_without_a_backend(request)[0])
    if push and request.build_requests[0].only_backend:
        raise InputError(f"{request.build} is not made by the runner, so there is nothing to push.")
    request, backends = request.replace(backend=CONTAINERS) if push else request, Backends()
    (build,) = pinned_builds(request, backends, will_measure_here=False)
    backend = backends[build.backend]
    shared, environment = backend.registry(push) if push and backend.registry else None, provision(build, backend)
    hold("logs")
    # On the CPU even for a CUDA build: the machine that compiles often has no GPU.
    experiment = RunRequest(sources={"stmt": "pass"}).experiment([build])
    with open_launcher(experiment, [environment], backends, cache_dir("logs")) as launcher:
        close_all(launcher.start_parents(Group.of(experiment.cases[0]), [0]))
    facts = launcher.records[0, 1].facts
    pins = _pins_of(build) | {
        "torch": build.torch or facts.torch_version,
        "git_version": facts.git_version,
        "python": facts.python,
        "backend": build.backend,
        "environment": environment.reference,
        "key": environment.key or None,
        "from_cache": as_made(build, environment).from_cache,
    }
    if shared and build.recipe:
        for key, source in compiled_sources(build.recipe, backend).items():
            log = cache_dir("logs") / f"{key}.log"
            shared.push_wheel(compiled_wheel(source, build.recipe, build.name, backend, log), key)
        pins["pushed"] = shared.push_build(environment.key)
    return pins


def _pins_of(build: Build) -> dict[str, Any]:
    recipe, own = build.recipe, ("spec", "pinned_spec", "route", "torch", "torchvision", "commit", "git_version")
    return {name: getattr(build, name) for name in own} | {
        "python": recipe.python if recipe else None,
        "wheel": recipe.torch.filename if recipe and isinstance(recipe.torch, WheelFile) else None,
        "overlay": sorted(build.overlay.files) if build.overlay else [],
        "recompiled": list(build.recompiled.files) if build.recompiled else [],
        "left_out": sorted(build.left_out),
        "reason": build.reason,
        "packages": list(recipe.packages) if recipe else [],
        "locked": list(recipe.locked) if recipe else [],
        "libraries": [library.label for library in build.libraries],
    }
