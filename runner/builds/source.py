"""What a compile needs: its flags, its requirements and its key in the cache."""

import contextlib
import os

import tomli
from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from runner.builds.spec import Resolution
from runner.builds.wheels import plain_requirements
from runner.model.build import Recipe, Source, without_place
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
# The wheels of 2.7 have GCC 11. Older ones have GCC 9, which Debian no longer has, and their code stops GCC 13.
_OLDER_GCC, _NEWER_GCC, _FIRST_WITH_NEWER_GCC = 11, 13, Version("2.8.0.dev0")
_OFFICIAL_MKL = "2024.2.0"
ARCHITECTURES = "TORCH_CUDA_ARCH_LIST"
_BYTES_PER_COMPILE = {"cpu": 2.5 * 2**30, "cuda": 5 * 2**30}


def parallel_compiles(machine: Machine, device: str) -> int:
    return max(1, min(len(machine.cpus), int(machine.memory_bytes // _BYTES_PER_COMPILE[device])))


def official_gcc(repository: Repository, commit: str) -> int:
    version = stated_version(repository, commit)
    return _OLDER_GCC if version and version < _FIRST_WITH_NEWER_GCC else _NEWER_GCC


def stated_version(repository: Repository, commit: str) -> Version | None:
    try:
        return Version((repository.read(commit, "version.txt") or b"").decode(errors="replace"))
    except InvalidVersion:
        return None


def needs_numpy_1(repository: Repository, commit: str) -> bool:
    """NumPy 2 hid this field, and PyTorch followed in March 2024. A commit's date would not tell, since PRs lag."""
    code = repository.read(commit, "torch/csrc/utils/tensor_numpy.cpp") or b""
    return b"->elsize" in code and b"PyDataType_ELSIZE" not in code


def torch_source(run: Resolution, commit: str, user_flags: dict[str, str]) -> Source:
    repository, cuda = run.catalog.torch_repository, run.catalog.cuda_version
    flags = {**_TORCH_FLAGS, "USE_CUDA": "1" if cuda else "0", **_cuda_architectures(run, user_flags)}
    listed = (requirements_in(repository, commit, file) for file in ("requirements-build.txt", "requirements.txt"))
    requirements = list(map(str, next(filter(None, listed), ())))
    requirements += _build_system_requirements(repository, commit)
    if repository.read(commit, "CMakeLists.txt") is not None:
        requirements.append("cmake")
    if needs_numpy_1(repository, commit):
        requirements += ["numpy<2", "setuptools<70"]
    has_mkl = run.platform.architecture == "x86_64" and repository.read(commit, "cmake/Modules/FindMKL.cmake")
    if has_mkl and user_flags.get("BLAS", "MKL") == "MKL":
        # BLAS=MKL makes a missing MKL an error instead of a slow build.
        flags.update(BLAS="MKL", USE_MKLDNN="1")
        requirements += [f"mkl-static=={_OFFICIAL_MKL}", f"mkl-include=={_OFFICIAL_MKL}"]
    where, flags, needs = repository.location, {**flags, **user_flags}, _needs(*requirements)
    return Source(project="torch", repository=where, commit=commit, flags=flags, build_requirements=needs)


def vision_source(run: Resolution, commit: str, user_flags: dict[str, str]) -> Source:
    where, flags = run.catalog.vision_repository.location, extension_flags(run, user_flags)
    needs = _needs("setuptools<81")  # up to 0.25, its setup.py imports pkg_resources
    return Source(project="torchvision", repository=where, commit=commit, flags=flags, build_requirements=needs)


def extension_flags(run: Resolution, user_flags: dict[str, str]) -> dict[str, str]:
    """For torchvision, or another library that is compiled against torch."""
    cuda = {"FORCE_CUDA": "1", **_cuda_architectures(run, user_flags)} if run.catalog.cuda_version else {}
    return {**cuda, **user_flags}


def _cuda_architectures(run: Resolution, user_flags: dict[str, str]) -> dict[str, str]:
    """As a flag. The container that compiles has no GPU to be found."""
    if not run.catalog.cuda_version:
        return {}
    given = user_flags.get(ARCHITECTURES) or os.environ.get(ARCHITECTURES)
    found = given or ((gpu := run.target.gpu()) and gpu.architecture)
    return {ARCHITECTURES: found} if found else {}


def _build_system_requirements(repository: Repository, commit: str) -> list[str]:
    """Of a tree that has no requirements-build.txt to repeat them."""
    if repository.read(commit, "requirements-build.txt") is not None:
        return []
    with contextlib.suppress(ValueError, KeyError, TypeError):
        system = tomli.loads((repository.read(commit, "pyproject.toml") or b"").decode())["build-system"]
        return [str(wanted) for wanted in plain_requirements(system["requires"]) if wanted.name != "torch"]
    return []


def builder_recipe(recipe: Recipe, source: Source) -> Recipe:
    """The environment to compile in. For torchvision it holds this side's own torch."""
    numpy = [package for package in recipe.packages if package.startswith(("numpy", "setuptools"))]
    if source.project == "torch":
        packages = source.build_requirements
        return recipe.bare().replace(packages=packages)
    packages = (*numpy, *source.build_requirements)
    with_torch = recipe.unpatched().replace(torchvision=None, libraries=(), held=())
    return with_torch.replace(packages=packages, locked=(), toolchain=True)


def compiled_key(recipe: Recipe, source: Source, system: str) -> str:
    """`system` names what it was compiled on, since the wheel links to that system's libraries."""
    return content_key(without_place(source), builder_recipe(recipe, source).without_locations(), system)


def requirements_in(repository: Repository, commit: str, file: str) -> list[Requirement]:
    return plain_requirements((repository.read(commit, file) or b"").decode(errors="replace").splitlines())


def _needs(*requirements: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*_ALWAYS_NEEDED, *requirements]))
