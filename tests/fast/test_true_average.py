"""Statements whose calls are not all alike, on a simulated machine whose stalls look just like their slow calls."""

import collections
import math

import pytest

from runner.analysis.compare import compare
from runner.measure.timing.plan import plan_stretch
from runner.model.experiment import Options
from runner.model.records import Cell, CellProbe
from support.simulation import Noise, Work, experiment_of, numbered_cases, simulate

BASE, HEAD = Cell(0, "torch"), Cell(1, "torch")
CASE = numbered_cases(1)
NOISES = {"quiet": Noise(), "stalls": Noise(drift=0.1, bursts=True, heavy_tails=True)}
SEEDS = range(12)


def rows_for(base, head, noise=NOISES["quiet"], seeds=SEEDS):
    runs = (simulate(CASE, lambda case, cell: (base, head)[cell.build], noise, seed)[0] for seed in seeds)
    return [compare(CASE, samples).rows[0] for samples in runs]


def every(period, usual, slow, phase=0, **more):
    return Work(lambda number, draw: slow if (number + phase) % period == 0 else usual, changes_state=True, **more)


@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
@pytest.mark.parametrize(
    ("period", "usual", "slow", "phase"),
    [
        (2, 0.8, 1.8, 0),
        (2, 0.8, 1.8, 1),
        (3, 0.5, 3, 2),
        (5, 1, 10, 0),
        (32, 0.8, 20, 7),
        (100, 1, 30, 1),
        (250, 1, 99, 0),
    ],
)
def test_a_cost_on_every_nth_call_is_averaged_in(period, usual, slow, phase, noise):
    average = (usual * (period - 1) + slow) / period
    seeds = SEEDS if noise is NOISES["quiet"] else range(24)
    rows = rows_for(1e-3, every(period, usual / 1000, slow / 1000, phase), noise, seeds)
    assert {row.verdict for row in rows} <= {"slower", "inconclusive"}
    assert sum(row.verdict == "slower" for row in rows) >= (12 if noise is NOISES["quiet"] else 18)
    assert sum(row.low <= 1 / average <= row.high for row in rows) >= 10 / 12 * len(rows)


@pytest.mark.parametrize(
    ("period", "usual", "slow"), [(2, 0.8, 1.8), (4, 0.8, 3), (5, 1, 10), (10, 1, 10), (16, 0.9, 9)]
)
@pytest.mark.parametrize("phase", [0, 1])
def test_a_short_period_never_gives_a_wrong_verdict(period, usual, slow, phase):
    rows = rows_for(1e-3, every(period, usual / 1000, slow / 1000, phase))
    assert {row.verdict for row in rows} == {"slower"}


def test_a_cost_that_no_round_reaches_is_found_by_the_stretch():
    rows = rows_for(7.5e-6, every(20_000, 7.5e-6, 0.2, phase=1), seeds=range(2))
    assert [(row.verdict, row.speedup) for row in rows] == [("slower", pytest.approx(7.5 / 17.5, rel=0.1))] * 2
    assert [row.head_seconds for row in rows] == [pytest.approx(17.5e-6, rel=0.15)] * 2
    assert all("that of long runs" in row.timing_note for row in rows)


@pytest.mark.parametrize("head_seconds", [4.1e-3, 8e-3, 17e-3])
def test_a_side_that_needs_several_calls_to_fill_the_caches_is_timed_with_full_ones(head_seconds):
    base = Work(lambda number, draw: 3.2e-3, changes_state=True, refill_seconds=(0.9e-3, 0.7e-3, 0.4e-3, 0.1e-3))
    rows = rows_for(base, head_seconds)
    assert {row.verdict for row in rows} == {"slower"}
    assert [row.speedup for row in rows] == [pytest.approx(3.2e-3 / head_seconds, rel=0.1)] * len(rows)


GRID_TEXT = f"axes: {{layout: [a, b, c], mode: [0, 1], n: {list(range(16))}}}\nstmt: f()"
GRID = experiment_of(GRID_TEXT)


def slower_in_the_grid(is_affected, head, grid=GRID):
    samples, _ = simulate(grid, lambda case, cell: head if cell.build and is_affected(**case.values) else 1e-3)
    rows = list(zip(grid.cases, compare(grid, samples).rows, strict=True))
    assert {row.verdict for case, row in rows if not is_affected(**case.values)} == {"same"}
    return [row.verdict for case, row in rows if is_affected(**case.values)]


@pytest.mark.parametrize("trace", ["changes_state", "draws"])
def test_a_large_matrix_hides_no_rare_cost_of_a_statement_that_leaves_a_trace(trace):
    head = Work(lambda number, draw: 0.45 if number % 900 == 899 else 1e-3, **{trace: True})
    assert slower_in_the_grid(lambda layout, mode, n: (layout, mode, n) == ("b", 1, 12), head) == ["slower"]


@pytest.mark.parametrize(
    "is_affected",
    [lambda layout, mode, n: (layout, mode) == ("c", 0), lambda layout, mode, n: n == 9],
    ids=["kind", "size"],
)
@pytest.mark.parametrize(
    "call",
    [lambda number, draw: 0.45 if number % 900 == 899 else 1e-3, lambda number, draw: 2e-3 if number > 600 else 1e-3],
    ids=["rare", "late"],
)
def test_a_cost_that_nothing_hints_at_is_found_in_every_row_of_a_large_matrix_that_has_it(is_affected, call):
    assert set(slower_in_the_grid(is_affected, Work(call))) == {"slower"}


def test_under_the_gate_no_case_stands_for_another():
    other = next(case for case in GRID.cases if case.id not in GRID.covering_ids)
    gated = experiment_of(GRID_TEXT, options=Options(fail_on_regression=True))
    head = Work(lambda number, draw: 0.45 if number % 900 == 899 else 1e-3)
    assert slower_in_the_grid(lambda **values: values == other.values, head, gated) == ["slower"]


@pytest.mark.parametrize(("seconds", "period"), [(3e-3, 500), (10e-3, 150), (26e-3, 60), (80e-3, 100)])
def test_a_cost_that_a_counter_brings_back_after_seconds_is_found(seconds, period):
    rows = rows_for(every(period, seconds, seconds), every(period, seconds, 0.7 * period * seconds, 1), seeds=range(3))
    assert [row.verdict for row in rows] == ["slower"] * 3


def test_the_gate_waits_for_such_a_cost_also_where_it_sees_no_counter():
    gated = experiment_of("stmt: f()", options=Options(fail_on_regression=True))
    head = Work(lambda number, draw: 1 if number % 150 == 149 else 10e-3)
    samples, _ = simulate(gated, lambda case, cell: head if cell.build else 10e-3)
    assert compare(gated, samples).rows[0].verdict == "slower"


@pytest.mark.parametrize("noise", [Noise(), Noise(heavy_tails=True)], ids=["quiet", "stalls"])
def test_only_a_few_rows_of_a_large_matrix_get_the_full_stretch_unless_one_has_a_rare_cost(noise):
    samples, _ = simulate(GRID, lambda case, cell: 1e-3, noise)
    assert sum(len(samples[case].stretches[0].blocks[HEAD]) > 50 for case in GRID.cases) == 16


def test_a_leak_that_a_few_calls_have_shown_is_a_trace():
    steady = CellProbe(cell=HEAD, seconds=1e-3, setup_seconds=0)
    assert (steady.leaves_a_trace, steady.model_copy(update={"most_calls": 5000}).leaves_a_trace) == (False, True)


@pytest.mark.parametrize(("sign", "seconds"), [("reads_a_clock", 0.25), ("checks_a_clock", 4), ("is_filling", 4)])
def test_a_stretch_waits_for_a_cost_that_is_pending(sign, seconds):
    probe = CellProbe(cell=HEAD, seconds=1e-4, setup_seconds=0, **{sign: True})
    assert plan_stretch([probe], False, False, math.inf).seconds == pytest.approx(seconds, rel=0.25)


def test_every_call_is_as_likely_to_be_timed():
    timed = collections.Counter()
    for seed in range(5):
        _, machine = simulate(CASE, lambda case, cell: 1e-3, Noise(offset=0.2), seed)
        timed.update(number % 4 for cell, numbers in machine.timed_calls if cell == HEAD for number in numbers)
    assert max(timed.values()) < 1.1 * min(timed[rest] for rest in range(4))


def test_equal_periods_out_of_phase_are_the_same_at_their_average():
    rows = rows_for(every(8, 1e-3, 9e-3, 0), every(8, 1e-3, 9e-3, 3))
    assert {row.verdict for row in rows} == {"same"}
    assert [row.base_seconds for row in rows] == [pytest.approx(2e-3, rel=0.02)] * len(rows)


def test_a_cost_that_is_paid_once_is_not_averaged_in():
    rows = rows_for(1e-3, Work(lambda number, draw: 0.5 if number in (2, 25) else 1e-3))
    assert {row.verdict for row in rows} == {"same"}


@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
@pytest.mark.parametrize(("calls", "before", "after"), [(30, 0.3, 6), (100, 0.3, 6), (600, 1, 3), (100, 2, 0.5)])
def test_a_cost_that_changes_for_good_is_timed_after_the_change(calls, before, after, noise):
    rows = rows_for(1e-3, Work(lambda number, draw: 1e-3 * (before if number < calls else after)), noise)
    assert [row.speedup for row in rows] == [pytest.approx(1 / after, rel=0.15)] * len(rows)


def test_a_recurring_cost_is_found_beside_a_larger_one_that_is_paid_once():
    rows = rows_for(1e-3, Work(lambda number, draw: 0.5 if number == 3 else 0.021 if number % 20 == 0 else 1e-3))
    assert [row.speedup for row in rows] == [pytest.approx(0.5, rel=0.03)] * len(rows)


def test_slow_calls_at_no_fixed_place_count_or_withhold_the_verdict():
    """The head is 1.4 times as slow on average, and its usual call is faster."""
    rows = rows_for(1e-3, Work(lambda number, draw: 0.0908 if draw.random() < 1 / 150 else 0.8e-3))
    assert sum(row.verdict in ("faster", "same") for row in rows) == 0
    assert sum(row.verdict == "slower" and row.low <= 1 / 1.4 <= row.high for row in rows) >= 8


def test_a_verdict_that_hangs_on_a_few_slow_blocks_is_withheld_with_the_reason():
    samples, _ = simulate(CASE, lambda case, cell: 1e-3)
    for visit in samples[CASE.cases[0]].visits[:3:2]:
        visit.blocks[HEAD][0] *= 50
    samples[CASE.cases[0]].known_rounds.clear()
    (row,) = compare(CASE, samples).rows
    assert (row.verdict, row.low < 0.9) == ("inconclusive", True)
    assert "stalls could not be told from a recurring cost" in row.timing_note


def test_stalls_give_no_note():
    even = Work(lambda number, draw: 1e-3)
    rows = rows_for(even, even, Noise(drift=0.1, bursts=True))
    assert [(row.verdict, row.timing_note) for row in rows] == [("same", None)] * len(rows)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "same"), (1.5, "slower")])
def test_a_random_statement_is_compared_on_the_same_draws(factor, verdict):
    def pipeline(slow):
        return Work(lambda number, draw: slow if draw.random() < 0.1 else 1e-5, draws=True)

    rows = rows_for(pipeline(0.01), pipeline(0.01 * factor))
    assert {row.verdict for row in rows} == {verdict}


def test_a_side_that_draws_is_timed_like_one_that_does_not():
    sides = Work(lambda number, draw: 1e-5), Work(lambda number, draw: 4e-5, draws=True)
    _, machine = simulate(CASE, lambda case, cell: sides[cell.build])
    assert all(one[2:] == other[2:] for one, other in zip(machine.blocks[::2], machine.blocks[1::2], strict=True))


def test_a_statement_that_grows_gets_equal_calls():
    def growing(passes):
        return Work(lambda number, draw: passes * (1 + number) * 1e-7, changes_state=True)

    samples, machine = simulate(CASE, lambda case, cell: growing((4, 1)[cell.build]))
    assert all(calls[BASE] == calls[HEAD] for calls in machine.calls_by_visit)
    assert compare(CASE, samples).rows[0].speedup == pytest.approx(4, rel=0.02)
