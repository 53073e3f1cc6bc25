"""The paired runs of a bisection, each in a folder of its own, and the builds that they leave in the cache."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runner.analysis.comparison import Row
from runner.analysis.samples import Samples
from runner.analysis.verdict import CHANGED
from runner.analysis.warnings import differing, stated_in
from runner.builds.catalog import Catalog
from runner.builds.kinds import parse_spec
from runner.builds.options import BuildOptions
from runner.builds.resolve import BuildRequest, resolve
from runner.console import notice
from runner.environments.backends import Backends
from runner.environments.provision import missing_keys
from runner.errors import BuildError, InputError
from runner.leases import released_afterwards
from runner.model.build import Build
from runner.report import findings
from runner.scratch import write_atomically
from runner.store.folder import BISECTION, EXPERIMENT, RunFolder
from runner.text import one_line, slug
from runner.workflows.bisect.state import Bisection, dump_bisection
from runner.workflows.cache import remove_builds
from runner.workflows.measuring import measure
from runner.workflows.publish import publish
from runner.workflows.routes import settle_routes

_RETRY_BUDGET_FACTOR = 3
_ROUNDS_OF_A_RETRY = 20
_LEAST_RAISE, _MOST_RAISE = 2, 10


@dataclass(frozen=True)
class Trial:
    # None where a side could not be built.
    row: Row | None
    error: str | None = None
    budget_seconds: float = 0
    # How the base and the head were made, and on which Pythons.
    ways: tuple[str, ...] = ()
    pythons: tuple[str, ...] = ()
    # Such as the compilers of two releases.
    other_differences: tuple[str, ...] = ()

    @property
    def verdict(self) -> str:
        return str(self.row.verdict) if self.row else "failed"

    @property
    def is_clear(self) -> bool:
        return self.verdict in (*CHANGED, "same")

    @property
    def change(self) -> float:
        return math.log(self.row.speedup or 1) if self.row else 0

    @property
    def figures(self) -> dict[str, Any]:
        numbers = {name: getattr(self.row, name, None) for name in ("speedup", "low", "high")}
        return {"verdict": self.verdict, **numbers, "error": self.error}

    def __str__(self) -> str:
        if self.error or not self.row:
            return one_line(self.error or "", 300)
        return f"{self.verdict}, {findings.speedup_text(self.row)}, interval {findings.interval_text(self.row)}"

    def budget_to_decide(self, threshold_percent: float) -> int:
        """In whole minutes. An interval narrows with the root of the time, and must get to half the threshold."""
        factor: float = _MOST_RAISE
        if self.row and self.row.low and self.row.high:
            factor = (math.log(self.row.high / self.row.low) / math.log1p(threshold_percent / 100)) ** 2
        return max(1, math.ceil(self.budget_seconds * min(max(factor, _LEAST_RAISE), _MOST_RAISE) / 60))


class Trials:
    def __init__(self, path: Path, state: Bisection, backends: Backends, catalog: Catalog) -> None:
        self._path, self.state, self._catalog = path, state, catalog
        self._backends, self._backend = backends, backends[state.backend]

    def save(self, **changes: Any) -> None:
        self.state = self.state.replace(**changes)
        self._path.mkdir(parents=True, exist_ok=True)
        write_atomically(self._path / BISECTION, dump_bisection(self.state))

    def compare(self, base: str, head: str, is_clear: Callable[[Trial], bool] = lambda trial: trial.is_clear) -> Trial:
        """Raises BuildError."""
        trial = self._compare(base, head, None)
        if trial.verdict != "failed" and not is_clear(trial):
            notice(f"{head} is unclear ({trial}), so it gets more samples.")
            trial = self._compare(base, head, trial.budget_seconds * _RETRY_BUDGET_FACTOR)
        return trial

    def attempt(self, base: str, head: str, is_clear: Callable[[Trial], bool] = lambda trial: trial.is_clear) -> Trial:
        try:
            return self.compare(base, head, is_clear)
        except BuildError as error:
            return Trial(None, error.cause)

    def remove_builds_except(self, needed: Collection[str]) -> None:
        if self.state.keep_builds:
            return
        made = self.state.made
        # Several commits can be laid over one wheel.
        staying = {key for spec in needed for key in made.get(spec, ())}
        if passed := {key for keys in made.values() for key in keys} - staying:
            staying |= remove_builds(passed, self._backend.cache)
        self.save(made={spec: own for spec, keys in made.items() if (own := [key for key in keys if key in staying])})

    def _compare(self, base: str, head: str, longer_budget: float | None) -> Trial:
        path = self._path / "steps" / f"{slug(base, 20)}--{slug(head, 20)}{'-longer' if longer_budget else ''}"
        has_begun = (path / EXPERIMENT).exists()
        with released_afterwards():
            folder = RunFolder.open(path) if has_begun else self._new_step(path, base, head, longer_budget)
            measure(folder, self._backends, is_a_step=True, traces=False)
        end, comparison, builds = Samples(folder.records()).end, publish(folder), folder.experiment.builds
        row = next(row for row in comparison.rows if row.verdict != "reference")
        return Trial(
            row,
            row.error,
            end.budget_seconds if end else 0,
            ways=tuple(map(_way_of, builds)),
            pythons=tuple(build.recipe.python for build in builds if build.recipe),
            other_differences=tuple(differing(*(stated_in(build.config) for build in comparison.builds))),
        )

    def _new_step(self, path: Path, base: str, head: str, longer_budget: float | None) -> RunFolder:
        state, first = self.state, self.state.template.builds[0]
        sides = [BuildRequest(parse_spec(spec), "", first.env, first.extras, first.libraries) for spec in (base, head)]
        how = for_bisecting(BuildOptions(state.requires, state.python, state.from_source, state.template.build_env))

        def resolved(refused_files: dict[str, str]) -> list[Build]:
            try:
                builds = resolve(sides, self._catalog, replace(how, refused_files=refused_files), self._backend.target)
            except InputError as error:  # no wheel, or no torchvision
                raise BuildError(error.cause, error.remedy) from None
            made = dict(self.state.made)
            for spec, build in zip((base, head), builds, strict=True):
                made[spec] = tuple(dict.fromkeys((*made.get(spec, ()), *missing_keys(build.recipe, self._backend))))
            self.save(made=made)
            return builds

        builds = settle_routes(resolved, self._backend)
        options = state.template.options
        if longer_budget:
            options = options.replace(budget_seconds=longer_budget, min_rounds=_ROUNDS_OF_A_RETRY)
        return RunFolder.create(path, state.template.replace(builds=tuple(builds), options=options))


def for_bisecting(options: BuildOptions) -> BuildOptions:
    """Every step must measure a commit's own tree. Two commits are patched into one wheel, or both built alike."""
    return replace(options, exact=True)


def _way_of(build: Build) -> str:
    if build.route in ("release", "nightly"):
        return f"a {build.route} wheel"
    if build.ci_wheel:
        return f"CI's wheel from {build.ci_wheel.environment}"
    return "compiled from source" if build.is_compiled else f"laid over the wheel of {build.torch}"
