"""`runner bisect`: the first build in which a case changed. Each step is an ordinary paired run."""

import math
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.analysis.comparison import Row
from runner.analysis.samples import Samples
from runner.analysis.verdict import CHANGED
from runner.builds.catalog import Catalog
from runner.builds.kinds import parse_spec
from runner.builds.options import BuildOptions
from runner.builds.resolve import BuildRequest, resolve
from runner.console import notice
from runner.environments.backends import Backends
from runner.environments.provision import missing_keys
from runner.errors import BuildError, InputError, RunnerError, ServiceError
from runner.report import findings
from runner.scratch import cache_dir, write_atomically
from runner.store.folder import BISECTION, EXPERIMENT, RunFolder
from runner.store.versioned import dump_versioned
from runner.text import count, one_line, slug
from runner.workflows.bisect.history import History, Unavailable
from runner.workflows.bisect.search import Bracket, Finding, narrow
from runner.workflows.bisect.state import Bisection, Step
from runner.workflows.measuring import measure
from runner.workflows.publish import publish

_RETRY_BUDGET_FACTOR = 3
_ROUNDS_OF_A_RETRY = 20


class Bisector:
    def __init__(self, path: Path, state: Bisection, backends: Backends, catalog: Catalog) -> None:
        self._path, self.state, self._backends, self._backend = path, state, backends, backends[state.backend]
        self._catalog, self._history, self._whole_change = catalog, History(catalog), 0.0

    def save(self, **changes: Any) -> None:
        self.state = self.state.replace(**changes)
        self._path.mkdir(parents=True, exist_ok=True)
        write_atomically(self._path / BISECTION, dump_versioned(self.state))

    def run(self) -> dict[str, Any]:
        good, bad = self.state.good, self.state.bad
        ends = self._compare_until(good, bad, lambda row: row.verdict != "inconclusive")
        notice(f"{bad} against {good}: {_describe(ends)}")
        result: dict[str, Any] = {"last_good": None, "first_bad": None, "ends": _figures(ends)}
        if ends.verdict not in CHANGED:
            return {**result, "steps": []}
        self._whole_change = math.log(ends.speedup or 1)
        bracket, level, limits = Bracket(good, bad), "", []
        for name in self._history.levels:
            try:
                between = self._candidates(name, bracket)
            except (Unavailable, ServiceError, InputError) as reason:
                limits.append(f"{name}: {one_line(reason.cause if isinstance(reason, RunnerError) else str(reason))}")
                continue
            narrowed = narrow(bracket.last_good, between, bracket.first_bad, self._test)
            if between and len(narrowed.skipped) == len(between) and level:
                limits.append(f"{name}: none of the {len(between)} could be built and judged")
            else:
                bracket, level, limits = narrowed, name, []
        final = self._compare_until(bracket.last_good, bracket.first_bad, lambda row: row.verdict != "inconclusive")
        self._remove_builds_except(())
        # A nightly or a release can still be an end of the bracket, standing for its commit.
        named = self._history.commit_of if level == "commits" else str
        return {
            **result,
            "last_good": named(bracket.last_good),
            "first_bad": named(bracket.first_bad),
            "level": level or "ends",
            "not_searched": limits,
            "skipped": list(bracket.skipped),
            "range": self._history.range_link(bracket.last_good, bracket.first_bad),
            "confirmed": final.verdict == ends.verdict,
            "final": _figures(final),
            "steps": [step.model_dump() for step in self.state.steps],
        }

    def _candidates(self, level: str, bracket: Bracket) -> tuple[str, ...]:
        if level not in self.state.candidates:
            if level == "commits" and not self.state.may_build_commits:
                raise Unavailable("they would run on the host, which needs --backend local")
            found = tuple(self._history.levels[level](bracket.last_good, bracket.first_bad))
            self.save(candidates={**self.state.candidates, level: found})
        return self.state.candidates[level]

    def _test(self, build: str, left: int) -> Finding:
        if (step := next((step for step in self.state.steps if step.build == build), None)) is None:
            notice(f"Trying {build}; {count(left, 'candidate')} left at this level.")
            try:
                row = self._compare_until(self.state.good, build, lambda row: self._side_of(row) != "skip")
                step = Step(build=build, finding=self._side_of(row), reason=_describe(row))
            except BuildError as error:
                step = Step(build=build, finding="skip", reason=one_line(error.cause, 300))
            self.save(steps=(*self.state.steps, step))
        notice(f"{build}: {step.finding} ({step.reason})")
        newest = {step.finding: step.build for step in self.state.steps if step.finding != "skip"}
        self._remove_builds_except((self.state.good, newest.get("good", ""), newest.get("bad", self.state.bad)))
        return step.finding

    def _side_of(self, row: Row) -> Finding:
        """Which end a build is nearer to: its whole interval must lie on one side of the half-way mark."""
        if row.low is None or row.high is None or row.verdict == "failed":
            return "skip"
        shares = sorted(math.log(end) / self._whole_change for end in (row.low, row.high))
        return "bad" if shares[0] > 0.5 else "good" if shares[1] < 0.5 else "skip"

    def _compare_until(self, base: str, head: str, is_clear: Callable[[Row], bool]) -> Row:
        row, budget = self._compare(base, head, None)
        if row.verdict != "failed" and not is_clear(row):
            notice(f"{head} is unclear ({_describe(row)}), so it gets more samples.")
            row, _ = self._compare(base, head, budget * _RETRY_BUDGET_FACTOR)
        return row

    def _compare(self, base: str, head: str, longer_budget: float | None) -> tuple[Row, float]:
        path = self._path / "steps" / f"{slug(base, 20)}--{slug(head, 20)}{'-longer' if longer_budget else ''}"
        has_begun = (path / EXPERIMENT).exists()
        folder = RunFolder.open(path) if has_begun else self._new_step(path, base, head, longer_budget)
        measure(folder, self._backends)
        end = Samples(folder.records()).end
        row = next(row for row in publish(folder).rows if row.verdict != "reference")
        return row, end.budget_seconds if end else 0

    def _new_step(self, path: Path, base: str, head: str, longer_budget: float | None) -> RunFolder:
        state, first = self.state, self.state.template.builds[0]
        sides = [BuildRequest(parse_spec(spec), env=first.env, extras=first.extras) for spec in (base, head)]
        how = for_bisecting(BuildOptions(state.requires, state.python, state.from_source, state.template.build_env))
        try:
            builds = resolve(sides, self._catalog, how, self._backend.target)
        except InputError as error:  # no wheel, or no torchvision
            raise BuildError(error.cause, error.remedy) from None
        made = dict(state.made)
        for spec, build in zip((base, head), builds, strict=True):
            made[spec] = (*made.get(spec, ()), *missing_keys(build.recipe, self._backend))
        self.save(made=made)
        options = state.template.options
        if longer_budget:
            options = options.replace(budget_seconds=longer_budget, min_rounds=_ROUNDS_OF_A_RETRY)
        return RunFolder.create(path, state.template.replace(builds=tuple(builds), options=options))

    def _remove_builds_except(self, needed: tuple[str, ...]) -> None:
        if self.state.keep_builds:
            return
        passed = {key for spec, keys in self.state.made.items() if spec not in needed for key in keys}
        for entry in self._backend.cache.entries() if passed else ():
            if entry.key in passed:
                self._backend.cache.remove(entry)
        for key in passed:
            shutil.rmtree(cache_dir("wheels") / key, ignore_errors=True)
        self.save(made={spec: keys for spec, keys in self.state.made.items() if spec in needed})


def for_bisecting(options: BuildOptions) -> BuildOptions:
    """Every step must measure a commit's own tree, against one and the same good build."""
    return replace(options, exact=True, no_cpp_patches="a bisection compiles each C++ commit in full")


def _describe(row: Row) -> str:
    if row.error:
        return one_line(row.error, 300)
    return f"{row.verdict}, {findings.speedup_text(row)}, interval {findings.interval_text(row)}"


def _figures(row: Row) -> dict[str, Any]:
    return {"verdict": row.verdict, "speedup": row.speedup, "low": row.low, "high": row.high, "error": row.error}
