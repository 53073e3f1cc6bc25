import json
import os
import resource
import signal
import subprocess
import sys

import pytest

from support.command import ROOT, finish, report_of, runner_here, start, visits_in, wait_for, write
from support.miniature import costing

AB = ("ab", "--base=nightly", "--head=nightly", "--matrix=work.yaml", "--out=run")


@pytest.fixture(autouse=True)
def _nightly(_on_the_host, upstream):
    upstream.nightly("2026-12-01")


def move_on(upstream):
    upstream.commit(costing(900))
    upstream.nightly("2026-12-02")


def test_resume_keeps_the_samples_the_pins_and_the_matrix_and_refuses_another_machine(upstream, tmp_path):
    process = start(*AB)
    wait_for(lambda: visits_in("run"))
    process.send_signal(signal.SIGSTOP)
    assert "Another runner is measuring" in runner_here("resume", "run", code=2).err
    process.kill()
    finish(process, -signal.SIGKILL)
    kept = visits_in("run")
    with open("run/samples.jsonl", "a") as journal:
        journal.write('{"type":"visit","ca')
    move_on(upstream)
    write(tmp_path / "work.yaml", "stmt: 1 / 0")
    manifest = (tmp_path / "run/run.json").read_text()
    write(tmp_path / "run/run.json", manifest.replace(json.loads(manifest)["machine"]["id"], "another"))
    assert "another machine" in runner_here("resume", "run", code=2).err
    write(tmp_path / "run/run.json", manifest)
    runner_here("resume", "run")
    report = report_of("run")
    assert visits_in("run")[: len(kept)] == kept
    assert {build["torch_version"] for build in report["builds"]} == {"2.9.0.dev20261201+cpu"}
    assert (report["partial"], report["rows"][0]["matrix"], report["rows"][0]["verdict"]) == (False, "Work", "same")


def test_a_full_disk_ends_in_a_message_and_the_run_can_be_resumed(tmp_path):
    write(tmp_path / "work.yaml", "axes: {n: [1, 2, 3, 4, 5, 6, 7, 8]}\nstmt: torch.work()")
    process = start(*AB)
    wait_for(lambda: visits_in("run"))
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (os.path.getsize("run/samples.jsonl") + 1000,) * 2)
    message = finish(process, 3).err
    assert "The disk is full: cannot write run/samples.jsonl" in message
    assert "runner resume run" in message
    runner_here("resume", "run")
    assert all(len(row["samples"]) >= 6 for row in report_of("run")["rows"])


def test_pins_hold_all_shards_to_one_nightly(upstream, tmp_path):
    workload = ("--matrix=work.yaml", "--set=case=1,2")
    write(tmp_path / "pins.json", runner_here("pin", "--base=nightly", "--head=nightly", *workload).out)
    runner_here("ab", "--pins=pins.json", *workload, "--shard=1/3", "--out=s1")
    move_on(upstream)
    for index in (2, 3):  # the third has no case
        runner_here("ab", "--pins=pins.json", *workload, f"--shard={index}/3", f"--out=s{index}")
    runner_here("merge", "s1", "s2", "s3", "--out=all")
    assert [row["case"]["case"] for row in report_of("all")["rows"]] == [1, 2]
    assert {build["torch_version"] for build in report_of("all")["builds"]} == {"2.9.0.dev20261201+cpu"}


def test_the_action_writes_the_summary_and_passes_the_exit_code_on(upstream, tmp_path):
    variables = {
        "RUNNER_TEMP": tmp_path,
        "GITHUB_OUTPUT": tmp_path / "output",
        "GITHUB_STEP_SUMMARY": tmp_path / "summary",
        "INPUT_BASE": "nightly",
        "INPUT_HEAD": upstream.commit(costing(300)),
        "INPUT_MATRIX": "work.yaml\n",
        "INPUT_OPTIONS": "--fail-on regression --head-name '$(my PR)'",
    }
    result = subprocess.run([sys.executable, ROOT / "scripts/action.py"], env={**os.environ, **variables}, check=False)
    outputs = dict(line.split("=", 1) for line in (tmp_path / "output").read_text().splitlines())
    assert (result.returncode, outputs["exit-code"]) == (1, "1")
    assert report_of(outputs["folder"])["rows"][0]["head"] == "$(my PR)"
    assert "0 faster, 1 slower" in (tmp_path / "summary").read_text()
