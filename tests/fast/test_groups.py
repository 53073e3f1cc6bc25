"""Rows that establish a change together, and the rate of false alarms with them."""

import json
import math
import random
import statistics
from collections import defaultdict

import pytest

from runner.analysis.compare import compare
from runner.analysis.gate import exit_code
from runner.analysis.samples import Samples
from runner.analysis.scatter import Scatter
from runner.analysis.verdict import CHANGED, FALSE_ALARM_RATE, FIRST_LOOK, level_after, look_level
from runner.model.experiment import Options
from runner.model.records import TracedFile, TraceRecord
from runner.report import terminal
from runner.report.conclusion import conclude
from runner.report.formats import RENDERERS
from support.recorded import compared, rounds_of, words_of
from support.simulation import Noise, experiment_of, numbered_cases, simulate, without_stretches

GRID = f"axes: {{layout: [last, first], dtype: [half, float], n: {list(range(13))}}}\nstmt: f()"
LAYOUTS = experiment_of(GRID, options=Options(fail_on_regression=True))
RUNS = 100


def leaning(speedup_of, rounds=10, **more):
    """Each row has noise of its own, which is too much for it to show a change of 5%."""
    draw = random.Random(0)
    speedups = []
    for case in LAYOUTS.cases:
        own = rounds_of(speedup_of(**case.values), 0.05, rounds)
        speedups.append(draw.sample(own, rounds))
    return compared(LAYOUTS, speedups, **more)


def one_layout_is_slower(layout, dtype, n):
    return 0.96 if layout == "last" else 2


def test_26_rows_that_lean_slower_are_a_regression_in_every_format():
    comparison = leaning(one_layout_is_slower)
    assert {row.verdict for row in comparison.rows} == {"inconclusive", "faster"}
    title, findings, _ = conclude(comparison, comparison.rows)
    assert (title, exit_code(comparison)) == ("Regression", 1)
    assert findings.startswith("slower as a group in 26 of 52 rows (0.96×), faster in 26")
    for render in (terminal.render, RENDERERS["md"], RENDERERS["html"], RENDERERS["text"]):
        assert "layout=last (26 of 26 lean that way)" in words_of(render(comparison)).replace("`", "")


@pytest.mark.parametrize(
    ("speedup_of", "expected"),
    [
        (lambda layout, dtype, n: 0.96 if layout == "last" else 1, [("slower", {"layout": "last"}, 26)]),
        (lambda layout, dtype, n: 0.955 if layout == "last" else 0.985, [("slower", {"layout": "last"}, 26)]),
        (lambda layout, dtype, n: 1.04, [("faster", {}, 52)]),
        (
            lambda layout, dtype, n: 1.04 if layout == "last" else 0.96,
            [("slower", {"layout": "first"}, 26), ("faster", {"layout": "last"}, 26)],
        ),
        (lambda layout, dtype, n: 0.98, []),
        (lambda layout, dtype, n: 0.2 if n == 0 else 1, []),
    ],
)
def test_only_the_groups_that_say_something_new_are_reported(speedup_of, expected):
    groups = json.loads(RENDERERS["json"](leaning(speedup_of)))["groups"]
    assert [(group["verdict"], group["where"], group["rows"]) for group in groups] == expected


def test_a_group_is_named_by_the_value_that_its_rows_share():
    (group,) = leaning(one_layout_is_slower).groups
    assert (group.where, group.low < 0.96 < group.high < 0.98) == ({"layout": "last"}, True)


def test_a_group_needs_its_rounds_and_most_of_its_rows():
    assert leaning(one_layout_is_slower, rounds=6).groups == []
    one_is_unclear = [rounds_of(0.7, count=5), *[rounds_of(1.001)] * 3]
    assert compared(numbered_cases(4), one_is_unclear).groups == []


def test_rows_that_err_together_are_no_more_evidence_than_one():
    assert compared(LAYOUTS, [rounds_of(0.96, 0.05, 10)] * 52).groups == []


def test_a_group_shows_that_the_change_ran():
    not_run = TraceRecord(build=1, files=[TracedFile(path="torch/a.py", lines=[3])])
    comparison = leaning(lambda layout, dtype, n: 1.04, more_records=[not_run])
    assert conclude(comparison, comparison.rows).title == "Speed-up"


@pytest.mark.parametrize("rounds", [0, 3, 4, 12, 60])
def test_the_groups_get_what_the_rows_have_not_spent(rounds):
    spent = sum(look_level(look, 7) for look in range(FIRST_LOOK, rounds + 1))
    assert 7 * (spent + level_after(rounds, 7)) == pytest.approx(FALSE_ALARM_RATE)


def alarms(common_offset):
    """For each run of equal builds, whether a row and whether a group has a verdict. There is next to no threshold."""
    text = "axes: {layout: [last, first], n: [0, 1, 2, 3, 4, 5]}\nstmt: f()"
    experiment = experiment_of(text, options=Options(threshold_percent=1e-6, budget_seconds=60))
    found = []
    for seed in range(RUNS):
        samples = Samples()
        with without_stretches():
            simulate(experiment, with_common_offsets(samples, common_offset, seed), Noise(offset=0.02), seed, samples)
        comparison = compare(experiment, samples)
        assert min(row.rounds for row in comparison.rows) >= 8
        found.append((any(row.verdict in CHANGED for row in comparison.rows), bool(comparison.groups)))
    return found


def with_common_offsets(samples, deviation, seed):
    """Each round's process has one offset for all its cases."""
    draw = random.Random(seed)
    offsets = defaultdict(lambda: math.exp(draw.gauss(0, deviation)))
    return lambda case, cell: 5e-3 * offsets[samples[case].last_round, cell.build]


@pytest.mark.parametrize("common_offset", [0, 0.02, 0.1])
def test_rows_and_groups_together_hold_the_false_alarm_rate(common_offset):
    assert sum(map(any, alarms(common_offset))) <= FALSE_ALARM_RATE * RUNS


def test_taking_the_rows_for_independent_would_not_hold_it(monkeypatch):
    def error_across_rows(rows, means, rounds):
        return Scatter(rounds, statistics.stdev(means) * math.sqrt(rounds / len(means)))

    monkeypatch.setattr("runner.analysis.groups._scatter", error_across_rows)
    assert sum(group for _, group in alarms(0.1)) > 3 * FALSE_ALARM_RATE * RUNS
