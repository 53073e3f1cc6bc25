"""Scripts that run in a worker, on the miniature torch. Most runs have no budget, and so only list and check."""

import functools
import json
import subprocess
import sys

import pytest

import runner as api
from support.command import UNTIMED, report_of, runner_here, write
from support.scripts import IMPORTS, NO_EVIDENCE, SPEC, equal_sides, rows_of_a_script


@pytest.fixture
def sides(miniature):
    return *equal_sides(miniature), "--head-env=HEAD=1"


@pytest.fixture
def ab(sides, tmp_path):
    return functools.partial(rows_of_a_script, tmp_path, sides)


def warnings():
    return "\n".join(report_of("run")["warnings"])


SWEEP = """
def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass

def bench(fn, passes=10**9):
    began = time.perf_counter()
    for _ in range(passes):
        fn()
    return (time.perf_counter() - began) / passes

for kind in ("a", "b"):
    for n in (1, 2):
        seconds = bench(lambda: spin(n * 2e-4 * (3 if HEAD and (kind, n) == ("b", 1) else 1)))
        assert 1e-5 < seconds < 1
"""


@pytest.mark.parametrize(
    "dropped",
    [
        "began = time.perf_counter()\nprint(time.perf_counter() - began)",
        "try:\n    timeit.timeit(lambda: 1 / 0)\nexcept ZeroDivisionError: pass",
    ],
)
def test_a_dropped_timing_keeps_the_gate_from_passing(ab, dropped):
    code = f"{dropped}\ntimeit.timeit(lambda: sum(range(1000)))\n"
    (row,) = ab(code, "--threshold=900", "--fail-on=regression", code_is=6, budget="20").values()
    assert (row["verdict"], row["outputs"]) == ("same", "match")
    markdown = api.load_run("run").markdown
    assert markdown.startswith("**Incomplete: no row for 1 timing of the script")
    assert "**no evidence**: `bench.py:4`" in markdown


def test_each_row_times_its_own_pass_of_the_loops(ab, tmp_path):
    rows = ab(SWEEP, "--threads=1", "--threshold=30", "--fail-on=regression", code_is=1, budget="20").values()
    assert [row["case"] for row in rows] == [{"kind": kind, "n": n} for kind in "ab" for n in (1, 2)]
    assert [row["verdict"] == "slower" for row in rows] == [False, False, True, False]


def test_only_chooses_among_the_loop_variables(ab):
    code = "for n in (1, 2):\n    timeit.timeit(lambda: n)\ntimeit.timeit('pass')"
    assert "Values of n: 1, 2" in ab(code, "--only=n=3", code_is=2)
    assert [row["case"]["n"] for row in ab(code, "--only=n=2").values()] == [2]


@pytest.mark.parametrize(
    ("code", "cases"),
    [
        ("t = timeit.Timer('1 + 1')\nt.timeit(5)\nt.repeat(3, 5)\nt.autorange()", [{}]),
        ("for rep in range(1000):\n    print(rep, timeit.timeit('1 + 1'))", [{}]),
        (
            "timers = [timeit.Timer('n', globals={'n': n}) for n in (3, 4)]\nfor t in timers:\n    t.timeit()",
            [{"n": 3}, {"n": 4}],
        ),
        (
            "def bench(size, passes=9):\n    timeit.timeit(lambda: size, number=passes)\nbench(3)\nbench(size=4)",
            [{"size": 3}, {"size": 4}],
        ),
        (
            "for cfg in [dict(m=1, shape=(2, 3)), dict(m=2, shape=(2, 3))]:\n    timeit.timeit(lambda: cfg)",
            [{"m": 1, "shape": [2, 3]}, {"m": 2, "shape": [2, 3]}],
        ),
        ("n = 1\nwhile n < 5:\n    timeit.timeit(lambda: n)\n    n *= 3", [{"n": 1}, {"n": 3}]),
        (
            "for x in (np.ones(3), np.zeros(3)):\n    timeit.timeit(lambda: x + 1)",
            [{"x": "numpy float64[3]", "number": 1}, {"x": "numpy float64[3]", "number": 2}],
        ),
        (
            "x = np.ones(2)\nfor _ in range(2):\n    a = time.time()\n    x + 1\n    print(time.time() - a)\n"
            "    x = np.tile(x, 2)",
            [{"x": "numpy float64[2]"}, {"x": "numpy float64[4]"}],
        ),
        (
            "data = np.ones((500, 3))\nfor i in range(500):\n    a = time.time()\n    data[i].sum()\n"
            "    print(time.time() - a)",
            [{"i": 0}],
        ),
        (
            "n = 1\nwhile True:\n    a = time.time()\n    for _ in range(n):\n        np.ones(3)\n"
            "    if time.time() - a > 1000:\n        break\n    n *= 2",
            [{}],
        ),
        ("a = time.time()\nwhile time.time() - a < 3600:\n    np.ones(3)", [{}]),
    ],
)
def test_a_repeat_is_one_row_and_another_case_is_another(ab, code, cases):
    assert [row["case"] for row in ab(code).values()] == cases


def test_the_script_gets_as_many_times_as_it_collects(ab):
    code = """
    import statistics
    times = []
    for i in range(300):
        a = time.perf_counter_ns()
        time.sleep(0.05)
        times.append(time.perf_counter_ns() - a)
    assert len(times) == 300 and 4e7 < statistics.median(times[10:]) < 1e9, times
    """
    assert list(ab(code)) == ["time.sleep(0.05)"]


def test_untimed_work_between_the_calls_is_done_and_not_counted(ab):
    code = """
    for _ in range(100):
        time.sleep(0) or np.random.rand(300_000)
        fresh = [1]
        a = time.time()
        fresh.remove(1)
        print(time.time() - a)
    """
    (row,) = ab(code, "--threads=1", code_is=0, budget="6").values()
    assert (row["variant"], row["base_seconds"] < 3e-4) == ("torch", True)


PLANNER = """
plans = {}
def plan():
    if not plans:
        time.sleep(0.05)
        plans["made"] = True
def timed(f):
    a = time.time()
    return f(), time.time() - a
"""


def test_a_reset_outside_the_clocks_own_block_is_made_between_the_calls(ab):
    code = """
    for _ in range(9):
        items = [1]
        with np.errstate():
            a = time.time()
            items.remove(1)
            print(time.time() - a)
    """
    (row,) = ab(code, "--threads=1", code_is=0, budget="6").values()
    assert (row["variant"], row["rounds"] > 0) == ("torch", True)


@pytest.mark.parametrize(
    ("code", "variant"),
    [
        ("for _ in range(9):\n    plans.clear()\n    timed(plan)", "once"),
        ("for _ in range(9):\n    plans.clear()\n    timeit.timeit(plan, number=1)", "once"),
        ("for _ in range(9):\n    timed(plan)", "torch"),
        ("timed(plan)", "once"),
        (
            "items = iter(range(99))\na = time.time()\nfor _ in range(9):\n    next(items)\nprint(time.time() - a)",
            "once",
        ),
    ],
)
def test_a_call_that_is_not_the_same_twice_in_a_row_is_measured_as_a_first_call(ab, code, variant):
    assert [row["variant"] for row in ab(PLANNER + code).values()] == [variant]


@pytest.mark.parametrize(
    ("code", "label", "variant"),
    [
        ("a = time.time()\nfor _ in range(60):\n    x = np.append(x, 1)\nprint(time.time() - a)", "×60", "once"),
        (
            "for _ in range(60):\n    a = time.time()\n    x = np.append(x, 1)\n    print(time.time() - a)",
            "×60",
            "once",
        ),
        ("a = time.time()\nfor _ in range(1 + 9 * HEAD):\n    x + 1\nprint(time.time() - a)", "×1/10", "torch"),
        ("items = []\ntimeit.timeit(lambda: items.append(x + 1), number=50)", "×50", "once"),
        ("a = time.time()\nfor _ in range(10**9):\n    x += 1\nprint(time.time() - a)", "x += 1", "torch"),
    ],
)
def test_a_loop_is_shortened_only_if_its_passes_are_alike(ab, code, label, variant):
    (row,) = ab(f"x = np.ones(2)\n{code}").values()
    assert (row["label"][-len(label) :], row["variant"]) == (label, variant)


def test_a_whole_loop_is_timed_with_all_its_passes(ab):
    code = """
    x = np.ones(2)
    for _ in range(20):
        time.sleep(0.01)
        a = time.time()
        x = np.append(x, time.sleep(0.002) or 1)
        print(time.time() - a)
    """
    (row,) = ab(code, "--threads=1", "--threshold=100", code_is=0, budget="8").values()
    assert 0.04 <= row["base_seconds"] < 0.2


@pytest.mark.parametrize(
    "loop",
    [
        "a = time.time()\nfor _ in range(30):\n    x = np.append(x, 1)\nprint(time.time() - a)",
        "for _ in range(30):\n    a = time.time()\n    x = np.append(x, 1)\n    print(time.time() - a)",
        "x = np.ones(1)\ntimeit.timeit(lambda: np.add(x, 1, out=x), number=30)",
        "for _ in range(30):  # warm-up\n    x = np.append(x, 1)",
    ],
)
def test_a_later_timing_has_what_the_whole_loop_has_left(ab, loop):
    rows = ab(f"x = np.ones(1)\n{loop}\ntimeit.timeit(lambda: 1 / int(x.sum() == 31))")
    assert list(rows)[-1] == "1 / int(x.sum() == 31)"
    assert {(row["outputs"], row["error"]) for row in rows.values()} == {("match", None)}


def test_the_results_are_compared_at_the_end_of_the_real_loop(ab):
    code = """
    x = np.zeros(2)
    def step():
        x[0] += 1
        x[1] = HEAD and x[0] == 777
    timeit.timeit(step, number=777)
    """
    (row,) = ab(code, code_is=4).values()
    assert "call 777" in row["outputs_note"]


@pytest.mark.parametrize(
    "outer",
    [
        "for _ in range(50):\n    y = x * 2\n    a = time.time()\n    y + 1\n    times.append(time.time() - a)",
        "for _ in range(50):\n    y = x * 2\n    times.append(timed(lambda: y + 1))",
        "for n in [1]:\n    y = x * 2\n    times.append(timed(lambda: y + 1))",
    ],
)
def test_a_clock_around_another_has_its_own_row(ab, outer):
    helper = "def timed(f):\n    a = time.time()\n    f()\n    return time.time() - a\nx, times = np.ones(2), []"
    rows = ab(f"{helper}\nbegan = time.time()\n{outer}\nprint(time.time() - began)")
    assert sorted("x * 2" in label for label in rows) == [False, True]
    assert ({row["outputs"] for row in rows.values()}, "no row" in warnings()) == ({"match"}, False)


def test_a_clock_around_timers_and_the_rest_of_many_batches_are_named_in_the_conclusion(ab):
    code = """
    began = time.time()
    for x in np.ones((99, 2)):
        timeit.timeit(lambda: x + 1)
    print(time.time() - began)
    """
    ab(code)
    assert "**no evidence**: `bench.py:5, bench.py:4`" in api.load_run("run").markdown


def test_what_was_timed_shows_a_lambdas_body(ab):
    ab(SWEEP)
    assert "spin(n * 2e-4" in (markdown := api.load_run("run").markdown).partition("What was timed")[2]
    assert "fn()" not in markdown


def test_every_row_has_every_axis(ab):
    rows = ab("for n in (1, 2):\n    timeit.timeit(lambda: n)\ntimeit.timeit('pass')")
    assert [row["case"] for row in rows.values()] == [
        {"n": 1, "timed": "n"},
        {"n": 2, "timed": "n"},
        {"n": None, "timed": "pass"},
    ]


def test_the_shells_thread_count_holds_and_its_tuning_is_in_the_command(ab, monkeypatch):
    for name, value in {"OMP_NUM_THREADS": "3", "ATEN_CPU_CAPABILITY": "avx2", "TORCH_PASSWORD": "hunter2"}.items():
        monkeypatch.setenv(name, value)
    (row,) = ab("timeit.timeit('1')").values()
    assert row["threads"] == 3
    assert report_of("run")["command"].startswith("ATEN_CPU_CAPABILITY=avx2 OMP_NUM_THREADS=3 runner ab ")


@pytest.mark.parametrize(
    ("writing", "written"),
    [
        ("open(path, 'w').write('theirs')", "theirs"),
        ("pathlib.Path(path).open('a').write(' and theirs')\nassert 'theirs' in open(path).read()", "mine and theirs"),
        ("os.makedirs(path + '.d/more')\nopen(path + '.d/more/times.txt', 'x').write('theirs')", "theirs"),
    ],
)
def test_what_it_writes_to_a_path_that_it_works_out_goes_to_the_run_folder(ab, tmp_path, writing, written):
    kept = write(tmp_path / "elsewhere/times.txt", "mine")
    ab(f"import pathlib\ntimeit.timeit('1')\npath = os.environ['KEPT']\n{writing}", f"--env=KEPT={kept}")
    assert ([path.name for path in kept.parent.iterdir()], kept.read_text()) == (["times.txt"], "mine")
    assert (tmp_path / "run/script/head/outside/times.txt").read_text() == written


@pytest.mark.parametrize(
    "writing",
    ["os.remove(path)", "os.open(path, os.O_WRONLY | os.O_TRUNC)", "assert not os.system(f'echo 1 > {path}')"],
)
def test_any_other_change_to_a_file_of_the_users_stops_the_script(ab, tmp_path, writing):
    kept = write(tmp_path / "elsewhere/times.txt", "mine")
    rows = ab(f"timeit.timeit('1')\npath = os.environ['KEPT']\n{writing}", f"--env=KEPT={kept}", code_is=5)
    assert (kept.read_text(), "bench.py:5" in rows["(the rest of the program)"]["error"]) == ("mine", True)


def test_it_can_make_a_socket_in_its_temporary_folder_as_a_data_loader_does(ab, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_AB_CACHE_DIR", str(tmp_path / ("long" * 25)))
    code = """
    import multiprocessing.connection, subprocess
    multiprocessing.connection.Listener().close()
    subprocess.run(["mktemp"], check=True)
    timeit.timeit("1")
    """
    (row,) = ab(code).values()
    assert (row["error"], row["outputs"]) == (None, "match")


def test_a_module_of_the_project_runs_unless_a_build_has_its_own(sides, tmp_path, miniature):
    for name, text in {"p/setup.py": "", "p/own/__init__.py": "N = 1", "installed/own/__init__.py": "N = 2"}.items():
        write(tmp_path / name, text)
    script = write(tmp_path / "p/bench/b.py", "import own, timeit\ntimeit.timeit(lambda: own.N)")
    runner_here("ab", *sides, "--script", script, "--out=same", UNTIMED, code=NO_EVIDENCE)
    installed = f"--head-env=PYTHONPATH={miniature['PYTHONPATH']}:{tmp_path / 'installed'}"
    runner_here("ab", *sides, installed, "--script", script, "--out=run", UNTIMED, code=4)


def test_a_notebook_runs_as_it_is(sides, tmp_path):
    cells = ["import numpy as np\n!nvidia-smi", "%%bash\nls -l", "%%timeit\nnp.ones(3)", "%timeit np.zeros(3)"]
    code = [{"cell_type": "code", "source": cell.splitlines(True), "outputs": ["hunter2"]} for cell in cells]
    write(tmp_path / "b.ipynb", json.dumps({"cells": [{"cell_type": "markdown", "source": "Two ways"}, *code]}))
    runner_here("ab", *sides, "--script=b.ipynb", "--publish-sources", "--out=run", UNTIMED, code=NO_EVIDENCE)
    assert [row["label"] for row in report_of("run")["rows"]] == ["np.ones(3)", "np.zeros(3)"]
    assert "hunter2" not in (tmp_path / "run/speedup.md").read_text()


def test_a_run_that_has_not_stored_its_clocks_is_resumed(ab, tmp_path):
    ab("a = time.time()\nfor _ in range(99):\n    np.ones(3)\nprint(time.time() - a)", "--threshold=200")
    stored = json.loads((tmp_path / "run/run.json").read_text())
    del stored["matrices"][0]["program"]["spans"]
    (tmp_path / "run/run.json").write_text(json.dumps({**stored, "format": 4}))
    runner_here("resume", "run", "--budget=6")
    assert [(row["error"], row["rounds"] > 0) for row in report_of("run")["rows"]] == [(None, True)]


def test_a_loop_whose_passes_differ_is_named(ab):
    code = """
    x = np.ones(2)
    for _ in range(2):
        a = time.time()
        x + 1
        print(time.time() - a)
        x.resize(3, refcheck=False)
    """
    ab(code)
    assert "`x` is numpy float64[2] in its first pass and numpy float64[3] in its second" in warnings()


def test_every_line_of_a_region_and_every_function_of_a_list_is_checked(ab):
    code = """
    x, ops = np.ones(3), [np.abs] * 11 + [np.negative if HEAD else np.positive]
    for i in range(12):
        a = time.time()
        ops[i](x)
        x + 1
        print(time.time() - a)
    """
    assert [row["outputs"] for row in ab(code, code_is=4).values()] == ["match"] * 11 + ["differ"]


def test_a_call_that_can_be_made_only_once_gets_a_process_for_each(ab):
    (row,) = ab("items = [1]\na = time.time()\nitems.remove(1)\nprint(time.time() - a)", code_is=0, budget="6").values()
    assert (row["variant"], row["rounds"] > 0) == ("once", True)


def test_a_timing_that_changes_its_data_leaves_the_next_as_the_script_has_it(ab):
    code = """
    x = np.zeros(3)
    timeit.timeit(lambda: np.add(x, 1, out=x), number=3)
    timeit.timeit(lambda: 1 / int(x[0] == 3))
    """
    assert [row["error"] for row in ab(code, "--threads=1", code_is=0, budget="8").values()] == [None, None]


def test_both_sides_get_the_same_draws_and_a_wrong_result_fails(ab):
    code = """
    import random
    for flaw in (0, 1):
        x = np.random.rand(9) + np.random.default_rng().random(9) + random.random()
        a = time.time()
        y = x + flaw * ("HEAD" in os.environ)
        print(time.time() - a)
    """
    assert [(row["outputs"], row["outputs_note"] is None) for row in ab(code, code_is=4).values()] == [
        ("match", True),
        ("differ", False),
    ]


def test_arguments_modules_and_written_files(ab, tmp_path):
    helper = "import time\ndef bench(f):\n    a = time.time()\n    for _ in range(10**9):\n        f()\n"
    helper += "    return time.time() - a"
    write(tmp_path / "tools.py", helper)
    kept = write(tmp_path / "elsewhere/times.txt", "mine")
    code = """
    import sys, tools
    for n in sys.argv[2:]:
        tools.bench(lambda: int(n))
    open("side.txt", "x").write(str(HEAD))
    open(sys.argv[1], "w").write("theirs")
    """
    assert list(ab(code, "--", kept, "4", "5")) == ["int(n) n=4", "int(n) n=5"]
    assert [(tmp_path / f"run/script/{side}/side.txt").read_text() for side in ("base", "head")] == ["False", "True"]
    assert (kept.read_text(), (tmp_path / "run/script/head/outside/times.txt").read_text()) == ("mine", "theirs")
    assert report_of("run")["command"].endswith(" -- outside/times.txt 4 5")


@pytest.mark.parametrize(("options", "threads"), [((), [1, 3]), (["--threads=2"], [2])])
def test_its_thread_counts_are_honoured_or_overridden(ab, options, threads):
    ab("for count in (1, 3):\n    torch.set_num_threads(count)\n    timeit.timeit(torch.get_num_threads)", *options)
    assert [(row["case"], row["threads"]) for row in report_of("run")["rows"]] == [({}, count) for count in threads]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("np.ones(3)", "bench.py ran to its end, and timed nothing"),
        ("1 / 0", "before it times anything: bench.py:3: ZeroDivisionError"),
        ("import argparse\np = argparse.ArgumentParser()\np.add_argument('size')\np.parse_args()", "required: size"),
    ],
)
def test_a_script_that_times_nothing(ab, code, message):
    assert message in ab(code, code_is=2)


def test_an_error_half_way_fails_the_rows_after_it_with_its_line(ab):
    rows = ab("for n in (1, 2):\n    assert n < 2 or not HEAD, 'too large'\n    timeit.timeit(lambda: n)", code_is=5)
    assert [row["error"] for row in rows.values()] == [None, *["head: bench.py:4: AssertionError: too large"] * 2]


@pytest.mark.parametrize("ending", ["1 / 0", "os._exit(3)", "raise SystemExit(1)"])
def test_an_error_after_the_last_timing_is_no_pass(ab, ending):
    assert ab(f"timeit.timeit('1')\n{ending}", code_is=5)["(the rest of the program)"]["verdict"] == "failed"


def test_an_error_that_the_script_catches(ab):
    code = """
    for n in (0, 1, 2):
        try:
            timeit.timeit(lambda: 1 / (n * (n - HEAD)))
        except ZeroDivisionError:
            print("not supported")
    """
    rows = ab(code, "--allow-output-changes", code_is=5).values()
    assert [(row["case"]["n"], row["verdict"] == "failed") for row in rows] == [(1, True), (2, False)]
    assert "raises in every build" in warnings()


@pytest.mark.parametrize(
    ("code", "errors"),
    [
        (
            "for n in [0] * HEAD + [1]:\n    timeit.timeit(lambda: n)",
            ["", "base: bench.py:4: this build takes another"],
        ),
        ("timeit.timeit('2' if HEAD else '1')", ["head: bench.py:3: this build takes", "base: bench.py:3: this build"]),
        (
            "x = np.ones(2 + HEAD)\ntimeit.timeit(lambda: x.sum())",
            ["head: bench.py:4: this build times something else"],
        ),
    ],
)
def test_two_different_things_are_never_paired(ab, code, errors):
    rows = ab(code, code_is=None).values()
    assert [(row["error"] or "")[: len(error) or 99] for row, error in zip(rows, errors, strict=True)] == errors


def test_another_function_on_one_side_is_named(ab):
    ab("add = np.add if HEAD else np.subtract\ntimeit.timeit(lambda: add(1, 0))")
    assert "`add` is subtract on base and add on head" in warnings()


def test_events_and_a_do_bench_of_the_scripts_own(ab):
    code = """
    class Event:
        def record(self): pass
    def do_bench(fn):
        starts, ends = ([Event() for _ in range(50)] for _ in range(2))
        for i in range(50):
            starts[i].record()
            fn()
            ends[i].record()
        return min(a.elapsed_time(b) for a, b in zip(starts, ends))
    assert 9 < do_bench(lambda: time.sleep(0.01)) < 1000
    """
    assert list(ab(code)) == ["time.sleep(0.01)"]


def test_resume_shards_profile_and_the_api(sides, miniature, tmp_path):
    script = write(tmp_path / "bench.py", IMPORTS + "for n in (1, 2, 3):\n    timeit.timeit(lambda: np.ones(n))")
    common = *sides, "--script", script, "--threshold=200"
    for shard in (1, 2):
        runner_here("ab", *common, f"--shard={shard}/2", f"--out=s{shard}", UNTIMED, code=NO_EVIDENCE)
    runner_here("profile", *common, "--only=n=2", "--profiler=cprofile", "--out=profile")
    assert json.loads((tmp_path / "profile/profile.json").read_text())["profiles"][0]["title"] == "np.ones(n) n=2"
    keywords = {"base": SPEC, "head": SPEC, "env": miniature, "budget": "0.00001"}
    assert len(api.compare(**keywords, script=script, args=["unused"], out="api").rows) == 3
    script.unlink()
    for shard in (1, 2):
        runner_here("resume", f"s{shard}", "--budget=6")
    runner_here("merge", "s1", "s2", "--out=run")
    assert [(row["case"]["n"], row["rounds"] > 0) for row in report_of("run")["rows"]] == [(n, True) for n in (1, 2, 3)]


def test_two_developers_builds_are_told_apart_by_their_files(sides, tmp_path, miniature):
    for side, text in (("one", "SCALE = 1"), ("two", "SCALE = 1.0")):
        write(tmp_path / side / "mylib/__init__.py", "")
        write(tmp_path / side / "mylib/ops.py", text)
    paths = [
        f"--{s}-env=PYTHONPATH={miniature['PYTHONPATH']}:{tmp_path / n}" for s, n in (("base", "one"), ("head", "two"))
    ]
    runner_here("ab", *sides[:4], *paths, "--setup=import mylib", "--stmt=1", "--out=run", UNTIMED, code=NO_EVIDENCE)
    assert "base and head differ in 1 file: mylib/ops.py." in warnings()


def test_a_warm_up_with_the_timing_helper_gives_no_row_of_its_own(ab):
    code = """
    def step(n):
        began = time.time()
        y = np.ones(n)
        return time.time() - began
    for n in (1, 2):
        for _ in range(warmup := 3):
            step(n)
        if n == 1:
            print([step(n) for _ in range(5)])
    """
    assert list(ab(code)) == ["np.ones(n) n=1", "np.ones(n) n=2"]


def test_a_script_with_relative_imports_runs_as_a_module(sides, miniature, tmp_path):
    write(tmp_path / "suite/__init__.py", "")
    write(tmp_path / "suite/sizes.py", "N = 3")
    write(tmp_path / "suite/ops/tools.py", "from ..sizes import N")
    script = write(tmp_path / "suite/ops/bench.py", IMPORTS + "from .tools import N\ntimeit.timeit(lambda: np.ones(N))")
    runner_here("ab", *sides, "--script", script, "--out=run", UNTIMED, code=NO_EVIDENCE)
    assert [(row["label"], row["outputs"]) for row in report_of("run")["rows"]] == [("np.ones(N)", "match")]
    runner_here("repro", "run", "--output=repro.py")
    assert subprocess.check_output([sys.executable, "repro.py"], env=miniature, text=True).endswith("us per call\n")


def test_an_argument_that_refuses_to_be_looked_at(ab):
    code = """
    class Lazy:
        def __getattr__(self, name):
            raise KeyError(name)
    def bench(settings):
        timeit.timeit(lambda: np.ones(1))
    bench(Lazy())
    """
    assert [row["error"] for row in ab(code).values()] == [None]


def test_a_timing_finds_the_file_that_an_earlier_one_has_written(ab):
    code = """
    timeit.timeit(lambda: np.save("ones.npy", np.ones(3)))
    timeit.timeit(lambda: np.load("ones.npy"))
    """
    rows = ab(code, '--only=timed=np.load("ones.npy")')
    assert [(row["outputs"], row["error"]) for row in rows.values()] == [("match", None)]


def test_a_clock_in_a_branch_that_is_not_taken_leaves_the_loop_one_row(ab):
    code = """
    forward = backward = 0
    for i in range(60):
        began = time.time()
        y = np.ones(3)
        if i >= 10:
            forward += time.time() - began
        if y is None:
            began = time.time()
            y.backward()
            if i >= 10:
                backward += time.time() - began
    """
    assert (list(ab(code)), "only the first" in warnings()) == (["np.ones(3)"], False)


@pytest.mark.parametrize(
    ("change", "outputs"),
    [
        ("x = next(batches)", ["match", "differ", "differ"]),
        ("x *= 2", ["match", "differ", "differ"]),
        ("x = np.ones(3)", ["match"]),
        ("x = np.random.rand(3)", ["match"]),
    ],
)
def test_a_timing_that_is_made_again_on_other_data_gets_a_row_each_time(ab, change, outputs):
    code = f"""
    def bench(x):
        began = time.time()
        y = x + HEAD * (x > 1)
        return time.time() - began
    x, batches = np.ones(3), (n * np.ones(3) for n in (2, 3, 4))
    for _ in range(3):
        bench(x)
        {change}
    """
    rows = ab(code, code_is=4 if "differ" in outputs else NO_EVIDENCE)
    assert [row["outputs"] for row in rows.values()] == outputs


@pytest.mark.parametrize(
    ("start", "is_named"),
    [
        ("child = multiprocessing.Process(target=bench); child.start(); child.join()", True),
        ("subprocess.run([sys.executable, '-c', 'pass'])", True),
        ("subprocess.run(['true'])", False),
        ("timeit.timeit(lambda: subprocess.call([sys.executable, '-c', 'pass']))", False),
    ],
)
def test_a_process_that_may_hold_timings_is_named(ab, start, is_named):
    ab(f"import multiprocessing, subprocess, sys\nbench = lambda: timeit.timeit(lambda: 1)\nbench()\n{start}")
    assert ("bench.py:6 gives no row" in warnings()) == is_named


def test_a_result_that_the_next_line_overwrites_is_compared(ab):
    code = "x = np.ones(3)\nbegan = time.time()\nout = x + HEAD\nout = x * 2\nprint(time.time() - began)"
    assert [row["outputs"] for row in ab(code, code_is=4).values()] == ["differ"]


LIBRARY = """
import time
def run(function):
    began = time.time()
    function()
    return time.time() - began
def latency():
    return time.time()
def stamp(text):
    return f"{time.time()} {text}"
"""


@pytest.mark.parametrize(
    ("line", "is_named"),
    [
        ("print(os.times().user)", True),
        ("print(resource.getrusage(0).ru_utime)", True),
        ("print(resource.getrusage(0).ru_maxrss)", False),
        ("installed.run(lambda: np.ones(2))", True),
        ("installed.latency()", True),
        ("installed.stamp('done'); logging.warning('done')", False),
    ],
)
def test_a_clock_that_the_runner_cannot_stand_in_for_is_named(miniature, tmp_path, line, is_named):
    folder = write(tmp_path / "site/installed.py", LIBRARY).parent
    sides = equal_sides({"PYTHONPATH": f"{miniature['PYTHONPATH']}:{folder}"})
    rows_of_a_script(tmp_path, sides, f"import installed, logging, resource\ntimeit.timeit(lambda: 1)\n{line}")
    assert ("bench.py:5 gives no row" in warnings()) == is_named
