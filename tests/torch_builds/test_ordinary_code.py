"""Ordinary benchmark code that could get a wrong verdict or a false pass. The matrices are in tests/data/faults."""

import json
import subprocess

import pytest

from support.command import DATA, report_of, runner, runner_for_one_round, visits_in, write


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


MARKS_FRESH_PAGES = """
setup: |
  import resource, time
  x = torch.ones(64_000_000)
  def faults(): return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
stmt: |
  before = faults()
  (x + 1)[0]
  time.sleep(0.7 * (faults() - before > 1000))
"""


def test_a_large_output_is_timed_on_a_settled_heap(ab, tmp_path):
    ab(write(tmp_path / "m.yaml", MARKS_FRESH_PAGES), command=runner_for_one_round)
    blocks = [entry for line in visits_in("run") for entry in json.loads(line)["blocks"]]
    assert 0 < max(nanoseconds for entry in blocks for nanoseconds in entry["nanoseconds"]) < 0.7e9
    assert report_of("run")["builds"][0]["libc"].startswith("glibc 2.")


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
    rows, _ = ab("excused-outputs", "--budget=0.01", code=4, command=runner_for_one_round)
    assert [row["outputs"] for row in rows] == ["differ"] * 7


def test_an_optimizer_that_never_updates_differs_in_its_parameters(ab):
    rows, _ = ab("optimizer-step", "--budget=0.01", code=4, command=runner_for_one_round)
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
    options = "--head-env=ATEN_CPU_CAPABILITY=default", "--budget=0.001"
    rows, _ = ab(write(tmp_path / "m.yaml", ADAM), *options, code=4, command=runner_for_one_round)
    assert [row["outputs"] for row in rows] == ["match", "differ"]


def test_a_compile_in_the_setup_is_the_compile_time(ab):
    rows, _ = ab("compile-in-setup", "--budget=0.001", code=6, command=runner_for_one_round)
    assert [row[f"{side}_compile_seconds"] >= 1 for row in rows for side in ("base", "head")] == [True] * 4


def test_a_hang_leaves_the_gate_its_budget(ab):
    rows, _ = ab("hang-on-the-base", "--fail-on=regression", "--budget=8", "--timeout=12", code=1)
    assert [row["verdict"] for row in rows] == ["slower", "failed"]


def test_a_gate_that_could_not_decide_does_not_pass(ab):
    rows, summary = ab("undecided-gate", "--fail-on=regression", "--budget=5s", code=6)
    assert [row["verdict"] for row in rows] == ["inconclusive"]
    assert "a slowdown of over 10% is not ruled out" in summary


def test_every_output_is_checked_whatever_the_budget(ab):
    rows, summary = ab("never-ran", "--budget=3", code=4)
    assert [(row["outputs"], row["rounds"] > 0) for row in rows] == [("match", False), ("differ", True)]
    assert "1 not measured" in summary


def test_one_slow_setup_leaves_the_others_their_verdicts(ab):
    rows, _ = ab("one-slow-setup", "--budget=20")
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
