"""Releases and nightlies, and the torchvision that goes with each."""

import datetime
from collections.abc import Iterator

from packaging.version import Version

from runner.builds.catalog import Catalog
from runner.builds.index import Index, ListedWheel
from runner.builds.platform import Platform
from runner.model.build import Package, PinnedTorch, Recipe

# A nightly torchvision pins the torch of its own day or of one shortly before.
_DAYS_BETWEEN_PARTNERS = 7
# A nightly is often missing for a day or two.
FRESH_DAYS = 4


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
    oldest_first = {nightly_date(w.version): w for w in reversed(catalog.nightly_index.wheels("torch", platform))}
    dates = oldest_first.keys() & (catalog.only_nightlies or oldest_first.keys())
    return {date: oldest_first[date] for date in sorted(dates, reverse=True) if date}


def nightly_date(version: Version) -> str:
    try:
        return datetime.datetime.strptime(str(version.dev), "%Y%m%d").date().isoformat()
    except ValueError:
        return ""


def on_its_age(nightly: ListedWheel, catalog: Catalog) -> tuple[str, ...]:
    date, platform = nightly_date(nightly.version), catalog.compute_platform
    if (days := (datetime.date.today() - datetime.date.fromisoformat(date)).days) <= FRESH_DAYS:
        return ()
    cause = "A mirror may be behind." if platform == "cpu" else "PyTorch may have dropped it: try another --cuda."
    return (f"The newest nightly for {platform} that fits is of {date}, and so {days} days old. {cause}",)


def pin_release(wheel: ListedWheel, catalog: Catalog, platform: Platform) -> PinnedTorch:
    index = "" if catalog.release_index is catalog.default_index else catalog.release_index.url
    return PinnedTorch(
        route="release",
        origin="a release wheel",
        pinned_spec=wheel.version.public,
        torch=str(wheel.version),
        github="pytorch/pytorch",
        recipe=Recipe(python=platform.python, torch=f"torch=={wheel.version}", index=index),
    )


def pin_nightly(wheel: ListedWheel, catalog: Catalog, platform: Platform) -> PinnedTorch:
    commits = catalog.nightly_commits.get(date := nightly_date(wheel.version))
    return PinnedTorch(
        route="nightly",
        origin="a nightly wheel",
        pinned_spec=f"nightly:{date}",
        torch=str(wheel.version),
        commit=commits.main if commits else None,
        git_version=commits.synthetic if commits else None,
        github=catalog.torch_repository.github,
        recipe=Recipe(python=platform.python, torch=wheel.file, index=catalog.nightly_index.url),
    )


def index_for(torch: Version, catalog: Catalog) -> Index:
    return catalog.nightly_index if nightly_date(torch) else catalog.release_index


def matching_vision(torch: Version, catalog: Catalog, platform: Platform) -> ListedWheel | None:
    """Going by `Requires-Dist`: neither the version numbers nor the dates can be relied on."""
    open_ended = None
    for wheel in _vision_candidates(torch, index_for(torch, catalog).wheels("torchvision", platform)):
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
