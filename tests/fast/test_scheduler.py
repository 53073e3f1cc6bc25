import itertools

import pytest

from runner.analysis.compare import compare
from runner.analysis.samples import Samples
from runner.measure.timing.schedule import Scheduler
from runner.model.records import Cell
from support.simulation import Noise, SimulatedMachine, Work, numbered_cases, simulate

BASE, HEAD = Cell(0, "torch"), Cell(1, "torch")
CASES = numbered_cases(40).cases


def entry_of(samples, number):
    return samples[CASES[number]]


def verdicts(samples, count):
    return [samples[case].judge((BASE, HEAD), 3, count).verdict for case in CASES[:count]]


def test_a_clear_row_stops_early_and_the_time_goes_to_the_undecided_one():
    samples, _ = simulate(numbered_cases(2), lambda case, cell: 1e-4 / (3, 1.025)[case.position] ** cell.build)
    assert entry_of(samples, 0).rounds(HEAD) == 4
    assert entry_of(samples, 1).rounds(HEAD) >= 6
    assert verdicts(samples, 2)[0] == "faster"


@pytest.mark.parametrize(("speedup", "verdict", "parents"), [(3, "faster", 1), (1.05, "faster", 2), (1, "same", 2)])
def test_a_large_change_needs_one_parent_and_a_small_one_more(speedup, verdict, parents):
    samples, machine = simulate(numbered_cases(1), lambda case, cell: 1e-4 / speedup**cell.build)
    assert (verdicts(samples, 1), min(machine.parents, 2)) == ([verdict], parents)


def test_rows_near_the_threshold_do_not_hold_the_run():
    speedups = (1.03, 1.05, 1.05, 1, 2)
    for seed in range(10):
        _, machine = simulate(numbered_cases(5), lambda c, cell: 1e-4 / speedups[c.position] ** cell.build, seed=seed)
        assert machine.clock < 25


def test_the_last_open_row_does_not_keep_the_reader_waiting():
    def run_with(noisy_seconds):
        noisy = Work(lambda number, draw: noisy_seconds * draw.lognormvariate(0, 1), draws=False)
        return simulate(numbered_cases(40), lambda case, cell: 1e-4 if case.position or not noisy_seconds else noisy)

    (_, quiet), (samples, with_a_noisy_row) = run_with(0), run_with(1e-4)
    assert verdicts(samples, 40)[1:] == ["same"] * 39
    assert with_a_noisy_row.clock < 2 * quiet.clock


def test_a_costly_setup_is_made_once_for_each_parent():
    costly = Work(lambda number, draw: 1e-3, setup_seconds=5)
    samples, machine = simulate(numbered_cases(1), lambda case, cell: costly)
    assert verdicts(samples, 1) == ["same"]
    assert 4 <= len(machine.calls_by_visit) == machine.parents < entry_of(samples, 0).rounds(HEAD)


def test_rounds_that_share_their_processes_give_few_false_alarms():
    """Each process is 5% faster or slower than the next, which the rounds in one of them do not show."""
    costly = Work(lambda number, draw: 1e-3, setup_seconds=1)
    runs = [simulate(numbered_cases(1), lambda *_: costly, Noise(offset=0.05), seed)[0] for seed in range(60)]
    assert sum(verdicts(samples, 1)[0] in ("faster", "slower") for samples in runs) <= 3


def test_short_calls_come_in_long_blocks_and_long_calls_are_few():
    samples, machine = simulate(numbered_cases(2), lambda case, cell: (1e-6, 10)[case.position] / 2**cell.build)
    calls = [[calls for index, cell, calls, _ in machine.blocks if index == case and cell == BASE] for case in (0, 1)]
    assert min(calls[0]) >= 400
    assert sum(calls[1]) <= 12
    assert verdicts(samples, 2) == ["faster", "faster"]


@pytest.mark.parametrize(("is_busy", "method", "found"), [(True, "at once", range(17, 21)), (False, "turns", range(3))])
def test_long_calls_that_keep_the_cpu_busy_run_at_once_and_so_escape_the_drift(is_busy, method, found):
    experiment = numbered_cases(1, threshold_percent=1, budget_seconds=90)
    sides = [Work(lambda number, draw, seconds=seconds: seconds, is_busy=is_busy) for seconds in (1, 1.02)]
    noise = Noise(drift=0.2, offset=0.003)
    runs = [simulate(experiment, lambda case, cell: sides[cell.build], noise, seed)[0] for seed in range(20)]
    rows = [compare(experiment, samples).rows[0] for samples in runs]
    assert {row.method for row in rows} == {method}
    assert sum(row.verdict == "slower" for row in rows) in found


def test_sides_that_fail_when_they_run_at_once_take_turns():
    class Clashing(SimulatedMachine):
        def time_at_once(self, blocks, groups):
            self._truth = lambda case, cell: "the file is in use"
            try:
                return super().time_at_once(blocks, groups)
            finally:
                self._truth = lambda case, cell: 0.1

    experiment, samples = numbered_cases(1), Samples()
    Scheduler(experiment, Clashing(lambda case, cell: 0.1, Noise(), 0), samples, 0).run()
    (row,) = compare(experiment, samples).rows
    assert (row.method, row.verdict) == ("turns", "same")


@pytest.mark.parametrize(
    ("allows_changes", "verdict", "reason"), [(False, "inconclusive", "outputs"), (True, "same", "settled")]
)
def test_small_changes_are_not_refined_once_outputs_differ(allows_changes, verdict, reason):
    experiment, samples = numbered_cases(2, allow_output_changes=allows_changes), Samples()
    machine = SimulatedMachine(
        lambda c, cell: 1e-4 / (3, 1)[c.position] ** cell.build, Noise(), 0, lambda case: "wrong"
    )
    Scheduler(experiment, machine, samples, 0).run()
    assert (verdicts(samples, 2), samples.end.reason) == (["faster", verdict], reason)


def test_a_row_is_announced_when_it_settles_and_not_at_the_end():
    machine = SimulatedMachine(lambda case, cell: 1e-4 / (3, 1)[case.position] ** cell.build, Noise(), 0)
    scheduler, announced = Scheduler(numbered_cases(2), machine, Samples(), 0), []
    scheduler.on_settled = lambda cases: announced.extend((case.position, machine.clock) for case in cases)
    scheduler.run()
    assert [position for position, _ in announced] == [0, 1]
    assert announced[0][1] < machine.clock - machine.STARTING_SECONDS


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
    assert {
        next(iter(blocks)) for case in CASES[:5] for blocks in (visit.blocks for visit in samples[case].visits)
    } == {BASE, HEAD}


def test_a_cell_that_fails_late_keeps_the_other_sides_time_and_sinks_no_other_case():
    countdown = itertools.count(-100)

    def truth(case, cell):
        return "crashed" if (case.position, cell) == (0, HEAD) and next(countdown) > 0 else 1e-4

    samples, _ = simulate(numbered_cases(2), truth)
    assert entry_of(samples, 0).failures == {HEAD: "crashed"}
    assert entry_of(samples, 0).rounds(BASE) >= 3
    assert (verdicts(samples, 2)[1], samples.end.reason) == ("same", "settled")


def test_a_second_sitting_keeps_the_samples_and_starts_a_round_of_its_own():
    cases = numbered_cases(3)
    samples, _ = simulate(numbered_cases(3, budget_seconds=5), lambda case, cell: 1e-4)
    before, last_round = list(entry_of(samples, 0).visits), entry_of(samples, 0).last_round
    simulate(cases, lambda case, cell: 1e-4, samples=samples)
    assert entry_of(samples, 0).visits[: len(before)] == before
    assert entry_of(samples, 0).visits[len(before)][0] == last_round + 1
    assert set(verdicts(samples, 3)) == {"same"}
