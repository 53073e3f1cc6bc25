"""A gate that passes has measured: the budget is a cap, and what it does not suffice for is named."""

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
    return Work(lambda number, draw: 1e-4 * 3**cell.build, **more)


@pytest.mark.parametrize("budget", [1, 4, 8, 30])
@pytest.mark.parametrize("seconds", [1e-4, 3])
def test_the_budget_is_a_cap_on_all_of_the_wait(budget, seconds):
    samples, machine = simulate(numbered_cases(20, budget_seconds=budget), lambda *_: seconds, Noise(offset=0.2))
    assert (machine.clock <= budget, samples.end.reason) == (True, "budget")


@pytest.mark.parametrize("seed", range(6))
def test_the_default_deadline_holds_where_stretches_stand_in_for_rounds(seed):
    samples, machine = simulate(numbered_cases(1), lambda case, cell: 0.1 * 1.3**cell.build, Noise(offset=0.24), seed)
    assert machine.clock <= 2 * samples.end.budget_seconds


@pytest.mark.parametrize("hanging", [0, 1])
@pytest.mark.parametrize("after_calls", [0, 40])
def test_waiting_for_a_timeout_takes_nothing_from_the_default_budget(hanging, after_calls):
    calls = iter(range(after_calls))

    def truth(case, cell):
        hangs = (case.position, cell.build) == (hanging, 0) and next(calls, None) is None
        return Failure("timed out", after_seconds=600) if hangs else slower(cell)

    _, comparison, code = outcome(numbered_cases(2, fail_on_regression=True), truth)
    assert (comparison.rows[hanging].verdict, comparison.rows[1 - hanging].verdict, code) == ("failed", "slower", 1)


def test_under_a_cap_a_case_that_hangs_is_named_and_leaves_time_for_the_others():
    def truth(case, cell):
        return slower(cell) if case.position else Failure("timed out", after_seconds=600)

    _, comparison, code = outcome(numbered_cases(3, budget_seconds=60), truth)
    assert ([row.verdict for row in comparison.rows], code) == (["inconclusive", "slower", "slower"], 6)
    assert "not measured: n=0: it did not fit into the budget" in terminal.render(comparison)


@pytest.mark.parametrize(("setup_seconds", "verdict", "code"), [(2, "slower", 0), (9, "inconclusive", 6)])
def test_a_costly_case_does_not_starve_the_others(setup_seconds, verdict, code):
    def truth(case, cell):
        return slower(cell, setup_seconds=0.002 if case.position < 3 else setup_seconds)

    _, comparison, found = outcome(numbered_cases(4, budget_seconds=30), truth)
    assert ([row.verdict for row in comparison.rows], found) == (["slower"] * 3 + [verdict], code)


@pytest.mark.parametrize("builds", [1, 2])
def test_a_case_without_a_timing_is_not_measured_and_exits_6(builds):
    sides = [release("2.0.1"), release("2.1.0")][:builds]
    experiment = experiment_of("axes: {n: [0, 1]}\nstmt: f()", sides, Options(budget_seconds=12))
    _, comparison, code = outcome(
        experiment, lambda case, cell: 1e-4 if case.position else slower(cell, setup_seconds=9)
    )
    assert code == 6
    assert [(row.verdict, row.rounds) for row in comparison.rows[:1]] == [("inconclusive", 0)] * (builds - 1)
    assert all("not measured" in report.render(comparison) for report in (terminal, markdown, html, text))


def test_exit_6_yields_to_a_regression():
    experiment = numbered_cases(2, budget_seconds=20, fail_on_regression=True)
    assert outcome(experiment, lambda case, cell: slower(cell, setup_seconds=0.002 if case.position else 9))[2] == 1


@pytest.mark.parametrize(("cases", "setup_seconds"), [(200, 0.002), (1, 4)])
def test_the_advised_budget_is_enough_to_go_on_to_verdicts(cases, setup_seconds):
    experiment = numbered_cases(cases, budget_seconds=4)
    samples, comparison, code = outcome(experiment, lambda case, cell: slower(cell, setup_seconds=setup_seconds))
    assert code == 6
    number, unit = re.search(r"resume RUN --budget (\d+)([sm])", comparison.warnings[0]).groups()
    samples.add(ResumeRecord(budget_seconds=samples.seconds + int(number) * {"s": 1, "m": 60}[unit]))
    _, comparison, code = outcome(
        experiment, lambda c, cell: slower(cell, setup_seconds=setup_seconds), samples=samples
    )
    assert (code, {row.verdict for row in comparison.rows}, comparison.warnings) == (0, {"slower"}, [])


def test_the_mean_counts_only_rows_with_an_interval():
    experiment = numbered_cases(2)
    samples, _ = simulate(experiment, lambda case, cell: 1e-4 * (1 if case.position else 25) ** cell.build)
    del samples[experiment.cases[0]].visits[2:]
    samples[experiment.cases[0]].known_rounds.clear()
    comparison = compare(experiment, samples)
    assert (comparison.rows[0].speedup, comparison.rows[0].low) == (pytest.approx(0.04, rel=0.1), None)
    assert "geometric mean 1.00×" in terminal.render(comparison)


def test_once_gets_one_call_in_each_process_and_comes_to_an_end():
    experiment = experiment_of("once: true\nstmt: f()")
    first_calls = [Work(lambda number, draw, first=first: 1e-5 if number else first) for first in (1e-3, 0.7)]
    _, comparison, _ = outcome(experiment, lambda case, cell: first_calls[cell.build])
    assert (comparison.rows[0].verdict, comparison.rows[0].head_seconds) == ("slower", pytest.approx(0.7, rel=0.05))
    samples, comparison, _ = outcome(experiment, lambda case, cell: 1e-3, noise=Noise(offset=0.5))
    assert (comparison.rows[0].verdict, samples.seconds < 90) == ("inconclusive", True)
