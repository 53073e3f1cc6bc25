"""How the wheel's own files were compiled: what `torch.__config__` states, and what PyTorch's CMake adds."""

import re
from pathlib import PurePosixPath

from runner.builds.patch.tree import SourceTree
from runner.model.frozen import Frozen

_KERNEL_FOLDERS = ("aten/src/ATen/native/cpu", "aten/src/ATen/native/quantized/cpu/kernels")
_FOR_THE_LIBRARY = (
    *("-fPIC", "-fopenmp", "-fvisibility=hidden", "-DNDEBUG", "-DCAFFE2_BUILD_MAIN_LIB", "-DAT_PER_OPERATOR_HEADERS"),
    *("-DHAVE_AVX2_CPU_DEFINITION", "-DHAVE_AVX512_CPU_DEFINITION", "-D_FILE_OFFSET_BITS=64", "-DFMT_HEADER_ONLY=1"),
)
# Ours, and they leave the code as it is. The sections show what a static initialiser calls, and -g1 each line's code.
_FOR_THE_PATCH = ("-ffunction-sections", "-g1", "-Werror=return-type", "-Wno-psabi")
# In the order of PyTorch's link, which keeps the first copy of an inline function: the one that any CPU can run.
# Each has the flags that it takes if the source does not say.
_CAPABILITIES = {
    "DEFAULT": "",
    "AVX2": "-mavx2 -mfma -mf16c",
    "AVX512": "-mavx512f -mavx512bw -mavx512vl -mavx512dq -mfma",
}
_UNSPLIT = ("-mno-avx256-split-unaligned-load", "-mno-avx256-split-unaligned-store")


class WheelFacts(Frozen):
    config: str
    standard: str
    has_fbgemm_headers: bool
    # Why no file can be patched into it.
    obstacle: str

    @property
    def gcc(self) -> str:
        """MAJOR.MINOR. Empty for clang, which poses as a GCC too."""
        return "" if "- clang " in self.config else self._stated(r"- GCC (\d+\.\d+)")

    @property
    def mkl(self) -> str:
        return self._stated(r"Math Kernel Library Version (\d+\.\d+)")

    @property
    def flags(self) -> list[str]:
        stated = self._stated(r"CXX_FLAGS=(.*?), [A-Z_]+=").split()
        return [flag for flag in stated if not flag.startswith(("-W", "-fdiagnostics"))]

    def _stated(self, pattern: str) -> str:
        match = re.search(pattern, self.config)
        return match[1] if match else ""


def is_kernel_file(source: str) -> bool:
    return str(PurePosixPath(source).parent) in _KERNEL_FOLDERS


def capabilities_of(source: str, chosen: tuple[str, ...] = ()) -> tuple[str, ...]:
    """With none chosen all of them, so that the build is right on any machine and under any ATEN_CPU_CAPABILITY."""
    if not is_kernel_file(source):
        return ("",)
    return chosen or tuple(_CAPABILITIES)


def flags_by_capability(wheel: WheelFacts, source: SourceTree) -> dict[str, list[str]]:
    """In link order. The key of an ordinary file is empty."""
    common = [*wheel.flags, f"-std=gnu++{wheel.standard}", *_FOR_THE_LIBRARY, *_FOR_THE_PATCH]
    if wheel.mkl >= "2024":
        common += ["-DMKL_HAS_SBGEMM", "-DMKL_HAS_SHGEMM"]
    options, kernels = source.text("cmake/public/utils.cmake"), source.text("cmake/Codegen.cmake")
    # CMake's own -O3 holds unless the library's options put -O2 after it.
    flags = {"": [*common, "-O3" if options and ":-O2>" not in options else "-O2"]}
    for name, usual in _CAPABILITIES.items():
        stated = re.search(rf'CPU_CAPABILITY_FLAGS "\$\{{OPT_FLAG\}} +(-m{name.lower()}[^"]*)"', kernels)
        chosen = re.findall(r"-m[\w=.-]+", stated[1] if stated else usual)
        defined = (f"-DCPU_CAPABILITY={name}", f"-DCPU_CAPABILITY_{name}")
        flags[name] = [*common, "-O3", *chosen, *(_UNSPLIT if name == "AVX2" else ()), *defined]
    return flags
