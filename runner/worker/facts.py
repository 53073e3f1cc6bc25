"""What this build is, and the machine under it, as seen from inside."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import itertools
import os
import platform
import re
import subprocess
import sys
import zlib
from importlib import metadata
from typing import Any, Iterator

import torch

from .requests import Describe
from .state import current_cpus, libc

_ALWAYS_NAMED = ("torchvision", "numpy", "pillow", "pillow-simd")
_MOST_LISTED_FILES = 20_000
_GPU_FIELDS = ("driver_version", "clocks.sm", "clocks.max.sm", "clocks.mem")


def describe(device: str, request: Describe) -> dict[str, Any]:
    root = os.path.dirname(os.path.dirname(torch.__file__))
    pools = re.findall(r"\b(omp|mkl)_get_max_threads\(\) : (\d+)", torch.__config__.parallel_info())
    installed = _distributions()
    return {
        "torch_version": str(torch.__version__),
        "git_version": str(torch.version.git_version),
        "location": os.path.dirname(torch.__file__),
        "debug": bool(torch.version.debug),
        "config": torch.__config__.show(),
        "python": platform.python_version(),
        "python_compiler": platform.python_compiler(),
        "libc": libc(),
        "packages": {name.replace("-simd", ""): installed[name] for name in _ALWAYS_NAMED if name in installed},
        "distributions": installed,
        "file_hashes": {name: _sha256(os.path.join(root, name)) for name in request.hashed_files},
        "fingerprint": _fingerprint() if request.can_change else "",
        "files": dict(itertools.islice(_digests(request.listed_packages), _MOST_LISTED_FILES)),
        "threads": {"torch": torch.get_num_threads(), **{library: int(number) for library, number in pools}},
        "cpus": current_cpus(),
        "cpu_model": _cpu_model(),
        "gpu": _gpu() if device == "cuda" else {},
        # A patched build has this module. It raises if the wheel's old code could still be reached.
        "patch": sys.modules["torch_ab_patch"].facts() if "torch_ab_patch" in sys.modules else None,
    }


def _distributions() -> dict[str, str]:
    """Of two with one name, the one that an import finds."""
    found: dict[str, str] = {}
    for distribution in metadata.distributions():
        with contextlib.suppress(Exception):  # one damaged package is no reason to refuse the build
            about = distribution.metadata
            found.setdefault(re.sub(r"[-_.]+", "-", about["Name"]).lower()[:200], (about["Version"] or "unknown")[:200])
    return found


def _sha256(path: str) -> str:
    with contextlib.suppress(OSError), open(path, "rb") as stream:
        return hashlib.sha256(stream.read()).hexdigest()
    return ""


def _fingerprint() -> str:
    """A developer's build keeps its version when it is edited or compiled again."""
    digest = hashlib.sha256()
    for path in _code_files(os.path.dirname(torch.__file__)):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            digest.update(f"{os.path.basename(path)} {status.st_size} {status.st_mtime_ns}".encode())
    return digest.hexdigest()[:16]


def _code_files(root: str) -> Iterator[str]:
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(set(folders) - {"__pycache__", "include", "csrc", "share"})
        yield from (os.path.join(parent, name) for name in sorted(names) if name.endswith((".py", ".so", ".dylib")))


def _digests(packages: list[str]) -> Iterator[tuple[str, str]]:
    """A checksum, which gets through torch's gigabyte in a second."""
    for spec in filter(None, map(importlib.util.find_spec, packages)):
        for root in spec.submodule_search_locations or [spec.origin or ""]:
            for path in _code_files(root) if os.path.isdir(root) else [root]:
                with contextlib.suppress(OSError), open(path, "rb") as stream:
                    checksum = 0
                    while piece := stream.read(1 << 20):
                        checksum = zlib.crc32(piece, checksum)
                    yield os.path.relpath(path, os.path.dirname(root))[-400:], f"{checksum:08x}"


def _cpu_model() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as stream:
        if match := re.search(r"^model name\s*:\s*(.+)$", stream.read(), re.MULTILINE):
            return match[1]
    return platform.processor() or platform.machine()


def _gpu() -> dict[str, str]:
    gpu = {"name": torch.cuda.get_device_name(), "cuda": str(torch.version.cuda)}
    command = ["nvidia-smi", "--format=csv,noheader", "--query-gpu=" + ",".join(_GPU_FIELDS)]
    if uuid := getattr(torch.cuda.get_device_properties(0), "uuid", None):
        command.append(f"--id=GPU-{uuid}")
    with contextlib.suppress(OSError, subprocess.SubprocessError, IndexError):
        line = subprocess.check_output(command, text=True, timeout=30).splitlines()[0]
        gpu.update(zip(("driver", "sm_clock", "max_sm_clock", "memory_clock"), line.split(", ")))
    return gpu
