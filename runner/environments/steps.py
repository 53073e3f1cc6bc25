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
_Request = dict[str, Any]


def write_steps(
    folder: Path, recipe: Recipe, torch: Installable, vision: Installable, libraries: Sequence[Path], architecture: str
) -> None:
    """`libraries` has the wheel of each of the recipe's. `torch` is None also where it is installed already."""
    for step in ("tools", *STEPS):
        (folder / step).mkdir()
    shutil.copy(asset_dir("docker") / "install.py", folder / "tools")
    shutil.copy(asset_dir("docker") / "Dockerfile", folder)
    installs = _from_the_index(folder / "packages", recipe, torch, libraries)
    # Each is a wheel that a stranger may have built. It comes last, so that nothing replaces it.
    unreviewed: list[_Request] = []
    if torch and recipe.has_unpublished_torch:
        unreviewed.append({"packages": [_staged(torch, folder / "packages")]})
    elif torch:
        installs.insert(0, {"packages": [_staged(torch, folder / "packages")]})
    if vision:
        request = {"packages": [_staged(vision, folder / "packages")], "dependencies": False}
        (unreviewed if isinstance(vision, Path) and recipe.is_unreviewed else installs).append(request)
    if simd := list(filter(_is_pillow_simd, recipe.packages)):
        flags = {"CFLAGS": "-mavx2 -O3"} if architecture == "x86_64" else {}
        installs.append({"packages": simd, "replaces": "pillow", "env": flags})
    for wheel in libraries:  # past uv's cache, which knows nothing of an edit
        name = project_of_wheel(wheels.metadata(wheel)).name
        unreviewed.append({"packages": [_staged(wheel, folder / "packages")], "replaces": name})
    # Every commit is another torch, but all of them and their builders have one compiler.
    shared = {"python": recipe.python, "toolchain": recipe.toolchain, "gcc": recipe.gcc}
    adds_a_compiler = recipe.toolchain and not recipe.bare().toolchain
    packages = {"installs": installs, "unreviewed": unreviewed, "toolchain": adds_a_compiler}
    for step, content in {"shared": shared, "packages": packages}.items():
        (folder / step / "step.json").write_text(json.dumps(content, sort_keys=True))


def _from_the_index(folder: Path, recipe: Recipe, torch: Installable, libraries: Sequence[Path]) -> list[_Request]:
    """A source package runs code to be built. So what a stranger has named must come as a wheel."""
    chosen = [package for package in recipe.packages if not _is_pillow_simd(package)]
    if not recipe.is_unreviewed:
        return [{"packages": plain}] if (plain := [*dict.fromkeys((*chosen, *recipe.locked))]) else []
    projects = [project_of_wheel(wheels.metadata(wheel)) for wheel in libraries]
    (folder / "overrides.txt").write_text(overrides(project.name for project in projects))
    is_a_builder = recipe.builds_libraries or recipe.torch is None
    requests = [([*recipe.locked], True), (chosen, is_a_builder)]
    # Only its wheel tells all that it needs. What is installed by now stays wherever it fits.
    if isinstance(torch, Path) and recipe.has_unpublished_torch:
        requests.append((list(map(str, wheels.requirements(wheels.metadata(torch)))), True))
    for library, project in zip(recipe.libraries, projects, strict=True):
        if needs := needs_of(project, library.extras):
            requests.append(([*needs, *recipe.held], library.is_url))
    env = {"UV_OVERRIDE": "overrides.txt"}
    return [{"packages": packages, "wheels_only": strict, "env": env} for packages, strict in requests if packages]


def _is_pillow_simd(package: str) -> bool:
    return package.lower().startswith("pillow-simd")


def _staged(package: str | Path, folder: Path) -> str:
    if isinstance(package, str):
        return package
    link_or_copy(package, folder / package.name)
    return f"./{package.name}"
