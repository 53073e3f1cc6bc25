"""What a compile needs: its flags, its requirements and its key in the cache."""

import contextlib
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement

from runner.builds.model import Recipe, Source
from runner.builds.repository import Repository
from runner.frozen import content_key

_ALWAYS_NEEDED = ("build", "setuptools", "wheel", "ninja")
# Close to the official wheels, so that a source build differs from them as little as it can.
_TORCH_FLAGS = {
    "CMAKE_BUILD_TYPE": "Release",
    "BUILD_TEST": "0",
    "USE_OPENMP": "1",
    "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # older submodules under CMake 4
}
_BYTES_PER_COMPILE = {"cpu": 2.5 * 2**30, "cuda": 5 * 2**30}


def parallel_compiles(cpus: int, memory_bytes: int, device: str) -> int:
    return max(1, min(cpus, int(memory_bytes // _BYTES_PER_COMPILE[device])))


def torch_source(
    repository: Repository, commit: str, architecture: str, cuda: str, user_flags: dict[str, str]
) -> Source:
    flags = {**_TORCH_FLAGS, "USE_CUDA": "1" if cuda else "0"}
    listed = repository.read(commit, "requirements-build.txt") or repository.read(commit, "requirements.txt")
    requirements = _plain_requirements(listed or b"")
    if repository.read(commit, "CMakeLists.txt") is not None:
        requirements.append("cmake")
    if architecture == "x86_64" and repository.read(commit, "cmake/Modules/FindMKL.cmake") is not None:
        # BLAS=MKL makes a missing MKL an error instead of a slow build.
        flags.update(BLAS="MKL", USE_MKLDNN="1")
        requirements += ["mkl-static", "mkl-include"]
    return _source("torch", repository, commit, {**flags, **user_flags}, requirements)


def vision_source(repository: Repository, commit: str, cuda: str, user_flags: dict[str, str]) -> Source:
    flags = {"FORCE_CUDA": "1"} if cuda else {}
    # Up to 0.25, its setup.py imports pkg_resources.
    return _source("torchvision", repository, commit, {**flags, **user_flags}, ["setuptools<81"])


def builder_recipe(recipe: Recipe, source: Source) -> Recipe:
    """The environment to compile in. For torchvision it holds this side's own torch."""
    numpy = [package for package in recipe.packages if package.startswith(("numpy", "setuptools"))]
    if source.project == "torch":
        packages = source.build_requirements
        return Recipe(python=recipe.python, packages=packages, toolchain=True, cuda_toolkit=recipe.cuda_toolkit)
    packages = (*numpy, *source.build_requirements)
    return recipe.model_copy(update={"torchvision": None, "packages": packages, "toolchain": True})


def compiled_key(recipe: Recipe, source: Source, system: str) -> str:
    """`system` names what it was compiled on, since the wheel links to that system's libraries."""
    placeless = source.model_copy(update={"repository": ""})
    return content_key(placeless, builder_recipe(recipe, source).without_locations(), system)


def _source(
    project: Literal["torch", "torchvision"],
    repository: Repository,
    commit: str,
    flags: dict[str, str],
    requirements: list[str],
) -> Source:
    return Source(
        project=project,
        repository=repository.location,
        commit=commit,
        flags=flags,
        build_requirements=tuple(dict.fromkeys([*_ALWAYS_NEEDED, *requirements])),
    )


def _plain_requirements(content: bytes) -> list[str]:
    """The file is a stranger's, so its options and URLs are not followed."""
    requirements = []
    for line in content.decode(errors="replace").splitlines():
        with contextlib.suppress(InvalidRequirement):
            requirement = Requirement(line.partition("#")[0].strip())
            if not requirement.url:
                requirements.append(str(requirement))
    return requirements
