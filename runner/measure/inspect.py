"""`runner build`: makes a build, and starts it once to prove that it is what was asked for."""

from typing import Any

from runner.backends.choose import Backends
from runner.builds.model import Build
from runner.builds.provision import compiled_sources, compiled_wheel, provision
from runner.builds.summary import pins_of
from runner.errors import InputError
from runner.matrix.expand import Selection, expand
from runner.matrix.load import inline_matrix
from runner.measure.run import with_environments
from runner.measure.stage import Group, open_stage
from runner.scratch import cache_dir
from runner.store.manifest import Options


def build_and_inspect(build: Build, backends: Backends, push: str | None) -> dict[str, Any]:
    if push and build.recipe is None:
        raise InputError(f"{build.spec} is not made by the runner, so there is nothing to push.")
    registry = backends.docker.registry_named(push) if push else None
    backend = backends[build.backend]
    environment = provision(build, backend)
    # On the CPU even for a CUDA build: the machine that compiles often has no GPU.
    cases = expand([inline_matrix("", "pass")], Selection())
    with open_stage([build], [environment], cases, Options(), backends, cache_dir("logs")) as stage:
        stage.start_workers(Group.of(cases[0]), [0], {})[0].close()
        identity = stage.records[0, 1].identity
    pins = {
        **pins_of(build),
        "torch": build.torch or identity.torch_version,
        "git_version": identity.git_version,
        "python": identity.python,
        "backend": build.backend,
        "environment": environment.reference,
        "key": environment.key or None,
        "from_cache": with_environments([build], [environment])[0].from_cache,
    }
    if registry and build.recipe:
        for key, source in compiled_sources(build.recipe, backend).items():
            log = cache_dir("logs") / f"{key}.log"
            registry.push_wheel(compiled_wheel(source, build.recipe, build.name, backend, log), key)
        pins["pushed"] = registry.push_image(environment.reference, environment.key)
    return pins
