"""What a case finds around itself while it is timed."""

import json
import os
import tempfile
from pathlib import Path

import pytest

from support.command import runner, visits_in, write

# Each call notes what it sees, from inside the build.
MATRIX = """
threads: [1, 2]
env: {FROM_MATRIX: "1"}
files: helper.py
setup: |
  import json, os, gc
  from helper import states_of_other_workers
  x = torch.ones(300_000)

  def note():
      x.add(1)  # wakes the OpenMP threads
      names = ("MALLOC_MMAP_THRESHOLD_", "GITHUB_TOKEN", "FROM_MATRIX")
      seen = {
          "process": os.getpid(), "threads": [threads, torch.get_num_threads(), int(os.environ["OMP_NUM_THREADS"])],
          "cpus": sorted(os.sched_getaffinity(0)), "collects": gc.isenabled(), "others": states_of_other_workers(),
          "env": [name for name in names if name in os.environ], "side": os.environ["SIDE"],
          "draw": torch.rand(1).item(), "is_checked": was_checked,
          "is_warm_up": torch.initial_seed() == 0,
      }
      with open(os.environ["NOTES"], "a") as notes:
          print(json.dumps(seen), file=notes)

  was_checked = False
stmt: note()
check: was_checked = True
"""
HELPER = """
import os, pathlib

def states_of_other_workers():
    folder = pathlib.Path(os.environ["NOTES"] + ".pids")
    folder.mkdir(exist_ok=True)
    (folder / os.environ["SIDE"]).write_text(str(os.getpid()))
    others = [path.read_text() for path in folder.iterdir() if path.name != os.environ["SIDE"]]
    try:
        tasks = [task for pid in others for task in pathlib.Path("/proc", pid).glob("task/*/stat")]
        return [task.read_text().rpartition(")")[2].split()[0] for task in tasks]
    except OSError:  # that of the last round is just ending
        return []
"""


@pytest.fixture(scope="module")
def folder():
    """In memory, since a write that waits for the disk looks like a rare slow call, and makes every visit long."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as path:
        yield Path(path)


@pytest.fixture(scope="module")
def timed_calls(spec, folder):
    write(folder / "helper.py", HELPER)
    sides = (
        "--base",
        spec,
        "--head",
        spec,
        "--base-env=SIDE=base",
        "--head-env=SIDE=head",
        f"--env=NOTES={folder}/notes",
    )
    options = ("--matrix", write(folder / "m.yaml", MATRIX), "--threshold=1000", "--out", folder / "run")
    runner("ab", *sides, *options, env={"GITHUB_TOKEN": "secret"})
    calls = [json.loads(line) for line in (folder / "notes").read_text().splitlines()]
    probing = {call["process"] for call in calls if call["is_checked"]}
    return [call for call in calls if call["process"] not in probing and not call["is_warm_up"]]


@pytest.mark.alone
def test_threads_and_cpus_are_fixed_and_the_same_for_both_sides(timed_calls):
    assert {tuple(call["threads"]) for call in timed_calls} == {(1, 1, 1), (2, 2, 2)}
    cpus = {(call["threads"][0], tuple(call["cpus"])) for call in timed_calls}
    assert sorted((threads, len(used)) for threads, used in cpus) == [(1, 1), (2, min(2, len(os.sched_getaffinity(0))))]


@pytest.mark.alone
def test_the_waiting_build_is_stopped_if_it_has_threads_that_could_spin(timed_calls):
    states = [state for call in timed_calls if call["threads"][0] == 2 for state in call["others"]]
    # A thread that has been told to stop shows as running until the kernel has given it a moment to do so.
    assert states.count("T") > 0.8 * len(states) > 100


@pytest.mark.alone
def test_the_garbage_collector_runs(timed_calls):
    assert {call["collects"] for call in timed_calls} == {True}


@pytest.mark.alone
def test_each_round_has_fresh_processes_with_a_steady_allocator_and_no_token(timed_calls):
    assert len({call["process"] for call in timed_calls}) >= 2 * 2 * 6
    assert {tuple(call["env"]) for call in timed_calls} == {("MALLOC_MMAP_THRESHOLD_", "FROM_MATRIX")}


@pytest.mark.alone
def test_both_sides_get_the_same_draws_and_a_new_one_for_every_call(timed_calls, folder):
    base, head = (sorted(call["draw"] for call in timed_calls if call["side"] == side) for side in ("base", "head"))
    assert base == head
    blocks = [entry for line in visits_in(folder / "run") for entry in json.loads(line)["blocks"]]
    assert len(set(base)) >= sum(b["calls"] * len(b["nanoseconds"]) for b in blocks if b["cell"][0] == 0) >= 12
