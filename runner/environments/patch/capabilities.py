"""Which CPU capabilities a run can dispatch to. A kernel file is compiled once for each."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from runner.environments.base import Backend
from runner.environments.patch.flags import is_kernel_file
from runner.model.build import Build
from runner.model.matrix import Matrix
from runner.settings import setting

_log = logging.getLogger(__name__)
_VARIABLE = "ATEN_CPU_CAPABILITY"
# By the variable's values. A stub without an AVX512 kernel takes its AVX2 one.
_DISPATCHED_TO = {"default": {"DEFAULT"}, "avx2": {"AVX2"}, "avx512": {"AVX2", "AVX512"}}
# What torch asks of the processor, the best first.
_FEATURES = {"avx512": {"avx512vl", "avx512bw", "avx512dq", "fma"}, "avx2": {"avx2", "fma"}}


def for_this_machine(builds: list[Build], matrices: Sequence[Matrix], backend: Backend) -> list[Build]:
    """All sides get the same set, so that only their code differs."""
    patched = [build for build in builds if _has_kernels(build)]
    if not patched:
        return builds
    if setting("ALL_CAPABILITIES", "0") != "0" or not backend.runtime.machine().is_here:
        _log.info("Kernels are compiled for every CPU capability: that was asked for, or the engine is remote.")
        return builds
    shell = {} if backend.is_isolated else os.environ
    needed: set[str] = set()
    for build in patched:
        for of_the_matrix in [matrix.env for matrix in matrices] or [{}]:
            value = {**shell, **of_the_matrix, **build.env}.get(_VARIABLE, "")
            # torch ignores a value that it does not know.
            needed |= _DISPATCHED_TO.get(value) or _DISPATCHED_TO[best_of_this_processor()]
    if needed == set().union(*_DISPATCHED_TO.values()):
        return builds
    _log.info("Kernels are compiled only for %s, since the run can use no other.", " and ".join(sorted(needed)))
    return [with_capabilities(build, tuple(sorted(needed))) for build in builds]


def with_capabilities(build: Build, capabilities: tuple[str, ...]) -> Build:
    if not (build.recipe and build.recompiled and _has_kernels(build)):
        return build
    recompiled = build.recompiled.replace(capabilities=capabilities)
    return build.replace(recipe=build.recipe.replace(recompiled=recompiled))


def best_of_this_processor() -> str:
    features = set(Path("/proc/cpuinfo").read_text().split())
    return next((name for name, needed in _FEATURES.items() if needed <= features), "default")


def _has_kernels(build: Build) -> bool:
    return bool(build.recompiled and any(map(is_kernel_file, build.recompiled.files)))
