import itertools

import pytest

from runner.model.records import Cell
from support.simulation import Noise, numbered_cases, simulate

BASE, HEAD = Cell(0, "torch"), Cell(1, "torch")
CASES = numbered_cases(40).cases


def entry_of(samples, number):
    return samples[CASES[number]]


def verdicts(samples, count):
    return [samples[case].judge((BASE, HEAD), 3, count).verdict for case in CASES[:count]]


def test_a_clear_row_stops_early_and_the_time_goes_to_the_undecided_one():
    samples, _ = simulate(numbered_cases(2), lambda case, cell: 1e-4 / (3, 1.03)[case.position] ** cell.build)
    assert entry_of(samples, 0).rounds(HEAD) == 4
    assert entry_of(samples, 1).rounds(HEAD) >= 10
    assert verdicts(samples, 2)[0] == "faster"


@pytest.mark.parametrize("budget", [1, 8, 30])
def test_the_budget_is_a_cap_and_what_is_left_is_inconclusive(budget):
    samples, machine = simulate(numbered_cases(20, budget_seconds=budget), lambda case, cell: 1e-4, Noise(offset=0.2))
    starts = 2 * (1 + samples.last_round)  # 2 s for the first pass, and for each round
    assert 0.85 * budget < samples.spent_seconds <= budget * 1.05
    assert machine.clock - starts == pytest.approx(samples.spent_seconds, abs=0.2)
    assert samples.end.reason == "budget"
    assert set(verdicts(samples, 20)) == {"inconclusive"}


def test_the_default_budget_is_cut_short_or_extended_by_how_many_rows_are_undecided():
    cases = numbered_cases(40)
    one_on_the_threshold, _ = simulate(cases, lambda case, cell: 1e-4 / (1 if case.position else 1.03) ** cell.build)
    undecided, noisy = simulate(cases, lambda case, cell: 1e-4, Noise(offset=0.3))
    assert one_on_the_threshold.end.budget_seconds == 115
    assert 46 <= one_on_the_threshold.spent_seconds < 70
    assert 210 < undecided.spent_seconds <= undecided.end.budget_seconds + 1 == 231
    assert noisy.clock < 330


@pytest.mark.parametrize(("on_the_threshold", "is_cut_short"), [(8, True), (20, False)])
def test_a_long_run_ends_with_up_to_a_quarter_of_its_rows_undecided(on_the_threshold, is_cut_short):
    def cost(case, cell):
        return 0.2 / (1.03 if case.position < on_the_threshold else 2) ** cell.build

    samples, machine = simulate(numbered_cases(40), cost, Noise(offset=0.05))
    assert machine.clock > 300
    assert (samples.spent_seconds < 0.85 * samples.end.budget_seconds) == is_cut_short


def test_a_costly_case_gets_every_third_round_after_its_first_eight():
    cases = numbered_cases(6, budget_seconds=90)
    samples, _ = simulate(cases, lambda case, cell: 1e-4 if case.position else 0.3, Noise(offset=0.3))
    costly, cheap = (sorted({number for number, _ in entry_of(samples, at).visits}) for at in (0, 1))
    assert costly[:10] == [1, 2, 3, 4, 5, 6, 7, 8, 11, 14]
    assert cheap[:14] == list(range(1, 15))


def test_short_calls_come_in_long_blocks_and_long_calls_are_few():
    samples, machine = simulate(numbered_cases(2), lambda case, cell: (1e-6, 10)[case.position] / 2**cell.build)
    calls = [[calls for index, cell, calls, _ in machine.blocks if index == case and cell == BASE] for case in (0, 1)]
    assert min(calls[0]) >= 400
    assert sum(calls[1]) <= 12
    assert verdicts(samples, 2) == ["faster", "faster"]


@pytest.mark.parametrize("error", [1, 2.5, 8, 40])
@pytest.mark.parametrize("seconds", [3e-5, 3e-4, 1.5e-3])
def test_a_bad_first_guess_and_cold_caches_do_not_make_equal_builds_differ(seconds, error):
    samples, machine = simulate(numbered_cases(3), lambda case, cell: seconds, Noise(cold_start=1, bad_probe=error))
    assert not set(verdicts(samples, 3)) & {"faster", "slower"}
    assert {
        len({calls for _, _, calls, _ in pair})
        for pair in zip(machine.blocks[-20::2], machine.blocks[-19::2], strict=True)
    } == {1}


def test_the_wait_that_ends_a_block_on_a_gpu_does_not_make_equal_builds_differ():
    experiment, noise = numbered_cases(3, device="cuda", clock="wall", cold_l2=True), Noise(bad_probe=60, wait=25e-6)
    samples, _ = simulate(experiment, lambda case, cell: 11e-6, noise)
    assert verdicts(samples, 3) == ["same"] * 3


def test_a_far_faster_build_gets_more_calls_to_a_block():
    _, machine = simulate(numbered_cases(1), lambda case, cell: (1e-3, 1e-6)[cell.build])
    assert min(calls for _, cell, calls, _ in machine.blocks if cell == HEAD) >= 400


def test_the_builds_take_turns_with_the_same_seeds_and_either_may_go_first():
    samples, machine = simulate(numbered_cases(5), lambda case, cell: 1e-4)
    for one, other in zip(machine.blocks[::2], machine.blocks[1::2], strict=True):
        assert {one[1], other[1]} == {BASE, HEAD}
        assert (one[0], *one[2:]) == (other[0], *other[2:])
    assert {next(iter(blocks)) for case in CASES[:5] for _, blocks in samples[case].visits} == {BASE, HEAD}


def test_a_cell_that_fails_late_keeps_the_other_sides_time_and_sinks_no_other_case():
    countdown = itertools.count(-100)

    def truth(case, cell):
        return "crashed" if (case.position, cell) == (0, HEAD) and next(countdown) > 0 else 1e-4

    samples, _ = simulate(numbered_cases(2), truth)
    assert entry_of(samples, 0).failures == {HEAD: "crashed"}
    assert entry_of(samples, 0).rounds(BASE) >= 4
    assert (verdicts(samples, 2)[1], samples.end.reason) == ("same", "settled")


def test_a_second_sitting_keeps_the_samples_and_starts_a_round_of_its_own():
    cases = numbered_cases(3)
    samples, _ = simulate(numbered_cases(3, budget_seconds=0.2), lambda case, cell: 1e-4)
    before, last_round = list(entry_of(samples, 0).visits), samples.last_round
    simulate(cases, lambda case, cell: 1e-4, samples=samples)
    assert entry_of(samples, 0).visits[: len(before)] == before
    assert entry_of(samples, 0).visits[len(before)][0] == last_round + 1
    assert set(verdicts(samples, 3)) == {"same"}
