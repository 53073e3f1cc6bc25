"""Checks that what a worker has imported is the build that was asked for."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from packaging.version import InvalidVersion, Version

from runner.builds.patch.paths import places_in_wheel
from runner.environments.base import Environment
from runner.errors import BuildError, listing
from runner.model.build import Build
from runner.model.facts import BuildFacts
from runner.model.records import BuildRecord


def verify(build: Build, environment: Environment, facts: BuildFacts) -> None:
    if problem := _mismatch(build, environment, facts):
        remedy = f"Look for PYTHONPATH in --env, or remove the build with `runner cache prune {environment.key}`."
        raise BuildError(f"{build.name} is not the build that was asked for: {problem}.", remedy)
    _check_capability(build, facts)


def _check_capability(build: Build, facts: BuildFacts) -> None:
    """The patch itself stops a call to a kernel that it lacks. This says so before anything is measured."""
    compiled = build.recompiled.capabilities if build.recompiled else ()
    stated = re.search(r"CPU capability usage: (.+)", facts.config)
    if not (compiled and stated):
        return
    live = stated[1].strip().replace("NO AVX", "DEFAULT")
    if live not in compiled:
        cause = f"{build.name} runs with the CPU capability {live}, but was compiled only for {' and '.join(compiled)}."
        raise BuildError(cause, "Start a new run. With TORCH_AB_ALL_CAPABILITIES=1 it compiles for all of them.")


def expected_hashes(build: Build) -> dict[str, str]:
    """Of the files that are laid over the wheel, by their places in it. A deleted one has none."""
    by_path = {**build.overlay.files, **dict.fromkeys(build.overlay.removed, "")} if build.overlay else {}
    return {place: digest for path, digest in by_path.items() for place in places_in_wheel(path)}


def verify_one_compiler(builds: Sequence[Build], records: Iterable[BuildRecord]) -> None:
    compilers = sorted({r.facts.patch.compiler for r in records if r.facts.patch and builds[r.build].recompiled})
    if len(compilers) > 1:
        remedy = "Remove the older objects and builds with `runner cache prune --all`."
        raise BuildError(f"The sides' files were recompiled with different compilers: {listing(compilers)}.", remedy)


def _mismatch(build: Build, environment: Environment, facts: BuildFacts) -> str:
    if build.recipe is None:
        return ""
    if not PurePosixPath(facts.location).is_relative_to(environment.home):
        return f"its torch was imported from {facts.location}"
    if build.torch and not _is_version(facts.torch_version, build.torch):
        return f"it is torch {facts.torch_version}, not {build.torch}"
    if build.git_version and facts.git_version != build.git_version:
        return f"it was built from the commit {facts.git_version}, not {build.git_version}"
    if build.ci_wheel and not build.ci_wheel.is_named_in(facts.torch_version):
        return f"it is torch {facts.torch_version}, and not CI's wheel of {build.ci_wheel.commit[:10]}"
    laid_over = expected_hashes(build)
    if wrong := [path for path, digest in laid_over.items() if facts.file_hashes.get(path) != digest]:
        return f"these files are not the commit's: {listing(wrong, 5)}"
    wanted, live = build.recipe.recompiled, facts.patch
    if (wanted and (wanted.commit, list(wanted.files))) != (live and (live.commit, live.files)):
        return f"it does not run the recompiled {listing(wanted.files, 3)}" if wanted else "it runs recompiled files"
    wants_simd = any(package.lower().startswith("pillow-simd") for package in build.recipe.packages)
    if wants_simd and ".post" not in facts.packages.get("pillow", ""):
        return f"it has Pillow {facts.packages.get('pillow')}, not Pillow-SIMD"
    return ""


def _is_version(reported: str, pinned: str) -> bool:
    """The default index's 2.1.0 calls itself 2.1.0+cu121."""
    try:
        return Version(reported).public == Version(pinned).public
    except InvalidVersion:
        return False
