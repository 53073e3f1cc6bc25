"""Commits, each by the cheapest route that is faithful to it."""

from collections.abc import Callable
from dataclasses import dataclass

from packaging.version import Version

from runner.builds import overlay, published, source, wheels
from runner.builds.catalog import Catalog
from runner.builds.model import Build, Recipe, Source
from runner.builds.platform import Platform


@dataclass(frozen=True)
class CommitOptions:
    from_source: bool
    flags: dict[str, str]
    needs_vision: bool
    # What the backend would compile a recipe on; part of a compiled wheel's key.
    system_of: Callable[[Recipe], str]
    # The pinned specs of the run's releases and nightlies. A wheel that they use is the fairest one to share.
    preferred_wheels: frozenset[str]


def resolve_commits(commits: list[str], catalog: Catalog, platform: Platform, options: CommitOptions) -> list[Build]:
    """One route for all of them, on one wheel if it is an overlay, so that only their code differs."""
    repository = catalog.torch_repository
    builds = [_source_build(commit, catalog, platform, options) for commit in commits]
    if not (options.from_source or options.flags or all(_is_compiled(build, options) for build in builds)):
        builds = _overlays(commits, catalog, platform, options) or builds
    return [
        build.model_copy(update={"commit": commit, "pinned_spec": commit, "github": repository.github})
        for commit, build in zip(commits, builds, strict=True)
    ]


def _source_build(commit: str, catalog: Catalog, platform: Platform, options: CommitOptions) -> Build:
    cuda = catalog.cuda_version
    torch = source.torch_source(catalog.torch_repository, commit, platform.architecture, cuda, options.flags)
    recipe = Recipe(python=platform.python, torch=torch, toolchain=True, cuda_toolkit=cuda)
    return Build(spec="", route="source", pinned_spec=commit, git_version=commit, recipe=recipe)


def _is_compiled(build: Build, options: CommitOptions) -> bool:
    assert build.recipe and isinstance(build.recipe.torch, Source)
    key = source.compiled_key(build.recipe, build.recipe.torch, options.system_of(build.recipe))
    return wheels.cached_wheel(key) is not None


def _overlays(commits: list[str], catalog: Catalog, platform: Platform, options: CommitOptions) -> list[Build]:
    repository = catalog.torch_repository
    usable = []
    for group in overlay.underlays(catalog, platform):
        for underlay in group:
            changes = [overlay.python_changes(repository, underlay, commit) for commit in commits]
            paths = [change for change in changes if change is not None]
            if len(paths) == len(commits):
                is_shared = underlay.build.pinned_spec in options.preferred_wheels
                usable.append(((not is_shared, sum(map(len, paths))), underlay, paths))
        if usable and all(spec.startswith("nightly") for spec in options.preferred_wheels):
            break
    for _, underlay, paths in sorted(usable, key=lambda candidate: candidate[0]):
        version = Version(underlay.build.torch or "")
        if not options.needs_vision or published.matching_vision(version, catalog, platform):
            pairs = zip(commits, paths, strict=True)
            return [overlay.overlay_build(repository, underlay, commit, files) for commit, files in pairs]
    return []
