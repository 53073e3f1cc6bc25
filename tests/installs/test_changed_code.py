"""Whether the cases ran the changed code, with real compiles and real breakpoints."""

import json
from pathlib import Path

from support.command import report_of, runner_here
from support.library import LibraryRepo, write_all
from support.miniature_aten import NATIVE, edited

QUICKLY = ("--budget=2", "--threshold=300")


def states(folder):
    return {file["path"].removeprefix(NATIVE): file["state"] for file in report_of(folder)["changed_files"]}


def test_each_changed_file_is_told_apart_by_what_ran(nightly):
    files = {
        **edited(nightly, "Plain.cpp", "return 4;", "return 2 + 2;"),
        **edited(nightly, "Hidden.cpp", "return 20;", "return 10 + 10;"),
        **edited(nightly, "Shape.h", "shape.rows * shape.columns", "shape.columns * shape.rows"),
        **edited(nightly, "cpu/ScaleKernel.cpp", "width * 10", "10 * width"),
        **edited(nightly, "cpu/Width.h", "width = 1;", "width = 2 - 1;"),
    }
    cases = ("--setup=torch._C.answer('calling')", "--stmt=torch._C.answer('shape'), torch._C.answer('default')")
    runner_here("ab", "--base=nightly", "--head", nightly.commit(files), *cases, *QUICKLY, "--out=run")
    assert states("run") == {
        "Plain.cpp": "not run",
        "Hidden.cpp": "setup",
        "Shape.h": "ran",
        "cpu/ScaleKernel.cpp": "ran",
        "cpu/Width.h": "unknown",
    }
    for report in (Path("run/speedup.md").read_text(), runner_here("report", "run", "--format=text").out):
        assert "No case ran the changed code of native/Plain.cpp" in report


def test_a_run_that_misses_a_python_change_is_not_called_unchanged(upstream):
    upstream.nightly("2026-12-01")
    text = (upstream.path / "torch/__init__.py").read_text()
    text = text.replace(
        "    return numpy.ones(size)", "    if size > 9:\n        size += 0\n    return numpy.ones(size)"
    )
    sides = ("--base=nightly", "--head", upstream.commit({"torch/__init__.py": text}), *QUICKLY)
    missed = runner_here("ab", *sides, "--stmt=torch.work()", "--out=missed")
    assert missed.out.split("\n\n")[-1].startswith("Change not run: no case ran the changed code")
    assert runner_here("resume", "missed").out == missed.out
    runner_here("ab", *sides, "--stmt=torch.ones(3, 'cpu')", "--out=run")
    (file,) = report_of("run")["changed_files"]
    assert (file["state"], file["lines_not_run"]) == ("ran", [text.splitlines().index("        size += 0") + 1])


def test_a_library_and_an_edited_environment_are_followed_too(upstream, tmp_path):
    upstream.release("2.8.0")
    mylib, function = LibraryRepo(tmp_path / "mylib"), "def f():\n    return {}\n"
    first = mylib.commit({"mylib/used.py": function.format(2), "mylib/idle.py": function.format(2)})
    write_all(mylib.path, dict.fromkeys(("mylib/used.py", "mylib/idle.py"), function.format("1 + 1")))
    cases = ("--setup=from mylib import idle, used", "--stmt=used.f()", *QUICKLY)
    libraries = (f"mylib @ {mylib.url}@{first}", "./mylib")
    sides = ("--base=2.8.0", "--head=2.8.0", "--base-with", libraries[0], "--head-with", libraries[1])
    runner_here("ab", *sides, *cases, "--out=run")
    assert states("run") == {"mylib/idle.py": "not run", "mylib/used.py": "ran"}
    base, head = (
        json.loads(runner_here("build", "2.8.0", "--with", own, "--json").out)["environment"] for own in libraries
    )
    runner_here("ab", f"--base=python:{base}", f"--head=python:{head}", *cases, "--out=own")
    assert states("own") == states("run")


def test_releases_still_need_cases(upstream):
    upstream.release("2.8.0")
    assert "There is nothing to measure" in runner_here("ab", "--base=2.8.0", "--head=2.8.0", code=2).err
    commit = upstream.commit({"torch/cost.py": "SECONDS = 1\n"})
    assert "found once it is built" in runner_here("ab", "--base=2.8.0", "--head", commit, "--dry-run").out
