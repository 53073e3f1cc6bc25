"""Which torchvision goes with a torch. Each function also gives its version, or the commit that is compiled."""

import contextlib

from packaging.requirements import Requirement
from packaging.version import Version

from runner.builds import published, source
from runner.builds.catalog import Catalog, DoesNotFit
from runner.builds.extras import Extras, is_pinned
from runner.builds.options import BuildOptions
from runner.builds.spec import Resolution, Spec
from runner.errors import InputError, ServiceError, listing
from runner.model.build import Package, PinnedTorch


def choose_vision(
    spec: Spec, torch: PinnedTorch, extras: Extras, run: Resolution, options: BuildOptions
) -> tuple[Package | None, str | None]:
    catalog, asked = run.catalog, extras.requirements.get("torchvision")
    if any(library.name == "torchvision" for library in extras.libraries):
        return None, None
    if asked and is_pinned(asked) and not extras.vision_ref:
        return _pinned(spec, torch, asked, run)
    if extras.vision_ref or (asked and torch.torch is None):
        repository = catalog.vision_repository
        if extras.vision_ref:
            commit = repository.resolve(extras.vision_ref)
        else:  # the first side's for all, or torchvision's own changes would be measured too
            commit = run.once("torchvision", lambda: _commit_of_the_day(torch, catalog))
        return source.vision_source(run, commit, options.flags), commit
    # With no matrix to say whether torchvision is needed, it comes along if there is a wheel.
    wheel = None
    if torch.torch and (asked or options.requires is None):
        with contextlib.suppress(*() if asked else (ServiceError,)):
            wheel = published.matching_vision(Version(torch.torch), catalog, run.platform)
    if asked and not (wheel and asked.specifier.contains(wheel.version, prereleases=True)):
        remedy = "Choose another build, or name one with --with torchvision==VERSION or torchvision@SHA."
        raise DoesNotFit(f"torch {torch.torch} has no matching {asked} for {run.platform}.", remedy)
    return (published.vision_package(wheel), str(wheel.version)) if wheel else (None, None)


def _pinned(spec: Spec, torch: PinnedTorch, asked: Requirement, run: Resolution) -> tuple[Package, str]:
    index = run.catalog.nightly_index if ".dev" in str(asked.specifier) else run.catalog.release_index
    listed = index.wheels("torchvision")
    if not (matching := [wheel for wheel in listed if asked.specifier.contains(wheel.version, prereleases=True)]):
        versions = listing(dict.fromkeys(wheel.version.public for wheel in listed))
        raise InputError(f"The index has no {asked}.", f"Versions that exist: {versions}.")
    if (wheel := next((wheel for wheel in matching if wheel.fits(run.platform)), None)) is None:
        raise DoesNotFit(f"{asked} has no wheel for {run.platform}.")
    if not (spec.kind.is_published and (required := wheel.torch_requirement())):
        return wheel.file, str(wheel.version)
    if not required.contains(torch.torch or "", prereleases=True):
        remedy = "Pin it for one side with --base-with or --head-with, or compile it: torchvision@SHA."
        raise InputError(f"{asked} needs torch{required}, but {spec} is torch {torch.torch}.", remedy)
    return published.vision_package(wheel), str(wheel.version)


def _commit_of_the_day(torch: PinnedTorch, catalog: Catalog) -> str:
    """No wheel is sure to load into a compiled torch, so torchvision is compiled too."""
    date = catalog.torch_repository.git("log", "-1", "--format=%cI", torch.commit or "")
    tip = catalog.vision_repository.main_branch()
    return catalog.vision_repository.git("rev-list", "-1", "--first-parent", f"--before={date}", tip) or tip
