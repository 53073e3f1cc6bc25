"""A search on real torch, whose head has faults that the given statement does not meet."""

import json
import subprocess

import pytest

from runner import load_run
from runner.cases.calls.code import input_code
from runner.model.call import Call
from support.command import ROOT, report_of, runner, write

PLANTED = """
import importlib.machinery, sys

def plant(torch):
    cumsum, roll, log1p = torch.cumsum, torch.roll, torch.log1p

    def slow_cumsum(x, *rest, **keywords):
        return [cumsum(x, *rest, **keywords) for _ in range(12 if x.numel() > 30_000 else 1)][0]

    def wrong_roll(x, *rest, **keywords):
        if not x.numel():
            raise RuntimeError("planted")
        return roll(x.as_strided(x.shape, x.stride(), 0) if x.storage_offset() else x, *rest, **keywords)

    def careless_log1p(x):
        return torch.log(1 + x) if x.dtype == torch.float32 and not x.requires_grad else log1p(x)

    torch.cumsum, torch.roll, torch.log1p = slow_cumsum, wrong_roll, careless_log1p

class Planting:
    def find_spec(name, path, target=None):
        if name == "torch":
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (load(module), plant(module))
            return spec

sys.meta_path.insert(0, Planting)
"""
# The planted functions' own microsecond must not count.
OPTIONS = ("--threshold=300", "--threads=1", "--budget=20m")
STATEMENT = ("--setup=x = torch.ones(64, 64)", "--stmt=torch.cumsum(x, 1), torch.roll(x, 1, 0), torch.log1p(x), x.t()")


@pytest.fixture(scope="module")
def sides(spec, tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("planted") / "sitecustomize.py", PLANTED).parent
    return "--base", spec, "--head", spec, f"--head-env=PYTHONPATH={folder}"


@pytest.fixture(scope="module")
def run(sides, tmp_path_factory):
    folder = tmp_path_factory.mktemp("explore") / "run"
    runner("explore", *sides, *STATEMENT, *OPTIONS, "--out", folder, code=4)
    return folder


@pytest.fixture(scope="module")
def found(run):
    findings = reversed(report_of(run)["search"]["findings"])
    return {(own["label"].split()[0], own["symptom"]): own for own in findings}


def test_each_planted_fault_is_found_with_its_cause(found):
    assert {("cumsum", "slower"), ("roll", "wrong"), ("roll", "fails"), ("log1p", "less accurate")} <= set(found)
    assert {symptom for name, symptom in found if name == "cumsum"} == {"slower"}
    assert found["roll", "wrong"]["label"] == "roll of float32 [8, 8]: x.shape[0]=x.shape[1]=8, x offset"
    assert found["roll", "fails"]["label"].endswith("]=0")
    assert "values tiny" in found["log1p", "less accurate"]["label"]


def test_the_rows_are_the_findings_and_each_has_a_script_that_runs(run, torch_python):
    report = report_of(run)
    assert {row["label"] for row in report["rows"]} == {own["label"] for own in report["search"]["findings"]}
    covered = {own["operator"]: own["fates"]["compared"] > 80 for own in report["search"]["coverage"]}
    assert covered == {"cumsum": True, "roll": True, "log1p": True}
    assert len(scripts := sorted(run.glob("repro/*.py"))) == len(report["rows"])
    assert "us per call" in subprocess.check_output([torch_python, scripts[0]], text=True)
    assert load_run(run).exit_code == 4
    assert (run / "speedup.md").read_text().startswith("**Different results: outputs differ in ")


def test_the_findings_matrix_is_a_regression_test(run, sides, found):
    runner("ab", *sides, "--matrix", run / "findings.yaml", "--budget=2", "--out=again", code=4)
    rows = {row["label"]: row for row in report_of("again")["rows"]}
    assert rows[found["roll", "wrong"]["label"]]["outputs"] == "differ"
    assert rows[found["log1p", "less accurate"]["label"]]["less_accurate"]


def test_one_build_on_both_sides_gives_a_run_without_rows(spec):
    statement = ("--setup=x = torch.ones(32, 32)", "--stmt=x.neg()")
    result = runner("explore", "--base", spec, "--head", spec, *statement, *OPTIONS, "--out=run")
    assert "Nothing found" in result.out
    assert report_of("run")["rows"] == []
    assert runner("resume", "run").out == result.out


def test_a_search_that_runs_out_of_time_does_not_pass(spec):
    result = runner("explore", "--base", spec, "--head", spec, *STATEMENT, "--budget=0.01", "--threshold=300", code=6)
    assert "Incomplete" in result.out


def test_a_statement_without_work_is_refused(spec):
    words = ("explore", "--base", spec, "--head", spec, "--setup=x = torch.ones(4)", "--stmt=x.view(2, 2)")
    assert "no call to torch that can be varied" in runner(*words, code=2).err


def test_the_code_of_a_recorded_tensor_makes_one_with_its_strides(torch_python):
    views = ["x", "x.contiguous(memory_format=torch.channels_last)", "x.transpose(2, 3)", "x.permute(3, 0, 2, 1)"]
    views += ["x[..., ::2]", "x[..., :3]", "x[:1].expand(2, 3, 4, 6)", "x.flatten()[1:]", "x[0, 0, 0, 0].clone()"]
    start = f"import json, sys, torch; sys.path.append({str(ROOT / 'runner')!r}); x = torch.rand(2, 3, 4, 6); "
    recording = "from worker.calls import record; print(json.dumps([record(t.neg)['calls'][0]['call'] for t in [{}]]))"
    forms = "print([(t.shape, t.stride(), t.storage_offset()) for t in [{}]])"

    def printed(code, tensors):
        return subprocess.check_output([torch_python, "-c", start + code.format(", ".join(tensors))], text=True)

    calls = map(Call.model_validate, json.loads(printed(recording, views)))
    assert printed(forms, [input_code(call, "cpu")["x"] for call in calls]) == printed(forms, views)


def test_an_operator_gets_cases_of_a_size_worth_timing():
    sides = ("--base=2.1.0", "--head=2.1.0", "--backend=local")
    runner("ab", *sides, "--op=F.layer_norm", "--op=aten::mm", "--threshold=300", "--budget=5", "--out=run")
    rows = report_of("run")["rows"]
    assert {row["label"].partition("(")[0] for row in rows} == {"layer_norm", "mm"}
    assert {row["outputs"] for row in rows} == {"match"}
    assert min(row["head_peak_bytes"] for row in rows) > 4_000
    assert "--op F.layer_norm --op aten::mm" in report_of("run")["command"]
    assert "Did you mean 'softmax'?" in runner("ab", *sides, "--op=sofmax", code=2).err
