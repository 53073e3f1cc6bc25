"""A search on real torch, whose head has faults that the given statement does not meet."""

import contextlib
import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from runner import load_run
from runner.cases.calls.changes import changes_of
from runner.cases.calls.code import call_code, input_code, whole_code
from runner.cases.calls.forms import form_changes, form_pairs
from runner.environments.backends import Backends
from runner.environments.provision import provision_all
from runner.measure.processes.launcher import open_launcher
from runner.measure.screen import Screen, for_screening
from runner.model.call import Call
from runner.report.search import conclusion
from runner.store.folder import RunFolder
from runner.workflows.explore.recording import record
from runner.workflows.pinning import pinned_builds
from runner.workflows.publish import publish
from runner.workflows.request import RunRequest
from support.command import DATA, ROOT, report_of, runner, runner_for_one_round, write
from support.library import write_all

PLANTED = """
import importlib.machinery, sys

def plant(torch):
    cumsum, roll, log1p = torch.cumsum, torch.roll, torch.log1p

    def faulty_cumsum(x, *rest, out=None, **keywords):
        result = [cumsum(x, *rest, **keywords) for _ in range(12 if x.numel() > 30_000 else 1)][0]
        if out is None:
            return result
        if out is x or out.is_contiguous():
            return cumsum(x, *rest, out=out, **keywords)
        out.as_strided((out.numel(),), (1,)).copy_(result.flatten())  # as if it had no strides
        return out

    def wrong_roll(x, *rest, **keywords):
        if not x.numel():
            raise RuntimeError("planted")
        return roll(x.as_strided(x.shape, x.stride(), 0) if x.storage_offset() else x, *rest, **keywords)

    def careless_log1p(x, **keywords):
        is_careless = x.dtype == torch.float32 and not (x.requires_grad or keywords)
        result = log1p(x, **keywords)
        return torch.where(x.abs() < 1e-3, result * (1 + 2e-5), result) if is_careless else result

    torch.cumsum, torch.roll, torch.log1p = faulty_cumsum, wrong_roll, careless_log1p

class Planting:
    def find_spec(name, path, target=None):
        if name == "torch":
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (load(module), plant(module))
            return spec

sys.meta_path.insert(0, Planting)
"""
# Each hides from a search that is a little less careful.
SUBTLE = """
def plant(torch):
    F = torch.nn.functional
    elu, relu, celu, l1_loss = F.elu, F.relu, F.celu, F.l1_loss
    cdist, mul, var_mean = torch.cdist, torch.mul, torch.var_mean

    def var_mean_without_a_nan(x, *rest, **keywords):
        variance, mean = var_mean(x, *rest, **keywords)
        return variance * (1 + 2**-23), torch.cat([mean[:-1], mean[-1:].nan_to_num()])

    F.elu = lambda x, *rest, **keywords: elu(x, *rest, **keywords).masked_fill(x < -20, 1)
    F.relu = lambda x, **keywords: x + (relu(x) - x).detach() if x.requires_grad else relu(x)
    F.celu = lambda x, alpha=1.0, **keywords: celu(x)
    F.l1_loss = lambda x, y, **keywords: l1_loss(x, y.masked_fill(y != y, 0), **keywords)
    torch.cdist = lambda *given, **keywords: cdist(*given, **keywords) + 1
    torch.mul = lambda x, y, out=None: mul(x, y) if out is None else torch.add(x, y, out=out)
    torch.var_mean = var_mean_without_a_nan
"""
SPECIAL = """
def plant(torch):
    neg = torch.neg
    torch.neg = lambda x, **keywords: x if x.shape == (77,) and x[0].item() == 12.25 else neg(x, **keywords)
"""
HUNGRY = """
def plant(torch):
    neg = torch.neg
    torch.neg = lambda x, **keywords: (torch.empty(2**22), neg(x, **keywords))[1]
"""
SCRIPT = """
import torch
from torch.utils.benchmark import Timer

for line in open("customers.txt"):
    name, value = line.split()
    x = torch.full((77,), float(value))
    Timer("torch.neg(x)", globals={"x": x}, label=name).timeit(10)
"""
RUN_EACH = """
import json, sys, torch

def passes(code):
    try:
        exec(code, {"torch": torch})
    except Exception:
        return False
    return True

print(json.dumps(list(map(passes, json.loads(sys.argv[1])))))
"""
PROJECT = '[project]\nname = "mylib"\nversion = "1"\n'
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
    # The slow path holds its twelve results at once.
    assert {symptom for name, symptom in found if name == "cumsum"} == {"slower", "more memory", "wrong"}
    assert found["roll", "wrong"]["label"] == "roll of float32 [8, 8]: x.shape[0]=x.shape[1]=8, x offset"
    assert found["roll", "fails"]["label"].endswith("]=0")
    assert "values tiny" in found["log1p", "less accurate"]["label"]


def test_a_kernel_that_ignores_the_strides_of_out_is_found(run):
    findings = report_of(run)["search"]["findings"]
    (finding,) = (own for own in findings if own["label"].startswith("cumsum") and own["symptom"] == "wrong")
    assert finding["label"].endswith("out= transposed")
    assert "out= sliced" in finding["alike"]
    assert finding["code"].endswith("\ntorch.cumsum(x, 1, out=out)")
    assert f"`{finding['label']}`" in (run / "speedup.md").read_text()


def test_the_rows_are_the_findings_and_each_has_a_script_that_runs(run, torch_python):
    report = report_of(run)
    assert {row["label"] for row in report["rows"]} == {own["label"] for own in report["search"]["findings"]}
    covered = {own["operator"]: own["fates"]["compared"] > 80 for own in report["search"]["coverage"]}
    assert covered == {"cumsum": True, "roll": True, "log1p": True}
    assert len(scripts := sorted(run.glob("repro/*.py"))) == len(report["rows"])
    assert "us per call" in subprocess.check_output([torch_python, scripts[0]], text=True)
    assert load_run(run).exit_code == 4
    assert (run / "speedup.md").read_text().startswith("**Different results: outputs differ in ")


def test_the_headline_gives_the_speed_up_of_a_slower_finding_and_not_that_of_a_wrong_one(run):
    comparison = publish(RunFolder.open(run))
    slower = {own.label for own in comparison.search.findings if own.symptom == "slower"}
    rows = [replace(row, verdict="slower", speedup=0.25 if row.label in slower else 0.1) for row in comparison.rows]
    assert "0.25×)" in conclusion(replace(comparison, rows=rows))[1]


def test_the_findings_matrix_is_a_regression_test(run, sides, found):
    runner_for_one_round("ab", *sides, "--matrix", run / "findings.yaml", "--out=again", code=4)
    rows = {row["label"]: row for row in report_of("again")["rows"]}
    assert rows[found["roll", "wrong"]["label"]]["outputs"] == "differ"
    assert rows[found["cumsum", "wrong"]["label"]]["outputs"] == "differ"
    assert rows[found["log1p", "less accurate"]["label"]]["less_accurate"]


def test_faults_in_small_values_masks_defaults_and_later_arguments_are_seen(spec, tmp_path):
    start, end = PLANTED.index("def plant"), PLANTED.index("class Planting")
    folder = write(tmp_path / "subtle/sitecustomize.py", PLANTED[:start] + SUBTLE + PLANTED[end:]).parent
    sides = RunRequest.of({"base": spec, "heads": (spec,), "head_env": [("PYTHONPATH", str(folder))]})
    setup = "F = torch.nn.functional; x, y, z = torch.randn(3, 9, 9).unbind(); wide = (100 * x).bfloat16()"
    statement = (
        "F.elu(wide), F.relu(x), F.celu(x, alpha=1.0), F.l1_loss(x, y), torch.cdist(x, y), torch.mul(x, y, out=z), "
        "torch.var_mean(x, 1)"
    )
    request = sides.replace(sources={"setup": setup, "stmt": statement})
    builds = pinned_builds(request, backends := Backends())
    given, environments = request.experiment(builds), provision_all(builds, backends, tmp_path)
    with open_launcher(given, environments, backends, tmp_path) as launcher:
        calls = {own[0].call.operator: own[0].call for own in record(launcher).calls}
    changes = {"elu": "", "relu": "backward", "celu": "alpha=2.0", "l1_loss": "with NaN in y", "cdist": "", "mul": ""}
    with (
        open_launcher(for_screening(given, [1]), environments, backends, tmp_path) as launcher,
        contextlib.closing(Screen(launcher)) as screen,
    ):
        for name, words in {**changes, "var_mean": "with NaN"}.items():
            known = {"": calls[name]} | {
                own.words: own.apply(calls[name]) for own in changes_of(calls[name], [], [], 99)
            }
            assert "wrong" in screen.look(known[words]).symptoms, name
        assert "wrong" not in screen.look(calls["var_mean"]).symptoms
        unwritten = calls["relu"].replace(function="torch.empty_like")
        assert (screen.reads_unwritten(unwritten), screen.reads_unwritten(calls["relu"])) == (True, False)
        tall = [own.replace(shape=(9000, 1)) for own in calls["cdist"].tensors]
        assert screen.look(calls["cdist"].replace(tensors=tall)).fate == "too large"


def test_a_real_fault_that_needs_the_given_strides_is_found():
    sides = ("--base=stable", "--head=2.1.0", "--backend=local")
    matrix = DATA / "faults/given-strides.yaml"
    runner("explore", *sides, "--matrix", matrix, *OPTIONS[:2], "--budget=3", "--out=run", code=4)
    wrong = [own for own in report_of("run")["search"]["findings"] if own["symptom"] == "wrong"]
    assert [own["code"] for own in wrong if own["is_given"]] == ["table.gather(0, rows)"]
    assert any("as_strided" in own["code"] and not own["is_given"] for own in wrong)


def test_a_scripts_fault_on_one_value_is_a_finding_and_its_data_stays_private(spec, tmp_path):
    start, end = PLANTED.index("def plant"), PLANTED.index("class Planting")
    folder = write(tmp_path / "special/sitecustomize.py", PLANTED[:start] + SPECIAL + PLANTED[end:]).parent
    write(Path("customers.txt"), "Zorblatt 12.25\nQuuxbert 3\n")
    sides = ("--base", spec, "--head", spec, f"--head-env=PYTHONPATH={folder}")
    script = write(Path("bench.py"), SCRIPT)
    result = runner("explore", *sides, "--script", script, *OPTIONS[:2], "--budget=4", "--out=run", code=4)
    report = report_of("run")
    ((finding,), (row,)) = report["search"]["findings"], report["rows"]
    assert (finding["is_given"], finding["label"], row["outputs"]) == (True, row["label"], "differ")
    assert sum(report["search"]["given"].values()) == 2  # the budget may end before the second
    assert "Zorblatt" in result.out
    runner("export", "run", "--out=public")
    for path in (*Path("public").iterdir(), *Path("run").glob("report.*"), Path("run/speedup.md")):
        assert b"Zorblatt" not in path.read_bytes(), path


def test_more_memory_in_a_given_case_fails_the_gate(spec, tmp_path):
    start, end = PLANTED.index("def plant"), PLANTED.index("class Planting")
    folder = write(tmp_path / "hungry/sitecustomize.py", PLANTED[:start] + HUNGRY + PLANTED[end:]).parent
    sides = ("--base", spec, "--head", spec, f"--head-env=PYTHONPATH={folder}")
    cases = ("--setup=x = torch.ones(512, 512)", "--stmt=torch.neg(x)", *OPTIONS[:2], "--budget=3")
    result = runner("explore", *sides, *cases, "--fail-on=regression", "--out=run", code=1)
    assert "Regression: more memory in " in result.out
    findings = report_of("run")["search"]["findings"]
    assert [own["symptom"] for own in findings if own["is_given"]] == ["more memory"]


def test_a_variation_whose_only_fault_is_more_memory_is_found(spec, tmp_path):
    start, end = PLANTED.index("def plant"), PLANTED.index("class Planting")
    planted = HUNGRY.replace("2**22", "0 if x.is_contiguous() else 2**22")
    folder = write(tmp_path / "hungry/sitecustomize.py", PLANTED[:start] + planted + PLANTED[end:]).parent
    sides = ("--base", spec, "--head", spec, f"--head-env=PYTHONPATH={folder}")
    cases = (
        "--setup=x = torch.ones(64, 64)",
        "--stmt=torch.neg(x)",
        "--threshold=100000",
        "--threads=1",
        "--budget=15",
    )
    runner("explore", *sides, *cases, "--fail-on=regression", "--out=run", code=1)
    findings = report_of("run")["search"]["findings"]
    assert {(own["symptom"], own["is_given"]) for own in findings} == {("more memory", False)}


def test_each_form_runs_and_only_a_defined_one_passes_for_the_plain_form(torch_python):
    start = f"import json, sys, torch; sys.path.append({str(ROOT / 'runner')!r}); from worker.calls import record; "
    statements = "x - y, x.sort(1), torch.nn.functional.relu(x), x.cumsum(1)"
    recording = f"x, y = torch.randn(9, 9), torch.randn(9, 9); print(json.dumps(record(lambda: ({statements}))))"
    recorded = json.loads(subprocess.check_output([torch_python, "-c", start + recording]))["calls"]
    calls = [Call.model_validate(entry["call"]) for entry in recorded]
    forms = [change.apply(call) for call in calls for change in form_changes(call)]
    forms += [one.apply(other.apply(call)) for call in calls for one, other in form_pairs(call)]
    codes = [whole_code(form.replace(asserts_its_form=True), "cpu") for form in forms]
    passing = json.loads(subprocess.check_output([torch_python, "-c", RUN_EACH, json.dumps(codes)]))
    passed = {(call_code(form), form.output, form.overlap) for form, ok in zip(forms, passing, strict=True) if ok}
    outs = ("torch.sub(x, y, out=out)", "torch.sort(x, 1, out=out)", "torch.cumsum(x, 1, out=out)")
    assert passed >= {(code, out, "") for code in outs for out in ("contiguous", "transposed", "sliced", "resized")}
    assert passed >= {("x.sub(y)", "", overlap) for overlap in ("same", "transposed", "expanded")}
    assert passed >= {("x.sub_(y)", "in place", "same"), ("torch.sub(x, y, out=x)", "input", "")}
    assert ("torch.nn.functional.relu(x, inplace=True)", "in place", "") in passed
    # This reads the first row after it has changed it, and torch does not object.
    assert ("x.sub_(y)", "in place", "expanded") not in passed


def test_a_given_call_that_cannot_be_searched_does_not_pass_for_another_of_its_operator(spec):
    setup = "--setup=x = torch.rand(16, 16); x, y = x @ x.T + torch.eye(16), torch.ones(1, 1)"
    cases = (setup, "--stmt=torch.linalg.cholesky(x), torch.linalg.cholesky(y)")
    result = runner("explore", "--base", spec, "--head", spec, *cases, *OPTIONS, code=6)
    assert "Not searched: linalg.cholesky of [16, 16]" in result.out


def test_one_build_on_both_sides_gives_a_run_without_rows(spec):
    statement = ("--setup=x = torch.ones(32, 32)", "--stmt=x.neg()")
    result = runner("explore", "--base", spec, "--head", spec, *statement, *OPTIONS, "--out=run")
    assert "Nothing found" in result.out
    assert "no slowdown past 300% in 1 given case" in Path("run/speedup.md").read_text()
    assert report_of("run")["search"]["visible_slowdown_percent"] > 300
    assert [row["verdict"] for row in report_of("run/suspects")["rows"]] == ["same"]
    assert report_of("run")["rows"] == []
    assert runner("resume", "run").out == result.out


def test_a_search_that_runs_out_of_time_does_not_pass(spec):
    result = runner("explore", "--base", spec, "--head", spec, *STATEMENT, "--budget=0.01", "--threshold=300", code=6)
    assert "Incomplete" in result.out


def test_a_search_does_not_pass_for_a_changed_library_whose_code_it_cannot_vary():
    for side, factor in (("old", "2"), ("new", "(1 + 1)")):
        write_all(Path(side), {"mylib/__init__.py": f"def f(x):\n    return x * {factor}\n", "pyproject.toml": PROJECT})
    sides = ("--base=2.1.0", "--head=2.1.0", "--backend=local", "--base-with=./old", "--head-with=./new")
    cases = ("--setup=import mylib; x = torch.ones(8)", "--stmt=mylib.f(x)", *OPTIONS[:2], "--budget=5")
    assert "Change not run" in runner("explore", *sides, *cases, code=6).out


def test_a_statement_without_work_is_refused(spec):
    words = ("explore", "--base", spec, "--head", spec, "--setup=x = torch.ones(4)", "--stmt=x.view(2, 2)")
    assert "no call to torch that can be varied" in runner(*words, code=2).err


def test_the_code_of_a_recorded_tensor_makes_one_with_its_strides(torch_python):
    views = ["x", "x.contiguous(memory_format=torch.channels_last)", "x.transpose(2, 3)", "x.permute(3, 0, 2, 1)"]
    views += ["x[..., ::2]", "x[..., :3]", "x[:1].expand(2, 3, 4, 6)", "x.flatten()[1:]", "x[0, 0, 0, 0].clone()"]
    views += ["x[1]", "x[:, :1]", "x[:, 1:, ::2]", "x[:, :1].expand(2, 3, 4, 6)", "x.flatten().unfold(0, 5, 2)"]
    views += [
        "x[0, 0, :, :1].clone().t()[..., None].expand(1, 4, 3)",
        "x[0, 0, 0, 1].expand(3, 3)",
        "x[0, 0].diagonal()",
    ]
    views += [f"torch.empty({shape}, memory_format=torch.channels_last)" for shape in ((2, 1, 4, 6), (1, 3, 1, 6))]
    start = f"import json, sys, torch; sys.path.append({str(ROOT / 'runner')!r}); x = torch.rand(2, 3, 4, 6); "
    recording = "from worker.calls import record; print(json.dumps([record(t.neg)['calls'][0]['call'] for t in [{}]]))"
    forms = "print([(t.shape, t.stride(), t.storage_offset()) for t in [{}]])"

    def printed(code, tensors):
        return subprocess.check_output([torch_python, "-c", start + code.format(", ".join(tensors))], text=True)

    calls = map(Call.model_validate, json.loads(printed(recording, views)))
    assert printed(forms, [input_code(call, "cpu")["x"] for call in calls]) == printed(forms, views)


@pytest.mark.parametrize(
    ("statement", "passes"),
    [
        ("x.exp()", [False]),
        ("x.exp().backward(x)", [True, False]),
        ("torch.autograd.grad(x.exp(), x, x)", [True, False]),
    ],
)
def test_a_backward_pass_of_the_statement_is_varied_too(torch_python, statement, passes):
    code = f"""import json, sys, torch; sys.path.append({str(ROOT / "runner")!r}); from worker.calls import record
x = torch.rand(4, requires_grad=True)
print(json.dumps([entry["call"]["tensors"][0]["requires_grad"] for entry in record(lambda: {statement})["calls"]]))"""
    assert json.loads(subprocess.check_output([torch_python, "-c", code])) == passes


def test_an_operator_gets_cases_of_a_size_worth_timing():
    sides = ("--base=2.1.0", "--head=2.1.0", "--backend=local")
    runner_for_one_round("ab", *sides, "--op=F.layer_norm", "--op=aten::mm", "--out=run")
    rows = report_of("run")["rows"]
    assert {row["label"].partition("(")[0] for row in rows} == {"layer_norm", "mm"}
    assert {row["outputs"] for row in rows} == {"match"}
    assert min(row["head_peak_bytes"] for row in rows) > 4_000
    assert "--op F.layer_norm --op aten::mm" in report_of("run")["command"]
    assert "Did you mean 'softmax'?" in runner("ab", *sides, "--op=sofmax", code=2).err
