"""A published wheel whose source is known, and the builds that patch it."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

from runner.builds import published
from runner.builds.catalog import Catalog
from runner.builds.model import Build, Overlay, WheelFile
from runner.builds.patch.scope import Scope
from runner.builds.patch.tags import check_tag
from runner.builds.patch.tree import SourceTree
from runner.builds.platform import Platform
from runner.builds.repository import Repository
from runner.errors import ServiceError
from runner.model.patch import Recompiled


@dataclass(frozen=True)
class KnownWheel:
    build: Build
    # The commit whose tree it was built from.
    commit: str
    # Of a release, whose commit is only the word of the repository's tag until `confirmed` has looked.
    file: WheelFile | None = None

    def confirmed(self, repository: Repository) -> Build:
        if self.file is None:
            return self.build
        stated = check_tag(repository, f"v{self.build.pinned_spec}", self.commit, self.file)
        return self.build.model_copy(update={"git_version": stated or None})


def with_source(build: Build, catalog: Catalog, platform: Platform) -> KnownWheel | None:
    """None for a build that is not published, or whose commit the repository does not have."""
    repository = catalog.torch_repository
    wheel = KnownWheel(build, build.commit) if build.route == "nightly" and build.commit else None
    if build.route == "release":
        tag = f"refs/tags/v{build.pinned_spec}"
        if commit := repository.find(tag):
            wheel = KnownWheel(build, commit, published.releases(catalog, platform)[build.pinned_spec].file)
    return wheel if wheel and repository.find(wheel.commit) else None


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
    wheels = published.nightlies(catalog, platform).values()
    builds = [published.nightly_build("", wheel, catalog, platform) for wheel in wheels]
    return [KnownWheel(build, build.commit) for build in builds if build.commit]


def _releases(catalog: Catalog, platform: Platform) -> list[KnownWheel]:
    tags = catalog.torch_repository.list_refs("refs/tags/v*")
    return [
        KnownWheel(published.release_build("", wheel, catalog, platform), commit, wheel.file)
        for version, wheel in (published.releases(catalog, platform).items() if tags else ())
        if (commit := tags.get(f"refs/tags/v{version}"))
    ]


def patched(repository: Repository, wheel: KnownWheel, commit: str, scope: Scope, recompiled: set[str]) -> Build:
    """`recompiled` is what any side of the comparison needs, so that all get the same files."""
    build = wheel.confirmed(repository)
    assert build.recipe
    where, overlay, native = repository.location, None, None
    if scope.laid_over or scope.removed:
        contents = SourceTree(repository, commit).read(scope.laid_over)
        files = {path: hashlib.sha256(content).hexdigest() for path, content in contents.items()}
        overlay = Overlay(repository=where, commit=commit, files=files, removed=scope.removed)
    if recompiled:
        native = Recompiled(repository=where, commit=commit, wheel_commit=wheel.commit, files=tuple(sorted(recompiled)))
    recipe = build.recipe.model_copy(update={"overlay": overlay, "recompiled": native})
    return build.model_copy(update={"route": "patch", "recipe": recipe, "notes": scope.notes})
