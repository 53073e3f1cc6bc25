"""A recipe as the folder of steps that `docker/install.py` carries out, in an image or on the host."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.builds import wheels
from runner.builds.libraries.needs import needs_of, project_of_wheel
from runner.builds.lock import overrides
from runner.model.build import Recipe
from runner.scratch import link_or_copy
from runner.settings import asset_dir

# Each is a layer of the image. The first holds what many torches have in common.
STEPS = ("shared", "packages")
# A requirement, or a wheel on this machine.
Installable = str | Path | None


def write_steps(
    folder: Path, recipe: Recipe, torch: Installable, vision: Installable, libraries: Sequence[Path], architecture: str
) -> None:
    """`libraries` has the wheel of each of the recipe's. `torch` is None also where it is installed already."""
    for step in ("tools", *STEPS):
        (folder / step).mkdir()
    shutil.copy(asset_dir("docker") / "install.py", folder / "tools")
    shutil.copy(asset_dir("docker") / "Dockerfile", folder)
    simd = [package for package in recipe.packages if package.lower().startswith("pillow-simd")]
    plain = [package for package in dict.fromkeys((*recipe.packages, *recipe.locked)) if package not in simd]
    # A builder's requirements are named by a stranger's commit, and a source package runs code.
    installs: list[dict[str, Any]] = [{"packages": plain, "wheels_only": recipe.torch is None}] if plain else []
    projects = [project_of_wheel(wheels.metadata(wheel)) for wheel in libraries]
    if libraries or recipe.builds_libraries:
        (folder / "packages/overrides.txt").write_text(overrides(project.name for project in projects))
        installs[0] |= {"env": {"UV_OVERRIDE": "overrides.txt"}, "wheels_only": recipe.builds_libraries}
    for library, project in zip(recipe.libraries, projects, strict=True):
        # Only its wheel tells all that it needs. What is installed by now stays wherever it fits.
        if needs := needs_of(project, library.extras):
            installs.append({**installs[0], "packages": [*needs, *recipe.held], "wheels_only": library.kind == "git"})
    if vision:
        installs.append({"packages": [_staged(vision, folder / "packages")], "dependencies": False})
    if simd:
        flags = {"CFLAGS": "-mavx2 -O3"} if architecture == "x86_64" else {}
        installs.append({"packages": simd, "replaces": "pillow", "env": flags})
    # Last, so that nothing replaces them, and past uv's cache, which knows nothing of an edit.
    for wheel, project in zip(libraries, projects, strict=True):
        staged = _staged(wheel, folder / "packages")
        installs.append({"packages": [staged], "dependencies": False, "replaces": project.name})
    if torch:
        installs.insert(0, {"packages": [_staged(torch, folder / "packages")]})
    # Every commit is another torch, but all of them and their builders have one compiler.
    shared = {"python": recipe.python, "toolchain": recipe.toolchain}
    packages = {"installs": installs, "toolchain": recipe.toolchain and not recipe.bare().toolchain}
    for step, content in {"shared": shared, "packages": packages}.items():
        (folder / step / "step.json").write_text(json.dumps(content, sort_keys=True))


def _staged(package: str | Path, folder: Path) -> str:
    if isinstance(package, str):
        return package
    link_or_copy(package, folder / package.name)
    return f"./{package.name}"
