"""What counts as the user's change in each kind of checkout, and what is fetched for it. Nothing is compiled."""

import base64
import json
import re

import pytest

from support.checkouts import Project
from support.command import runner_here, write
from support.miniature import costing
from support.miniature_aten import NATIVE, add_aten, edited

PLAIN = f"{NATIVE}Plain.cpp"


@pytest.fixture
def project(upstream, github, tmp_path, monkeypatch):
    add_aten(upstream)
    monkeypatch.delenv("TORCH_AB_TORCH_REPO")
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    return Project(upstream, tmp_path, lambda: upstream.nightly("2026-12-01"))


def faster(repo):
    return edited(repo, "Plain.cpp", "return 4", "return 5")


def pin(base="nightly", head="worktree:mine", code=0):
    return runner_here("pin", "--base", base, "--head", head, "--stmt=1", code=code)


def head_of(result):
    return json.loads(result.out)["builds"][1]


def files_of(build):
    diff = base64.b64decode(build["change"]["diff_base64"]).decode()
    return re.findall(r"(?m)^diff --git a/(\S+)", diff)


def test_the_checkout_is_described_as_a_reader_can_look_it_up(project, tmp_path):
    mine = project.checkout(tmp_path / "mine", "strict+fork", faster(project.upstream))
    commit = mine.git("rev-parse", "HEAD")
    assert head_of(pin())["checkout"] == {"branch": "topic", "commit": commit, "is_edited": False, "github": None}
    mine.git("push", "origin", "topic")
    mine.git("checkout", "--detach")
    write(mine.path / "torch/cost.py", costing(7)["torch/cost.py"])
    described = {"branch": "", "commit": commit, "is_edited": True, "github": "contributor/pytorch"}
    assert head_of(pin())["checkout"] == described


def test_scripts_and_results_are_no_edits(project, tmp_path):
    mine = project.checkout(tmp_path / "mine", "strict", {**faster(project.upstream), "benchmarks/old.py": ""})
    run_folders = [f"{folder}/{name}" for folder in ("results/a", "torch/results/a") for name in ("run.json", "a.py")]
    for name in ("bench.py", "staged.py", "tools/bench.py", f"{NATIVE}bench.py", "benchmarks/old.py", *run_folders):
        write(mine.path / name, "private = 1\n")
    mine.git("add", "staged.py")
    head = head_of(pin())
    assert head["checkout"]["is_edited"] is False
    assert set(files_of(head)) <= {PLAIN, "benchmarks/old.py", "c10/core/SomebodyElses.cpp"}
