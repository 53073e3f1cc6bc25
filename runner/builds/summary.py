"""A build in words, and its pins as `runner build` prints them."""

from typing import Any

from runner.builds.model import Build, WheelFile
from runner.text import count

WHEEL_AGAINST_SOURCE = (
    "A wheel is compared with a source build, so the compiler and its flags differ along with the code. "
    "Use --base merge-base to build both the same way."
)


def pairs_a_wheel_with_source(base: Build, head: Build) -> bool:
    routes = {base.route, head.route}
    return "source" in routes and bool(routes & {"release", "nightly", "overlay", "patch", "wheel"})


def route_in_words(build: Build) -> str:
    if build.route in ("overlay", "patch"):
        return _patch_in_words(build)
    return {
        "release": "a release wheel",
        "nightly": "a nightly wheel",
        "wheel": "a given wheel",
        "source": "compiled from source",
        "image": "a given image",
        "python": "an existing interpreter",
    }[build.route]


def _patch_in_words(build: Build) -> str:
    overlay, recompiled = (build.recipe.overlay, build.recipe.recompiled) if build.recipe else (None, None)
    parts = []
    if recompiled:
        unchanged = " unchanged" if recompiled.commit == recompiled.wheel_commit else ""
        parts.append(f"{count(len(recompiled.files), 'C++ file')} recompiled{unchanged}")
    if overlay and overlay.removed:
        parts.append(f"{count(len(overlay.removed), 'Python file')} removed")
    if not parts or (overlay and overlay.files):
        parts.append(f"{count(len(overlay.files) if overlay else 0, 'Python file')} laid over it")
    return f"the wheel of {build.torch} with {' and '.join(parts)}"


def pins_of(build: Build) -> dict[str, Any]:
    recipe = build.recipe
    return {
        "spec": build.spec,
        "pinned_spec": build.pinned_spec,
        "route": build.route,
        "torch": build.torch,
        "torchvision": build.torchvision,
        "commit": build.commit,
        "git_version": build.git_version,
        "python": recipe.python if recipe else None,
        "wheel": recipe.torch.filename if recipe and isinstance(recipe.torch, WheelFile) else None,
        "overlay": sorted(recipe.overlay.files) if recipe and recipe.overlay else [],
        "recompiled": list(recipe.recompiled.files) if recipe and recipe.recompiled else [],
        "reason": build.reason,
        "packages": list(recipe.packages) if recipe else [],
    }
