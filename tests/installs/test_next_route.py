"""What a run does once a compile has shown that its first route does not hold."""

import json
import os
import pty
import subprocess
from pathlib import Path

import pytest

from support import miniature_aten
from support.command import COMMAND, STARTED, report_of, runner_for_one_round, runner_here, write
from support.miniature_aten import DATE, NATIVE, edited
from support.routes import branch, preview

PLAIN_ANSWER = "--stmt=torch._C.answer('plain')"
COUNTER = "namespace at::native { inline int next() { static int calls; return ++calls; } }\n"


def run_in(build, code):
    python = json.loads(runner_here("build", build, "--json").out)["environment"]
    return subprocess.check_output([python, "-c", code], text=True).split()


def test_a_cpu_wheel_that_cannot_be_patched_gives_way_to_the_cuda_wheel_of_the_same_nightly(aten, tmp_path):
    stripped = miniature_aten.library(aten, tmp_path / "stripped", link_flags=["-s"])
    whole = miniature_aten.library(aten, tmp_path / "whole")
    stamp = aten.nightly(DATE, more=stripped)
    for cuda, day in (("cu130", "20261202"), ("cu126", "20261201"), ("cu126", "20261202")):
        aten.wheel(aten.index.root / "nightly" / cuda, f"2.9.0.dev{day}+{cuda}", stamp, more=whole)
    commit = branch(aten, edited(aten, "Plain.cpp", "4", "5"))
    runner_for_one_round("ab", "--base=nightly", "--head", commit, PLAIN_ANSWER, "--out=run", code=4)
    report = report_of("run")
    assert [(b["route"], b["torch_version"]) for b in report["builds"]] == [("patch", "2.9.0.dev20261201+cu126")] * 2
    assert report["rows"][0]["max_error"] == 1
    assert any("CUDA wheel" in warning and "no symbol table" in warning for warning in report["warnings"])
    assert "+cu126" in preview("nightly", commit)


def test_without_a_cuda_wheel_the_next_dry_run_knows_of_the_compile(aten, tmp_path):
    aten.nightly(DATE, more=miniature_aten.library(aten, tmp_path / "objects", link_flags=["-s"]))
    commit = branch(aten, edited(aten, "Plain.cpp", "4", "5"))
    assert "The full compile was declined" in answering("n", commit)
    told = preview("nightly", branch(aten, edited(aten, "Hidden.cpp", "20", "21")))
    assert all(part in told for part in ("route source", "no symbol table"))


def test_the_files_that_share_a_hidden_variable_of_a_header_are_recompiled_together(aten, tmp_path):
    include = "#include <ATen/native/Counter.h>\n#include <ATen/native/Stub.h>\n"
    aten.commit(
        {
            f"{NATIVE}Counter.h": COUNTER,
            f"{NATIVE}Plain.cpp": include + "namespace at::native { API int plain_op() { return next() + 0; } }",
            f"{NATIVE}Helpers.cpp": "namespace at::native { int limit; }",
            f"{NATIVE}Other.cpp": include + "namespace at::native { API int exported_op() { return next(); } }",
        }
    )
    aten.nightly(DATE, more=miniature_aten.library(aten, tmp_path / "objects"))
    commit = branch(aten, edited(aten, "Plain.cpp", "+ 0", "+ 100"))
    code = "import torch; print(*map(torch._C.answer, ['plain', 'exported', 'plain']))"
    assert run_in(commit, code) == ["101", "2", "103"]
    assert f"Recompiled: {NATIVE}Other.cpp, {NATIVE}Plain.cpp" in preview("nightly", commit)


def test_the_heads_copy_of_a_header_is_the_changed_one(nightly):
    commit = branch(nightly, {**edited(nightly, "Shape.h", "rows = 2", "rows = 4"), "torch/cost.json": "[]"})
    (folder,) = run_in(commit, "import torch; print(*torch.__path__)")
    assert "rows = 4" in Path(folder, "include/ATen/native/Shape.h").read_text()
    assert Path(folder, "cost.json").read_text() == "[]"


def test_a_change_that_is_all_for_another_device_is_no_result(nightly):
    commit = branch(nightly, {f"{NATIVE}cuda/Scale.cu": "int edited;\n"})
    runner_for_one_round("ab", "--base=nightly", "--head", commit, PLAIN_ANSWER, "--out=run")
    assert [file["state"] for file in report_of("run")["changed_files"]] == ["not run"]
    assert "Change not run" in Path("run/speedup.md").read_text().splitlines()[0]


def answering(answer, commit, until="\0"):
    """What a run prints at a terminal, where that answer is typed to its question."""
    terminal, its_end = pty.openpty()
    words = [*COMMAND, "ab", "--base=nightly", "--head", commit, PLAIN_ANSWER, "--out=run"]
    STARTED.append(subprocess.Popen(words, stdin=its_end, stdout=its_end, stderr=its_end))
    os.close(its_end)
    told = ""
    with os.fdopen(terminal, "r+b", buffering=0) as stream:
        while until not in told:
            try:
                told += stream.read(4096).decode(errors="replace")
            except OSError:  # the run has ended
                break
            if told.endswith("[y/N] "):
                assert "Compiling torch at" not in told
                stream.write(f"{answer}\n".encode())
        STARTED[-1].terminate()
        STARTED[-1].wait()
    return told


@pytest.mark.parametrize(("answer", "goes_on"), [("", False), ("y", True)])
def test_at_a_terminal_a_compile_that_was_not_announced_asks_first_and_only_once(nightly, answer, goes_on):
    commit = branch(nightly, edited(nightly, "Helpers.cpp", "7", "8"))
    assert "route patch" in preview("nightly", commit)
    told = answering(answer, commit, until="Compiling torch at")
    assert ("[y/N]" in told, "Compiling torch at" in told, "declined" in told) == (True, goes_on, not goes_on)
    assert all(part in preview("nightly", commit) for part in ("route source", "at::native::limit"))
    if not goes_on:
        again = answering("n", commit, until="Compiling torch at")
        assert ("[y/N]" in again, "Compiling torch at" in again) == (False, True)


def test_what_fails_unchanged_is_not_promised_for_the_next_edit_and_qnnpacks_header_is_found(aten, tmp_path):
    plain = (aten.path / NATIVE / "Plain.cpp").read_text()
    aten.nightly(DATE, more=(library := miniature_aten.library(aten, tmp_path / "objects")))
    header = {f"{NATIVE}quantized/cpu/qnnpack/include/pytorch_qnnpack.h": "constexpr int qnnpack = 77;\n"}
    aten.commit({**header, f"{NATIVE}Plain.cpp": f"#include <pytorch_qnnpack.h>\n{plain}"})
    aten.commit(edited(aten, "Hidden.cpp", "namespace", "#include <elsewhere.h>\nnamespace"))
    aten.nightly("2026-12-02", more=library)
    commit = branch(aten, edited(aten, "Plain.cpp", "return 4", "return qnnpack + 0 * 4"))
    assert run_in(commit, "import torch; print(torch._C.answer('plain'))") == ["77"]
    sides = "--base=nightly", "--head", branch(aten, edited(aten, "Hidden.cpp", "20", "21")), "--stmt=1"
    pins = write(tmp_path / "pins.json", runner_here("pin", *sides).out)
    assert "needs the header elsewhere.h" in runner_here("ab", "--pins", pins, "--stmt=1", code=3).err
    told = preview("nightly", branch(aten, edited(aten, "Hidden.cpp", "20", "22")))
    assert all(part in told for part in ("route source", "elsewhere.h"))
