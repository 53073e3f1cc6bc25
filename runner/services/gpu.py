"""The GPU of this machine, as NVIDIA's driver describes it."""

import ctypes
from typing import NamedTuple

from runner.errors import EngineError

# From CUdevice_attribute and CUcomputemode, in cuda.h.
_COMPUTE_MODE, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 20, 75, 76
_CLOSED_MODES = {2: "PROHIBITED", 3: "EXCLUSIVE_PROCESS"}


class Gpu(NamedTuple):
    # The newest CUDA that the driver has, and the compute capability. Both are (major, minor).
    cuda: tuple[int, int]
    capability: tuple[int, int]
    compute_mode: int

    @property
    def architecture(self) -> str:
        return "{}.{}".format(*self.capability)


def read_gpu() -> Gpu:
    """The first of CUDA_VISIBLE_DEVICES. This makes no context on it."""
    remedy = "Run on a machine where `nvidia-smi` lists a GPU, or use --device cpu."
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise EngineError("There is no GPU to measure on: no NVIDIA driver is installed.", remedy) from None

    def check(status: int) -> None:
        if status:
            raise EngineError(f"There is no GPU to measure on: the NVIDIA driver reports error {status}.", remedy)

    def ask(function: str, *arguments: int) -> int:
        check(getattr(driver, function)(ctypes.byref(answer := ctypes.c_int()), *arguments))
        return answer.value

    check(driver.cuInit(0))
    version, device = ask("cuDriverGetVersion"), ask("cuDeviceGet", 0)
    major, minor, mode = (
        ask("cuDeviceGetAttribute", own, device) for own in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR, _COMPUTE_MODE)
    )
    return Gpu((version // 1000, version % 1000 // 10), (major, minor), mode)


def local_gpu() -> Gpu | None:
    try:
        return read_gpu()
    except EngineError:
        return None


def require_shareable_gpu() -> None:
    if mode := _CLOSED_MODES.get(read_gpu().compute_mode):
        cause = f"The GPU's compute mode is {mode}, and a run needs several processes on it at a time."
        raise EngineError(cause, "Choose another with CUDA_VISIBLE_DEVICES, or have `nvidia-smi -c DEFAULT` run.")
