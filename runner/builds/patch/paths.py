"""What a path of PyTorch's repository is to a Linux wheel."""

import re
from pathlib import PurePosixPath

NATIVE = "aten/src/ATen/native/"
TRITON_FILES = (".ci/docker/triton_version.txt", ".ci/docker/ci_commit_pins/triton.txt")
_NOT_IN_THE_WHEEL = re.compile(
    r"""
      (test|benchmarks|docs|android|ios|binaries|scripts|mypy_plugins|\.[^/]+)/.*
    | (aten/src/ATen|c10)/(test|benchmarks?)/.*
    | tools/(linter|stats|test|testing)/.*
    | aten/src/ATen/(native/(.*/)?(hip|kleidiai|metal|miopen|mps|vulkan|xpu)|hip|miopen|mps|xpu)/.*
    | .*\.(md|rst|pyi|pyi\.in|bazel)
    """,
    re.VERBOSE,
)
# What editors, merges and Python leave lying about.
_LEFTOVER = re.compile(r".*\.(pyc|orig|rej|bak|sw[a-p]|patch|diff)|.*~|.*/(\.#[^/]*|#[^/]*#|\.DS_Store)")
_BUILD_SYSTEM = re.compile(
    r"setup\.py|pyproject\.toml|version\.txt|requirements(-build)?\.txt|build_variables\.bzl|MANIFEST\.in|\.gitmodules"
    r"|(.*/)?CMakeLists\.txt|cmake/.*"
)
_GENERATOR_INPUT = re.compile(rf"(torchgen|tools/autograd|aten/src/ATen/templates|{NATIVE}ufunc)/.*|{NATIVE}.*\.yaml")
_CUDA = re.compile(r".*\.cuh?|(aten|c10|torch/csrc)/(.*/)?(cuda|cudnn)/.*")
_LAID_OVER = re.compile(r"torch/(?!csrc/|lib/|version\.py).*\.(py|jinja)")
# The folders whose files CMake puts into libtorch_cpu.
_COMPILED = re.compile(
    rf"{NATIVE}((cpu|mkl|mkldnn|nested|sparse|transformers|utils|xnnpack"
    r"|quantized(/cpu(/kernels)?)?|ao_sparse(/quantized)?(/cpu)?)/)?[^/]+\.cpp"
)
_SOURCE_FOLDERS = {"aten", "c10", "caffe2", "cmake", "functorch", "third_party", "tools", "torch", "torchgen"}


def is_irrelevant(path: str, is_new: bool = False) -> bool:
    """A new file outside the source folders counts only once the build system names it, which is a change too."""
    if _NOT_IN_THE_WHEEL.fullmatch(path) or (is_new and _LEFTOVER.fullmatch(path)):
        return True
    top, in_folder, _ = path.partition("/")
    is_apart = top not in _SOURCE_FOLDERS and (is_new or not in_folder)
    return is_apart and not (_BUILD_SYSTEM.fullmatch(path) and not in_folder)


def is_cuda(path: str) -> bool:
    return _CUDA.fullmatch(path) is not None


def is_laid_over(path: str) -> bool:
    return _LAID_OVER.fullmatch(path) is not None


def is_compiled(path: str) -> bool:
    return _COMPILED.fullmatch(path) is not None


def obstacle(path: str, device: str) -> str:
    """Why a change to this file cannot be patched in, as the end of a sentence. Empty if it may be."""
    if _BUILD_SYSTEM.fullmatch(path):
        return "is part of the build system"
    if path in TRITON_FILES:
        return "chooses another triton"
    if _GENERATOR_INPUT.fullmatch(path):
        return "is an input of the code generator"
    if is_cuda(path) or (device == "cuda" and path.startswith("torch/_native/")):
        return "is CUDA code, which takes the full compile for now"
    if is_laid_over(path) or is_compiled(path):
        return ""
    if path.startswith("third_party/") or "/qnnpack/" in path:
        return "belongs to a submodule or another project"
    if not path.startswith(NATIVE):
        return f"is neither Python under torch/ nor C++ under {NATIVE}"
    if PurePosixPath(path).suffix in (".c", ".cc", ".cpp", ".py", ".S"):
        return "is not known to be compiled into libtorch_cpu"
    return ""
