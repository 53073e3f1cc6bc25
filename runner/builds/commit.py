"""Commits, each by the cheapest route that is faithful to it.

1. Its whole difference from a wheel is patched in.
2. Its own change is carried onto a nightly, and patched in.
3. Its tree is compiled.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from packaging.version import Version

from runner.builds import published, refs, source, wheels
from runner.builds.catalog import Catalog
from runner.builds.model import Build, Recipe, Source
from runner.builds.patch import changes
from runner.builds.patch.scope import Limits, Scope, Unpatchable, check_paths, relevant_changes, scope_of
from runner.builds.patch.wheel import KnownWheel, known_wheels, patched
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


@dataclass(frozen=True)
class _Route:
    revision: Revision
    # The commit whose tree is measured.
    commit: str
    reason: str
    # None for a compile.
    wheel: KnownWheel | None = None
    scope: Scope = Scope()  # noqa: RUF009  # it is frozen
    # Where a carried change starts.
    since: str = ""


def _recompiled(routes: list[_Route]) -> set[str]:
    return {file for route in routes for file in route.scope.recompiled}


class CommitRouter:
    def __init__(self, catalog: Catalog, platform: Platform, options: CommitOptions) -> None:
        self._catalog, self._platform, self._options = catalog, platform, options
        self._repository = catalog.torch_repository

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
        routes = self._own_trees(revisions, self._options.limits)
        files = _recompiled(routes)
        is_ready = not files if routes[0].wheel else all(self._is_compiled(route.commit) for route in routes)
        if base.spec.kind == "merge-base" and not (is_ready or self._options.exact or self._must_compile):
            try:
                nightly, carried = self._carried_onto_a_nightly(base, heads)
                # The commits' own trees win unless they compile more.
                if not routes[0].wheel or len(_recompiled(carried)) < len(files):
                    return self._against_a_stand_in(nightly, carried)
            except Unpatchable as obstacle:
                if not routes[0].wheel:
                    reason = f"the change cannot be carried onto a nightly, as {obstacle}"
                    routes = [replace(route, reason=reason) for route in routes]
        return [self._build(route, files, base.commit if heads else "") for route in routes]

    @property
    def _must_compile(self) -> bool:
        return bool(self._options.from_source or self._options.flags)

    def _route_beside(self, wheel: KnownWheel | None, head: Revision) -> _Route:
        limits, why_not = self._options.limits, ""
        if wheel and not self._must_compile:
            name = wheel.build.pinned_spec
            try:
                scope = scope_of(self._repository, wheel.commit, head.commit, limits)
                return _Route(head, head.commit, f"its whole difference from {name} can be patched in", wheel, scope)
            except Unpatchable as whole:
                why_not = f"its difference from {name} cannot be patched in, as {whole}"
            if wheel.build.route == "nightly" and head.spec.kind != "patch" and not self._options.exact:
                try:
                    carried = self._carried(wheel, head)
                    return replace(carried, reason=f"{why_not}; its own change can")
                except Unpatchable as own:
                    is_repeated = why_not.endswith(str(own))
                    why_not += "" if is_repeated else f"; nor can its own change be carried onto it, as {own}"
        other_wheel = replace(limits, no_cpp=limits.no_cpp or "the base is not a wheel that can get the same files")
        (route,) = self._own_trees([head], other_wheel)
        return replace(route, reason=why_not) if why_not and not route.wheel else route

    def _carried(self, wheel: KnownWheel, head: Revision) -> _Route:
        repository, limits = self._repository, self._options.limits
        since = refs.branch_point(head, repository, wheel.commit)
        if since == head.commit:
            raise Unpatchable("it is on main, with no change of its own")
        own = relevant_changes(repository, since, head.commit)
        check_paths(own, limits)
        try:
            commit = changes.apply(repository, wheel.commit, changes.diff(repository, since, head.commit, list(own)))
        except changes.DoesNotApply as conflict:
            raise Unpatchable(str(conflict)) from None
        if own and commit == wheel.commit:
            raise Unpatchable("the nightly has that change already")
        reason = "its own change can be patched into that nightly"
        return _Route(head, commit, reason, wheel, scope_of(repository, wheel.commit, commit, limits), since)

    def _carried_onto_a_nightly(self, base: Revision, heads: list[Revision]) -> tuple[KnownWheel, list[_Route]]:
        """The newest is nearest to what will ship. The last before the branch is likeliest to take the change."""
        nightlies = next(known_wheels(self._catalog, self._platform))
        newest = next(filter(self._has_vision, nightlies), None)
        if newest is None:
            raise Unpatchable("none is known")
        try:
            return newest, [self._carried(newest, head) for head in heads]
        except Unpatchable:
            before = (wheel for wheel in nightlies if self._repository.is_ancestor(wheel.commit, base.commit))
            older = next(filter(self._has_vision, before), None)
            if older in (None, newest):
                raise
        assert older
        return older, [self._carried(older, head) for head in heads]

    def _against_a_stand_in(self, nightly: KnownWheel, heads: list[_Route]) -> list[Build]:
        files = _recompiled(heads)
        base = self._recompiled_base(nightly, files) if files else nightly.build
        reason = "it stands in for the merge base, with the head's own change carried onto it"
        built = [self._build(route, files, nightly.commit, by_sha=False) for route in heads]
        return [base.model_copy(update={"reason": reason}), *built]

    def _own_trees(self, revisions: list[Revision], limits: Limits) -> list[_Route]:
        if self._must_compile:
            reason = "that was asked for"
        elif all(self._is_compiled(revision.commit) for revision in revisions):
            reason = "it has been compiled before"
        else:
            try:
                return self._on_the_nearest_wheel(revisions, limits)
            except Unpatchable as obstacle:
                reason = str(obstacle)
        return [_Route(revision, revision.commit, reason) for revision in revisions]

    def _on_the_nearest_wheel(self, revisions: list[Revision], limits: Limits) -> list[_Route]:
        repository, preferred = self._repository, self._options.preferred_wheels
        candidates: list[tuple[tuple[bool, int], KnownWheel]] = []
        obstacles: dict[str, str] = {}
        for is_last, group in enumerate(known_wheels(self._catalog, self._platform)):
            for wheel in group:
                with contextlib.suppress(Unpatchable):
                    distance = sum(len(relevant_changes(repository, wheel.commit, r.commit)) for r in revisions)
                    candidates.append(((wheel.build.pinned_spec not in preferred, distance), wheel))
            if not is_last and not all(spec.startswith("nightly") for spec in preferred):
                continue  # a release of this run may be among the next
            candidates.sort(key=lambda candidate: candidate[0])
            for _, wheel in candidates:
                name = wheel.build.pinned_spec
                try:
                    if name not in obstacles:
                        scopes = [scope_of(repository, wheel.commit, revision.commit, limits) for revision in revisions]
                        if not self._has_vision(wheel):
                            raise Unpatchable("that wheel has no torchvision")
                        reason = f"its whole difference from {name} can be patched in"
                        return [_Route(r, r.commit, reason, wheel, s) for r, s in zip(revisions, scopes, strict=True)]
                except Unpatchable as obstacle:
                    obstacles[name] = str(obstacle)
        if not candidates:
            raise Unpatchable("the repository has the source of no published wheel")
        name = candidates[0][1].build.pinned_spec
        raise Unpatchable(f"its difference from {name}, the nearest wheel, cannot be patched in, as {obstacles[name]}")

    def _has_vision(self, wheel: KnownWheel) -> bool:
        version = Version(wheel.build.torch or "")
        return not self._options.needs_vision or bool(published.matching_vision(version, self._catalog, self._platform))

    def _recompiled_base(self, wheel: KnownWheel, files: set[str]) -> Build:
        build = patched(self._repository, wheel, wheel.commit, Scope(), files)
        return build.model_copy(update={"reason": "both sides must get the same files from the same compiler"})

    def _build(self, route: _Route, recompiled: set[str], base_source: str, by_sha: bool = True) -> Build:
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

    def _change_of(self, route: _Route, base_source: str) -> Change | None:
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
