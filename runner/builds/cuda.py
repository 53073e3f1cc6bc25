"""Which CUDA a run takes, and whether its builds can run on the GPU."""

import contextlib
import datetime
import re
from collections.abc import Sequence

from runner.builds import published
from runner.builds.catalog import DEFAULT_CUDA, Catalog, pytorch_index
from runner.builds.index import Index, IndexUnreachable
from runner.builds.source import ARCHITECTURES
from runner.builds.spec import CommitKind, Spec
from runner.errors import EngineError, InputError, listing
from runner.model.build import Build, Source
from runner.services.gpu import Gpu
from runner.settings import setting

# Those of the releases since 2.0. The index's own listing adds newer ones.
_KNOWN = ("13.4", "13.2", "13.0", "12.9", "12.8", "12.6", "12.4", "12.1", "11.8", "11.7")
# The usual one first.
VERSIONS = tuple(dict.fromkeys((DEFAULT_CUDA, *_KNOWN)))
# From a compute capability to the first CUDA that can compile for it.
_FIRST_CUDA = {(9, 0): (11, 8), (10, 0): (12, 8), (10, 3): (12, 9), (11, 0): (13, 0), (12, 0): (12, 8)}
# From a CUDA version to the oldest GPU that PyTorch's wheels for it serve.
_OLDEST_GPU = {(12, 8): (7, 0), (13, 0): (7, 5)}
_FIRST_DRIVER = {12: 525, 13: 580}
_NO_ARCHITECTURE = (
    "A compile for CUDA must know the GPU's architecture, and there is no GPU here to ask.",
    f"Set {ARCHITECTURES} to its compute capability, such as 9.0 for an H100.",
)
_RUNTIME = re.compile(r"(?:nvidia-cuda-runtime(?:-cu\d+)?|cuda-toolkit)==(\d+\.\d+)")


def _numbers(cuda: str) -> tuple[int, ...]:
    return tuple(map(int, cuda.split(".")))


def obstacle(cuda: str, gpu: Gpu) -> str:
    """Why code for this CUDA cannot run there, as the end of a sentence."""
    version = _numbers(cuda)
    if version[0] > gpu.cuda[0]:  # within one major version, an older driver will do
        needed = f"driver {_FIRST_DRIVER[version[0]]} or later" if version[0] in _FIRST_DRIVER else "a newer driver"
        return f"needs {needed}, and this one stops at CUDA {gpu.cuda[0]}.{gpu.cuda[1]}"
    if any(version >= since and gpu.capability < oldest for since, oldest in _OLDEST_GPU.items()):
        return f"has dropped GPUs of compute capability {gpu.architecture}"
    known = [capability for capability in _FIRST_CUDA if capability <= gpu.capability]
    if known and version < _FIRST_CUDA[max(known)]:
        return f"is older than GPUs of compute capability {gpu.architecture}"
    return ""


def common_cuda(specs: Sequence[Spec], gpu: Gpu | None) -> str:
    """One that the index has all these in, and that the GPU can run. Empty leaves each build its usual one."""
    if setting("NIGHTLY_INDEX") or setting("RELEASE_INDEX") or all(spec.kind.only_backend for spec in specs):
        return ""
    usable = [cuda for cuda in VERSIONS if not (gpu and obstacle(cuda, gpu))]
    with contextlib.suppress(IndexUnreachable):
        listed = {_in_version(str(wheel.version)) for wheel in Index(f"{pytorch_index()}/nightly").wheels("torch")}
        newest_first = sorted({*listed, *_KNOWN} - {""}, key=_numbers, reverse=True)
        everything = [Catalog("cuda", cuda) for cuda in dict.fromkeys([DEFAULT_CUDA, *newest_first])]
        catalogs = [own for own in everything if not (gpu and obstacle(own.cuda, gpu))]
        # Among all variants, or `stable` and `nightly` would mean whatever is newest in those that are left.
        for spec in sorted(specs, key=lambda spec: isinstance(spec.kind, CommitKind)):
            having = _having(spec, everything)
            catalogs = [own for own in catalogs if own in having] or catalogs * isinstance(spec.kind, CommitKind)
        if catalogs and any(spec.kind.is_published or isinstance(spec.kind, CommitKind) for spec in specs):
            return catalogs[0].cuda
    is_default_unusable = usable and usable[0] != DEFAULT_CUDA and not any(s.kind.name == "release" for s in specs)
    return usable[0] if is_default_unusable else ""


def _having(spec: Spec, catalogs: list[Catalog]) -> list[Catalog]:
    if spec.kind.name == "release":
        newest = {c.cuda: max(map(_numbers, published.releases(c)), default=()) for c in catalogs if not spec.value}
        wanted = spec.value or ".".join(map(str, max(newest.values(), default=())))
        return [catalog for catalog in catalogs if wanted in published.releases(catalog)]
    if spec.kind.name == "nightly" and spec.value:
        return [catalog for catalog in catalogs if spec.value in published.nightlies(catalog)]
    if spec.kind.name != "nightly" and not isinstance(spec.kind, CommitKind):
        return catalogs
    # A variant that was dropped keeps its listing.
    days = {c.cuda: datetime.date.fromisoformat(date) for c in catalogs for date in [*published.nightlies(c)][:1]}
    return [c for c in catalogs if c.cuda in days and (max(days.values()) - days[c.cuda]).days <= published.FRESH_DAYS]


def _in_version(torch: str) -> str:
    match = re.search(r"\+cu(\d\d)(\d)", torch)
    return f"{match[1]}.{match[2]}" if match else ""


def cuda_of(build: Build) -> str:
    """Empty if only the running build can tell."""
    if not (recipe := build.recipe):
        return ""
    runtimes = (match[1] for pin in recipe.locked if (match := _RUNTIME.match(pin)))
    return _in_version(build.torch or "") or (recipe.cuda_toolkit if build.torch is None else next(runtimes, ""))


def check_builds(builds: Sequence[Build], gpu: Gpu | None) -> None:
    """`gpu` is the one that will run them, if that is known."""
    if _lack_an_architecture(builds):
        raise InputError(*_NO_ARCHITECTURE)
    for build in builds:
        if gpu and (cuda := cuda_of(build)) and (reason := obstacle(cuda, gpu)):
            usable = listing((own for own in _KNOWN if not obstacle(own, gpu)), 5) or "none"
            remedy = f"Choose another with --cuda. This machine can run: {usable}."
            raise EngineError(f"{build.name} is built for CUDA {cuda}, which {reason}.", remedy)


def _lack_an_architecture(builds: Sequence[Build]) -> bool:
    recipes = (build.recipe for build in builds if build.recipe and build.recipe.cuda_toolkit)
    parts = (part for recipe in recipes for part in (recipe.torch, recipe.torchvision))
    return any(isinstance(part, Source) and ARCHITECTURES not in part.flags for part in parts)


def warnings(builds: Sequence[Build]) -> list[str]:
    known = {build.name: cuda for build in builds if (cuda := cuda_of(build))}
    sides = " and ".join(f"{name} has CUDA {cuda}" for name, cuda in known.items())
    unlike = [f"{sides}, which can change a kernel's time. --cuda gives all one."] * (len({*known.values()}) > 1)
    return unlike + [" ".join(_NO_ARCHITECTURE)] * _lack_an_architecture(builds)
