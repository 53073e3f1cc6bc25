"""Checks that what a worker has imported is the build that was asked for."""

from pathlib import PurePosixPath

from packaging.version import InvalidVersion, Version

from runner.backends.base import Environment
from runner.backends.replies import Identity
from runner.builds.model import Build
from runner.errors import BuildError, listing

_VENV_IN_IMAGES = "/opt/venv"


def verify(build: Build, environment: Environment, identity: Identity) -> None:
    if problem := _mismatch(build, environment, identity):
        remedy = f"Look for PYTHONPATH in --env, or remove the build with `runner cache prune {environment.key}`."
        raise BuildError(f"{build.name} is not the build that was asked for: {problem}.", remedy)


def _mismatch(build: Build, environment: Environment, identity: Identity) -> str:
    if build.recipe is None:
        return ""
    home = _VENV_IN_IMAGES if build.backend == "docker" else PurePosixPath(environment.reference).parents[1]
    if not PurePosixPath(identity.location).is_relative_to(home):
        return f"its torch was imported from {identity.location}"
    if build.torch and not _is_version(identity.torch_version, build.torch):
        return f"it is torch {identity.torch_version}, not {build.torch}"
    if build.git_version and identity.git_version != build.git_version:
        return f"it was built from the commit {identity.git_version}, not {build.git_version}"
    laid_over = build.recipe.overlay.files if build.recipe.overlay else {}
    if wrong := [path for path, digest in laid_over.items() if identity.file_hashes.get(path) != digest]:
        return f"these files are not the commit's: {listing(wrong, 5)}"
    wants_simd = any(package.lower().startswith("pillow-simd") for package in build.recipe.packages)
    if wants_simd and ".post" not in identity.packages.get("pillow", ""):
        return f"it has Pillow {identity.packages.get('pillow')}, not Pillow-SIMD"
    return ""


def _is_version(reported: str, pinned: str) -> bool:
    """The default index's 2.1.0 calls itself 2.1.0+cu121."""
    try:
        return Version(reported).public == Version(pinned).public
    except InvalidVersion:
        return False


def is_same_build(one: Identity, other: Identity, on_one_machine: bool = True) -> bool:
    fields = ["torch_version", "git_version", "packages", "file_hashes", *(["fingerprint"] if on_one_machine else [])]
    return all(getattr(one, name) == getattr(other, name) for name in fields)
