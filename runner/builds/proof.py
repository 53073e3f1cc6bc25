"""Checks that what a worker has imported is the build that was asked for."""

from collections.abc import Sequence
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


def expected_hashes(build: Build) -> dict[str, str]:
    """Of the Python files that are laid over the wheel. A deleted one has none."""
    overlay = build.recipe.overlay if build.recipe else None
    return {**overlay.files, **dict.fromkeys(overlay.removed, "")} if overlay else {}


def verify_one_compiler(builds: Sequence[Build], identities: Sequence[Identity]) -> None:
    compilers = {i.patch.compiler for b, i in zip(builds, identities, strict=True) if b.route == "patch" and i.patch}
    if len(compilers) > 1:
        raise BuildError(
            f"The sides' files were recompiled with different compilers: {listing(sorted(compilers))}.",
            "Remove the older objects and builds with `runner cache prune --all`.",
        )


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
    laid_over = expected_hashes(build)
    if wrong := [path for path, digest in laid_over.items() if identity.file_hashes.get(path) != digest]:
        return f"these files are not the commit's: {listing(wrong, 5)}"
    wanted, live = build.recipe.recompiled, identity.patch
    if (wanted and (wanted.commit, list(wanted.files))) != (live and (live.commit, live.files)):
        return f"it does not run the recompiled {listing(wanted.files, 3)}" if wanted else "it runs recompiled files"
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
    fields = [
        "torch_version",
        "git_version",
        "packages",
        "file_hashes",
        "patch",
        *(["fingerprint"] if on_one_machine else []),
    ]
    return all(getattr(one, name) == getattr(other, name) for name in fields)
