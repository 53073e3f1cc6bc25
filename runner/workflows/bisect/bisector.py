"""`runner bisect`: the first build in which a case changed.

A release, a nightly and a compile of one source can differ in speed. So each level has two ends of its own kind, and
its candidates are measured against the older of those.
"""

import math
from functools import partial
from typing import Any

from runner.analysis.verdict import CHANGED
from runner.console import notice
from runner.errors import InputError, ServiceError
from runner.text import count, one_line
from runner.workflows.bisect.history import COMMITS, History, Unavailable, level_of
from runner.workflows.bisect.search import Bracket, Finding, narrow
from runner.workflows.bisect.state import Step
from runner.workflows.bisect.trials import Trial, Trials

# How often a level's own end may be broken, and the next one take its place.
_ATTEMPTS_AT_ENDS = 3


class _NotInTheCommits(Exception):
    """Built alike, the commits of two wheels do not show the change that the wheels do."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial


class Bisector:
    def __init__(self, trials: Trials, history: History) -> None:
        self._trials, self._history = trials, history
        self._ends = Trial(None)
        self._steps: list[Step] = []

    def run(self) -> dict[str, Any]:
        given = self._trials.state.good, self._trials.state.bad
        good, bad = self._history.comparable(*given)
        notes = ["One end is a commit, so both were built alike, from their commits."] * ((good, bad) != given)
        self._ends = ends = self._trials.compare(good, bad)
        notice(f"{bad} against {good}: {ends}")
        result = {"last_good": None, "first_bad": None, "ends": ends.figures, "confirmed": False, "vanished": False}
        if ends.verdict not in CHANGED:
            return {**result, "notes": [*notes, *self._advice(ends)], "steps": []}
        bracket, level, limits, absent = self._search(Bracket(*given))
        final = absent or self._trials.attempt(*self._history.comparable(bracket.last_good, bracket.first_bad))
        self._trials.remove_builds_except(())
        doubt = _absence(final) if absent else self._doubt(final)
        return {
            **result,
            "last_good": bracket.last_good,
            "first_bad": bracket.first_bad,
            "level": level or "ends",
            "not_searched": limits,
            "skipped": list(bracket.skipped),
            "range": self._history.range_link(bracket.last_good, bracket.first_bad),
            "confirmed": not doubt,
            "vanished": bool(absent and absent.is_clear),
            "final": final.figures,
            "notes": [*([doubt] if doubt else self._caveats(final)), *self._advice(final), *notes],
            "steps": [step.model_dump() for step in self._steps],
        }

    def _search(self, bracket: Bracket) -> tuple[Bracket, str, list[str], Trial | None]:
        """Also gives the finest level searched, why no finer one was, and any trial that lacked the change."""
        level, limits = "", list[str]()
        for name in self._history.levels:
            try:
                between = self._candidates(name, bracket)
                search = self._among_commits if name == COMMITS else partial(self._among_wheels, name)
                bracket, level, limits = search(bracket, between), name, []
            except Unavailable as reason:
                limits.append(f"{name}: {one_line(str(reason))}")
            except _NotInTheCommits as absence:
                return bracket, level, limits, absence.trial
        return bracket, level, limits, None

    def _candidates(self, level: str, bracket: Bracket) -> tuple[str, ...]:
        state = self._trials.state
        is_first = level_of(state.good) == level_of(state.bad) == level != COMMITS
        key = level if is_first else f"{level} {bracket.last_good}..{bracket.first_bad}"
        if key not in state.candidates:
            if level == COMMITS and not state.may_build_commits:
                raise Unavailable("they would run on the host, which needs --backend local")
            try:
                found = tuple(self._history.levels[level](bracket.last_good, bracket.first_bad))
            except (ServiceError, InputError) as error:
                raise Unavailable(error.cause) from None
            self._trials.save(candidates={**state.candidates, key: found})
        return self._trials.state.candidates[key]

    def _among_wheels(self, level: str, bracket: Bracket, between: tuple[str, ...]) -> Bracket:
        """An end of another kind is left out, and the nearest wheel of this level takes its place."""
        has_good, has_bad = (level_of(end) == level for end in bracket[:2])
        line = [*[bracket.last_good] * has_good, *between, *[bracket.first_bad] * has_bad]
        reason = "fewer than two lie between the ends"
        for _ in range(_ATTEMPTS_AT_ENDS):
            if len(line) < 2:
                break
            if (line[0], line[-1]) == (self._trials.state.good, self._trials.state.bad):
                return self._narrowed(bracket, line, self._ends)
            trial = self._trials.attempt(line[0], line[-1], lambda t: _side_of(t, self._ends) != "skip")
            notice(f"{line[-1]} against {line[0]}: {trial}")
            reason = f"{line[-1]} against {line[0]} does not show the change ({trial})"
            if (side := _side_of(trial, self._ends)) == "bad":
                return self._narrowed(bracket, line, trial)
            if side == "good" and has_good != has_bad:  # all of them are like the end that is one of them
                return Bracket(line[-1], bracket.first_bad) if has_good else Bracket(bracket.last_good, line[0])
            if trial.verdict != "failed" or (has_good and has_bad):
                break
            line = line[0 if has_good else 1 : None if has_bad else -1]
        raise Unavailable(reason)

    def _among_commits(self, bracket: Bracket, between: tuple[str, ...]) -> Bracket:
        good, bad = map(self._history.commit_of, bracket[:2])
        if (good, bad) != bracket[:2]:
            notice(f"Comparing the commits of {bracket.last_good} and {bracket.first_bad}, both built alike.")
        trial = self._trials.attempt(good, bad)
        if trial.verdict == "failed":
            raise Unavailable(f"the two ends cannot be built alike and measured: {trial}")
        if trial.verdict != self._ends.verdict:
            raise _NotInTheCommits(trial)
        return self._narrowed(bracket, [good, *between, bad], trial)

    def _narrowed(self, bracket: Bracket, line: list[str], ends: Trial) -> Bracket:
        """`ends` is the comparison of the first and the last of `line`."""
        base, *between, last = line
        nearest: dict[Finding, str] = {"bad": last}

        def test(build: str, left: int) -> Finding:
            self._steps.append(step := self._step(base, build, ends, left))
            notice(f"{build}: {step.finding} ({step.reason})")
            if step.finding != "skip":
                nearest[step.finding] = build
            # The commits of a level may be laid over the wheels of the one before.
            wheels = bracket[:2] if level_of(base) == COMMITS else ()
            self._trials.remove_builds_except((base, *nearest.values(), *wheels))
            return step.finding

        narrowed = narrow(base, between, last, test)
        has_an_answer = level_of(bracket.last_good) == level_of(bracket.first_bad) not in (level_of(base), COMMITS)
        if between and len(narrowed.skipped) == len(between) and has_an_answer:
            raise Unavailable(f"none of the {len(between)} could be built and judged")
        return narrowed

    def _step(self, base: str, build: str, ends: Trial, left: int) -> Step:
        state = self._trials.state
        for step in state.steps:
            if (step.against or state.good, step.build) == (base, build):
                return step.replace(against=base)
        notice(f"Trying {build}; {count(left, 'candidate')} left at this level.")
        trial = self._trials.attempt(base, build, lambda t: _side_of(t, ends) != "skip")
        unlike = _unlike(trial.ways)
        finding: Finding = "skip" if unlike else _side_of(trial, ends)
        step = Step(build=build, finding=finding, reason=unlike or str(trial), against=base)
        self._trials.save(steps=(*state.steps, step))
        return step

    def _doubt(self, final: Trial) -> str:
        """Why the last comparison confirms nothing, if so."""
        if unlike := _unlike(final.ways) or _unlike(tuple(f"on Python {python}" for python in final.pythons)):
            return f"The two were not made alike: {unlike}. The change may come from that, and not from the code."
        if final.verdict == self._ends.verdict:
            return ""
        return (
            f"A direct comparison gives: {final}." + " The change may be spread over several builds." * final.is_clear
        )

    def _caveats(self, final: Trial) -> list[str]:
        caveats = []
        if final.other_differences:
            caveats.append(f"The two also differ in: {', '.join(final.other_differences)}. That may be the cause.")
        if final.change / self._ends.change < 0.5:
            whole = f"{math.exp(self._ends.change):.2f}×"
            caveats.append(f"That is the smaller part of the {whole} between the ends. The rest has another cause.")
        return caveats

    def _advice(self, trial: Trial) -> list[str]:
        if trial.is_clear or trial.verdict == "failed":
            return []
        minutes = trial.budget_to_decide(self._trials.state.template.options.threshold_percent)
        return [f"Try a new bisection with --budget {minutes}m."]


def _side_of(trial: Trial, ends: Trial) -> Finding:
    """Which end a build is nearer to: its whole interval must lie on one side of the half-way mark."""
    row = trial.row
    if row is None or row.low is None or row.high is None or row.verdict == "failed":
        return "skip"
    shares = sorted(math.log(end) / ends.change for end in (row.low, row.high))
    return "bad" if shares[0] > 0.5 else "good" if shares[1] < 0.5 else "skip"


def _unlike(ways: tuple[str, ...]) -> str:
    return f"one is {ways[0]}, and the other {ways[1]}" if len(set(ways)) > 1 else ""


def _absence(trial: Trial) -> str:
    if not trial.is_clear:
        return f"Built alike, their commits do not differ clearly ({trial})."
    return (
        f"The change vanishes when their commits are built alike ({trial}). "
        "So it comes from how the wheels were built, and no commit is named."
    )
