"""Commits, each by the cheapest route that is faithful to it.

1. Its own change is carried onto a nightly, and patched in.
2. Its whole difference from a wheel is patched in.
3. Its own tree comes from CI, or is compiled.
"""

import contextlib
import logging
from dataclasses import replace

from packaging.version import Version

from runner.builds import published
from runner.builds.leave_out import LeavingOut
from runner.builds.main_line import on_several_authors
from runner.builds.options import BuildOptions
from runner.builds.own_trees import OwnTrees
from runner.builds.patch import changes
from runner.builds.patch.routes import CommitRoute, PatchRoutes
from runner.builds.patch.scope import Limits, Scope
from runner.builds.patch.selection import Unpatchable, select_changes
from runner.builds.patch.wheel import KnownWheel, patched
from runner.builds.refs import branch_point
from runner.builds.spec import CommitKind, ReadyKind, Resolution, Revision, Spec
from runner.errors import InputError, listing
from runner.model.build import Change, PinnedTorch

_log = logging.getLogger(__name__)


def _recompiled(routes: list[CommitRoute]) -> set[str]:
    return {file for route in routes for file in route.scope.recompiled}


class CommitRouter:
    def __init__(self, run: Resolution, options: BuildOptions, ready: dict[Spec, PinnedTorch]) -> None:
        """`ready` has the run's other specs."""
        self._run, self._options, self._ready, self._trees = run, options, ready, OwnTrees(run, options)
        self._repository, platform = run.catalog.torch_repository, run.platform
        self._must_compile = bool(options.from_source or options.flags)
        is_supported = platform.architecture == "x86_64" and platform.is_linux
        no_cpp = options.no_cpp if is_supported else "C++ is patched in only on x86-64 Linux"
        refused, earlier = options.refused_files, options.earlier_refusals
        limits = Limits(run.catalog.device, no_cpp, refused, platform.architecture, earlier)
        self._leaving_out = LeavingOut(run, options.leave_out)
        self._patches = PatchRoutes(run.catalog, platform, limits, self._has_vision)

    def route(self, specs: list[Spec]) -> dict[Spec, PinnedTorch]:
        """The base is among those returned where it gets files recompiled."""
        run, base = self._run, self._run.specs[0]
        if base not in self._ready:
            first = run.revision(base) if isinstance(base.kind, CommitKind) else None
            assert first and specs[0] == base
            heads = self._leaving_out.revisions(specs[1:], first.commit, is_a_nightly=False)
            return dict(zip(specs, self._together([first, *heads]), strict=True))
        # Against a base that is no commit, each head takes its own route.
        assert isinstance(base.kind, ReadyKind)
        wheel = base.kind.source(self._ready[base], run)
        start = wheel.commit if wheel else ""
        heads = self._leaving_out.revisions(specs, start, is_a_nightly=bool(wheel and wheel.file is None))
        routes = {head.spec: self._route_beside(wheel, head) for head in heads}
        files = _recompiled(list(routes.values()))
        pinned = {spec: self._pin(r, files if r.wheel is wheel else set(), start) for spec, r in routes.items()}
        return {base: self._recompiled_base(wheel, files), **pinned} if wheel and files else pinned

    def _together(self, revisions: list[Revision]) -> list[PinnedTorch]:
        """One route for all of them, on one wheel if any, so that only their code differs."""
        base, *heads = revisions
        routes = self._own_trees(revisions, self._patches)
        files = _recompiled(routes)
        is_ready = not files if routes[0].wheel else self._trees.are_compiled(revisions)
        if base.spec.kind.follows_heads and not (is_ready or self._options.exact or self._must_compile):
            try:
                carried = self._patches.carried_onto_any_nightly(base, heads)
                # The commits' own trees win unless they compile more.
                if not routes[0].wheel or len(_recompiled(carried)) < len(files):
                    return self._against_a_stand_in(carried)
                _log.info("The change is not carried onto a nightly: the commits' own trees compile no more files.")
            except Unpatchable as obstacle:
                _log.info("The change is not carried onto a nightly: %s.", obstacle)
                if not routes[0].wheel:
                    reason = f"the change cannot be carried onto a nightly, as {obstacle}"
                    routes = [replace(route, reason=reason) for route in routes]
        return [self._pin(route, files, base.commit if heads else "") for route in self._trees.completed(routes)]

    def _route_beside(self, wheel: KnownWheel | None, head: Revision) -> CommitRoute:
        why_not = ""
        if wheel and not self._must_compile:
            try:
                return self._with_its_authors(self._patched_into(wheel, head), wheel)
            except Unpatchable as obstacle:
                why_not = str(obstacle)
        limits = self._patches.limits
        no_cpp = limits.no_cpp or "the base is not a wheel that can get the same files"
        (route,) = self._own_trees([head], replace(self._patches, limits=replace(limits, no_cpp=no_cpp)))
        return self._trees.completed([replace(route, reason=why_not) if why_not and not route.wheel else route])[0]

    def _patched_into(self, wheel: KnownWheel, head: Revision) -> CommitRoute:
        """Against a nightly, only the branch's own change is measured wherever that can be done."""
        nightly, others, not_carried = wheel.pinned.pinned_spec, [], ""
        if wheel.file is None and head.spec.kind.has_history:  # only a nightly lies on main
            others = self._patches.mains_share(wheel, head)
        if others and not self._options.exact:
            try:
                reason = f"other people's commits lie between it and {nightly}, and its own change can be patched in"
                return replace(self._patches.carried(wheel, head, may_be_empty=True), reason=reason)
            except Unpatchable as obstacle:
                not_carried = str(obstacle)
                _log.info("The own change of %.10s is not carried onto %s: %s.", head.commit, nightly, obstacle)
        try:
            route = self._patches.whole(wheel, head)
        except Unpatchable as obstacle:
            _log.info("%.10s is not patched into %s: %s.", head.commit, nightly, obstacle)
            own = f"its own change cannot be carried onto {nightly}, as {not_carried}"
            whole = f"its difference from {nightly} cannot be patched in, as {obstacle}"
            raise Unpatchable(own if not_carried else whole) from None
        if not others:
            return route
        cause = f"Its own change cannot be carried onto the nightly, as {not_carried}. " if not_carried else ""
        note = (
            f"{cause}The branch does not start at the nightly, so the commits between the two are measured too. They "
            f"change {listing(others, 3)}. Use --base merge-base to leave them out."
        )
        return replace(route, scope=replace(route.scope, notes=(*route.scope.notes, note)))

    def _with_its_authors(self, route: CommitRoute, wheel: KnownWheel) -> CommitRoute:
        if not (route.revision.checkout and wheel.file is None):
            return route
        notes: tuple[str, ...] = ()
        with contextlib.suppress(InputError):  # no common history
            start = route.since or branch_point(route.revision, self._repository, wheel.commit)
            notes = on_several_authors(route.revision, start, self._repository)
        return replace(route, scope=replace(route.scope, notes=(*route.scope.notes, *notes)))

    def _against_a_stand_in(self, heads: list[CommitRoute]) -> list[PinnedTorch]:
        nightly, files = heads[0].wheel, _recompiled(heads)
        assert nightly
        base = self._recompiled_base(nightly, files) if files else nightly.pinned
        reason = "it stands in for the merge base, with the head's own change carried onto it"
        built = [self._pin(route, files, nightly.commit, by_sha=False) for route in heads]
        return [base.replace(reason=reason), *built]

    def _own_trees(self, revisions: list[Revision], patches: PatchRoutes) -> list[CommitRoute]:
        if self._must_compile:
            reason = "that was asked for"
        elif self._trees.are_compiled(revisions):
            reason = "it has been compiled before"
        else:
            try:
                # A wheel that the run uses anyway is the fairest one to share.
                preferred = frozenset(p.pinned_spec for spec, p in self._ready.items() if spec.kind.is_published)
                return patches.on_the_nearest_wheel(revisions, preferred)
            except Unpatchable as obstacle:
                reason = str(obstacle)
        _log.info("No published wheel is patched: %s.", reason)
        return [CommitRoute(revision, revision.commit, reason) for revision in revisions]

    def _has_vision(self, wheel: KnownWheel) -> bool:
        run, version = self._run, Version(wheel.pinned.torch or "")
        return not run.needs_vision or bool(published.matching_vision(version, run.catalog, run.platform))

    def _recompiled_base(self, wheel: KnownWheel, files: set[str]) -> PinnedTorch:
        build = patched(self._repository, wheel, wheel.commit, Scope(), files)
        reason = "both sides must get the same files from the same compiler"
        _log.info("The base takes the route patch: %s.", reason)
        return build.replace(reason=reason, notes=wheel.pinned.notes)

    def _pin(self, route: CommitRoute, recompiled: set[str], base_source: str, by_sha: bool = True) -> PinnedTorch:
        repository, wheel = self._repository, route.wheel
        revision, on_request = self._leaving_out.as_given(route.revision)
        change, is_public = self._change_of(route, base_source), not revision.checked_out
        commit = change.commit if change else route.commit
        pinned = patched(repository, wheel, commit, route.scope, recompiled) if wheel else route.own_tree
        assert pinned and pinned.recipe
        if change and not wheel:
            pinned = self._trees.compiled(replace(revision, commit=commit), pinned.recipe.gcc)
        # A ghstack base moves on, and with it what the SHA's own change would be taken to be.
        by_sha &= is_public and (not route.since or repository.is_ancestor(route.since, repository.main_branch()))
        name = "overlay" if wheel and not (recompiled or change or route.scope.removed) else pinned.route
        # By its commit, since a spec may hold a path.
        _log.info("%.10s takes the route %s: %s.", revision.commit, name, route.reason)
        return pinned.replace(
            route=name,
            commit=revision.commit if is_public else commit,
            github=repository.github if is_public else None,
            pinned_spec=f"patch:{change.file_name}" if change and not by_sha else revision.commit,
            change=change,
            checkout=revision.checkout,
            left_out={**on_request, **self._not_measured(route, base_source)},
            changed_since="" if (since := self._start_of(route, base_source)) == commit else since,
            carried_onto=pinned.pinned_spec if route.since else "",
            reason=route.reason,
            notes=(*revision.notes, *pinned.notes),
        )

    def _not_measured(self, route: CommitRoute, base_source: str) -> dict[str, str]:
        if not route.wheel:
            return {}
        start = route.since or base_source or route.wheel.commit
        return select_changes(self._repository, start, route.revision.commit, self._patches.limits.hardware).left_out

    def _start_of(self, route: CommitRoute, base_source: str) -> str:
        """A commit that is compiled beside a nightly has main's other commits too, which are not its change."""
        if route.wheel:
            return base_source or route.wheel.commit
        if base_source and self._run.specs[0] in self._ready and route.revision.spec.kind.has_history:
            with contextlib.suppress(InputError):  # no common history
                if (point := branch_point(route.revision, self._repository, base_source)) != route.commit:
                    return point
        return base_source

    def _change_of(self, route: CommitRoute, base_source: str) -> Change | None:
        """Against the base's source, as `patch:FILE` takes it."""
        if not (route.revision.checked_out or route.since):
            return None
        parent = base_source or (route.wheel.commit if route.wheel else branch_point(route.revision, self._repository))
        commit = route.commit
        if route.wheel:
            # This diff is published, so it holds nothing but what is measured.
            measured = select_changes(self._repository, parent, commit, self._patches.limits.hardware).measured
            commit = changes.apply(
                self._repository, parent, changes.diff(self._repository, parent, commit, [*measured])
            )
        return changes.as_change(self._repository, commit, parent)
