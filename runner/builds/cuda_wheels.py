"""Where a nightly's CPU wheel cannot be patched, its CUDA wheel serves a run on the CPU: it has the same source."""

import contextlib
import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from runner.builds import cuda, published
from runner.builds.catalog import Catalog
from runner.builds.index import Index, IndexUnreachable
from runner.builds.options import BuildOptions
from runner.builds.packages import WithVision
from runner.errors import InputError

_log = logging.getLogger(__name__)
Resolve = Callable[[Catalog, BuildOptions], list[WithVision]]


def on_a_patchable_wheel(resolve: Resolve, catalog: Catalog, options: BuildOptions) -> list[WithVision]:
    usual = resolve(catalog, options)
    reason = _obstacle(usual, options)
    if not reason:
        return usual
    _log.info("The wheel is passed over, and CUDA wheels of the same source are tried: %s.", reason)
    for other_catalog in _with_cuda_wheels(catalog, _nightlies_in(usual)):
        with contextlib.suppress(InputError, IndexUnreachable):  # it may lack this Python or torchvision
            found = resolve(other_catalog, options)
            if found[0][0].recompiled and not _obstacle(found, options):
                note = f"The nightly's CUDA wheel is used on the CPU, since its CPU wheel cannot be patched: {reason}."
                return [(torch.replace(notes=(*torch.notes, note)), vision) for torch, vision in found]
    _log.info("No CUDA wheel can take its place, so no C++ is patched in.")
    return resolve(catalog, replace(options, no_cpp=reason))


def _obstacle(found: Sequence[WithVision], options: BuildOptions) -> str:
    wheels = [torch.recipe.torch for torch, _ in found if torch.recipe and torch.recompiled]
    reasons = map(options.earlier_refusals.of_wheel, wheels) if options.earlier_refusals else ()
    return next(filter(None, reasons), "")


def _nightlies_in(found: Sequence[WithVision]) -> frozenset[str]:
    """By their dates."""
    versions = [Version(torch.torch) for torch, _ in found if torch.torch]
    return frozenset(filter(None, map(published.nightly_date, versions)))


def _with_cuda_wheels(catalog: Catalog, dates: frozenset[str]) -> Iterator[Catalog]:
    """PyTorch's index for each CUDA version lies beside the one for the CPU."""
    folder, _, platform = catalog.nightly_index.url.rpartition("/")
    if platform != "cpu" or not dates:
        return
    for version in cuda.VERSIONS:
        other = copy.copy(catalog)
        other.nightly_index = Index(f"{folder}/cu{version.replace('.', '')}")
        other.only_nightlies = dates
        try:
            has_them = dates == published.nightlies(other).keys()
        except IndexUnreachable:
            return
        if has_them:
            yield other
