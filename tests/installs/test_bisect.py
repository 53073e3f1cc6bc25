import json
import signal
from pathlib import Path

import pytest

from runner.environments.host import this_machine
from support import needs
from support.command import DATA, finish, report_of, runner_here, start, wait_for, write
from support.miniature import MATRIX, costing, kernel
from support.miniature_aten import edited

OPTIONS = ("--matrix=work.yaml", "--out=search")


def unlike_steps():
    """The routes of every comparison whose two sides were made in different ways."""

    def way(build):
        return build["torch_version"] if build["route"] in ("overlay", "patch") else build["route"]

    pairs = [report_of(step)["builds"] for step in Path("search/steps").iterdir() if (step / "report.json").exists()]
    return [(base["route"], head["route"]) for base, head in pairs if way(base) != way(head)]


def routes_taken():
    return {build["route"] for step in Path("search/steps").iterdir() for build in report_of(step)["builds"]}


def bisected(good, bad, *words):
    return json.loads(runner_here("bisect", "--good", good, "--bad", bad, *OPTIONS, "--json", *words).out)


@pytest.fixture
def history(upstream):
    """Three nightlies between two releases. On the second day one commit is broken and a later one is slow."""
    upstream.release("2.8.0")
    upstream.commit()
    upstream.nightly("2026-12-01")
    source = (upstream.path / "torch/__init__.py").read_text()
    commits = {"early": upstream.commit(costing(101))}
    commits["broken"] = upstream.commit({"torch/__init__.py": "raise ImportError('broken')"})
    commits["last_good"] = upstream.commit({"torch/__init__.py": source})
    commits["first_bad"] = upstream.commit(costing(300))
    upstream.nightly("2026-12-02")
    upstream.commit()
    upstream.nightly("2026-12-03")
    upstream.commit()
    upstream.release("2.9.0")
    return commits


def test_nightlies_and_then_commits_are_searched_across_an_interruption(history, empty_cache):
    state = Path("search/bisect.json")
    process = start("bisect", "--good=2.8.0", "--bad=2.9.0", *OPTIONS, "--json")
    wait_for(lambda: state.exists() and json.loads(state.read_text())["steps"])
    process.send_signal(signal.SIGINT)
    assert "runner resume search" in finish(process, 130).err
    resumed = runner_here("resume", "search")
    result = json.loads(resumed.out)
    assert (result["last_good"], result["first_bad"]) == (history["last_good"], history["first_bad"])
    assert (result["level"], result["confirmed"], result["final"]["verdict"]) == ("commits", True, "slower")
    assert result["range"].endswith(f"/compare/{history['last_good']}...{history['first_bad']}")
    assert [(step["build"], step["finding"]) for step in result["steps"]] == [
        ("nightly:2026-12-02", "bad"),
        (history["broken"], "skip"),
        (history["last_good"], "good"),
    ]
    assert unlike_steps() == []
    assert "Trying nightly:2026-12-02" not in resumed.err
    assert list(empty_cache.glob("environments/*")) == []


def test_a_gain_is_found_too_and_the_search_stops_at_the_finest_level_there_is(upstream, monkeypatch):
    for day, cost in (("01", 300), ("02", 300), ("03", 100)):
        upstream.commit(costing(cost))
        upstream.nightly(f"2026-12-{day}")
    text = runner_here("bisect", "--good=nightly:2026-12-01", "--bad=nightly", *OPTIONS, "--backend=auto").out
    assert (
        "Last good: nightly:2026-12-02\nFirst bad: nightly:2026-12-03\nConfirmed by a direct comparison: faster" in text
    )
    assert "Finest level searched: nightlies" in text
    assert "commits: they would run on the host" in text


def test_ends_that_do_not_differ_stop_the_search(history):
    assert "must be older" in runner_here("bisect", "--good=2.9.0", "--bad=2.8.0", *OPTIONS, code=2).err
    assert "do not differ" in runner_here("bisect", "--good=nightly:2026-12-02", "--bad=2.9.0", *OPTIONS).out


def test_a_compile_that_is_slower_than_the_wheels_is_not_taken_for_the_change(upstream):
    needs.program("g++")

    def cost(microseconds):
        slowdown = "(3 if pathlib.Path(__file__).with_name('libkernel.so').exists() else 1)"
        return {"torch/cost.py": f"import pathlib\nSECONDS = {microseconds}e-6 * {slowdown}\n"}

    upstream.commit(cost(100))
    upstream.nightly("2026-12-01")
    innocent = upstream.commit(kernel("1"))
    guilty = upstream.commit({**kernel("2"), **cost(300)})
    upstream.nightly("2026-12-02")
    result = bisected("nightly:2026-12-01", "nightly:2026-12-02")
    assert (result["last_good"], result["first_bad"], result["confirmed"]) == (innocent, guilty, True)
    assert unlike_steps() == []


def test_a_change_that_is_only_in_the_wheels_vanishes_and_confirms_nothing(upstream):
    upstream.nightly("2026-12-01")
    for name in "ab":
        upstream.commit({f"torch/{name}.py": ""})
    upstream.nightly("2026-12-02", more=costing(300))
    result = bisected("nightly:2026-12-01", "nightly:2026-12-02")
    assert (result["first_bad"], result["confirmed"], result["vanished"]) == ("nightly:2026-12-02", False, True)
    assert (result["final"]["verdict"], result["steps"], unlike_steps()) == ("same", [], [])
    state = json.loads(Path("search/bisect.json").read_text())
    Path("search/bisect.json").write_text(json.dumps({**state, "as_json": False}))
    assert (
        "NOT confirmed.\n  The change vanishes when their commits are built alike"
        in runner_here("resume", "search").out
    )


def test_a_release_against_a_nightly_confirms_nothing(upstream):
    upstream.release("2.8.0")
    for day in ("01", "02"):
        upstream.commit()
        upstream.nightly(f"2026-12-{day}", more=costing(300))
    result = bisected("2.8.0", "nightly", "--backend=auto")
    assert (result["last_good"], result["first_bad"], result["confirmed"]) == ("2.8.0", "nightly:2026-12-01", False)
    assert "one is a release wheel, and the other a nightly wheel" in result["notes"][0]


def test_a_wheel_and_a_commit_as_the_ends_are_both_built_from_their_commits(upstream):
    needs.program("g++")
    upstream.nightly("2026-12-01", more=costing(300))
    result = bisected("nightly:2026-12-01", upstream.commit(kernel("1")))
    assert (result["ends"]["verdict"], result["first_bad"], unlike_steps()) == ("same", None, [])


def test_commits_are_patched_into_a_wheel_and_not_compiled(nightly):
    good = nightly.git("rev-parse", "main")
    innocent = nightly.commit(edited(nightly, "Plain.cpp", "return 4;", "return 2 + 2;"))
    guilty = nightly.commit(costing(300))
    result = bisected(good, guilty)
    assert (result["last_good"], result["first_bad"], result["confirmed"]) == (innocent, guilty, True)
    assert routes_taken() - {"overlay"} == {"patch"}


def test_commits_come_from_ci_and_are_not_compiled(upstream, ci):
    commits = [upstream.commit({**kernel(str(at)), **costing(cost)}) for at, cost in enumerate((100, 300, 300))]
    for commit in commits:
        ci.run(commit)
    ci.run(commits[1], named_for=commits[0])  # which must not hide the earlier run's wheel
    result = bisected(commits[0], commits[2])
    assert (result["first_bad"], result["confirmed"], routes_taken()) == (commits[1], True, {"ci"})


def test_a_stored_finding_against_a_wheel_is_measured_again(upstream):
    upstream.nightly("2026-12-01")
    innocent, guilty = upstream.commit(costing(101)), upstream.commit(costing(300))
    upstream.nightly("2026-12-02")
    process, file = (
        start("bisect", "--good=nightly:2026-12-01", "--bad=nightly", *OPTIONS, "--json"),
        "search/bisect.json",
    )
    wait_for(Path(file).exists)
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    stored = {
        "steps": [{"build": innocent, "finding": "bad", "reason": "slower"}],
        "candidates": {"commits": [innocent]},
    }
    Path(file).write_text(json.dumps({**json.loads(Path(file).read_text()), **stored}))
    result = json.loads(runner_here("resume", "search").out)
    assert (result["last_good"], result["first_bad"], result["confirmed"]) == (innocent, guilty, True)


@pytest.mark.parametrize("version", [1, 2])
def test_a_bisection_of_an_earlier_format_goes_on_from_its_steps(upstream, version):
    for release, cost in (("2.0.0", 300), ("2.0.1", 300), ("2.1.0", 100), ("2.2.0", 100)):
        upstream.commit(costing(cost))
        upstream.release(release)
    state = json.loads((DATA / f"format-{version}/bisect.json").read_text())
    # The miniature cannot run the stored case.
    matrix, state["template"]["options"]["only"] = state["template"]["matrices"][0], []
    matrix["text"] = MATRIX
    if version == 2:
        matrix.update(setup="", variants=[{"stmt": "torch.work()"}], pairs=[])
    write(Path("search/bisect.json"), json.dumps({**state, "may_build_commits": False}))
    # Those formats say only in their steps' folders where they ran.
    step = json.loads((DATA / f"format-{version}/run/run.json").read_text())
    write(Path("search/steps/earlier/run.json"), json.dumps({**step, "machine": this_machine().model_dump()}))
    result = runner_here("resume", "search")
    assert "Last good: 2.0.1\nFirst bad: 2.1.0\nConfirmed by a direct comparison: faster" in result.out
    assert "Trying" not in result.err


@pytest.mark.parametrize(
    ("flag", "code"),
    [
        ("--script", "import timeit, torch\nfor n in (1, 2):\n    timeit.timeit(lambda: n == 1 or torch.work())"),
        (
            "--pytest",
            "import pytest, torch\n@pytest.mark.parametrize('n', [1, 2])\n"
            "def test_work(benchmark, n):\n    benchmark(lambda: n == 1 or torch.work())",
        ),
    ],
)
def test_one_row_of_a_program_is_followed(upstream, tmp_path, flag, code):
    for day, cost in (("01", 100), ("02", 300), ("03", 300)):
        upstream.commit(costing(cost))
        upstream.nightly(f"2026-12-{day}")
    ends, program = ("--good=nightly:2026-12-01", "--bad=nightly"), write(tmp_path / "test_work.py", code)
    words = "bisect", *ends, flag, program, "--threads=1", "--backend=auto", "--json"
    assert "follows one row, and 2 are chosen" in runner_here(*words, code=2).err
    result = json.loads(runner_here(*words, "--only=n=2", "--out=search").out)
    assert (result["first_bad"], result["confirmed"]) == ("nightly:2026-12-02", True)
    assert json.loads(Path("search/bisect.json").read_text())["format"] == 3
