"""From a pinned build to an environment that workers can start in. What exists is not made again."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from runner.builds import ci, wheels
from runner.builds.libraries.building import build_kind, build_variables, library_builder, library_key, write_archive
from runner.builds.libraries.needs import check_wheel
from runner.builds.libraries.pin import stored_file
from runner.builds.patch.changes import restore
from runner.builds.source import builder_recipe, compiled_key, parallel_compiles
from runner.console import notice
from runner.environments import lineage
from runner.environments.backends import Backends
from runner.environments.base import Backend, Caches, Compile, Environment
from runner.environments.compiling import compiler_caches, pack_tree
from runner.environments.log import build_log
from runner.environments.patch.library import PatchLibrary, tool_version
from runner.environments.patch.step import write_step
from runner.environments.steps import Installable, write_steps
from runner.errors import BuildError, listing
from runner.leases import hold
from runner.model.build import Build, CiWheel, Library, Package, Recipe, Source, WheelFile
from runner.model.experiment import role_names
from runner.model.frozen import content_key
from runner.scratch import cache_dir, exclusive, scratch_dir
from runner.services.repository import Repository
from runner.settings import asset_dir


def provision_all(builds: Sequence[Build], backends: Backends, logs: Path) -> list[Environment]:
    named = zip(builds, role_names(len(builds)), strict=True)
    return [provision(build, backends[build.backend], logs / f"{role}-build.log") for build, role in named]


def provision(build: Build, backend: Backend, log_path: Path | None = None) -> Environment:
    if build.recipe is None:
        return backend.runtime.existing(build.target)
    hold(key := environment_key(build.recipe, backend))
    if not backend.cache.has(key):
        restore_change(build)
    if log_path is None:
        hold("logs")
    return _environment(build.recipe, build.name, backend, log_path or cache_dir("logs") / f"{key}.log")


def as_made(build: Build, environment: Environment) -> Build:
    if build.recipe is None:
        return build.replace(target=environment.reference)  # an image's name can move on; its id cannot
    # A recompiled build was made, and marked, while its route was being settled.
    return build if build.recompiled else build.replace(from_cache=not environment.is_new)


def restore_change(build: Build) -> None:
    if build.change and build.recipe:
        for part in build.recipe.from_repositories.values():
            if part is not build.recipe.torchvision:
                restore(Repository(part.repository), build.change)


def environment_key(recipe: Recipe, backend: Backend) -> str:
    installers = [(asset_dir("docker") / name).read_text("utf-8") for name in ("Dockerfile", "install.py", "layer.py")]
    if recipe.is_patched:
        installers += [(asset_dir("docker") / "overlay.py").read_text("utf-8"), tool_version()]
    return content_key(recipe.without_locations(), backend.builder.system_of(recipe), installers)


def compiled_sources(recipe: Recipe, backend: Backend) -> dict[str, Source]:
    """By their keys in the wheel cache."""
    sources = [package for package in (recipe.torch, recipe.torchvision) if isinstance(package, Source)]
    return {compiled_key(recipe, source, backend.builder.system_of(recipe)): source for source in sources}


def missing_keys(recipe: Recipe | None, backend: Backend) -> list[str]:
    """The entries that making this would add to the cache."""
    if recipe is None or backend.cache.has(key := environment_key(recipe, backend)):
        return []
    if recipe.is_patched:
        return [key, *missing_keys(recipe.unpatched(), backend)]
    downloads = [own.key for own in (recipe.torch, recipe.torchvision) if isinstance(own, WheelFile | CiWheel)]
    system = backend.builder.system_of(recipe)
    built = [*compiled_sources(recipe, backend), *(library_key(recipe, own, system) for own in _sources(recipe))]
    builders = [environment_key(library_builder(recipe, own), backend) for own in _sources(recipe)]
    made = [key for key in builders if not backend.cache.has(key)]
    made += missing_keys(recipe.bare(), backend) if recipe.is_an_addition else []
    return list(dict.fromkeys([key, *made, *(key for key in (*downloads, *built) if not wheels.cached_wheel(key))]))


def _sources(recipe: Recipe) -> list[Library]:
    return [library for library in recipe.libraries if not library.wheel]


def _environment(recipe: Recipe, name: str, backend: Backend, log_path: Path) -> Environment:
    hold(key := environment_key(recipe, backend))
    with exclusive(key, f"the build of {name}"):
        is_new = not (backend.cache.has(key) or ((shared := backend.shared) and shared.pull_build(key)))
        if is_new:
            (_patch if recipe.is_patched else _install)(key, recipe, name, backend, log_path)
        if recipe.is_an_addition and backend.cache.has(bare_key := environment_key(recipe.bare(), backend)):
            lineage.note_use(backend.cache.use(bare_key).key, key)
        return replace(backend.cache.use(key), is_new=is_new)


def _install(key: str, recipe: Recipe, name: str, backend: Backend, log_path: Path) -> None:
    backend.builder.prepare_parent(recipe)
    below = name if recipe.bare().torch else f"the system under {name}"
    bare = _environment(recipe.bare(), below, backend, log_path) if recipe.is_an_addition else None
    packages = None if bare and not recipe.has_unpublished_torch else recipe.torch, recipe.torchvision
    torch, vision = (_installable(package, recipe, name, backend, log_path) for package in packages)
    libraries = [_library_wheel(library, recipe, name, backend, log_path) for library in recipe.libraries]
    for library, wheel in zip(recipe.libraries, libraries, strict=True):
        check_wheel(library, wheels.metadata(wheel), recipe)
    is_quick = bare and recipe.torch and not torch
    title, kind = (
        (f"Adding {_additions(recipe)} to {name}", "extend") if is_quick else (f"Installing {name}", "install")
    )
    with scratch_dir() as steps, build_log(log_path, title, kind, backend.name) as log:
        write_steps(steps, recipe, torch, vision, libraries, backend.runtime.machine().architecture)
        if bare:
            backend.builder.extend(key, bare, recipe, _summary(recipe), steps, log)
        else:
            backend.builder.install(key, recipe, _summary(recipe), steps, log)


def _additions(recipe: Recipe) -> str:
    """The less usual ones first, since those say why a build that was cached would not do."""
    names = sorted((Requirement(text).name for text in recipe.packages), key=("numpy", "pillow", "setuptools").count)
    special = ["a compiler"] * (recipe.toolchain and not recipe.bare().toolchain)
    special += ["torchvision"] * bool(recipe.torchvision) + [library.name for library in recipe.libraries]
    return listing([*special, *names], 6)


def _patch(key: str, recipe: Recipe, name: str, backend: Backend, log_path: Path) -> None:
    wheel = _environment(recipe.unpatched(), f"the wheel under {name}", backend, log_path)
    builder, library = wheel, PatchLibrary(recipe, backend, log_path) if recipe.recompiled else None
    if recipe.recompiled and recipe.recompiled.with_system_compiler:
        backend.builder.prepare_parent(with_compiler := recipe.unpatched().replace(toolchain=True))
        if backend.is_isolated:  # on the host, every environment has the host's
            builder = _environment(with_compiler, "the wheel with a compiler", backend, log_path)
    with scratch_dir() as step:
        write_step(step, recipe.overlay, library, builder)
        with build_log(log_path, f"Patching the wheel for {name}", "overlay", backend.name) as log:
            backend.builder.derive(key, wheel, _summary(recipe), step, log)


def _installable(package: Package | None, recipe: Recipe, name: str, backend: Backend, log_path: Path) -> Installable:
    if isinstance(package, WheelFile):
        return wheels.fetch(package)
    if isinstance(package, CiWheel):
        return ci.fetch(package)
    if isinstance(package, Source):
        return compiled_wheel(package, recipe, name, backend, log_path)
    return package


def compiled_wheel(source: Source, recipe: Recipe, name: str, backend: Backend, log_path: Path) -> Path:
    hold(key := compiled_key(recipe, source, backend.builder.system_of(recipe)))
    what = f"{source.project} at {source.commit[:10]}"
    with exclusive(key, f"the compile of {what}"), scratch_dir() as scratch:
        if wheel := wheels.cached_wheel(key):
            notice(f"The compiled {what} is in the cache.")
            return wheel
        output = scratch / "output"
        output.mkdir()
        if not ((shared := backend.shared) and shared.pull_wheel(key, output)):
            builder, repository = builder_recipe(recipe, source), Repository(source.repository)
            with repository.checked_out(source.commit) as tree:
                pack_tree(tree, source.commit, scratch / "source.tar")
            caches = compiler_caches(source, builder, repository)
            job = _job(builder, name, backend, log_path, scratch, source.flags, caches)
            with build_log(log_path, f"Compiling {what}", source.project, backend.name, flags=source.flags) as log:
                if backend.builder.compile(job, log):
                    raise log.failure(f"Compiling {what}")
        made = list(output.glob(f"{source.project}-*.whl"))
        if len(made) != 1:
            raise BuildError(f"Compiling {what} gave no {source.project} wheel.", f"The log: {log_path}")
        return wheels.keep(made[0], key)


def _library_wheel(library: Library, recipe: Recipe, name: str, backend: Backend, log_path: Path) -> Path:
    if library.wheel:
        return stored_file(library)
    hold(key := library_key(recipe, library, backend.builder.system_of(recipe)))
    title, kind = f"Building {library.label}", build_kind(library)
    with exclusive(key, f"the wheel of {library.label}"), scratch_dir() as scratch:
        if wheel := wheels.cached_wheel(key):
            return wheel
        write_archive(library, scratch / "source.tar")
        (output := scratch / "output").mkdir()
        builder = library_builder(recipe, library)
        caches = Caches(own=content_key(library.place, library.ref, builder.without_locations()))
        job = _job(builder, name, backend, log_path, scratch, build_variables(library), caches)
        with build_log(log_path, title, kind, backend.name, flags=library.flags) as log:
            if backend.builder.compile(job, log):
                raise log.failure(title)
        if len(made := list(output.glob("*.whl"))) != 1:
            raise BuildError(f"{title} gave {len(made)} wheels, not one.", f"The log: {log_path}")
        return wheels.keep(made[0], key)


def _job(
    builder: Recipe, name: str, backend: Backend, log_path: Path, folder: Path, flags: dict[str, str], caches: Caches
) -> Compile:
    jobs = parallel_compiles(backend.runtime.machine(), "cuda" if builder.cuda_toolkit else "cpu")
    environment, reviewed = (
        _environment(own, f"the builder for {name}", backend, log_path) for own in (builder, builder.bare())
    )
    variables = {"MAX_JOBS": str(jobs), **({"WANTED_GCC": str(builder.gcc)} if builder.gcc else {}), **flags}
    return Compile(environment, reviewed, folder / "source.tar", variables, folder / "output", caches)


def _summary(recipe: Recipe) -> str:
    """For `runner cache`."""

    def short(package: Package) -> str:
        if isinstance(package, CiWheel):
            return f"torch@{package.commit[:10]} from CI"
        if isinstance(package, Source):
            return f"{package.project}@{package.commit[:10]}"
        return package if isinstance(package, str) else "==".join(package.filename.split("-")[:2])

    parts = [
        short(package)
        for package in (recipe.torch or ("builder" if recipe.packages else "system"), recipe.torchvision)
        if package
    ]
    parts += [library.label for library in recipe.libraries] + ["builder"] * recipe.builds_libraries
    parts += ["without packages"] * (not recipe.is_an_addition and not recipe.is_patched)
    if recipe.overlay:
        parts.append(f"overlay {recipe.overlay.commit[:10]}")
    if recipe.recompiled:
        parts.append(f"recompiled {recipe.recompiled.commit[:10]}")
    return ", ".join([*parts, f"Python {recipe.python}", *(["compiler"] if recipe.toolchain else [])])
