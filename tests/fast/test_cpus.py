import os
import re
import threading
import uuid
from types import SimpleNamespace

import pytest

from runner.environments.venv.runtime import HostRuntime
from runner.errors import InputError
from runner.measure.processes.cpus import reserve
from runner.model.experiment import Machine


def engine_with(cpus, busy=()):
    machine = Machine(
        id=uuid.uuid4().hex, system="", architecture="", cpus=tuple(range(cpus)), memory_bytes=1, is_here=False
    )
    return SimpleNamespace(machine=lambda: machine, cpus_used_by_other_hosts=lambda: set(busy))


def test_two_runs_get_different_cpus_and_avoid_those_of_other_clients():
    engine = engine_with(8, busy=[7])
    with reserve(engine, 2) as one, reserve(engine, 2) as other:
        assert (len(one.measuring), len(one.spare)) == (2, 1)
        assert len({*one.all, *other.all, 7}) == 7


def test_a_run_waits_for_its_cpus(capsys):
    engine, has_got_them = engine_with(2), threading.Event()

    def second_run():
        with reserve(engine, 1, wanted=(1,)):
            has_got_them.set()

    with reserve(engine, 1):
        threading.Thread(target=second_run, daemon=True).start()
        assert not has_got_them.wait(0.3)
    assert has_got_them.wait(30)
    told = capsys.readouterr().err
    assert re.search(rf"Waiting for another run.*\n  It is process {os.getpid()} of \w+, started \d+ \w+ ago: ", told)
    assert re.search(r"Waited for \d+ s", told)


@pytest.mark.parametrize(
    ("wanted", "jobs", "lanes", "spare"),
    [
        ((), 3, ((7, 6), (5, 4), (3, 2)), (1,)),
        ((), 4, ((7, 6), (5, 4), (3, 2), (1, 0)), ()),
        ((0, 1, 2, 3, 4), 2, ((3, 4), (1, 2)), (7,)),
    ],
)
def test_each_job_gets_cpus_of_its_own(wanted, jobs, lanes, spare):
    with reserve(engine_with(8), 2, wanted, jobs=jobs) as reservation:
        assert (reservation.lanes, reservation.spare) == (lanes, spare)


def test_jobs_share_no_physical_core(monkeypatch):
    monkeypatch.setattr("runner.measure.processes.cpus.cores_of", lambda machine: [(1, 3), (0, 2)])
    with reserve(engine_with(4), 1, jobs=2) as reservation:
        assert (reservation.lanes, reservation.spare) == (((1,), (0,)), ())
    with reserve(engine_with(4), 2) as reservation:
        assert (reservation.spare, reservation.has_spare_core) == ((3,), False)
    for wanted, jobs in (((), 3), ((1, 3), 2)):
        with pytest.raises(InputError, match="physical cores"), reserve(engine_with(4), 1, wanted, jobs=jobs):
            pass


@pytest.mark.alone
def test_the_host_keeps_off_the_measuring_cpus():
    before = os.sched_getaffinity(0)
    with reserve(HostRuntime(), 1) as reservation:
        assert os.sched_getaffinity(0) == set(reservation.spare or before)
        assert not set(reservation.spare) & set(reservation.measuring)
    assert os.sched_getaffinity(0) == before
