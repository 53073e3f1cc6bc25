"""Ordinary benchmark code that could get a wrong verdict or a false pass. The matrices are in tests/data/faults."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from benchmarks import plain_loop
from support.command import DATA, UNTIMED, report_of, runner, runner_for_one_round, visits_in, write


@pytest.fixture
def ab(spec):
    def run(matrix, *options, code=0, command=runner):
        path = DATA / f"faults/{matrix}.yaml" if isinstance(matrix, str) else matrix
        sides = "--base", spec, "--head", spec, "--head-env=HEAD=1"
        result = command("ab", *sides, "--matrix", path, "--out=run", *options, code=code)
        return report_of("run")["rows"], result.out

    return run


@pytest.mark.alone
@pytest.mark.parametrize(
    ("matrix", "speedups"), [("every-second-call", [1 / 1.3] * 2), ("every-fifth-call", [1 / 2.8, 1 / 1.9])]
)
def test_a_cost_on_every_nth_call_counts(ab, matrix, speedups):
    rows, _ = ab(matrix)
    assert [(row["verdict"], row["speedup"]) for row in rows] == [
        ("slower", pytest.approx(s, rel=0.1)) for s in speedups
    ]


@pytest.mark.alone
@pytest.mark.parametrize("matrix", ["collector", "fresh-pages", "small-fresh-pages", "rare-call"])
def test_the_ratio_is_that_of_a_plain_loop(ab, torch_python, matrix):
    case = yaml.safe_load((DATA / f"faults/{matrix}.yaml").read_text())
    plain = plain_loop.speedup(torch_python, case["setup"], case["stmt"], warm_up_seconds=0.1)
    (row,), _ = ab(matrix)
    # The plain loop's own ratio moves with the machine's speed. `make calibrate` holds it to 25%.
    assert row["verdict"] == "slower"
    assert 0.5 < row["speedup"] / plain < 2


@pytest.mark.alone
def test_a_loaders_waiting_is_not_done_during_the_other_sides_turns(ab):
    (row,), _ = ab("slow-loader")
    assert (row["verdict"], row["speedup"]) == ("slower", pytest.approx(10 / 15, rel=0.15))


@pytest.mark.alone
@pytest.mark.parametrize(
    ("matrix", "speedup"), [("deep-buffer", 5 / 10), ("by-the-clock", 16 / 20), ("background-write", 22 / 40)]
)
def test_what_would_run_on_during_the_other_sides_turns_changes_no_ratio(ab, matrix, speedup):
    (row,), _ = ab(matrix)
    assert (row["verdict"], row["speedup"]) == ("slower", pytest.approx(speedup, rel=0.15))


@pytest.mark.alone
def test_a_cache_gets_the_time_to_fill_up(ab):
    (row,), _ = ab("small-cache")
    assert (row["verdict"], row["speedup"]) == ("slower", pytest.approx(1 / 3, rel=0.25))


def flags_of_the_probes(name):
    records = map(json.loads, Path("run/samples.jsonl").read_text().splitlines())
    return [[cell[name] for cell in record["cells"]] for record in records if record["type"] == "probe"]


def test_a_list_that_grows_in_steps_is_seen_to_fill_up(ab, tmp_path):
    matrix = """
axes: {keeps: [true, false]}
setup: x = torch.ones(64, 64); lines = []
stmt: keeps and lines.append(1); [x @ x for _ in range(10)]
"""
    ab(write(tmp_path / "m.yaml", matrix), UNTIMED, code=None)
    assert flags_of_the_probes("is_filling") == [[True, True], [False, False]]


def test_a_clock_that_is_checked_is_told_from_one_that_is_waited_for(ab, tmp_path):
    matrix = """
axes: {reads: [0, 1, 100]}
setup: |
  import time
  def f():
      for _ in range(reads): time.monotonic()
stmt: f()
"""
    ab(write(tmp_path / "m.yaml", matrix), UNTIMED, code=None)
    assert flags_of_the_probes("checks_a_clock") == [[False, False], [True, True], [False, False]]


def test_a_large_matrix_hides_no_late_error_whose_count_is_out_of_sight(ab, tmp_path):
    matrix = f"""
axes: {{kind: [0, 1, 2], n: {list(range(10))}}}
setup: |
  import itertools, os
  x = torch.ones(192, 192)
  calls = vars(torch.nn).setdefault("counts", {{}}).setdefault((kind, n), itertools.count()).__next__
  limit = 450 if "HEAD" in os.environ and kind == 1 else 10**9
stmt: x @ x @ x * (calls() < limit)
"""
    rows, _ = ab(write(tmp_path / "m.yaml", matrix), UNTIMED, code=4)
    assert {position // 10 for position, row in enumerate(rows) if row["outputs"] == "differ"} == {1}


METER = """
axes: {state: [seen, hidden, global], draws: [false, true], fault: [none, rounding, rare]}
setup: |
  import itertools, os
  x, seen, hidden = torch.randn(32, 32), [0], itertools.count(1)
  if state == "global": hidden = vars(torch.nn).setdefault("counts", hidden)
  fault = fault if "HEAD" in os.environ else "none"
  def update(value):
      seen[0] += state == "seen"
      if next(hidden) % 50 == 7:
          return value / (49 if fault == "rare" else 50)
      return value * 3 / 3 if fault == "rounding" else value
stmt: update(x @ x + (torch.rand(32) if draws else 0))
"""


def test_a_wrong_result_between_the_checked_calls_is_found(ab, tmp_path):
    rows, _ = ab(write(tmp_path / "m.yaml", METER), UNTIMED, code=4)
    assert [row["outputs"] for row in rows] == ["match", "match", "differ"] * 6


def test_an_ordered_dicts_order_is_part_of_it(ab, tmp_path):
    matrix = """
axes: {kind: [dict, OrderedDict]}
setup: from collections import OrderedDict; import os; names = "ba" if "HEAD" in os.environ else "ab"
stmt: eval(kind)((name, torch.ones(2)) for name in names)
"""
    rows, _ = ab(write(tmp_path / "m.yaml", matrix), UNTIMED, code=4)
    assert [row["outputs"] for row in rows] == ["match", "differ"]


MASKED = """
axes: {fill: [-1.0e+9, -3.0e+38], kept: [40, 1], scale: [1.0, 1.000001, 8.0]}
setup: |
  import os
  scores, is_masked = torch.randn(128, 128), torch.arange(128) >= kept
  factor = scale if "HEAD" in os.environ else 1
stmt: (scores * factor).masked_fill(is_masked, fill)
"""


def test_a_masks_fill_excuses_no_error_in_the_other_values(ab, tmp_path):
    rows, _ = ab(write(tmp_path / "m.yaml", MASKED), UNTIMED, code=4)
    assert [row["outputs"] for row in rows] == ["match", "match", "differ"] * 4


def test_a_masked_arrays_mask_is_part_of_it(ab, tmp_path):
    matrix = """
axes: {limit: [4, 5]}
setup: import numpy, os; x = numpy.arange(8.0); bound = limit if "HEAD" in os.environ else 4
stmt: numpy.ma.masked_greater(x, bound)
"""
    rows, _ = ab(write(tmp_path / "m.yaml", matrix), UNTIMED, code=4)
    assert [row["outputs"] for row in rows] == ["match", "differ"]


PRODUCER = """
setup: |
  import os, queue, threading, time
  items, x = queue.Queue(), torch.ones(8)
  def produce():
      while True:
          items.put(x)
          time.sleep(0.001)
  for _ in range(500 if "HEAD" in os.environ else 0): items.put(x)
  threading.Thread(target=produce, daemon=True).start()
stmt: items.get() * 2
"""


def test_how_far_another_thread_has_come_is_no_result(ab, tmp_path):
    (row,), _ = ab(write(tmp_path / "m.yaml", PRODUCER), UNTIMED, code=6)
    assert row["outputs"] == "match"


def test_a_large_output_is_the_same_on_both_sides(ab):
    (row,), _ = ab("large-output", "--threshold=25")
    assert row["verdict"] == "same"


def test_a_side_that_draws_is_timed_like_the_other(ab):
    rows, _ = ab("one-side-draws", "--threshold=20")
    assert [row["verdict"] for row in rows] == ["same"] * 3


@pytest.mark.alone
def test_a_statement_that_grows_its_input_gets_equal_calls_and_a_note(ab):
    (row,), summary = ab("growing-state")
    assert (row["verdict"], row["speedup"]) == ("faster", pytest.approx(3.7, rel=0.25))
    assert all(len({blocks["calls"] for blocks in json.loads(line)["blocks"]}) == 1 for line in visits_in("run"))
    assert "changes its input (xs)" in " ".join(summary.split())


def test_no_excuse_covers_a_wrong_output(ab):
    rows, _ = ab("excused-outputs", UNTIMED, code=4, command=runner_for_one_round)
    assert [row["outputs"] for row in rows] == ["differ"] * 7


def test_an_optimizer_that_never_updates_differs_in_its_parameters(ab):
    rows, _ = ab("optimizer-step", UNTIMED, code=4, command=runner_for_one_round)
    assert [(row["outputs"], row["outputs_note"].partition(":")[0]) for row in rows] == [("differ", "model.weight")] * 2


ADAM = """
axes: {bug: [false, true]}
setup: |
  import os
  x = torch.randn(8, 3, 16, 16)
  model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.Tanh())
  optimizer = torch.optim.Adam(model.parameters(), lr=2e-3 if bug and "HEAD" in os.environ else 1e-3)
stmt: model(x).square().mean().backward(); optimizer.step()
"""


def test_adams_step_on_a_gradient_of_pure_rounding_is_no_difference(ab, tmp_path):
    options = "--head-env=ATEN_CPU_CAPABILITY=default", UNTIMED
    rows, _ = ab(write(tmp_path / "m.yaml", ADAM), *options, code=4, command=runner_for_one_round)
    assert [row["outputs"] for row in rows] == ["match", "differ"]


def test_a_compile_in_the_setup_is_the_compile_time(ab):
    rows, _ = ab("compile-in-setup", command=runner_for_one_round)
    assert [row[f"{side}_compile_seconds"] >= 1 for row in rows for side in ("base", "head")] == [True] * 4


def test_a_hang_leaves_the_gate_its_budget(ab):
    rows, _ = ab("hang-on-the-base", "--fail-on=regression", "--timeout=12", code=1)
    assert [row["verdict"] for row in rows] == ["slower", "failed"]


def test_a_gate_that_could_not_decide_does_not_pass(ab):
    rows, summary = ab("undecided-gate", "--fail-on=regression", "--budget=5s", code=6)
    assert [row["verdict"] for row in rows] == ["inconclusive"]
    assert "no evidence" in summary


def test_a_case_that_the_budget_does_not_reach_is_named_and_leaves_time_for_the_others(ab):
    rows, summary = ab("never-ran", "--budget=60", code=4)
    assert [(row["outputs"] == "differ", row["rounds"] > 0) for row in rows] == [(False, False), (True, True)]
    assert "kind=slow_setup: it did not fit into the budget" in " ".join(summary.split())


def test_one_slow_setup_leaves_the_others_their_verdicts(ab):
    rows, _ = ab("one-slow-setup", "--budget=60")
    assert [row["verdict"] for row in rows[1:]] == ["slower"] * 3


def test_a_repro_script_runs_whatever_the_matrix_is_called(ab, torch_python, tmp_path):
    ab("repro-encoding", code=5, command=runner_for_one_round)
    (script,) = tmp_path.glob("run/repro/*.py")
    assert "ZeroDivisionError" in subprocess.run([torch_python, script], capture_output=True, text=True).stderr


def test_once_times_the_import_of_torch_itself_and_a_compile_without_a_cache(spec, tmp_path):
    matrix = """
once: true
axes: {what: [importing, caching]}
variants:
  importing: {stmt: import torch, when: what == "importing"}
  caching:
    when: what == "caching"
    setup: import os
    stmt: os.makedirs(os.environ["TORCHINDUCTOR_CACHE_DIR"])
"""
    runner_for_one_round("run", "--build", spec, "--matrix", write(tmp_path / "m.yaml", matrix), "--out=run")
    importing, caching = report_of("run")["times"]
    assert (importing["seconds"] > 0.1, caching["error"]) == (True, None)


def test_a_data_loader_is_told_that_its_workers_share_the_cpu(spec):
    setup = "loader = torch.utils.data.DataLoader(range(8), num_workers=2)"
    summary = runner_for_one_round("run", "--build", spec, "--setup", setup, "--stmt=list(loader)", "--out=run").out
    assert "DataLoader workers, which share its 1 CPU" in " ".join(summary.split())
