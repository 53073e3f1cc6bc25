"""The promises of docs/method.md, on simulated timings, with the real scheduler stopping rows early."""

import math
from dataclasses import replace

import pytest

from runner.analysis.patterns import find_rules
from runner.analysis.scatter import scatter_of
from runner.analysis.verdict import (
    FALSE_ALARM_RATE,
    FIRST_LOOK,
    Rounds,
    Turns,
    comparisons_in_doubt,
    judge,
    look_level,
    round_value,
)
from support.simulation import Noise, numbered_cases, simulate, without_stretches

CASES = numbered_cases(10)
RUNS = 60
NOISES = {
    "offsets": Noise(offset=0.02),
    "two speeds of process": Noise(offset=0.003, slow_processes=0.3),
    "offsets of parents": Noise(parent_offset=0.006),
    "drift": Noise(drift=0.2),
    "bursts": Noise(bursts=True),
    "heavy tails": Noise(heavy_tails=True),
}


def judgements(noise, speedup, seed, changed=math.inf):
    samples, _ = simulate(
        CASES, lambda case, cell: 1e-3 / speedup ** (cell.build * (case.position < changed)), noise, seed
    )
    return judged(CASES, samples)


def judged(experiment, samples):
    threshold, in_doubt = experiment.options.threshold_percent, samples.comparisons_in_doubt(experiment)
    pairs = ((case, pair) for case in experiment.cases for pair in experiment.judged_pairs(case))
    return [samples[case].judge(pair, threshold, in_doubt) for case, pair in pairs]


def runs_with_a_false_alarm(noise):
    """With next to no threshold, since at 3% that alone would stop every alarm in this noise."""
    experiment = numbered_cases(10, threshold_percent=1e-6, budget_seconds=40)
    runs = [judged(experiment, simulate(experiment, lambda case, cell: 5e-3, noise, seed)[0]) for seed in range(RUNS)]
    return sum(any(row.verdict in ("faster", "slower") for row in run) for run in runs)


@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
def test_it_is_the_control_of_false_alarms_that_keeps_them_rare(noise, monkeypatch):
    if noise.drift or noise.bursts or noise.heavy_tails:  # the pairing alone would hold these off
        noise = replace(noise, offset=0.02)
    assert runs_with_a_false_alarm(noise) <= FALSE_ALARM_RATE * RUNS
    monkeypatch.setattr("runner.analysis.verdict.look_level", lambda rounds, comparisons: FALSE_ALARM_RATE)
    with without_stretches():  # which also withhold verdicts
        assert runs_with_a_false_alarm(noise) > 3 * FALSE_ALARM_RATE * RUNS


@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
def test_identical_builds_get_covering_intervals_and_few_false_alarms(noise):
    runs = [judgements(noise, 1, seed) for seed in range(RUNS)]
    rows = [row for run in runs for row in run]
    assert sum(row.low <= 1 <= row.high for row in rows) >= 0.95 * len(rows)
    assert sum(any(row.verdict in ("faster", "slower") for row in run) for run in runs) <= FALSE_ALARM_RATE * RUNS
    assert sum(row.verdict == "same" for row in rows) >= 0.85 * len(rows)


@pytest.mark.parametrize("speedup", [1 / 1.05, 3])
def test_a_change_is_found_and_covered_under_all_kinds_of_noise_at_once(speedup):
    noise = Noise(offset=0.008, drift=0.2, bursts=True, heavy_tails=True)
    rows = [row for seed in range(30) for row in judgements(noise, speedup, seed)]
    assert sum(row.low <= speedup <= row.high for row in rows) >= 0.95 * len(rows)
    assert sum(row.verdict == ("faster" if speedup > 1 else "slower") for row in rows) >= 0.9 * len(rows)
    assert {row.verdict for row in rows} <= {"faster" if speedup > 1 else "slower", "inconclusive"}


@pytest.mark.parametrize("changed", [0, 7])
def test_false_alarms_are_controlled_where_noise_dwarfs_the_threshold(changed):
    runs = [judgements(Noise(offset=0.3), 20, seed, changed)[changed:] for seed in range(RUNS)]
    assert sum(any(row.verdict in ("faster", "slower") for row in run) for run in runs) <= FALSE_ALARM_RATE * RUNS


def test_the_levels_of_all_looks_and_rows_sum_to_the_false_alarm_rate():
    total = 104 * sum(look_level(rounds, 104) for rounds in range(FIRST_LOOK, 100_000))
    assert 0.999 * FALSE_ALARM_RATE < total <= FALSE_ALARM_RATE


def wobbling(speedup, rounds, by=0.001):
    values = [math.log(speedup) + by * (-1) ** number for number in range(rounds)]
    return Rounds(values, scatter_of(values))


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        (wobbling(3, 3), "inconclusive"),
        (wobbling(3, 4), "faster"),
        (wobbling(0.9, 7), "inconclusive"),
        (wobbling(0.9, 8), "slower"),
        (wobbling(1.02, 8), "same"),
        (wobbling(1, 5), "inconclusive"),
        (wobbling(1, 8, by=0.1), "inconclusive"),
        (wobbling(1.1, 8, by=0.1), "inconclusive"),
    ],
)
def test_a_verdict_needs_its_evidence(values, verdict):
    assert judge(values, 3, 100).verdict == verdict


@pytest.mark.parametrize(
    ("speedup", "parents", "share_processes", "verdict"),
    [
        (1.5, 1, False, "faster"),
        (1.05, 1, False, "inconclusive"),
        (1.05, 4, False, "faster"),
        (1, 1, False, "inconclusive"),
        (1, 2, False, "same"),
        (1, 3, True, "inconclusive"),
        (1, 4, True, "same"),
        (1.2, 2, True, "inconclusive"),
        (1.6, 1, True, "inconclusive"),
        (1.6, 2, True, "faster"),
    ],
)
def test_no_number_of_rounds_makes_up_for_too_few_parents(speedup, parents, share_processes, verdict):
    values, numbers = wobbling(speedup, 120).values, tuple(1 + at * parents // 120 for at in range(120))
    rounds = Rounds(values, scatter_of(values, numbers, 0.008)._replace(shares_processes=share_processes), (), numbers)
    assert judge(rounds, 3, 1).verdict == verdict


def test_an_offset_that_the_parents_show_widens_the_interval():
    parents = [1] * 20 + [2] * 20 + [3] * 20
    agreeing = [0.02 * (at % 3 - 1) for at in range(60)]
    assert scatter_of(sorted(agreeing), parents).margin(0.05) > 4 * scatter_of(agreeing, parents).margin(0.05)


def test_rounds_that_share_a_process_do_not_pass_for_independent():
    """Four parents agree by chance, while the two processes under each lie 20% apart."""
    values = [offset + noise for _ in range(4) for offset in (-0.1, 0.1) for noise in (-0.005, 0, 0.005, 0, 0)]
    parents, processes = ([1 + at // size for at in range(len(values))] for size in (10, 5))
    of_eight_processes = scatter_of([-0.1, 0.1] * 4).margin(0.05)
    assert scatter_of(values, parents, 0.015, processes).margin(0.05) >= of_eight_processes


def test_more_rows_in_the_report_ask_for_more_evidence():
    values = wobbling(1.1, 10, by=0.05)
    assert (judge(values, 3, 1).verdict, judge(values, 3, 10_000).verdict) == ("faster", "inconclusive")


def test_established_rows_pass_their_share_on():
    clear, borderline, unchanged = wobbling(3, 4), wobbling(1.1, 10, by=0.05), wobbling(1, 10)
    assert comparisons_in_doubt([borderline, unchanged], 3, 100) == 100
    assert comparisons_in_doubt([*[clear] * 98, borderline, unchanged], 3, 100) == 1


@pytest.mark.parametrize("base_went_first", [True, False])
def test_a_steady_drift_cancels_out_whoever_goes_first(base_went_first):
    times = [1.01**block for block in range(40)]
    turns = Turns(times[1 - base_went_first :: 2], times[base_went_first::2], base_went_first)
    assert abs(round_value([turns], is_random=False)) < 0.001


def test_the_slow_draws_of_a_random_statement_count():
    turns = Turns([1.0] * 9 + [11.0], [1.0] * 10, True)
    assert round_value([turns], is_random=True) == pytest.approx(math.log(2))
    assert round_value([turns], is_random=False) == 0


GRID = [{"a": str(a), "b": str(b), "c": str(c)} for a in range(2) for b in range(2) for c in range(12)]


@pytest.mark.parametrize(
    ("verdict_of", "expected"),
    [
        (lambda a, b, c: "faster" if a and b else "same", [((("a", "1"), ("b", "1")), 12, 12)]),
        (lambda a, b, c: "faster" if a and b else "inconclusive", [((("a", "1"), ("b", "1")), 12, 12)]),
        (lambda a, b, c: ("faster" if c % 3 else "inconclusive") if a else "same", [((("a", "1"),), 16, 24)]),
        (lambda a, b, c: "faster" if c != 2 * a + b else "inconclusive", [((), 44, 48)]),
        (lambda a, b, c: "faster" if c != 2 * a + b else "slower", []),
        (lambda a, b, c: "faster" if (c + 5 * a + 3 * b) % 7 == 3 else "same", []),
    ],
)
def test_rules_name_a_real_pattern_and_none_where_there_is_none(verdict_of, expected):
    verdicts = [verdict_of(*map(int, row.values())) for row in GRID]
    rules = find_rules(GRID, verdicts, [1] * len(GRID), "faster", "slower")
    assert [(rule.conditions, len(rule.hits), rule.total) for rule in rules] == expected
