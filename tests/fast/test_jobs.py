"""Several cases at a time, on the simulated machine."""

import pytest

from runner.analysis.compare import compare
from runner.analysis.samples import Samples
from runner.analysis.verdict import FALSE_ALARM_RATE
from runner.measure.timing.schedule import Scheduler
from support.simulation import Noise, SimulatedMachine, numbered_cases, simulate


def a_third_slower(case, cell):
    return 1e-3 * 1.2 ** (cell.build * (case.position % 3 == 0))


@pytest.mark.parametrize("jobs", [2, 3, 8])
def test_the_verdicts_are_those_of_one_job_and_come_sooner(jobs):
    experiments = numbered_cases(60), numbered_cases(60, jobs=jobs)
    one, several = (compare(own, simulate(own, a_third_slower)[0]) for own in experiments)
    assert [row.verdict for row in several.rows] == [row.verdict for row in one.rows] == ["slower", "same", "same"] * 20
    assert several.measure_seconds < one.measure_seconds / 1.5
    assert (one.warnings, several.warnings[0].split(",")[0]) == ([], f"{jobs} cases were measured at a time")
    assert several.command.endswith(f"--jobs {jobs}")


def test_false_alarms_stay_rare_and_intervals_cover():
    experiment = numbered_cases(12, jobs=2, threshold_percent=1e-6, budget_seconds=30)
    noise = Noise(offset=0.02, drift=0.2, bursts=True)
    runs = [compare(experiment, simulate(experiment, lambda *_: 5e-3, noise, seed)[0]).rows for seed in range(40)]
    assert sum(any(row.verdict != "inconclusive" for row in rows) for rows in runs) <= FALSE_ALARM_RATE * 40
    assert sum(row.low <= 1 <= row.high for rows in runs for row in rows) >= 0.95 * 12 * 40


@pytest.mark.parametrize(
    ("cause", "verdict"), [("ran out of memory (MemoryError)", "same"), ("crashed with SIGSEGV", "failed")]
)
def test_a_failure_beside_a_neighbour_is_tried_again_alone_unless_it_is_a_crash(cause, verdict):
    def truth(case, cell):
        return cause if (case.position, cell.build) == (0, 1) and simulated.busy_lanes > 1 else 1e-3

    experiment, samples = numbered_cases(30, jobs=2), Samples()
    Scheduler(experiment, simulated := SimulatedMachine(truth, Noise(), 0, lanes=2), samples, 0).run()
    assert [row.verdict for row in compare(experiment, samples).rows[:2]] == [verdict, "same"]
