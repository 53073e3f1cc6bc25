"""Rows of one script against each other, and those that are only there for scale."""

import functools
import json

import pytest

import runner as api
from support.command import report_of, runner_here
from support.scripts import NO_EVIDENCE, equal_sides, rows_of_a_script

FUNCTIONS = """
def f(x): return x + 1
def g(x): return x + 2
def h(x): return x + 3
small, large = np.ones(2), np.ones(3)
"""


@pytest.fixture
def ab(miniature, tmp_path):
    return functools.partial(rows_of_a_script, tmp_path, equal_sides(miniature))


def pairs():
    rows = report_of("run")["variant_rows"]
    return [(row["base"], row["head"]) for row in rows if row["build"] == rows[0]["build"]]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("for fn in (f, g, h):\n    timeit.timeit(lambda: fn(small))", [("f", "g"), ("f", "h")]),
        (
            "for x in (small, large):\n    for name, fn in dict(old=f, new=g).items():\n"
            "        timeit.timeit(lambda: fn(x))",
            [("old", "new")] * 2,
        ),
        (
            "for mode in 'ab':\n    timeit.timeit(lambda: f(small) * len(mode))\n"
            "    timeit.timeit(lambda: g(small) * len(mode))",
            [("f(small) * len(mode)", "g(small) * len(mode)")] * 2,
        ),
        ("for n in (1, 2):\n    timeit.timeit(lambda: f(n))", []),
        ("timeit.timeit(lambda: f(small))\ntimeit.timeit(lambda: g(large))", []),
        ("for n, fn in ((1, f), (2, g)):\n    timeit.timeit(lambda: fn(n))", []),
        (
            "timeit.timeit(lambda: f(1))\nt = time.time()\nfor i in range(99):\n    g(i)\nprint(time.time() - t)",
            [],
        ),
    ],
)
def test_only_rows_that_differ_in_nothing_but_their_function_are_compared(ab, code, expected):
    ab(FUNCTIONS + code)
    assert pairs() == expected


WAYS = """
def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass

def eager(): spin(6e-4)
def compiled(): spin(18e-4 if HEAD else 2e-4)
def other(): spin(2e-4)
for way in (eager, compiled, other):
    timeit.timeit(way)
"""


def test_each_build_gets_its_own_ratio_and_the_rows_stay_as_they_are(ab):
    rows = ab(WAYS, "--head-env=HEAD=1", "--threads=1", "--threshold=50", budget="40", code_is=0).values()
    assert [(row["case"]["way"], row["variant"], row["verdict"] == "slower") for row in rows] == [
        ("eager", "torch", False),
        ("compiled", "torch", True),
        ("other", "torch", False),
    ]
    found = [(row["head"], row["verdict"]) for row in report_of("run")["variant_rows"]]
    assert found == [("compiled", "faster"), ("compiled", "slower"), ("other", "faster"), ("other", "faster")]
    assert "`compiled` against `eager` in" in api.load_run("run").markdown


def test_a_row_whose_sibling_is_not_chosen_runs_alone(ab):
    assert len(ab(WAYS, "--only=way=compiled")) == 1
    assert pairs() == []


def test_a_crash_that_came_only_beside_a_sibling_fails_its_row(ab, tmp_path):
    ab(WAYS)
    case = json.loads((tmp_path / "run/run.json").read_text())["matrices"][0]["cases"][1]
    failure = {"type": "failure", "case": 1, "case_id": case["id"], "cell": [1, "sibling"], "cause": "crashed with 11"}
    journal = tmp_path / "run/samples.jsonl"
    journal.write_text(json.dumps(failure) + "\n" + journal.read_text())
    rows = json.loads(runner_here("report", "run", "--format=json").out)["rows"]
    assert [row["verdict"] == "failed" for row in rows] == [True, False, False]


@pytest.mark.parametrize(
    ("stmt", "options", "is_reference"),
    [
        ("x + x", (), True),
        ("np.ones(3)", (), True),
        ("x + x", ("--head-env=HEAD=1",), False),
        ("sum(range(9))", (), False),
        ("(x + x, torch.initial_seed())", (), False),
        ("torch.initial_seed() if np.random.rand() < 0.001 else x + x", (), False),
        ("(x + x, os.system('true'))", (), False),
        ("pool.submit(np.ones, 3).result() + x", (), False),
    ],
)
def test_a_reference_runs_another_package_and_nothing_that_may_have_changed(ab, stmt, options, is_reference):
    setup = "import concurrent.futures\nx, pool = np.ones(3), concurrent.futures.ThreadPoolExecutor(1)\n"
    _, row = ab(f"{setup}timeit.timeit(torch.get_num_threads)\ntimeit.timeit(lambda: {stmt})", *options).values()
    assert (row["verdict"] == "reference") == is_reference


def test_references_by_themselves_are_judged(ab):
    (row,) = ab("timeit.timeit(lambda: np.ones(3))", "--fail-on=regression", code_is=NO_EVIDENCE).values()
    assert (row["variant"], row["verdict"]) == ("torch", "inconclusive")
