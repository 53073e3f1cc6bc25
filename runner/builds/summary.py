"""A build's pins as `runner build` prints them."""

from typing import Any

from runner.builds.model import Build, WheelFile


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
        "packages": list(recipe.packages) if recipe else [],
    }
