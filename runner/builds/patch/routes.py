"""The ways to patch a commit into a wheel. Each returns its route, or raises Unpatchable with the reason."""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from runner.builds.catalog import Catalog
from runner.builds.patch import changes
from runner.builds.patch.scope import Limits, Scope, check_paths, scope_of
from runner.builds.patch.selection import Unpatchable, relevant_changes, select_changes
from runner.builds.patch.wheel import KnownWheel, known_wheels
from runner.builds.platform import Platform
from runner.builds.refs import branch_point
from runner.builds.spec import Revision
from runner.errors import InputError
from runner.model.build import PinnedTorch

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CommitRoute:
    revision: Revision
    # The commit whose tree is measured.
    commit: str
    reason: str
    # None where its whole tree is built.
    wheel: KnownWheel | None = None
    scope: Scope = field(default_factory=Scope)
    # Where a carried change starts.
    since: str = ""
    # Without a wheel: what CI has built, or what is to be compiled.
    own_tree: PinnedTorch | None = None


@dataclass(frozen=True)
class PatchRoutes:
    catalog: Catalog
    platform: Platform
    limits: Limits
    # Whether a wheel has what the matrix needs beside it.
    is_usable: Callable[[KnownWheel], bool]

    def whole(self, wheel: KnownWheel, revision: Revision) -> CommitRoute:
        scope = scope_of(self.catalog.torch_repository, wheel.commit, revision.commit, self.limits)
        reason = f"its whole difference from {wheel.pinned.pinned_spec} can be patched in"
        return CommitRoute(revision, revision.commit, reason, wheel, scope)

    def mains_share(self, wheel: KnownWheel, head: Revision) -> list[str]:
        """The files in which other people's commits, between the nightly and the start of the branch, would count."""
        repository = self.catalog.torch_repository
        try:
            since = branch_point(head, repository, wheel.commit)
        except InputError:  # without a common history, its difference from the wheel is all that it has
            return []
        if since in (head.commit, head.checked_out) and not head.checkout:
            return []  # a commit of main was asked for, with all that it has
        return list(select_changes(repository, wheel.commit, since, self.limits.hardware).measured)

    def carried(self, wheel: KnownWheel, head: Revision, may_be_empty: bool = False) -> CommitRoute:
        repository = self.catalog.torch_repository
        since = branch_point(head, repository, wheel.commit)
        if since == head.commit and not may_be_empty:
            raise Unpatchable("it is on main, with no change of its own")
        own = select_changes(repository, since, head.commit, self.limits.hardware).measured
        check_paths(own, self.limits)
        try:
            commit = changes.apply(repository, wheel.commit, changes.diff(repository, since, head.commit, list(own)))
        except changes.DoesNotApply as conflict:
            raise Unpatchable(str(conflict)) from None
        if own and commit == wheel.commit:
            raise Unpatchable("the nightly has that change already")
        scope = scope_of(repository, wheel.commit, commit, self.limits)
        return CommitRoute(head, commit, "its own change can be patched into that nightly", wheel, scope, since)

    def carried_onto_any_nightly(self, base: Revision, heads: list[Revision]) -> list[CommitRoute]:
        """The newest is nearest to what will ship. The last before the branch is likeliest to take the change."""
        nightlies = next(known_wheels(self.catalog, self.platform))
        newest = next(filter(self.is_usable, nightlies), None)
        if newest is None:
            raise Unpatchable("none is known")
        try:
            return [self.carried(newest, head) for head in heads]
        except Unpatchable as obstacle:
            _log.info("The newest nightly, %s, is passed over: %s.", newest.pinned.pinned_spec, obstacle)
            before = (w for w in nightlies if self.catalog.torch_repository.is_ancestor(w.commit, base.commit))
            older = next(filter(self.is_usable, before), newest)
            if older is newest:
                raise
        return [self.carried(older, head) for head in heads]

    def on_the_nearest_wheel(self, revisions: list[Revision], preferred: frozenset[str]) -> list[CommitRoute]:
        """One for all of them. `preferred` has the pinned specs of the wheels that come first."""
        repository = self.catalog.torch_repository
        candidates: list[tuple[tuple[bool, int], KnownWheel]] = []
        obstacles: dict[str, str] = {}
        for are_releases, group in enumerate(known_wheels(self.catalog, self.platform)):
            for wheel in group:
                with contextlib.suppress(Unpatchable):
                    distance = sum(len(relevant_changes(repository, wheel.commit, r.commit)) for r in revisions)
                    candidates.append(((wheel.pinned.pinned_spec not in preferred, distance), wheel))
            if not are_releases and not all(spec.startswith("nightly") for spec in preferred):
                continue
            candidates.sort(key=lambda candidate: candidate[0])
            for wheel in (wheel for _, wheel in candidates if wheel.pinned.pinned_spec not in obstacles):
                try:
                    routes = [self.whole(wheel, revision) for revision in revisions]
                    if self.is_usable(wheel):
                        return routes
                    obstacles[wheel.pinned.pinned_spec] = "that wheel has no torchvision"
                except Unpatchable as obstacle:
                    obstacles[wheel.pinned.pinned_spec] = str(obstacle)
                passed_over = wheel.pinned.pinned_spec
                _log.info("The wheel of %s is passed over: %s.", passed_over, obstacles[passed_over])
        if not candidates:
            raise Unpatchable("the repository has the source of no published wheel")
        name = candidates[0][1].pinned.pinned_spec
        raise Unpatchable(f"its difference from {name}, the nearest wheel, cannot be patched in, as {obstacles[name]}")
