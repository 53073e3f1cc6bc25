"""A commit as a published wheel with a few Python files laid over it."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from runner.builds import published
from runner.builds.catalog import Catalog
from runner.builds.model import Build, Overlay
from runner.builds.platform import Platform
from runner.builds.repository import Repository
from runner.errors import ServiceError

# The rule by which PyTorch's CI reuses a wheel.
_LAID_OVER = re.compile(r"torch/(?!csrc/).*\.py")
_NOT_IN_THE_WHEEL = re.compile(r"(test|benchmarks)/.*\.py|docs/.*\.(md|rst)|[^/]+\.md")
_REGULAR_FILE_MODES = ("100644", "100755")


@dataclass(frozen=True)
class Underlay:
    """A published wheel, and the commit whose tree it was built from."""

    build: Build
    commit: str


def underlays(catalog: Catalog, platform: Platform) -> Iterator[list[Underlay]]:
    """Nightlies, and then releases only if they are asked for: their tags cost a fetch."""
    for find in (_nightly_underlays, _release_underlays):
        try:
            found = find(catalog, platform)
            catalog.torch_repository.fetch_commits([underlay.commit for underlay in found])
        except ServiceError as error:
            catalog.say_once(f"{error.cause} Its wheels cannot stand in for a compile.")
            continue
        yield found


def _nightly_underlays(catalog: Catalog, platform: Platform) -> list[Underlay]:
    if not catalog.nightly_commits:
        return []
    wheels = published.nightlies(catalog, platform).values()
    builds = [published.nightly_build("", wheel, catalog, platform) for wheel in wheels]
    return [Underlay(build, build.commit) for build in builds if build.commit]


def _release_underlays(catalog: Catalog, platform: Platform) -> list[Underlay]:
    tags = catalog.torch_repository.list_refs("refs/tags/v*")
    found = []
    for version, wheel in published.releases(catalog, platform).items() if tags else ():
        if commit := tags.get(f"refs/tags/v{version}"):
            build = published.release_build("", wheel, catalog, platform)
            found.append(Underlay(build.model_copy(update={"git_version": commit}), commit))
    return found


def python_changes(repository: Repository, underlay: Underlay, commit: str) -> list[str] | None:
    """The files to lay over the wheel, or None if that would not give the commit."""
    try:
        raw = repository.git("diff-tree", "-r", "-z", "--no-renames", underlay.commit, commit)
    except ServiceError:
        return None  # the repository does not have the wheel's commit
    fields = raw.split("\0")
    paths = []
    for header, path in zip(fields[::2], fields[1::2], strict=False):
        new_mode = header.split()[1]  # 000000 for a deleted file
        if _LAID_OVER.fullmatch(path) and new_mode in _REGULAR_FILE_MODES and ".." not in path.split("/"):
            paths.append(path)
        elif not _NOT_IN_THE_WHEEL.fullmatch(path):
            return None
    return paths


def overlay_build(repository: Repository, underlay: Underlay, commit: str, paths: list[str]) -> Build:
    assert underlay.build.recipe
    files = {path: hashlib.sha256(repository.read(commit, path) or b"").hexdigest() for path in paths}
    overlay = Overlay(repository=repository.location, commit=commit, files=files) if files else None
    recipe = underlay.build.recipe.model_copy(update={"overlay": overlay})
    return underlay.build.model_copy(update={"route": "overlay", "recipe": recipe})
