"""A gate that passes has measured: what the budget is charged for, and what happens when it does not suffice."""

import re

import pytest

from runner.analysis.compare import compare
from runner.analysis.gate import exit_code
from runner.model.experiment import Options
from runner.model.records import ResumeRecord
from runner.report import html, markdown, terminal, text
from support.simulation import Failure, Noise, Work, experiment_of, numbered_cases, release, simulate


def outcome(experiment, truth, **more):
    samples, _ = simulate(experiment, truth, **more)
    comparison = compare(experiment, samples)
    return samples, comparison, exit_code(comparison)


def slower(cell, **more):
    return Work(lambda number, draw: 1e-4 * 3**cell.build, is_watched=False, **more)


@pytest.mark.parametrize("hanging", [0, 1])
@pytest.mark.parametrize("after_calls", [0, 40])
def test_waiting_for_a_timeout_is_not_charged(hanging, after_calls):
    calls = iter(range(after_calls))

    def truth(case, cell):
        hangs = (case.position, cell.build) == (hanging, 0) and next(calls, None) is None
        return Failure("timed out", after_seconds=600) if hangs else slower(cell)

    _, comparison, code = outcome(numbered_cases(2, budget_seconds=5, fail_on_regression=True), truth)
    assert (comparison.rows[hanging].verdict, comparison.rows[1 - hanging].verdict, code) == ("failed", "slower", 1)


def test_starting_and_compiling_are_not_charged():
    samples, comparison, _ = outcome(
        numbered_cases(1, budget_seconds=1), lambda c, cell: slower(cell, compile_seconds=30)
    )
    assert (comparison.rows[0].verdict, samples.spent_seconds <= 1) == ("slower", True)


@pytest.mark.parametrize(("setup_seconds", "rounds", "code"), [(2, 4, 0), (5, 1, 0), (11, 0, 6)])
def test_a_costly_case_does_not_starve_the_others(setup_seconds, rounds, code):
    def truth(case, cell):
        return slower(cell, setup_seconds=0.002 if case.position else setup_seconds)

    _, comparison, found = outcome(numbered_cases(4, budget_seconds=20), truth)
    assert [row.verdict for row in comparison.rows[1:]] == ["slower"] * 3
    assert (comparison.rows[0].rounds, comparison.rows[0].outputs, found) == (rounds, "match", code)


@pytest.mark.parametrize("builds", [1, 2])
def test_a_case_without_a_timing_is_not_measured_and_exits_6(builds):
    sides = [release("2.0.1"), release("2.1.0")][:builds]
    experiment = experiment_of("axes: {n: [0, 1]}\nstmt: f()", sides, Options(budget_seconds=3))
    _, comparison, code = outcome(
        experiment, lambda case, cell: 1e-4 if case.position else slower(cell, setup_seconds=9)
    )
    assert code == 6
    assert [(row.verdict, row.rounds) for row in comparison.rows[:1]] == [("inconclusive", 0)] * (builds - 1)
    assert all("not measured" in report.render(comparison) for report in (terminal, markdown, html, text))


def test_exit_6_yields_to_a_regression():
    experiment = numbered_cases(2, budget_seconds=3, fail_on_regression=True)
    assert outcome(experiment, lambda case, cell: slower(cell, setup_seconds=0.002 if case.position else 9))[2] == 1


@pytest.mark.parametrize(("cases", "setup_seconds"), [(200, 0.002), (1, 4)])
def test_the_advised_budget_is_enough_to_go_on_to_verdicts(cases, setup_seconds):
    experiment = numbered_cases(cases, budget_seconds=2)
    samples, comparison, code = outcome(experiment, lambda case, cell: slower(cell, setup_seconds=setup_seconds))
    assert (code, {row.outputs for row in comparison.rows}) == (6, {"match"})
    number, unit = re.search(r"resume RUN --budget (\d+)([sm])", comparison.warnings[0]).groups()
    samples.add(ResumeRecord(budget_seconds=samples.spent_seconds + int(number) * {"s": 1, "m": 60}[unit]))
    _, comparison, code = outcome(
        experiment, lambda c, cell: slower(cell, setup_seconds=setup_seconds), samples=samples
    )
    assert (code, {row.verdict for row in comparison.rows}, comparison.warnings) == (0, {"slower"}, [])


def test_the_mean_counts_only_rows_with_an_interval():
    def truth(case, cell):
        return 1e-4 if case.position else Work(lambda number, draw: 1e-4 * 25**cell.build, 5, is_watched=False)

    _, comparison, _ = outcome(numbered_cases(2, budget_seconds=20), truth)
    assert (comparison.rows[0].speedup, comparison.rows[0].low) == (pytest.approx(0.04, rel=0.1), None)
    assert "geometric mean 1.00×" in terminal.render(comparison)


def test_once_gets_one_call_in_each_process_and_comes_to_an_end():
    experiment = experiment_of("once: true\nstmt: f()")
    first_calls = [Work(lambda number, draw, first=first: 1e-5 if number else first) for first in (1e-3, 0.7)]
    _, comparison, _ = outcome(experiment, lambda case, cell: first_calls[cell.build])
    assert (comparison.rows[0].verdict, comparison.rows[0].head_seconds) == ("slower", pytest.approx(0.7, rel=0.05))
    samples, comparison, _ = outcome(experiment, lambda case, cell: 1e-3, noise=Noise(offset=0.5))
    assert (comparison.rows[0].verdict, samples.last_round < 50) == ("inconclusive", True)
