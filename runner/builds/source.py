"""What a compile needs: its flags, its requirements and its key in the cache."""

from packaging.requirements import Requirement

from runner.builds.wheels import plain_requirements
from runner.model.build import Recipe, Source
from runner.model.experiment import Machine
from runner.model.frozen import content_key
from runner.services.repository import Repository

_ALWAYS_NEEDED = ("build", "setuptools", "wheel", "ninja")
# Close to the official wheels, so that a source build differs from them as little as it can.
_TORCH_FLAGS = {
    "CMAKE_BUILD_TYPE": "Release",
    "BUILD_TEST": "0",
    "USE_OPENMP": "1",
    "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # older submodules under CMake 4
}
_BYTES_PER_COMPILE = {"cpu": 2.5 * 2**30, "cuda": 5 * 2**30}


def parallel_compiles(machine: Machine, device: str) -> int:
    return max(1, min(len(machine.cpus), int(machine.memory_bytes // _BYTES_PER_COMPILE[device])))


def torch_source(
    repository: Repository, commit: str, architecture: str, cuda: str, user_flags: dict[str, str]
) -> Source:
    flags = {**_TORCH_FLAGS, "USE_CUDA": "1" if cuda else "0"}
    listed = (requirements_in(repository, commit, file) for file in ("requirements-build.txt", "requirements.txt"))
    requirements = list(map(str, next(filter(None, listed), ())))
    if repository.read(commit, "CMakeLists.txt") is not None:
        requirements.append("cmake")
    if architecture == "x86_64" and repository.read(commit, "cmake/Modules/FindMKL.cmake") is not None:
        # BLAS=MKL makes a missing MKL an error instead of a slow build.
        flags.update(BLAS="MKL", USE_MKLDNN="1")
        requirements += ["mkl-static", "mkl-include"]
    where, flags, needs = repository.location, {**flags, **user_flags}, _needs(*requirements)
    return Source(project="torch", repository=where, commit=commit, flags=flags, build_requirements=needs)


def vision_source(repository: Repository, commit: str, cuda: str, user_flags: dict[str, str]) -> Source:
    where, flags = repository.location, {**({"FORCE_CUDA": "1"} if cuda else {}), **user_flags}
    needs = _needs("setuptools<81")  # up to 0.25, its setup.py imports pkg_resources
    return Source(project="torchvision", repository=where, commit=commit, flags=flags, build_requirements=needs)


def builder_recipe(recipe: Recipe, source: Source) -> Recipe:
    """The environment to compile in. For torchvision it holds this side's own torch."""
    numpy = [package for package in recipe.packages if package.startswith(("numpy", "setuptools"))]
    if source.project == "torch":
        packages = source.build_requirements
        return Recipe(python=recipe.python, packages=packages, toolchain=True, cuda_toolkit=recipe.cuda_toolkit)
    packages = (*numpy, *source.build_requirements)
    return recipe.replace(torchvision=None, packages=packages, locked=(), toolchain=True, libraries=(), held=())


def compiled_key(recipe: Recipe, source: Source, system: str) -> str:
    """`system` names what it was compiled on, since the wheel links to that system's libraries."""
    placeless = source.replace(repository="")
    return content_key(placeless, builder_recipe(recipe, source).without_locations(), system)


def requirements_in(repository: Repository, commit: str, file: str) -> list[Requirement]:
    return plain_requirements((repository.read(commit, file) or b"").decode(errors="replace").splitlines())


def _needs(*requirements: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*_ALWAYS_NEEDED, *requirements]))
