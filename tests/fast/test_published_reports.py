"""What a report shows of the user's files and checkout, read as a reviewer on GitHub would."""

import base64
import json
import re
import shlex
import subprocess
import sys

import cmarkgfm
import pytest
from bs4 import BeautifulSoup
from cmarkgfm.cmark import Options as Rendering
from hypothesis import given
from hypothesis import strategies as st

from runner.analysis.compare import compare
from runner.analysis.diffs import public_change, public_diff
from runner.cases.expand import load_matrices
from runner.model.build import FOR_ANOTHER_DEVICE, LEFT_OUT_ON_REQUEST, Build, Change, Checkout
from runner.model.experiment import Options
from runner.model.program import Timing
from runner.report import terminal
from runner.report.escape import code, code_block, prose
from runner.report.formats import RENDERERS
from runner.report.markup import table
from runner.workflows.comment import MAX_COMMENT_CHARACTERS, comment_body
from support.command import DATA, runner_for_one_round, runner_here, write
from support.git import Repo
from support.miniature import costing
from support.simulation import experiment_of, release, simulate, simulated_run

SCRIPT = """\
import timeit, helper
TRACKER_KEY = "canary-script"
rows, settings = open("customers.csv"), open("settings.py")
load("patients")
timeit.timeit(lambda: helper.f())
"""
TOKEN = "ghp_" + "a1B2c3" * 6
COMMIT, MADE_UP = "c" * 40, "d" * 40


def on_github(text):
    """By GitHub's own parser."""
    return BeautifulSoup(cmarkgfm.github_flavored_markdown_to_html(text, Rendering.CMARK_OPT_UNSAFE), "html.parser")


def blocks(text, language):
    return [block.get_text() for block in on_github(text).find_all("pre", lang=language)]


def comparison_of(experiment, truth=lambda case, cell: 1e-4):
    return compare(experiment, simulate(experiment, truth)[0])


def reports(experiment, **how):
    comparison = comparison_of(experiment, **how)
    return {"comment": comment_body(comparison), **{name: render(comparison) for name, render in RENDERERS.items()}}


def with_head(**fields):
    return experiment_of("stmt: f()", builds=(release("2.0.1"), release("2.1.0", name="worktree", **fields)))


def local_change(diff, **fields):
    change = Change(parent="b" * 40, commit=MADE_UP, diff_base64=base64.b64encode(diff.encode()).decode())
    return {"change": change, "commit": MADE_UP, "pinned_spec": f"patch:{change.file_name}", "github": None, **fields}


def edit_of(path, lines=1):
    return f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n@@ -0,0 +1,{lines} @@\n" + "+x = 1\n" * lines


@pytest.mark.parametrize("publish_sources", [False, True])
@pytest.mark.parametrize("source", ["script", "matrix"])
def test_sources_are_shown_only_on_request_and_data_never(tmp_path, source, publish_sources):
    write(tmp_path / "bench.py", SCRIPT)
    write(tmp_path / "bench.yaml", "# canary-matrix\nfiles: [helper.py, customers.csv]\nstmt: helper.f()\n")
    write(tmp_path / "helper.py", f"def f(): return 'canary-module', '{TOKEN}'\n")
    for name in ("customers.csv", "settings.py", "patients/canary-name.txt"):
        write(tmp_path / name, "canary-data\n")
    experiment = experiment_of("stmt: f()", options=Options(publish_sources=publish_sources))
    (matrix,) = load_matrices({source: ["bench.py" if source == "script" else "bench.yaml"]}, Options())
    if source == "script":
        listed = experiment.matrices[0].cases[0].replace(timing=Timing(key="k", line="bench.py:5", stmt="helper.f()"))
        matrix = matrix.replace(cases=[listed])
    for name, text in reports(experiment.replace(matrices=[matrix])).items():
        expected = {source, "module"} if publish_sources and name != "csv" else set()
        assert (set(re.findall(r"canary-(\w+)", text)), TOKEN in text) == (expected, False), name
        assert name == "csv" or all(words in text for words in ("helper.f()", "helper.py", "customers.csv")), name


def test_a_secret_in_a_label_a_value_or_an_error_is_in_no_format():
    other = TOKEN.replace("a", "e")
    experiment = experiment_of(f"axes: {{login: [{TOKEN}, {other}]}}\nstmt: f('{TOKEN}')")
    found = reports(experiment, truth=lambda case, cell: f"no access for {TOKEN}" if cell.build else 1e-4)
    assert [name for name, text in found.items() if "ghp_" in text] == []
    assert [row["label"] for row in json.loads(found["json"])["rows"]] == ["login=***", "login=*** (2)"]


def test_the_diff_of_a_comment_gives_the_same_build_again(upstream, tmp_path):
    link = "# https://gist.github.com/someone/9f8b7c6d5e4f3a2b1c0d9e8f7a6b5c4d\n"
    upstream.commit({"torch/table.json": "{}\n", "torch/gone.py": "x = 1\n", "torch/spaced.py": f"{link}a = 1\n\n"})
    upstream.nightly("2026-12-01")
    upstream.git("clone", f"file://{upstream.path}", tmp_path / "mine")
    mine = Repo(tmp_path / "mine")
    mine.git("checkout", "-b", "fast/@team")
    commit = mine.commit({**costing(1e-5), "torch/gone.py": None, "bench.py": "canary = 1\n"})
    write(mine.path / "torch/spaced.py", f"{link}a = 2\t \n\nfrom . import (\n    né,\n)\n")
    write(mine.path / "torch/né.py", '"""\n```\n</details>\n/usr/share/x https://a.b/c?d\n"""')

    def pinned(head):
        out = runner_here("pin", "--base=nightly", f"--head={head}", "--stmt=1").out
        return [Build(**fields) for fields in json.loads(out)["builds"]]

    overlay = pinned("worktree:mine")[1].overlay
    write(mine.path / "torch/customers.csv", "canary\n")
    write(mine.path / "torch/draft.py", "canary = 1\n")
    write(mine.path / "torch/_inductor/mine/bench.py", "import draft  # canary\n")
    mine.git("add", "torch")
    builds = pinned("worktree:mine")
    found = reports(experiment_of("stmt: f()", builds=builds))
    assert [name for name, text in found.items() if "canary" in text] == []
    body, made_up = found["comment"], builds[1].change.commit[:7]
    assert (made_up in body, made_up in found["html"]) == (False, False)
    words = f"worktree is the branch fast/@team at the local commit {commit[:10]}, with uncommitted edits."
    assert words in on_github(body.partition("<details>")[0]).get_text()
    assert re.search(r"The diff omits .*bench.py`, `torch/customers.csv`, `torch/draft.py`", body)
    (diff,), (command,) = blocks(body, "diff"), blocks(body, "sh")
    assert BeautifulSoup(found["html"], "html.parser").find("pre", class_="diff").get_text() == diff
    assert shlex.split(command)[4:6] == ["--head", "patch:head.diff"]
    write(tmp_path / "head.diff", diff)
    again = pinned("patch:head.diff")[1].overlay
    assert (again.files, again.removed) == (overlay.files, ("torch/gone.py",))
    assert len(again.files) == 3


def test_a_published_change_gives_the_same_diff():
    new = "diff --git a/{0} b/{0}\nnew file mode 100644\n--- /dev/null\n+++ b/{0}\n@@ -0,0 +1 @@\n+canary\n"
    parts = [edit_of("torch/a.json").replace("x = 1", TOKEN), *map(new.format, ["torch/b.json", "tools/mine.py"])]
    change = local_change("".join(parts))["change"]
    diff = public_diff(change, "head.diff")
    assert (diff.files, diff.omitted, diff.masked) == (("torch/a.json",), ("torch/b.json", "tools/mine.py"), True)
    assert public_diff(public_change(change), "head.diff") == diff
    assert not re.search(b"canary|ghp_", public_change(change).file_content)


def test_the_diff_has_a_submodules_new_commit_and_no_links_target():
    part = "diff --git a/{0} b/{0}\nindex 1..2 {1}\n--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-old\n+new\n"
    change = local_change(part.format("third_party/sleef", 160000) + part.format("torch/link.py", 120000))["change"]
    diff = public_diff(change, "head.diff")
    assert (diff.files, diff.omitted) == (("third_party/sleef",), ("torch/link.py",))


@pytest.mark.parametrize("head", ["pr:7", "worktree:mine"])
def test_the_comments_command_leaves_out_the_same_files(upstream, tmp_path, head):
    upstream.nightly("2026-12-01")
    files = {**costing(1e-5), "torch/debug.py": "canary = 1\n"}
    upstream.commit_aside("refs/pull/7/head", "main", files)
    upstream.git("clone", f"file://{upstream.path}", tmp_path / "mine")
    Repo(tmp_path / "mine").commit(files)

    def pinned(*words):
        return [Build(**own) for own in json.loads(runner_here("pin", *words, "--stmt=1").out)["builds"]]

    builds = pinned("--base=nightly", f"--head={head}", "--leave-out=torch/debug.py")
    body = comment_body(comparison_of(experiment_of("stmt: f()", builds=builds)))
    assert ("measured without `torch/debug.py`" in body, "canary" in body) == (True, False)
    write(tmp_path / "head.diff", "".join(blocks(body, "diff")))
    words = shlex.split(blocks(body, "sh")[0])
    again = pinned(*words[2 : words.index("--matrix")])
    assert again[1].overlay.files == builds[1].overlay.files
    assert list(again[1].overlay.files) == ["torch/cost.py"]


PUSHED = Checkout(branch="fast", commit=COMMIT, github="me/pytorch")


@pytest.mark.parametrize(
    ("fields", "lines", "words", "remark"),
    [
        ({"checkout": PUSHED}, 1, [COMMIT, "--leave-out", "torch/debug.py"], f"me/pytorch/commit/{COMMIT})."),
        ({"checkout": PUSHED.replace(is_edited=True)}, 1, ["patch:head.diff"], "), with uncommitted edits."),
        ({"checkout": PUSHED.replace(is_edited=True)}, 20_000, ["patch:head.diff"], "too large to show"),
        ({}, 1, ["patch:head.diff"], "is a local change on top of `bbbbbbbbbb`"),
        ({"commit": COMMIT, "spec": "pr:7"}, 20_000, ["pr:7", "--leave-out", "torch/debug.py"], "`pr:7` in its place"),
    ],
)
def test_the_command_has_a_spec_that_the_reader_can_use(fields, lines, words, remark):
    head = local_change(edit_of("torch/a.py", lines), left_out={"torch/debug.py": LEFT_OUT_ON_REQUEST}, **fields)
    body = comment_body(comparison_of(with_head(**head)))
    assert shlex.split(blocks(body, "sh")[0])[5:-2] == words
    assert (remark in body, MADE_UP[:7] in body, len(body) < MAX_COMMENT_CHARACTERS) == (True, False, True)
    assert len(blocks(body, "diff")) == (lines == 1 and words[0].startswith("patch:"))


def test_what_was_left_out_is_named_before_the_first_fold():
    left_out = {f"aten/k{number:03}.cu": FOR_ANOTHER_DEVICE for number in range(300)}
    left_out["torch/debug.py"] = LEFT_OUT_ON_REQUEST
    experiment = with_head(left_out=left_out)
    found = reports(experiment)
    headline, _, warning, others = found["md"].split("\n\n")[:4]
    assert "with a part of the change left out" in headline
    assert warning.startswith("> ⚠ **This is not the whole change: `worktree` was measured without `torch/debug.py`")
    assert "code for another device: `aten/k000.cu`" in others
    assert others.endswith("`aten/k007.cu` and 292 more. Measured on the CPU with 1 thread.")
    for text in (found["html"], found["text"], terminal.render(comparison_of(experiment))):
        assert "measured without torch/debug.py" in " ".join(text.split())
    assert json.loads(found["json"])["builds"][1]["left_out"] == left_out


def test_an_old_searchs_command_is_shown_by_todays_rules(tmp_path):
    stored = json.loads((DATA / "format-4/search/run.json").read_text())
    stored["search"]["command"] += " --head-env GH_PAT=canary -- --user canary"
    write(tmp_path / "run/run.json", json.dumps(stored))
    write(tmp_path / "run/samples.jsonl", (DATA / "format-4/search/samples.jsonl").read_text())
    for name in ("md", "html", "json"):
        text = runner_here("report", "run", "--format", name).out
        assert ("canary" in text, "GH_PAT=***" in text, "patch:change-" in text) == (False, True, name == "json")


@pytest.mark.parametrize(
    ("matrix", "device", "named"),
    [
        ("stmt: f()", "cpu", "mkl"),
        ("stmt: f()", "cuda", "mkl nvidia-cublas triton"),
        ("variants: {a: {stmt: f(), compiled: true}}", "cpu", "mkl sympy"),
        ("stmt: fsspec.open(x)", "cpu", "fsspec mkl"),
    ],
)
def test_the_warning_names_only_packages_that_can_bear_on_the_time(tmp_path, matrix, device, named):
    installed = dict.fromkeys(["cmake", "fsspec", "mkl", "nvidia-cublas", "sympy", "triton"], "9")
    facts = {"distributions": {"pillow": "10.0.0", **installed}}
    folder = simulated_run(
        tmp_path / "run", matrix, lambda case, cell: 1e-4, head_facts=facts, options=Options(device=device)
    )
    text = (folder.path / "speedup.md").read_text()
    assert re.findall(r"(\S+) \S+ → 9", re.search("also differ in.*", text)[0]) == named.split()
    assert "cmake none → 9" in text.partition("Builds, machine and method")[2]


HOSTILE = st.lists(
    st.sampled_from([*"`|\\ <>&#@*_[]()$~a1", "@name", "#12", "<b>", "&amp;", "\\|", "```", "www.a.org", "\n"]),
    min_size=1,
    max_size=12,
).map("".join)


@given(HOSTILE, HOSTILE)
def test_any_label_is_plain_text_in_its_own_cell(one, other):
    text = table(["A", "B", "C"], "lll", [[code(one), f"{code(other)}<br>{code(one)}", "end"]])
    one, other = " ".join(one.split()), " ".join(other.split())
    page = on_github(text)
    assert [cell.get_text() for cell in page.find_all("td")] == [one, other + one, "end"]
    assert [span.get_text() for span in page.find_all("code")] == [label for label in (one, other, one) if label]
    assert text.count("&") == (one + other + one).count("&")


@given(HOSTILE)
def test_any_sentence_notifies_nobody(text):
    page = on_github(f"- ⚠ {prose(text)}")
    assert {tag.name for tag in page.find_all()} <= {"ul", "li", "code"}
    for span in page.find_all("code"):
        span.decompose()
    assert not re.search(r"[@#]\w", page.get_text())


@pytest.mark.parametrize("length", [3, 79, 80, 300, 2000])
def test_no_run_of_backticks_ends_a_span_or_a_block(length):
    ticks = "`" * length
    for text in (code(f"{ticks} <b>@name {ticks}", 5000), code_block(f"{ticks}\n<b>@name")):
        assert "<b>@name" in on_github(text).code.get_text()


def test_a_repro_script_asks_for_the_arguments_that_the_run_withheld(miniature, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", miniature["PYTHONPATH"])
    write(tmp_path / "bench.py", "import sys, timeit\nprint(sys.argv[1:], flush=True)\ntimeit.timeit('pass')\n")
    build = f"--build=python:{sys.executable}"
    runner_for_one_round("run", build, "--script=bench.py", "--out=run", "--", "--user=canary", "--n", "3")
    assert "canary" not in write(tmp_path / "repro.py", runner_here("repro", "run").out).read_text()

    def repro(*values):
        return subprocess.run([sys.executable, "repro.py", *values], capture_output=True, text=True, check=False)

    refused = repro()
    assert (refused.returncode, "--n" in refused.stdout, "--user=*** --n 3" in refused.stderr) == (1, False, True)
    assert "['--user=me', '--n', '3']" in repro("me").stdout
