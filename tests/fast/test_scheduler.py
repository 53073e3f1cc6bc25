import itertools

import pytest

from runner.stats.verdict import judge
from runner.store.records import Cell
from support.simulation import Noise, numbered_cases, simulate

BASE, HEAD = Cell(0, "torch"), Cell(1, "torch")


def verdicts(ledger):
    return [judge(entry.round_values(BASE, HEAD), 3, len(ledger.cases)).verdict for entry in ledger.cases.values()]


def test_a_clear_row_stops_early_and_the_time_goes_to_the_undecided_one():
    ledger, _ = simulate(numbered_cases(2), lambda case, cell: 1e-4 / (3, 1.03)[case.index] ** cell.build)
    assert ledger.cases[0].rounds(HEAD) == 4
    assert ledger.cases[1].rounds(HEAD) >= 10
    assert verdicts(ledger)[0] == "faster"


@pytest.mark.parametrize("budget", [1, 8, 30])
def test_the_budget_is_a_cap_and_what_is_left_is_inconclusive(budget):
    ledger, bench = simulate(numbered_cases(20), lambda case, cell: 1e-4, Noise(offset=0.2), budget=budget)
    assert bench.clock <= max(budget * 1.05, 2)  # a process takes 2 s to start
    assert ledger.end.reason == "budget"
    assert set(verdicts(ledger)) == {"inconclusive"}


def test_the_default_budget_is_extended_only_while_many_rows_are_undecided():
    cases = numbered_cases(40)
    one_on_the_threshold, quiet = simulate(cases, lambda case, cell: 1e-4 / (1 if case.index else 1.029) ** cell.build)
    undecided, noisy = simulate(cases, lambda case, cell: 1e-4, Noise(offset=0.3))
    assert one_on_the_threshold.end.budget_seconds == 160 >= quiet.clock
    assert 310 < noisy.clock <= undecided.end.budget_seconds + 1 == 321


def test_short_calls_come_in_long_blocks_and_long_calls_are_few():
    ledger, bench = simulate(numbered_cases(2), lambda case, cell: (1e-6, 10)[case.index] / 2**cell.build)
    calls = [[calls for index, cell, calls, _ in bench.blocks if index == case and cell == BASE] for case in (0, 1)]
    assert min(calls[0]) >= 400
    assert sum(calls[1]) <= 12
    assert verdicts(ledger) == ["faster", "faster"]


@pytest.mark.parametrize("error", [1, 2.5, 8, 40])
@pytest.mark.parametrize("seconds", [3e-5, 3e-4, 1.5e-3])
def test_a_bad_first_guess_and_cold_caches_do_not_make_equal_builds_differ(seconds, error):
    ledger, bench = simulate(numbered_cases(3), lambda case, cell: seconds, Noise(cold_start=1, bad_probe=error))
    assert not set(verdicts(ledger)) & {"faster", "slower"}
    assert {
        len({calls for _, _, calls, _ in pair}) for pair in zip(bench.blocks[-20::2], bench.blocks[-19::2], strict=True)
    } == {1}


def test_a_far_faster_build_gets_more_calls_to_a_block():
    _, bench = simulate(numbered_cases(1), lambda case, cell: (1e-3, 1e-6)[cell.build])
    assert min(calls for _, cell, calls, _ in bench.blocks if cell == HEAD) >= 400


def test_the_builds_take_turns_with_the_same_seeds_and_either_may_go_first():
    ledger, bench = simulate(numbered_cases(5), lambda case, cell: 1e-4)
    for one, other in zip(bench.blocks[::2], bench.blocks[1::2], strict=True):
        assert {one[1], other[1]} == {BASE, HEAD}
        assert (one[0], *one[2:]) == (other[0], *other[2:])
    assert {next(iter(blocks)) for entry in ledger.cases.values() for _, blocks in entry.visits} == {BASE, HEAD}


def test_a_cell_that_fails_late_keeps_the_other_sides_time_and_sinks_no_other_case():
    countdown = itertools.count(-100)

    def truth(case, cell):
        return "crashed" if (case.index, cell) == (0, HEAD) and next(countdown) > 0 else 1e-4

    ledger, _ = simulate(numbered_cases(2), truth)
    assert ledger.cases[0].failures == {HEAD: "crashed"}
    assert ledger.cases[0].rounds(BASE) >= 4
    assert (verdicts(ledger)[1], ledger.end.reason) == ("same", "settled")


def test_a_second_sitting_keeps_the_samples_and_starts_a_round_of_its_own():
    cases = numbered_cases(3)
    ledger, _ = simulate(cases, lambda case, cell: 1e-4, budget=8)
    before, last_round = list(ledger.cases[0].visits), ledger.last_round
    simulate(cases, lambda case, cell: 1e-4, ledger=ledger)
    assert ledger.cases[0].visits[: len(before)] == before
    assert ledger.cases[0].visits[len(before)][0] == last_round + 1
    assert set(verdicts(ledger)) == {"same"}
