"""Commits, each by the cheapest route that is faithful to it.

1. Its whole difference from a wheel is patched in.
2. Its own change is carried onto a nightly, and patched in.
3. Its tree is compiled.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from packaging.version import Version

from runner.builds import published, refs, source, wheels
from runner.builds.catalog import Catalog
from runner.builds.model import Build, Recipe, Source
from runner.builds.patch import changes
from runner.builds.patch.routes import CommitRoute, PatchRoutes
from runner.builds.patch.scope import Limits, Scope, Unpatchable
from runner.builds.patch.wheel import KnownWheel, patched
from runner.builds.platform import Platform
from runner.builds.refs import Revision
from runner.model.patch import Change


@dataclass(frozen=True)
class CommitOptions:
    from_source: bool
    exact: bool
    flags: dict[str, str]
    needs_vision: bool
    # What the backend would compile a recipe on; part of a compiled wheel's key.
    system_of: Callable[[Recipe], str]
    # The pinned specs of the run's releases and nightlies. A wheel that they use is the fairest one to share.
    preferred_wheels: frozenset[str]
    limits: Limits


def _recompiled(routes: list[CommitRoute]) -> set[str]:
    return {file for route in routes for file in route.scope.recompiled}


class CommitRouter:
    def __init__(self, catalog: Catalog, platform: Platform, options: CommitOptions) -> None:
        self._catalog, self._platform, self._options = catalog, platform, options
        self._repository = catalog.torch_repository
        self._patches = PatchRoutes(catalog, platform, options.limits, self._has_vision)

    def beside(self, base: Build, wheel: KnownWheel | None, heads: list[Revision]) -> tuple[Build, list[Build]]:
        """Against a base that is no commit, each head takes its own route. The base gets their files recompiled."""
        routes = [self._route_beside(wheel, head) for head in heads]
        recompiled = _recompiled(routes)
        builds = [
            self._build(route, recompiled if route.wheel is wheel else set(), wheel.commit if wheel else "")
            for route in routes
        ]
        return self._recompiled_base(wheel, recompiled) if wheel and recompiled else base, builds

    def together(self, revisions: list[Revision]) -> list[Build]:
        """One route for all of them, on one wheel if any, so that only their code differs."""
        base, *heads = revisions
        routes = self._own_trees(revisions, self._patches)
        files = _recompiled(routes)
        is_ready = not files if routes[0].wheel else all(self._is_compiled(route.commit) for route in routes)
        if base.spec.kind == "merge-base" and not (is_ready or self._options.exact or self._must_compile):
            try:
                carried = self._patches.carried_onto_any_nightly(base, heads)
                # The commits' own trees win unless they compile more.
                if not routes[0].wheel or len(_recompiled(carried)) < len(files):
                    return self._against_a_stand_in(carried)
            except Unpatchable as obstacle:
                if not routes[0].wheel:
                    reason = f"the change cannot be carried onto a nightly, as {obstacle}"
                    routes = [replace(route, reason=reason) for route in routes]
        return [self._build(route, files, base.commit if heads else "") for route in routes]

    @property
    def _must_compile(self) -> bool:
        return bool(self._options.from_source or self._options.flags)

    def _route_beside(self, wheel: KnownWheel | None, head: Revision) -> CommitRoute:
        why_not = ""
        if wheel and not self._must_compile:
            name, is_nightly = wheel.build.pinned_spec, wheel.build.route == "nightly"
            has_a_branch = is_nightly and head.spec.kind != "patch"
            try:
                route = self._patches.whole(wheel, head)
                return self._patches.with_mains_share(route) if has_a_branch else route
            except Unpatchable as whole:
                why_not = f"its difference from {name} cannot be patched in, as {whole}"
            if has_a_branch and not self._options.exact:
                try:
                    carried = self._patches.carried(wheel, head)
                    return replace(carried, reason=f"{why_not}; its own change can")
                except Unpatchable as own:
                    is_repeated = why_not.endswith(str(own))
                    why_not += "" if is_repeated else f"; nor can its own change be carried onto it, as {own}"
        limits = self._options.limits
        no_cpp = limits.no_cpp or "the base is not a wheel that can get the same files"
        (route,) = self._own_trees([head], replace(self._patches, limits=replace(limits, no_cpp=no_cpp)))
        return replace(route, reason=why_not) if why_not and not route.wheel else route

    def _against_a_stand_in(self, heads: list[CommitRoute]) -> list[Build]:
        nightly, files = heads[0].wheel, _recompiled(heads)
        assert nightly
        base = self._recompiled_base(nightly, files) if files else nightly.build
        reason = "it stands in for the merge base, with the head's own change carried onto it"
        built = [self._build(route, files, nightly.commit, by_sha=False) for route in heads]
        return [base.model_copy(update={"reason": reason}), *built]

    def _own_trees(self, revisions: list[Revision], patches: PatchRoutes) -> list[CommitRoute]:
        if self._must_compile:
            reason = "that was asked for"
        elif all(self._is_compiled(revision.commit) for revision in revisions):
            reason = "it has been compiled before"
        else:
            try:
                return patches.on_the_nearest_wheel(revisions, self._options.preferred_wheels)
            except Unpatchable as obstacle:
                reason = str(obstacle)
        return [CommitRoute(revision, revision.commit, reason) for revision in revisions]

    def _has_vision(self, wheel: KnownWheel) -> bool:
        version = Version(wheel.build.torch or "")
        return not self._options.needs_vision or bool(published.matching_vision(version, self._catalog, self._platform))

    def _recompiled_base(self, wheel: KnownWheel, files: set[str]) -> Build:
        build = patched(self._repository, wheel, wheel.commit, Scope(), files)
        return build.model_copy(update={"reason": "both sides must get the same files from the same compiler"})

    def _build(self, route: CommitRoute, recompiled: set[str], base_source: str, by_sha: bool = True) -> Build:
        repository, revision = self._repository, route.revision
        change = self._change_of(route, base_source)
        commit = change.commit if change else route.commit
        build = (
            patched(repository, route.wheel, commit, route.scope, recompiled) if route.wheel else self._compiled(commit)
        )
        is_only_python = route.wheel and not (recompiled or change or route.scope.removed)
        # A ghstack base moves on, and with it what the SHA's own change would be taken to be.
        by_sha &= revision.is_public and (
            not route.since or repository.is_ancestor(route.since, repository.main_branch())
        )
        return build.model_copy(
            update={
                "route": "overlay" if is_only_python else build.route,
                "commit": revision.commit if revision.is_public else commit,
                "github": repository.github if revision.is_public else None,
                "pinned_spec": f"patch:{change.file_name}" if change and not by_sha else revision.commit,
                "change": change,
                "carried_onto": build.pinned_spec if route.since else "",
                "reason": route.reason,
                "notes": (*revision.notes, *build.notes),
            }
        )

    def _change_of(self, route: CommitRoute, base_source: str) -> Change | None:
        """Against the base's source, as `patch:FILE` takes it."""
        if route.revision.is_public and not route.since:
            return None
        parent = base_source or (
            route.wheel.commit if route.wheel else refs.branch_point(route.revision, self._repository)
        )
        return changes.as_change(self._repository, route.commit, parent)

    def _compiled(self, commit: str) -> Build:
        cuda = self._catalog.cuda_version
        torch = source.torch_source(self._repository, commit, self._platform.architecture, cuda, self._options.flags)
        recipe = Recipe(python=self._platform.python, torch=torch, toolchain=True, cuda_toolkit=cuda)
        return Build(spec="", route="source", pinned_spec=commit, git_version=commit, recipe=recipe)

    def _is_compiled(self, commit: str) -> bool:
        recipe = self._compiled(commit).recipe
        assert recipe and isinstance(recipe.torch, Source)
        return (
            wheels.cached_wheel(source.compiled_key(recipe, recipe.torch, self._options.system_of(recipe))) is not None
        )
