"""A published wheel whose source is known, and the builds that patch it."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

from runner.builds import published
from runner.builds.catalog import Catalog
from runner.builds.patch.scope import Scope
from runner.builds.patch.tags import check_tag
from runner.builds.patch.tree import SourceTree
from runner.builds.platform import Platform
from runner.errors import ServiceError
from runner.model.build import Overlay, PinnedTorch, Recompiled, WheelFile
from runner.services.repository import Repository


@dataclass(frozen=True)
class KnownWheel:
    pinned: PinnedTorch
    # The commit whose tree it was built from.
    commit: str
    # Of a release, whose commit is only the word of the repository's tag until the file has been compared with it.
    file: WheelFile | None = None


def known_wheels(catalog: Catalog, platform: Platform) -> Iterator[list[KnownWheel]]:
    """Nightlies, newest first, and then releases only if they are asked for: their tags cost a fetch."""
    for find in (_nightlies, _releases):
        try:
            found = find(catalog, platform)
            catalog.torch_repository.fetch_commits([wheel.commit for wheel in found])
        except ServiceError as error:
            catalog.say_once(f"{error.cause} Its wheels cannot stand in for a compile.")
            found = []
        yield found


def _nightlies(catalog: Catalog, platform: Platform) -> list[KnownWheel]:
    if not catalog.nightly_commits:
        return []
    wheels = list(published.nightlies(catalog, platform).values())
    notes = published.on_its_age(wheels[0], catalog) if wheels else ()
    builds = [published.pin_nightly(wheel, catalog, platform).replace(notes=notes) for wheel in wheels]
    return [KnownWheel(build, build.commit) for build in builds if build.commit]


def _releases(catalog: Catalog, platform: Platform) -> list[KnownWheel]:
    tags = catalog.torch_repository.fetch_refs("refs/tags/v*")
    return [
        KnownWheel(published.pin_release(wheel, catalog, platform), commit, wheel.file)
        for version, wheel in (published.releases(catalog, platform).items() if tags else ())
        if (commit := tags.get(f"refs/tags/v{version}"))
    ]


def patched(repository: Repository, wheel: KnownWheel, commit: str, scope: Scope, recompiled: set[str]) -> PinnedTorch:
    """`recompiled` is what any side of the comparison needs, so that all get the same files."""
    assert wheel.pinned.recipe
    where, overlay, native = repository.location, None, None
    if scope.laid_over or scope.removed:
        contents = SourceTree(repository, commit).read(scope.laid_over)
        files = {path: hashlib.sha256(content).hexdigest() for path, content in contents.items()}
        overlay = Overlay(repository=where, commit=commit, files=files, removed=scope.removed)
    if recompiled:
        native = Recompiled(repository=where, commit=commit, wheel_commit=wheel.commit, files=tuple(sorted(recompiled)))
    recipe, stated = wheel.pinned.recipe.replace(overlay=overlay, recompiled=native), wheel.pinned.git_version
    if wheel.file:
        stated = check_tag(repository, f"v{wheel.pinned.pinned_spec}", wheel.commit, wheel.file) or None
    origin = f"the wheel of {wheel.pinned.torch}" if wheel.pinned.torch else f"the build of {wheel.commit[:10]}"
    return wheel.pinned.replace(route="patch", origin=origin, recipe=recipe, git_version=stated, notes=scope.notes)
