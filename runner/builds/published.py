"""Releases and nightlies, and the torchvision that goes with each."""

import datetime
from collections.abc import Iterator

from packaging.version import Version

from runner.builds.catalog import Catalog, DoesNotFit
from runner.builds.index import Index, ListedWheel
from runner.builds.model import Build, Package, Recipe
from runner.builds.platform import Platform
from runner.builds.spec import Spec
from runner.errors import InputError, listing

# A nightly torchvision pins the torch of its own day or of one shortly before.
_DAYS_BETWEEN_PARTNERS = 7


def releases(catalog: Catalog, platform: Platform | None = None) -> dict[str, ListedWheel]:
    """By version, newest first."""
    found: dict[str, ListedWheel] = {}
    for wheel in catalog.release_index.wheels("torch", platform):
        if not wheel.version.is_prerelease:
            # PyTorch's index has oddities such as +cpu.cxx11.abi beside +cpu.
            other = found.setdefault(wheel.version.public, wheel)
            if len(str(wheel.version)) < len(str(other.version)):
                found[wheel.version.public] = wheel
    return found


def nightlies(catalog: Catalog, platform: Platform | None = None) -> dict[str, ListedWheel]:
    """By date, newest first."""
    dated = [(nightly_date(wheel.version), wheel) for wheel in catalog.nightly_index.wheels("torch", platform)]
    found: dict[str, ListedWheel] = {}
    for date, wheel in sorted(dated, key=lambda pair: pair[0], reverse=True):
        if date:
            found.setdefault(date, wheel)
    return found


def nightly_date(version: Version) -> str:
    try:
        return datetime.datetime.strptime(str(version.dev), "%Y%m%d").date().isoformat()
    except ValueError:
        return ""


def resolve_release(spec: Spec, catalog: Catalog, platform: Platform) -> Build:
    known = releases(catalog)
    version = spec.value or next((version for version, wheel in known.items() if not wheel.yanked), "")
    if version not in known:
        series = version.rpartition(".")[0] + "."
        near = [other for other in known if other.startswith(series)] or list(known)
        raise InputError(
            f"There is no torch {version or 'release'} for {catalog.variant} on the index.",
            f"Releases that exist: {listing(near) or 'none'}.",
        )
    wheel = releases(catalog, platform).get(version)
    if wheel is None:
        raise DoesNotFit(f"torch {version} has no wheel for {platform}.")
    return release_build(spec.text, wheel, catalog, platform)


def release_build(spec_text: str, wheel: ListedWheel, catalog: Catalog, platform: Platform) -> Build:
    index = "" if catalog.release_index is catalog.default_index else catalog.release_index.url
    return Build(
        spec=spec_text,
        route="release",
        pinned_spec=wheel.version.public,
        torch=str(wheel.version),
        github="pytorch/pytorch",
        recipe=Recipe(python=platform.python, torch=f"torch=={wheel.version}", index=index),
    )


def resolve_nightly(spec: Spec, catalog: Catalog, platform: Platform, needs_vision: bool) -> Build:
    dates = list(nightlies(catalog))
    if not dates:
        remedy = "Check --cuda and TORCH_AB_NIGHTLY_INDEX."
        raise InputError(f"{catalog.nightly_index.url} lists no torch nightly.", remedy)
    if spec.value and spec.value not in dates:
        near = [*[d for d in dates if d < spec.value][:1], *[d for d in dates if d > spec.value][-1:]]
        raise InputError(
            f"The index has no nightly of {spec.value}; it keeps about 60.",
            f"The nearest: {listing(f'nightly:{date}' for date in near)}.",
        )
    fitting = {d: wheel for d, wheel in nightlies(catalog, platform).items() if spec.value in ("", d)}
    # A Python that PyTorch has dropped still has old nightlies, and those are not what was asked for.
    if not fitting or (not spec.value and next(iter(fitting)) not in dates[:3]):
        raise DoesNotFit(f"{spec.text} has no wheel for {platform}.")
    for date, wheel in fitting.items():
        if spec.value or not needs_vision or matching_vision(wheel.version, catalog, platform):
            if not spec.value and date != dates[0]:
                lacks = "no torchvision yet" if dates[0] in fitting else f"no wheel for {platform}"
                catalog.say_once(f"The nightly of {dates[0]} has {lacks}, so `nightly` is that of {date}.")
            return nightly_build(spec.text, wheel, catalog, platform)
    raise DoesNotFit(f"No nightly has a torchvision for {platform}.")


def nightly_build(spec_text: str, wheel: ListedWheel, catalog: Catalog, platform: Platform) -> Build:
    date = nightly_date(wheel.version)
    commits = catalog.nightly_commits.get(date)
    return Build(
        spec=spec_text,
        route="nightly",
        pinned_spec=f"nightly:{date}",
        torch=str(wheel.version),
        commit=commits.main if commits else None,
        git_version=commits.synthetic if commits else None,
        github=catalog.torch_repository.github,
        recipe=Recipe(python=platform.python, torch=wheel.file, index=catalog.nightly_index.url),
    )


def vision_index(torch: Version, catalog: Catalog) -> Index:
    return catalog.nightly_index if nightly_date(torch) else catalog.release_index


def matching_vision(torch: Version, catalog: Catalog, platform: Platform) -> ListedWheel | None:
    """Going by `Requires-Dist`: neither the version numbers nor the dates can be relied on."""
    open_ended = None
    for wheel in _vision_candidates(torch, vision_index(torch, catalog).wheels("torchvision", platform)):
        required = wheel.torch_requirement()
        if required and required.contains(torch, prereleases=True):
            if any(clause.operator == "==" for clause in required):
                return wheel
            open_ended = open_ended or wheel
            if not nightly_date(torch):
                break
    return open_ended


def vision_package(wheel: ListedWheel) -> Package:
    return wheel.file if nightly_date(wheel.version) else f"torchvision=={wheel.version}"


def _vision_candidates(torch: Version, wheels: list[ListedWheel]) -> Iterator[ListedWheel]:
    """The likeliest first, since reading a wheel's requirements can mean downloading it."""
    if date := nightly_date(torch):
        day = datetime.date.fromisoformat(date)
        dated = [(nightly_date(wheel.version), wheel) for wheel in wheels]
        gaps = [((datetime.date.fromisoformat(d) - day).days, wheel) for d, wheel in dated if d]
        for gap, wheel in sorted(gaps, key=lambda pair: (pair[0] < 0, abs(pair[0]))):
            if -1 <= gap <= _DAYS_BETWEEN_PARTNERS:
                yield wheel
        return
    # torch 2.N came with torchvision 0.(N+15). From 0.29 on, one torchvision serves later torches too.
    partner = torch.minor + (15 if torch.major == 2 else 1)
    older = [wheel for wheel in wheels if not wheel.version.is_prerelease and wheel.version.minor <= partner]
    series = [wheel for wheel in older if wheel.version.minor == older[0].version.minor]
    if series and series[0].version.minor == partner:
        series.sort(key=lambda wheel: (abs(wheel.version.micro - torch.micro), len(str(wheel.version))))
    yield from series
