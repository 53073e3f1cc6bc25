"""Scripts and suites on real torch. Most runs have no budget, and so only list the rows and check their outputs."""

import json
import subprocess

import pytest

from support import needs, real_source
from support.command import DATA, UNTIMED, report_of, runner, runner_for_one_round, write
from support.thread_styles import STYLES


@pytest.fixture
def ab(spec):
    def run(*options, code=6, sides=(spec, spec), command=runner_for_one_round):
        command("ab", "--base", sides[0], "--head", sides[1], "--head-env=HEAD=1", "--out=run", *options, code=code)
        return report_of("run")["rows"]

    return run


@pytest.mark.parametrize("thread", STYLES)
def test_a_script_in_the_style_of_a_real_thread(ab, tmp_path, thread):
    script, labels = STYLES[thread]
    rows = ab("--script", write(tmp_path / "bench.py", script), UNTIMED)
    assert [(row["label"], row["outputs"], row["error"]) for row in rows] == [(name, "match", None) for name in labels]


TRAINING = """
import os, time, torch

class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        time.sleep(0.001)  # a call of microseconds would really be slower after a longer wait, with its caches cold
        return x * 2

    @staticmethod
    def backward(context, gradient):
        time.sleep(0.004 if "HEAD" in os.environ else 0.001)
        return gradient * (3 if "HEAD" in os.environ else 2)

torch.set_num_threads(1)
x, forward, backward = torch.rand(8, requires_grad=True), 0, 0
for _ in range(1000):
    t1 = time.time()
    loss = Scaled.apply(x).sum()
    t2 = time.time()
    loss.backward()
    t3 = time.time()
    forward, backward = forward + t2 - t1, backward + t3 - t2
"""


def test_a_slower_and_wrong_backward_pass_is_laid_on_its_own_row(ab, tmp_path):
    forward, backward = ab("--script", write(tmp_path / "bench.py", TRAINING), "--threshold=80", code=4, command=runner)
    assert (forward["verdict"] != "slower", forward["outputs"]) == (True, "match")
    assert (backward["verdict"], backward["outputs"]) == ("slower", "differ")


SCRIPTS = DATA / "faults/scripts"


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("clock-around-an-import", [("import torch", "once")]),
        ("clock-in-an-expression", [("x @ x", "torch")]),
        ("compile-after-a-reset", [(label, "torch") for label in ("first", "second, no reset", "third, after reset")]),
        ("exported-notebook", [("x.sin()", "torch")]),
    ],
)
def test_a_script_with_an_unusual_timing(ab, name, rows):
    found = ab("--script", SCRIPTS / f"{name}.py", "--threads=1", code=0)
    assert [(row["label"], row["variant"]) for row in found] == rows
    assert all(row["head_seconds"] > (0.3 if "import" in name else 0) for row in found)


@pytest.mark.alone
@pytest.mark.parametrize(
    ("name", "verdicts"),
    [
        ("clock-in-an-attribute", ["slower", ""]),
        ("growing-loop", ["faster"]),
        ("second-call-is-free", ["slower"]),
        ("sweep-by-index", [""] * 5 + ["slower"] * 7),
    ],
)
def test_a_script_whose_change_shows_only_as_it_is_written(ab, name, verdicts):
    rows = ab("--script", SCRIPTS / f"{name}.py", "--threshold=20", code=0, command=runner)
    assert [row["verdict"] * (row["verdict"] in ("faster", "slower")) for row in rows] == verdicts


def test_a_script_that_overwrites_results_and_a_checkpoint(ab, tmp_path):
    kept = [write(tmp_path / "mine" / name, "mine") for name in ("times.csv", "model.pt")]
    saving = "torch.save(x, os.path.join(os.environ['RESULTS'], 'model.pt'))"
    script = write(tmp_path / "bench.py", (SCRIPTS / "overwrites.py").read_text() + saving)
    ab("--script", script, f"--env=RESULTS={tmp_path / 'mine'}", UNTIMED)
    assert [path.read_text() for path in kept] == ["mine", "mine"]
    assert sorted(path.name for path in (tmp_path / "run/script/head/outside").iterdir()) == ["model.pt", "times.csv"]


def test_a_script_under_the_shells_thread_count(ab, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert [row["threads"] for row in ab("--script", SCRIPTS / "threads-from-the-shell.py", UNTIMED)] == [1]


def test_a_training_loop_whose_weights_never_decay(ab, tmp_path):
    text = (SCRIPTS / "training-loop.py").read_text()
    flawed = text.replace("lr=1e-3", "lr=1e-3, weight_decay=0.01 * ('HEAD' not in __import__('os').environ)")
    rows = ab("--script", write(tmp_path / "bench.py", flawed), "--threads=1", UNTIMED, code=4)
    assert sorted((row["label"][:10], row["outputs"]) for row in rows) == [
        ("opt.step()", "differ"),
        ("opt.zero_g", "differ"),
    ]


def test_a_test_with_only_the_marker(ab):
    rows = ab("--pytest", SCRIPTS / "marker_only.py", "--backend=local", "--threads=1", sides=["2.1.0"] * 2, code=0)
    assert [(row["label"], row["speedup"] < 0.3) for row in rows] == [("test_add", False), ("test_product", True)]


CONFTEST = """
import pytest, torch

@pytest.fixture(scope="module", params=[torch.float32, torch.float64])
def weight(request):
    with torch.no_grad():
        yield torch.rand(8, 8, dtype=request.param, requires_grad=True)
"""
SUITE = """
import os, pytest, torch

@pytest.mark.parametrize("n", [1, 2])
def test_product(benchmark, weight, n):
    x = torch.rand(n, 8, dtype=weight.dtype)
    assert not benchmark(torch.mm, x, weight).requires_grad
    assert benchmark.stats.stats.mean > 0

class TestLists:
    def test_fresh(self, benchmark):
        benchmark.pedantic(lambda items: items.pop(), setup=lambda: (([1],), {}), rounds=10**9)

def test_wrong(benchmark):
    assert benchmark(lambda: 1) == int(os.getenv("HEAD", 0)) + 1

@pytest.mark.skip
def test_skipped(benchmark):
    benchmark(print)

def test_without_a_timing():
    raise AssertionError
"""


def test_a_pytest_suite_with_its_fixtures(ab, tmp_path):
    write(tmp_path / "suite/conftest.py", CONFTEST)
    write(tmp_path / "suite/test_ops.py", SUITE)
    rows = ab("--pytest=suite", "--backend=local", "--threads=1", sides=["2.1.0"] * 2, code=5)
    products = [f"test_product weight=torch.float{bits} n={n}" for bits in (32, 64) for n in (1, 2)]
    assert sorted(row["label"] for row in rows) == ["TestLists.test_fresh", *products, "test_wrong"]
    wrong = next(row for row in rows if row["label"] == "test_wrong")
    assert wrong["error"].startswith("2.1.0 (head): test_ops.py:15: AssertionError")
    assert {(row["outputs"], row["rounds"] > 0) for row in rows if row is not wrong} == {("match", True)}
    built = runner("build", "2.1.0", "--backend=local", "--with=pytest-benchmark", "--json")
    python = json.loads(built.out)["environment"]
    assert "output torch.float64 (2, 8)" in repro_of(python, "weight=torch.float64", "n=2")
    assert repro_of(python, "test=TestLists.test_fresh").endswith("us per call\n")


@pytest.fixture(scope="module")
def operators(tmp_path_factory):
    return real_source.unpack(tmp_path_factory.mktemp("source"), "benchmarks/operator_benchmark") / "pt"


def repro_of(torch_python, *only):
    runner("repro", "run", *(f"--only={text}" for text in only), "--output=repro.py", "--force")
    return subprocess.check_output([torch_python, "-I", "repro.py"], text=True)


def test_pytorchs_operator_benchmark(ab, operators, torch_python):
    rows = ab("--script", operators, "--only=file=add_test,softmax_test", "--only=op=add,Softmax", UNTIMED)
    labels = [row["label"] for row in rows]
    assert {"add forward M=1 N=1 K=1", "add backward M=64 N=64 K=128 bwd=2"} < set(labels)
    # Three sizes of `add`, forward and with three choices of gradients, and two of Softmax.
    assert (len(labels), {row["outputs"] for row in rows}) == (14, {"match"})
    assert "output torch.float32 (1, 1, 1)" in repro_of(torch_python, "op=add", "K=1", "pass=forward")
    assert "'K': 128" in repro_of(torch_python, "op=add", "K=128", "bwd=2")


RIVALS = """
import numpy, torch
from PIL import Image
from torch.utils.benchmark import Compare, Timer

class Hidden:
    def __getattr__(self, name, tensors=[[[[[torch.ones(4)] for _ in range(400)]]]]):
        return tensors[0][0][0][-1][0]

results = []
for size in (16, 32):
    scope = {"x": torch.rand(1, 3, size, size), "image": Image.new("RGB", (size, size)), "array": numpy.ones(size)}
    for description, stmt in {
        "Pillow": "image.resize((8, 8))",
        "torch": "torch.nn.functional.interpolate(x, (8, 8))",
        "both": "array + array, hidden.a + hidden.b",
    }.items():
        timer = Timer(stmt, globals={**scope, "hidden": Hidden()}, description=description, sub_label=str(size))
        results.append(timer.blocked_autorange(min_run_time=100))
Compare(results).print()
"""


def test_a_timers_descriptions_are_compared_and_pillow_is_a_reference(spec, tmp_path, torch_python):
    runner(
        "ab", "--base", spec, "--head", spec, "--script", write(tmp_path / "b.py", RIVALS), "--out=run", UNTIMED, code=6
    )
    report = report_of("run")
    assert [row["verdict"] == "reference" for row in report["rows"]] == [True, False, False] * 2
    pairs = [(row["case"]["size"], row["base"], row["head"]) for row in report["variant_rows"]]
    assert pairs == [(n, *pair) for n in (16, 32) for pair in (("Pillow", "torch"), ("torch", "both")) for _ in "bh"]
    assert "output torch.float32 (1, 3, 8, 8)" in repro_of(torch_python, "size=32", "description=torch")


def test_its_cases_are_timed_one_after_another_in_a_process(ab, operators):
    rows = ab("--script", operators, "--only=file=add_test,chunk_test", "--only=op=add,chunk", code=0)
    assert {(row["case"]["op"], row["rounds"] > 0) for row in rows} == {("add", True), ("chunk", True)}


def test_weights_that_a_case_never_writes_are_no_difference(ab, operators):
    rows = ab("--script", operators / "qembeddingbag_test.py", "--only=input_size=64", UNTIMED)
    assert [row["outputs"] for row in rows] == ["match"] * 16


def test_its_long_cases(ab, operators):
    rows = ab("--script", operators / "chunk_test.py", "--only=tag=long", UNTIMED)
    assert [row["case"]["tag"] for row in rows] == ["long"] * 8


INDUCTORS_TIMERS = """
import os
os.environ["TORCHINDUCTOR_MAX_AUTOTUNE"] = "1"
import torch
from torch._inductor import config
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.utils import print_performance

assert config.max_autotune, "Inductor was imported before the script had set its variable"
x, y, z = torch.ones(1), torch.ones(2), torch.ones(3)
benchmarker.benchmark_cpu(lambda: x + 1, rep=10**9)
benchmarker.benchmark(torch.sin, (y,), {}, rep=10**9)
print_performance(torch.cos, [z], times=10**9, device="cpu")
"""


def test_inductors_timers_give_rows(ab, tmp_path):
    sides = [f"python:{needs.real_torch('2.6.0')}"] * 2
    rows = ab("--script", write(tmp_path / "bench.py", INDUCTORS_TIMERS), UNTIMED, sides=sides)
    assert [(row["label"], row["outputs"]) for row in rows] == [("x + 1", "match"), ("sin", "match"), ("cos", "match")]


def test_a_scripted_module_and_a_profiler_of_the_scripts_own(ab, tmp_path):
    code = """
import timeit, torch
model, x = torch.jit.script(torch.nn.Linear(2, 2)), torch.ones(2)
def profiled():
    with torch.profiler.profile():
        return x + 1
timeit.timeit("model(x)", globals=globals())
timeit.timeit(profiled)
"""
    rows = ab("--script", write(tmp_path / "bench.py", code), UNTIMED)
    assert [(row["outputs"], row["error"]) for row in rows] == [("match", None)] * 2


def test_a_conftest_that_fails_is_named_with_its_cause(tmp_path):
    write(tmp_path / "suite/conftest.py", "import torch\ntorch.missing")
    write(tmp_path / "suite/test_it.py", "def test_it(benchmark):\n    benchmark(int)")
    result = runner("ab", "--base=2.2.2", "--head=2.2.2", "--backend=local", "--pytest=suite", code=2)
    assert "conftest.py:2: AttributeError" in result.err


def test_a_loop_whose_first_pass_compiles_quickly_is_timed_as_a_whole(ab, tmp_path):
    code = """
import time, torch
x = torch.ones(1)
torch.compile(lambda x: x - 1, backend="eager")(x)
compiled = torch.compile(lambda x: x + 1, backend="eager")
began = time.time()
for _ in range(3):
    compiled(x)
print(time.time() - began)
"""
    (row,) = ab("--script", write(tmp_path / "bench.py", code), UNTIMED)
    assert (row["variant"], row["label"].endswith("×3")) == ("once", True)


def test_a_profile_beside_the_timings_is_named(ab, tmp_path):
    code = (
        "import timeit, torch\ntimeit.timeit(lambda: torch.ones(1))\nwith torch.profiler.profile():\n    torch.ones(2)"
    )
    ab("--script", write(tmp_path / "bench.py", code), UNTIMED)
    assert "bench.py:3 gives no row: it is a profiler" in "".join(report_of("run")["warnings"])
