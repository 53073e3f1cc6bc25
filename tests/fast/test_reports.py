import csv
import io
import json
import re
import shlex
import socket

import pytest
from markdown_it import MarkdownIt

from runner.model.build import Recipe
from runner.model.experiment import Options
from support.command import report_of, runner_here
from support.simulation import CONFIG, RESIZE, Noise, release, resize_truth, simulated_run

TWO_CASES = "axes: {n: [0, 1]}\nstmt: f()"


def steady(case, cell):
    return 1e-4


def markdown_of(folder):
    return (folder.path / "speedup.md").read_text()


def test_the_markdown_answers_first_and_folds_the_rest(resize_run):
    text = (resize_run / "speedup.md").read_text()
    headline = text.splitlines()[0]
    assert f"[`2.1.0`](https://github.com/pytorch/pytorch/commit/{'1' * 40}) against [`2.0.1`]" in headline
    assert headline.startswith("**Regression: slower in 12 of 24 rows")
    assert "6 faster, 12 slower, 6 same, 0 inconclusive; geometric mean 1.28× (" in text.splitlines()[2]
    parts = ["Outputs match in all 24 rows", "### Where it changed", "### What was timed", "runner ab --base"]
    parts += ["### Slower", "### Faster", "<summary>All 24 rows", "<summary>Builds, machine and method"]
    positions = [text.index(part) for part in parts]
    assert positions == sorted(positions)
    assert re.search(r"▲ faster [12]\.\d\d–[67]\.\d\d×: `layout=last, channels=3` \(6 of 6\)", text)
    assert re.search(r"▼ \*\*slower\*\* \S+: `layout=first` \(12 of 12\)", text)
    assert "Pillow (10.0.0)" in text


def test_report_json_has_the_fields_of_the_contract(resize_run):
    report = report_of(resize_run)
    assert (report["format"], report["measure_seconds"] > 0) == (1, True)
    assert [
        {name: build[name] for name in ("name", "spec", "backend", "torch_version")} for build in report["builds"]
    ] == [
        {"name": version, "spec": version, "backend": "docker", "torch_version": version}
        for version in ("2.0.1", "2.1.0")
    ]
    expected = {
        "matrix": "Resize",
        "case": {"layout": "last", "channels": 3, "size": 32},
        "label": "3 last 32",
        "variant": "torch",
        "threads": 1,
        "base": "2.0.1",
        "head": "2.1.0",
        "verdict": "faster",
        "base_seconds": pytest.approx(32e-6, rel=0.02),
        "head_seconds": pytest.approx(16e-6, rel=0.02),
        "speedup": pytest.approx(2, rel=0.02),
        "outputs": "match",
        "error": None,
    }
    row, within = report["rows"][0], report["variant_rows"][0]
    assert {name: row[name] for name in expected} == expected
    assert row["low"] < row["speedup"] < row["high"]
    assert report["rows"][1]["verdict"] == "reference"
    assert (within["build"], within["base"], within["head"], within["verdict"]) == (
        "2.0.1",
        "pillow",
        "torch",
        "faster",
    )
    assert within["speedup"] == pytest.approx(4, rel=0.03)


@pytest.mark.parametrize(("name", "file"), [("md", "speedup.md"), ("json", "report.json"), ("html", "report.html")])
def test_rendering_again_gives_the_same_report(resize_run, name, file):
    assert runner_here("report", resize_run, "--format", name).out == (resize_run / file).read_text()


def test_text_and_csv_have_the_same_figures(resize_run):
    first = report_of(resize_run)["rows"][0]
    line = next(
        line for line in runner_here("report", resize_run, "--format=text").out.splitlines() if "3 last 32 " in line
    )
    assert re.search(rf"\| +{first['speedup']:.3f} \(\+-0\.\d*[1-9]", line)
    row = next(csv.DictReader(io.StringIO(runner_here("report", resize_run, "--format=csv").out)))
    assert (float(row["speedup"]), json.loads(row["case"])) == (first["speedup"], first["case"])


def test_the_terminal_summary_fits_100_columns(tmp_path):
    builds = release("2.0.1", name="b" * 90), release("2.1.0", name="h" * 90)
    simulated_run(tmp_path / "run", RESIZE.replace("{size}", "{size} " + "long " * 40), resize_truth, builds=builds)
    summary = runner_here("resume", "run").out
    assert max(map(len, summary.splitlines())) <= 100
    assert "6 faster, 12 slower" in " ".join(summary.split())


def test_several_heads_get_a_row_and_a_pickle_each(tmp_path):
    builds = release("2.0.1"), release("2.1.0"), release("2.2.0")
    folder = simulated_run(
        tmp_path / "run", "stmt: f()", lambda case, cell: (2e-4, 1e-4, 4e-4)[cell.build], builds=builds
    )
    assert [(row["head"], row["verdict"]) for row in report_of(folder.path)["rows"]] == [
        ("2.1.0", "faster"),
        ("2.2.0", "slower"),
    ]
    assert sorted(path.name for path in folder.path.glob("*.pkl")) == ["base.pkl", "head.pkl", "head2.pkl"]


def test_one_build_with_one_variant_lists_plain_times(tmp_path):
    folder = simulated_run(tmp_path / "run", TWO_CASES, steady, builds=(release("2.1.0"),))
    report = report_of(folder.path)
    assert report["rows"] == report["variant_rows"] == []
    assert [time["seconds"] for time in report["times"]] == pytest.approx([1e-4, 1e-4], rel=0.02)
    for name in ("md", "text", "csv", "html"):
        assert "n=1" in runner_here("report", "run", "--format", name).out


def failing_on(build):
    return lambda case, cell: "no such operator" if (case.position, cell.build) == (0, build) else 1e-4 * 2**cell.build


@pytest.mark.parametrize(
    ("truth", "differs", "options", "code"),
    [
        (resize_truth, False, {}, 0),
        (resize_truth, False, {"fail_on_regression": True}, 1),
        (steady, False, {"fail_on_regression": True}, 0),
        (resize_truth, False, {"fail_on_regression": True, "budget_seconds": 0.4}, 6),
        (failing_on(0), False, {}, 0),
        (failing_on(1), False, {"fail_on_regression": True}, 5),
        (failing_on(1), True, {"fail_on_regression": True}, 4),
        (steady, True, {"allow_output_changes": True}, 0),
    ],
)
def test_the_first_exit_code_that_applies_wins(tmp_path, truth, differs, options, code):
    text = RESIZE.replace("32, 64, 128, 256, 512, ", "")
    simulated_run(tmp_path / "run", text, truth, differing=lambda case: "wrong" * differs, options=Options(**options))
    runner_here("resume", "run", code=code)


def test_a_failed_row_keeps_the_message_and_the_other_builds_time(tmp_path):
    folder = simulated_run(tmp_path / "run", TWO_CASES, failing_on(0))
    row = report_of(folder.path)["rows"][0]
    assert (row["verdict"], row["error"], row["base_seconds"], row["speedup"]) == (
        "failed",
        "2.0.1: no such operator",
        None,
        None,
    )
    assert row["head_seconds"] == pytest.approx(2e-4, rel=0.02)
    assert sorted(path.name for path in folder.path.glob("repro/*")) == ["001-n-0-torch.py", "002-n-1-torch.py"]


def test_the_largest_error_is_at_the_top(tmp_path):
    text = markdown_of(
        simulated_run(tmp_path / "run", TWO_CASES, steady, differing=lambda case: f"off by {case.position}")
    )
    assert text.index("off by 1") < text.index("off by 0") < text.index("<details>")


def test_what_can_bias_the_ratio_is_named(tmp_path):
    builds = release("2.0.1"), release("2.1.0", route="source", recipe=Recipe(python="3.12"))
    config = CONFIG.replace("9.3", "12.2").replace("mkl", "open").replace("AVX2", "DEFAULT")
    other = {"config": config, "python": "3.12.1", "debug": True}
    text = markdown_of(simulated_run(tmp_path / "run", TWO_CASES, steady, builds=builds, head_facts=other))
    for words in (
        "GCC 9.3 → GCC 12.2",
        "BLAS mkl → open",
        "AVX2 → DEFAULT",
        "3.11.2 → 3.12.1",
        "debug build",
        "--base merge-base",
    ):
        assert words in text.partition("<details>")[0]


def test_every_package_that_differs_is_reported(tmp_path):
    installed = {"torch": "2.1.0", "pillow": "10.0.0", "sympy": "1.14.0", **{f"extra{n}": "1" for n in range(9)}}
    folder = simulated_run(tmp_path / "run", TWO_CASES, steady, head_facts={"distributions": installed})
    summary, _, details = markdown_of(folder).partition("Builds, machine and method")
    assert "also differ in: extra0 none → 1, " in summary
    assert "extra8 none → 1, sympy 1.13.1 → 1.14.0`" in details
    assert report_of(folder.path)["builds"][1]["distributions"] == installed
    assert "differ in" not in markdown_of(simulated_run(tmp_path / "alike", TWO_CASES, steady))


def test_a_noisy_machine_and_a_short_budget_are_named(tmp_path):
    assert "too noisy for a 3% threshold" in markdown_of(
        simulated_run(tmp_path / "a", TWO_CASES, steady, noise=Noise(offset=0.2))
    )
    assert "Raise --budget by 5s" in markdown_of(
        simulated_run(tmp_path / "b", TWO_CASES, steady, options=Options(budget_seconds=0.1))
    )


def test_the_command_repeats_the_run_with_pinned_builds(tmp_path):
    builds = (
        release("2.0.1", spec="nightly", route="nightly", pinned_spec="nightly:2026-12-01"),
        release("2.1.0", spec="pr:7", route="overlay", pinned_spec="a" * 40, env={"A": "b c", "HF_TOKEN": "secret"}),
    )
    folder = simulated_run(
        tmp_path / "run", TWO_CASES, steady, builds=builds, options=Options(only=("n=1",), threshold_percent=5)
    )
    assert shlex.split(report_of(folder.path)["command"]) == [
        *("runner", "ab", "--base", "nightly:2026-12-01", "--head", "a" * 40, "--head-env", "A=***"),
        *("--head-env", "HF_TOKEN=***", "--matrix", "test.yaml", "--only", "n=1", "--threshold", "5"),
    ]
    assert "secret" not in markdown_of(folder)


HOSTILE = ["a | b", "`tick", "<img src=x>", "</details>", "@name", "#123", "=1+1", "**bold** [a](b)", "back\\", "a\nb"]


@pytest.fixture
def hostile_run(tmp_path):
    def truth(case, cell):
        is_failing = case.values["fails"] and cell.build
        return (
            f"{case.values['text']} at /home/me/work/a.py on {socket.gethostname()}"
            if is_failing
            else 1e-4 * 2**cell.build
        )

    text = json.dumps(
        {"name": "<b>@team", "axes": {"text": HOSTILE, "fails": [0, 1]}, "label": "{text}", "stmt": "f()"}
    )
    builds = release("2.0.1", name="<i>@base|"), release("2.1.0", github="x/y) @name [")
    return simulated_run(tmp_path / "run", text, truth, builds=builds)


def test_labels_and_errors_stay_text_in_markdown(hostile_run):
    from bs4 import BeautifulSoup

    text = markdown_of(hostile_run)
    page = BeautifulSoup(MarkdownIt("commonmark").enable("table").render(text), "html.parser")
    assert not page.find_all(["img", "b", "i"])
    assert all(link["href"].startswith("https://github.com/pytorch/pytorch/commit/") for link in page.find_all("a"))
    labels = [row.td.get_text() for row in page.find_all("tbody")[-1].find_all("tr")]
    assert labels == [f"{' '.join(label.split())} [fails={fails}]" for label in HOSTILE for fails in (0, 1)]
    for code in page.find_all("code"):
        code.decompose()
    assert not re.search(r"[@#]\w", page.get_text())
    assert "/home/me" not in text
    assert f"on {socket.gethostname()}" not in text


def test_labels_stay_text_in_csv_and_html(hostile_run):
    rows = list(csv.DictReader(io.StringIO(runner_here("report", "run", "--format=csv").out)))
    assert {"'=1+1 [fails=0]", "'@name [fails=0]", "a | b [fails=0]"} <= {row["label"] for row in rows}
    assert "<img" not in (hostile_run.path / "report.html").read_text()


def test_labels_that_differ_stay_apart_in_the_markdown(tmp_path):
    paths, long = ["/home/me/data/train/x.pt", "/home/me/data/val/x.pt", "/home/me/data/y.pt"], "a" * 400
    values = json.dumps([*paths, f"{long}1", f"{long}2", "two  spaces", "two spaces"])
    text = markdown_of(simulated_run(tmp_path / "run", f"axes: {{file: {values}}}\nstmt: f()", steady))
    labels = [line.split("|")[1].strip(" `") for line in text.splitlines() if line.startswith("| `file=")]
    assert labels[:3] == ["file=…/train/x.pt", "file=…/val/x.pt", "file=…/y.pt"]
    assert len(set(labels)) == 7


def test_a_damaged_line_is_named_in_every_report_that_has_warnings(tmp_path):
    folder = simulated_run(tmp_path / "run", TWO_CASES, steady)
    lines = folder.journal.read_text().splitlines(True)
    folder.journal.write_text("".join([*lines[:5], lines[5][:40] + "\n", *lines[6:]]))
    for name in ("md", "text", "json", "html"):
        assert "Line 6 of samples.jsonl is damaged" in runner_here("report", "run", "--format", name).out
