"""Commits that no published wheel can stand in for: from the cache, from CI, or compiled, and all in one way."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import replace

from runner.builds import ci, source, wheels
from runner.builds.options import BuildOptions
from runner.builds.patch.routes import CommitRoute
from runner.builds.patch.scope import Limits, Scope, scope_of
from runner.builds.patch.selection import Unpatchable
from runner.builds.patch.wheel import KnownWheel
from runner.builds.spec import CommitKind, Resolution, Revision
from runner.model.build import CiWheel, PinnedTorch, Recipe, Source
from runner.model.frozen import content_key

_log = logging.getLogger(__name__)
_OF_A_FORK = "The wheel of {} comes from a fork's own workflow, which can upload any. --from-source compiles the code."


class OwnTrees:
    def __init__(self, run: Resolution, options: BuildOptions) -> None:
        self._run, self._options, self._repository = run, options, run.catalog.torch_repository
        # Each costs a dozen calls of git, and a route asks several times.
        self.compiled = functools.cache(self._compiled)

    def completed(self, routes: list[CommitRoute]) -> list[CommitRoute]:
        """Gives each its `own_tree`, or lays it over the first one's. Those that have a wheel stay as they are."""
        if routes[0].wheel:
            return routes
        overlays = {} if self.are_compiled([route.revision for route in routes]) else self._overlays(routes)
        whole = [route for route in routes if route.commit not in overlays]
        why_not = ""
        if not (self._options.from_source or self._options.flags or self.are_compiled([r.revision for r in whole])):
            for wanted in (routes, whole):
                try:
                    return _with_overlays(routes, self._from_ci(wanted), overlays)
                except ci.NoCiWheels as obstacle:
                    why_not = f"; and {obstacle}" if str(obstacle) else ""
                    _log.info("CI's wheels are passed over: %s.", str(obstacle) or "there is no CI to ask")
        gcc = self._gcc_for([route.revision for route in whole])
        made = [replace(r, reason=r.reason + why_not, own_tree=self.compiled(r.revision, gcc)) for r in whole]
        return _with_overlays(routes, made, overlays)

    def are_compiled(self, revisions: Sequence[Revision]) -> bool:
        gcc = self._gcc_for(revisions)
        for recipe in (self.compiled(revision, gcc).recipe for revision in revisions):
            assert recipe and isinstance(recipe.torch, Source)
            if not wheels.cached_wheel(source.compiled_key(recipe, recipe.torch, self._run.target.system_of(recipe))):
                return False
        return True

    def _compiled(self, revision: Revision, gcc: int) -> PinnedTorch:
        commit, kind, run = revision.commit, revision.spec.kind, self._run
        assert isinstance(kind, CommitKind)
        line = content_key(kind.line(revision, run))  # it may hold a path
        recipe = self._recipe(source.torch_source(run, commit, self._options.flags).replace(line=line), gcc)
        origin = "compiled from source"
        return PinnedTorch(route="source", origin=origin, pinned_spec=commit, git_version=commit, recipe=recipe)

    def _gcc_for(self, revisions: Sequence[Revision]) -> int:
        return max(source.official_gcc(self._repository, revision.commit) for revision in revisions)

    def _recipe(self, torch: Source | CiWheel, gcc: int) -> Recipe:
        """Neither brings its own libgomp or CUDA, as a published wheel does."""
        cuda = self._run.catalog.cuda_version
        return Recipe(python=self._run.platform.python, torch=torch, toolchain=True, gcc=gcc, cuda_toolkit=cuda)

    def _overlays(self, routes: list[CommitRoute]) -> dict[str, Scope]:
        """Of those that differ from the first in Python alone."""
        limits, found = Limits(self._run.catalog.device, no_cpp="the base is not a published wheel"), {}
        for route in (route for route in routes if route.commit != routes[0].commit):
            try:
                found[route.commit] = scope_of(self._repository, routes[0].commit, route.commit, limits)
            except Unpatchable as obstacle:
                _log.info("%.10s is not laid over the base's build: %s.", route.commit, obstacle)
        return found

    def _from_ci(self, routes: list[CommitRoute]) -> list[CommitRoute]:
        if self._options.no_ci or any(route.revision.checked_out for route in routes):
            raise ci.NoCiWheels(self._options.no_ci)
        made = []
        for route, wheel in zip(routes, ci.alike([route.commit for route in routes], self._run), strict=True):
            origin, recipe = f"CI's wheel from {wheel.environment}", self._recipe(wheel, ci.gcc_needed_by(wheel))
            notes = (_OF_A_FORK.format(route.commit[:10]),) * wheel.is_a_forks
            if wheel.commit != route.commit:
                origin += f", built for {wheel.commit[:10]}, which has the same files"
            tree = PinnedTorch(route="ci", origin=origin, pinned_spec=route.commit, recipe=recipe, notes=notes)
            made.append(replace(route, reason=f"{route.reason}; --from-source would compile it", own_tree=tree))
        return made


def _with_overlays(routes: list[CommitRoute], made: list[CommitRoute], scopes: dict[str, Scope]) -> list[CommitRoute]:
    assert made[0].own_tree
    first, by_spec = KnownWheel(made[0].own_tree, made[0].commit), {route.revision.spec: route for route in made}
    reason = "it differs from the base only in Python"
    return [
        by_spec.get(route.revision.spec) or replace(route, reason=reason, wheel=first, scope=scopes[route.commit])
        for route in routes
    ]
