"""Several cases at a time, on the simulated machine."""

import collections

import pytest

from runner.analysis.compare import compare
from runner.analysis.samples import Samples
from runner.analysis.verdict import FALSE_ALARM_RATE
from runner.measure.jobs import jobs_for, shifts_for
from runner.measure.schedule import Scheduler
from runner.model.experiment import Options
from support.simulation import Noise, SimulatedMachine, experiment_of, machine, numbered_cases, simulate

MANY = f"axes: {{n: {[*range(100)]}}}\n"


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


@pytest.mark.parametrize(("lanes", "rounds"), [(1, 1), (2, 1), (2, 2), (3, 2), (8, 2), (64, 2)])
def test_every_round_gets_every_case_once(lanes, rounds):
    shifts = shifts_for([1 + position % 5 for position in range(20)], lanes, rounds)
    visits = collections.Counter((shift.round, position) for shift in shifts for position in shift.positions)
    assert (len(visits), set(visits.values()), len(shifts)) == (20 * rounds, {1}, min(lanes, 20 * rounds))


@pytest.mark.parametrize(("cause", "verdict"), [("ran out of memory (MemoryError)", "same"), ("crashed", "failed")])
def test_only_a_failure_that_a_neighbour_can_cause_is_tried_again_alone(cause, verdict):
    def truth(case, cell):
        return cause if (case.position, cell.build) == (0, 1) and simulated.busy_lanes > 1 else 1e-3

    experiment, samples = numbered_cases(30, jobs=2), Samples()
    Scheduler(experiment, simulated := SimulatedMachine(truth, Noise(), 0, lanes=2), samples, 0).run()
    assert [row.verdict for row in compare(experiment, samples).rows[:2]] == [verdict, "same"]


@pytest.mark.parametrize(
    ("cores", "gibibytes", "text", "options", "jobs"),
    [
        (2, 64, MANY, {}, 1),
        (7, 64, MANY, {}, 1),
        (8, 64, MANY, {}, 2),
        (96, 512, MANY, {}, 4),
        (96, 16, MANY, {}, 2),
        (96, 512, "axes: {n: [1, 2, 3]}\n", {}, 1),
        (96, 512, MANY + "threads: [1, 4]\n", {}, 1),
        (96, 512, MANY + "setup: torch.save(n, 'x.pt')\n", {}, 1),
        (96, 512, MANY + "setup: x = torch.from_file('x', True, n)\n", {}, 1),
        (96, 512, MANY + "setup: x = g('/dev/shm/x')\n", {}, 1),
        (96, 512, MANY.replace("{n", "{place: [~/x], n"), {}, 1),
        (96, 512, MANY + "setup: x = n / 2 + n/3\n", {}, 4),
        (96, 512, MANY + "setup: f = torch.compile(g)\n", {}, 1),
        (96, 512, MANY, {"device": "cuda"}, 1),
        (96, 512, MANY, {"cpus": (1, 2, 3, 4)}, 1),
        (96, 512, MANY, {"jobs": 9}, 9),
    ],
)
def test_the_default_is_cautious(cores, gibibytes, text, options, jobs, monkeypatch):
    monkeypatch.setattr("runner.measure.jobs.cores_of", lambda machine: [(cpu,) for cpu in range(cores)])
    experiment = experiment_of(text + "stmt: f()", options=Options(**options))
    assert jobs_for(experiment, machine("one").replace(memory_bytes=gibibytes << 30)) == jobs
