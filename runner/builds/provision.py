"""From a pinned build to an environment that workers can start in. What exists is not made again."""

import io
import tarfile
from pathlib import Path

from runner.backends.base import Backend, Environment
from runner.builds import wheels
from runner.builds.context import Installable, write_context
from runner.builds.log import build_log
from runner.builds.model import Build, Overlay, Package, Recipe, Source, WheelFile
from runner.builds.patch.changes import restore
from runner.builds.repository import Repository
from runner.builds.source import builder_recipe, compiled_key, parallel_compiles
from runner.console import notice
from runner.environments.patch.library import PatchLibrary, tool_version
from runner.environments.patch.step import write_step
from runner.errors import BuildError
from runner.frozen import content_key
from runner.model.patch import Recompiled
from runner.scratch import cache_dir, exclusive, scratch_dir
from runner.settings import asset_dir


def provision(build: Build, backend: Backend, log_path: Path | None = None) -> Environment:
    if build.recipe is None:
        return backend.existing(build.target)
    log_path = log_path or cache_dir("logs") / f"{environment_key(build.recipe, backend)}.log"
    if not backend.has(environment_key(build.recipe, backend)):
        restore_change(build)
    return _environment(build.recipe, build.name, backend, log_path)


def restore_change(build: Build) -> None:
    if build.change and build.recipe:
        for part in (build.recipe.torch, build.recipe.overlay, build.recipe.recompiled):
            if isinstance(part, Source | Overlay | Recompiled):
                restore(Repository(part.repository), build.change)


def environment_key(recipe: Recipe, backend: Backend) -> str:
    installers = [(asset_dir("docker") / name).read_text() for name in ("Dockerfile", "install.py")]
    if recipe.is_patched:
        installers += [(asset_dir("docker") / "overlay.py").read_text(), tool_version()]
    return content_key(recipe.without_locations(), backend.system_of(recipe), installers)


def compiled_sources(recipe: Recipe, backend: Backend) -> dict[str, Source]:
    """By their keys in the wheel cache."""
    sources = [package for package in (recipe.torch, recipe.torchvision) if isinstance(package, Source)]
    return {compiled_key(recipe, source, backend.system_of(recipe)): source for source in sources}


def missing_keys(build: Build, backend: Backend) -> list[str]:
    """The entries that making this build would add to the cache."""
    recipe = build.recipe
    if recipe is None or backend.find(key := environment_key(recipe, backend)):
        return []
    if recipe.is_patched:
        return [key, *missing_keys(build.model_copy(update={"recipe": recipe.unpatched()}), backend)]
    downloads = [package.key for package in (recipe.torch, recipe.torchvision) if isinstance(package, WheelFile)]
    return [key, *(key for key in (*downloads, *compiled_sources(recipe, backend)) if not wheels.cached_wheel(key))]


def _environment(recipe: Recipe, name: str, backend: Backend, log_path: Path) -> Environment:
    key = environment_key(recipe, backend)
    with exclusive(key, f"the build of {name}"):
        if found := backend.find(key):
            return found
        if recipe.is_patched:
            return _patched(key, recipe, name, backend, log_path)
        torch, vision = (_installable(p, recipe, name, backend, log_path) for p in (recipe.torch, recipe.torchvision))
        backend.prepare_parent(recipe)
        with scratch_dir() as context, build_log(log_path, f"Installing {name}", "install", backend.name) as log:
            write_context(context, recipe, torch, vision, backend.machine().architecture)
            return backend.install(key, recipe, _summary(recipe), context, log)


def _patched(key: str, recipe: Recipe, name: str, backend: Backend, log_path: Path) -> Environment:
    wheel = _environment(recipe.unpatched(), f"the wheel under {name}", backend, log_path)
    builder, library = wheel, PatchLibrary(recipe, backend, log_path) if recipe.recompiled else None
    if recipe.recompiled and recipe.recompiled.with_system_compiler:
        with_compiler = recipe.unpatched().model_copy(update={"toolchain": True})
        backend.prepare_parent(with_compiler)
        if backend.name == "docker":  # on the host, every environment has the host's
            builder = _environment(with_compiler, "the wheel with a compiler", backend, log_path)
    with scratch_dir() as step:
        write_step(step, recipe.overlay, library, builder)
        with build_log(log_path, f"Patching the wheel for {name}", "overlay", backend.name) as log:
            return backend.derive(key, wheel, _summary(recipe), step, log)


def _installable(package: Package | None, recipe: Recipe, name: str, backend: Backend, log_path: Path) -> Installable:
    if isinstance(package, WheelFile):
        return wheels.fetch(package)
    if isinstance(package, Source):
        return compiled_wheel(package, recipe, name, backend, log_path)
    return package


def compiled_wheel(source: Source, recipe: Recipe, name: str, backend: Backend, log_path: Path) -> Path:
    key = compiled_key(recipe, source, backend.system_of(recipe))
    what = f"{source.project} at {source.commit[:10]}"
    with exclusive(key, f"the compile of {what}"), scratch_dir() as scratch:
        if wheel := wheels.cached_wheel(key):
            notice(f"The compiled {what} is in the cache.")
            return wheel
        output = scratch / "output"
        output.mkdir()
        if not backend.fetch_shared_wheel(key, output):
            builder = _environment(builder_recipe(recipe, source), f"the builder for {name}", backend, log_path)
            archive = scratch / "source.tar"
            with Repository(source.repository).checked_out(source.commit) as tree:
                _pack(tree, source.commit, archive)
            flags = {"MAX_JOBS": str(_jobs(backend, recipe)), **source.flags}
            with build_log(log_path, f"Compiling {what}", source.project, backend.name) as log:
                if backend.compile(builder, archive, flags, output, log):
                    raise log.failure(f"Compiling {what}")
        made = list(output.glob(f"{source.project}-*.whl"))
        if len(made) != 1:
            raise BuildError(f"Compiling {what} gave no {source.project} wheel.", f"The log: {log_path}")
        return wheels.keep(made[0], key)


def _jobs(backend: Backend, recipe: Recipe) -> int:
    machine = backend.machine()
    return parallel_compiles(len(machine.cpus), machine.memory_bytes, "cuda" if recipe.cuda_toolkit else "cpu")


def _pack(tree: Path, commit: str, archive: Path) -> None:
    """The history stays behind. A bare HEAD is enough for the build to stamp its commit."""

    def without_git(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        member.uid = member.gid = 0
        return None if Path(member.name).name == ".git" else member

    with tarfile.open(archive, "w") as tar:
        tar.add(tree, "source", filter=without_git)
        for name, content in (("HEAD", f"{commit}\n".encode()), ("objects/.keep", b""), ("refs/.keep", b"")):
            member = tarfile.TarInfo(f"source/.git/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def _summary(recipe: Recipe) -> str:
    """For `runner cache`."""

    def short(package: Package) -> str:
        if isinstance(package, Source):
            return f"{package.project}@{package.commit[:10]}"
        return package if isinstance(package, str) else "==".join(package.filename.split("-")[:2])

    parts = [short(package) for package in (recipe.torch or "builder", recipe.torchvision) if package]
    if recipe.overlay:
        parts.append(f"overlay {recipe.overlay.commit[:10]}")
    if recipe.recompiled:
        parts.append(f"recompiled {recipe.recompiled.commit[:10]}")
    return ", ".join([*parts, f"Python {recipe.python}", *(["compiler"] if recipe.toolchain else [])])
