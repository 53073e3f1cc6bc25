"""Whether the GPU is holding its clock down, from NVIDIA's management library."""

from __future__ import annotations

import contextlib
import ctypes

import torch

# From nvmlClocksEventReasons in nvml.h. Idling and a clock that the user has fixed are no throttling.
_REASONS = {"power": 0x4 | 0x80, "heat": 0x20 | 0x40, "hardware": 0x8}


class ThrottleWatch:
    def __init__(self) -> None:
        self._library: ctypes.CDLL | None = None
        self._gpu = ctypes.c_void_p()
        with contextlib.suppress(OSError):
            library = ctypes.CDLL("libnvidia-ml.so.1")
            if not (library.nvmlInit_v2() or self._find(library)):
                self._library = library

    def reason(self) -> str:
        """Empty also if it cannot be told."""
        found = ctypes.c_ulonglong()
        if self._library:
            self._library.nvmlDeviceGetCurrentClocksThrottleReasons(self._gpu, ctypes.byref(found))
        return next((reason for reason, bits in _REASONS.items() if found.value & bits), "")

    def _find(self, library: ctypes.CDLL) -> int:
        """It numbers the GPUs otherwise than CUDA does. An older torch has no UUID, so then there must be only one."""
        if uuid := getattr(torch.cuda.get_device_properties(0), "uuid", None):
            return int(library.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}".encode(), ctypes.byref(self._gpu)))
        library.nvmlDeviceGetCount_v2(ctypes.byref(gpus := ctypes.c_uint()))
        return gpus.value != 1 or int(library.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(self._gpu)))
