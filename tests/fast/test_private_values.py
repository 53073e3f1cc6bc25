"""Nothing private reaches a comment, a report or the action's upload, from a new run or from an old one."""

import gzip
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from runner import load_run
from runner.report.formats import RENDERERS
from runner.workflows.public.view import PublicView
from support import private
from support.command import DATA, ROOT, report_of, runner_for_one_round, runner_here, write
from support.github import FakeGitHub
from support.private import contents_of, leaks
from support.simulation import experiment_of

SPEC = f"python:{sys.executable}"
UPLOADED = {"run.json", "samples.jsonl", "speedup.md", "report.json", "report.html", "base.pkl", "head.pkl"}


@pytest.fixture(scope="module")
def action(tmp_path_factory, miniature):
    """One run of the action's script, which also posts its comment."""
    folder = tmp_path_factory.mktemp("action")
    private.write_project(folder / "project")
    options, arguments = private.options()
    options += [f"--env=PYTHONPATH={miniature['PYTHONPATH']}", "--budget=30", "--threads=1", "--comment=7"]
    with FakeGitHub() as github:
        variables = {
            "RUNNER_TEMP": folder,
            "GITHUB_OUTPUT": folder / "output",
            "GITHUB_STEP_SUMMARY": folder / "summary",
            "GITHUB_API_URL": github.url,
            "GITHUB_TOKEN": github.token,
            "TORCH_AB_CACHE_DIR": folder / "cache",
            "INPUT_BASE": SPEC,
            "INPUT_HEAD": SPEC,
            "INPUT_OPTIONS": shlex.join([*options, "--", *arguments]),
        }
        command, env = [sys.executable, ROOT / "scripts/action.py"], {**os.environ, **variables, **private.INHERITED}
        result = subprocess.run(command, env=env, cwd=folder / "project", capture_output=True, text=True, check=False)
    assert result.returncode == 4, result.stderr
    outputs = dict(line.split("=", 1) for line in (folder / "output").read_text().splitlines())
    (comment,) = github.comments
    texts = {"comment": comment["body"], "summary": (folder / "summary").read_text()}
    texts["job's log"] = result.stdout + result.stderr
    return SimpleNamespace(run=Path(outputs["folder"]), upload=Path(outputs["public-folder"]), texts=texts)


def published(run):
    """All that the commands make of a run for others to read."""
    texts = {name: runner_here("report", run, f"--format={name}").out for name in RENDERERS}
    texts["comment"] = runner_here("comment", run, "--pr=7", "--dry-run").out
    texts["python"] = repr(load_run(run).rows)
    runner_here("export", run, "--out=exported")
    texts |= contents_of("exported")
    shutil.rmtree("exported")
    return texts


def test_the_action_uploads_its_public_folder_and_nothing_else():
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    paths = [step["with"]["path"] for step in steps if "upload-artifact" in step.get("uses", "")]
    assert paths == ["${{ steps.measure.outputs.public-folder }}"]


def test_no_planted_value_leaves_the_machine(action):
    assert len(set(private.EVERYTHING) - set(private.PARTS)) >= 30
    assert set(contents_of(action.upload)) == UPLOADED
    reports = {name: content for name, content in contents_of(action.run).items() if name in UPLOADED}
    del reports["run.json"], reports["samples.jsonl"]
    for contents in (action.texts, contents_of(action.upload), reports, published(action.run)):
        assert leaks(contents, private.EVERYTHING) == set()


def test_the_runs_own_folder_has_the_data_but_no_given_value(action):
    contents = contents_of(action.run)
    assert {"logs/head-worker.log", "script/head/settings-used.json"} < set(contents)
    assert any(name.startswith("repro/") for name in contents)
    assert leaks(contents, [*private.GIVEN, "nutmeg99", "Zm9vYmFyYmF6cXV4", "coriander"]) == set()
    kept = [*private.DATA, *private.IN_SOURCES.values()]
    assert {value for value, _ in leaks(contents, kept)} == set(kept)
    assert b"cannot parse Wilhelmina Okafor" in contents["logs/head-worker.log"]


def test_the_reports_still_say_what_was_timed_and_what_went_wrong(action):
    report = report_of(action.upload)
    assert report == report_of(action.run)
    rows = report["rows"]
    assert len({row["label"] for row in rows}) == len({row["case_id"] for row in rows}) == len(rows) == 12
    assert [row["case"]["mode"] for row in rows if row["case"].get("mode")] == ["plain_mode", "***"]
    assert [row["case"]["salary"] for row in rows if row["case"].get("salary")] == ["***", 4096]
    errors = [row["error"] for row in rows if row["error"]]
    assert len(errors) == 4 and all("bench.py:" in text and "ValueError: cannot parse" in text for text in errors)
    assert rows[-1]["outputs_note"] == "output['***']: '***' against '***'"
    assert shlex.split(report["command"])[-9:] == shlex.split("--user *** --pin *** --bucket=*** *** *** --size 512")
    assert "customers.csv" in action.texts["comment"] and "scans/" in action.texts["comment"]


def test_the_upload_gives_the_same_comment_and_cannot_be_resumed(action, github):
    runner_here("comment", action.upload, "--pr=7")
    assert github.comments[0]["body"] == action.texts["comment"]
    assert "is the public view of a run" in runner_here("resume", action.upload, "--budget=5", "--trust", code=2).err
    assert "lacks files or values" in runner_here("repro", action.upload, "--only=salary=4096", code=2).err
    assert "is not empty" in runner_here("export", action.run, "--out", action.upload, code=2).err


def test_an_old_folder_is_published_by_the_same_rules_and_is_not_changed(tmp_path):
    run = shutil.copytree(DATA / "format-4/private", tmp_path / "run")
    before = contents_of(run)
    assert {value for value, _ in leaks(before, private.EVERYTHING)} == set(private.EVERYTHING)
    assert leaks(published(run), private.EVERYTHING) == set()
    assert contents_of(run) == before


def test_published_sources_bring_no_data_file_and_no_variable(tmp_path):
    run = shutil.copytree(DATA / "format-4/private", tmp_path / "run")
    stored = json.loads((run / "run.json").read_text())
    stored["options"]["publish_sources"] = True
    write(run / "run.json", json.dumps(stored))
    found = {value for value, _ in leaks(published(run), private.EVERYTHING)}
    assert found == set(private.IN_SOURCES.values()) - {private.IN_SOURCES["early variable"]}


FROM_ELSEWHERE = """
import gzip, os, sys, timeit, torch
import config
KERNELS = {"tiled_kernel": torch.work}
rows = gzip.open("pay.gz", "rt").read().split(",")
for value in [float(rows[0]), int(rows[1]), rows[2], *config.USERS, config.PIN, *os.listdir("scans")]:
    timeit.timeit(torch.work, number=3)
for n in (3**15, 3**16):
    timeit.timeit("len(data)", setup="data = bytes(1000)", number=3)
for model in sys.argv[2].split(","):
    timeit.timeit(KERNELS["tiled_kernel"], number=3)
for job in ({"kind": "zigzag", "user": "wokafor", "password": "window"}, dict(kind="spiral", user="")):
    timeit.timeit(lambda: torch.work() or 0, number=3)
for kernel in (sys.argv[4], "relu"):
    timeit.timeit(lambda: int(rows[1] + "?" * ("HEAD" in os.environ)), number=3)
"""


def test_labels_keep_the_fields_words_and_lose_what_comes_from_packed_data_or_a_configuration(tmp_path, miniature):
    (tmp_path / "pay.gz").write_bytes(gzip.compress(b"64321.77,7731942,window" + b"," * 99))
    write(tmp_path / "config.py", 'USERS = ["Wilhelmina Okafor"]\nPIN = 90417\n')
    write(tmp_path / "scans/patient_4481723.txt", "")
    sides = "--base", SPEC, "--head", SPEC, f"--env=PYTHONPATH={miniature['PYTHONPATH']}", "--head-env=HEAD=1"
    arguments = "--", "--models", "resnet50,vgg16", "--kernel", "tiled_kernel"
    script = write(tmp_path / "bench.py", FROM_ELSEWHERE)
    runner_for_one_round("ab", *sides, "--script", script, "--out=run", *arguments, code=5)
    texts = published("run")
    assert leaks(texts, ["64321.77", "7731942", "=window", "wokafor", "Okafor", "90417", "4481723"]) == set()
    cases = [row["case"] for row in report_of("run")["rows"]]
    assert sum(case.get("value") is not None for case in cases) == 6
    shown = [case[name] for case in cases for name in ("n", "model", "kernel") if case.get(name)]
    assert shown[:5] == [3**15, 3**16, "resnet50", "vgg16", "tiled_kernel"]
    assert all(part in texts["comment"] for part in ("data = bytes(1000)", "\ntorch.work() or 0\n", "zigzag"))


def test_torchs_errors_stay_readable_and_a_check_stays_with_the_matrix():
    view = PublicView(experiment_of("stmt: f()\ncheck: assert output != 'canary'"))
    for error in (
        "_LinAlgError: the input is not positive-definite (the leading minor of order 3 is not positive-definite).",
        "crashed with SIGSEGV (Segmentation fault)",
        "Got 4D input, but trilinear mode needs 5D input",
        "Tensor-likes are not close! Mismatched elements: 1237 / 4099, key.dtype: c10::Half",
    ):
        assert view.message(error) == error
    assert "canary" not in view.experiment.model_dump_json()
