"""What a path of PyTorch's repository is to a Linux wheel."""

import re
from pathlib import PurePosixPath

NATIVE = "aten/src/ATen/native/"
TRITON_FILES = (".ci/docker/triton_version.txt", ".ci/docker/ci_commit_pins/triton.txt")
# Of `tools/`, only what is known to play no part in a build. An unknown script there may generate code.
_NOT_IN_THE_WHEEL = re.compile(
    r"""
      (test|benchmarks|docs|android|ios|binaries|scripts|mypy_plugins|\.[^/]+)/.*
    | (aten/src/ATen|c10)/(.*/)?(test|benchmarks?)/.*
    | functorch/(benchmarks|docs|examples|notebooks|op_analysis)/.*
    | torchgen/(_autoheuristic|decompositions|fuse|shape_functions)/.*
    | tools/(alerts|bazel_tools|build_defs|code_coverage|config|coverage_plugins_package|dynamo|experimental)/.*
    | tools/(flight_recorder|gdb|github|iwyu|linter|lldb|pyi|rules|rules_cc|stats|test|testing)/.*
    | tools/(build_with_debinfo|extract_scripts|nightly\w*|render_junit|update_masked_docs|vscode_settings)\.py
    | .*\.(md|rst|pyi|pyi\.in|bazel|BUILD|ipynb|png) | (.*/)?(BUCK[^/]*|build\.bzl|README[^/]*|\.clang-[^/]*)
    """,
    re.VERBOSE,
)
# What editors, merges, Python and a build for ROCm leave lying about.
_LEFTOVER = re.compile(r".*\.(pyc|orig|rej|bak|sw[a-p]|patch|diff)|.*~|.*/(\.#[^/]*|#[^/]*#|\.DS_Store)")
_HIPIFIED = re.compile(r"(aten|c10|caffe2|torch/csrc)/(.*/)?hip/.*")
# What the build finds by a pattern, or by an include. It reads any other new file only once a changed one names it.
_FOUND_BY_THE_BUILD = re.compile(r".*\.(c|cc|cpp|cu|cuh|h|hpp|inc|inl|def|S|m|mm|metal|hip|glsl|cmake|yaml|in)")
_BUILD_SYSTEM = re.compile(
    r"setup\.py|pyproject\.toml|version\.txt|requirements(-build)?\.txt|build_variables\.bzl|MANIFEST\.in|\.gitmodules"
    r"|(.*/)?CMakeLists\.txt|cmake/.*|.*\.(cmake|in|tpl)|torch/abi-check\.cpp|tools/(?!autograd/).*"
)
_GENERATOR_INPUT = re.compile(rf"(torchgen|tools/autograd|aten/src/ATen/templates|{NATIVE}ufunc)/.*|{NATIVE}.*\.yaml")
_CUDA = re.compile(
    r"""
      (aten|c10|caffe2|functorch/csrc|torch/csrc|torch/headeronly)/(.*\.cuh?|(.*/)?(cuda|cudnn|THC)/.*)
    | torch/csrc/(?!api/|utils/)(.*/)?[^/]*(?i:cuda|nccl|nvshmem)[^/]*(/.*)?
    | cmake/(.*/)?[^/]*(?i:cuda|cudnn|nccl)[^/]*(/.*)?
    | third_party/(cudnn_frontend|cutlass|flash-attention|nccl|NVTX)(/.*)?
    """,
    re.VERBOSE,
)
# No run uses these, whatever its --device.
_OTHER_DEVICES = re.compile(
    r"""
      (aten|c10|torch/csrc)/(.*\.(metal|mm|hip|glsl)|(.*/)?(hip|metal|miopen|mps|vulkan|xpu)/.*)
    | torch/csrc/(?!api/|utils/).*_(xpu|mps)\.\w+
    | cmake/(.*/)?[^/]*(HIP|Metal|Vulkan|(?i:rocm|xpu|aotriton))[^/]* | tools/amd_build/.*
    | third_party/(aiter|composable_kernel|VulkanMemoryAllocator|xpu\.txt)(/.*)?
    """,
    re.VERBOSE,
)
# Despite its folder, TorchScript calls this on the CPU too.
_IN_EVERY_BUILD = re.compile(r"torch/csrc/jit/codegen/cuda/.*")
_ARM = re.compile(rf"({NATIVE}|third_party/)kleidiai(/.*)?|aten/src/ATen/cpu/vec/(sve/.*|vec128/vec128_.*|.*_neon\.h)")
_OTHER_PROCESSORS = re.compile(r"aten/src/ATen/cpu/vec/.*/(vsx|zarch)/.*")
_HEADER = re.compile(r"(aten/src|c10|caffe2|torch/csrc|torch/headeronly)/.*\.(h|hpp|cuh)|torch/[^/]+\.h")
_PACKAGE_FILE = re.compile(r"(torch|functorch)/(?!csrc/|lib/|headeronly/|include/|bin/|share/|version\.py).*")
# Inductor reads these as text, from a second copy.
_ALSO_IN_THE_PACKAGE = "torch/csrc/inductor/aoti_runtime/"
# The folders whose files CMake puts into libtorch_cpu.
_COMPILED = re.compile(
    rf"{NATIVE}((cpu|mkl|mkldnn|nested|sparse|transformers|utils|xnnpack"
    r"|quantized(/cpu(/kernels)?)?|ao_sparse(/quantized)?(/cpu)?)/)?[^/]+\.cpp"
)
_SOURCE_FOLDERS = {"aten", "c10", "caffe2", "cmake", "functorch", "third_party", "tools", "torch", "torchgen"}


def is_irrelevant(path: str, is_new: bool = False) -> bool:
    """A new file outside the source folders counts only once the build system names it, which is a change too."""
    if _NOT_IN_THE_WHEEL.fullmatch(path) or (is_new and (_LEFTOVER.fullmatch(path) or _HIPIFIED.fullmatch(path))):
        return True
    top, in_folder, _ = path.partition("/")
    is_apart = top not in _SOURCE_FOLDERS and (is_new or not in_folder)
    return is_apart and not (_BUILD_SYSTEM.fullmatch(path) and not in_folder)


def is_inert(new_file: str) -> bool:
    """Such as notes, a log or a script among the sources, or what is left of a submodule that has been dropped."""
    if new_file.startswith("third_party/"):
        return True
    is_read = _FOUND_BY_THE_BUILD.fullmatch(new_file) or new_file.endswith("CMakeLists.txt")
    return not (is_read or is_package_file(new_file) or new_file.startswith(NATIVE) or "/" not in new_file)


def is_for_another_device(path: str, device: str, architecture: str) -> bool:
    if _IN_EVERY_BUILD.fullmatch(path):
        return False
    if _OTHER_DEVICES.fullmatch(path) or _OTHER_PROCESSORS.fullmatch(path):
        return True
    if _ARM.fullmatch(path):
        return architecture == "x86_64"
    return device != "cuda" and _CUDA.fullmatch(path) is not None


def is_header(path: str) -> bool:
    return _HEADER.fullmatch(path) is not None


def is_package_file(path: str) -> bool:
    """Python, and the templates, data and C++ that lie beside it. No part of the wheel is compiled from these."""
    return _PACKAGE_FILE.fullmatch(path) is not None and not (is_header(path) or _BUILD_SYSTEM.fullmatch(path))


def places_in_wheel(path: str) -> list[str]:
    """Where the wheel has a plain copy of the file."""
    if is_package_file(path):
        return [path]
    if not is_header(path):
        return []
    included = "torch/include/" + path.removeprefix("aten/src/")
    return [included, path] if path.startswith(_ALSO_IN_THE_PACKAGE) else [included]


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
    if path.startswith("third_party/") or "/qnnpack/" in path:
        return "belongs to a submodule or another project"
    if is_header(path):
        return ""  # that depends on what includes it
    if _CUDA.fullmatch(path) or (device == "cuda" and path.startswith("torch/_native/")):
        return "is CUDA code, which takes the full compile for now"
    if is_package_file(path) or is_compiled(path):
        return ""
    if not path.startswith(NATIVE):
        return f"is neither copied into the wheel nor C++ under {NATIVE}"
    if PurePosixPath(path).suffix in (".c", ".cc", ".cpp", ".py", ".S"):
        return "is not known to be compiled into libtorch_cpu"
    return ""
