"""Against the real one-node Slurm that `make test-slurm` starts."""

import os
import signal
import subprocess

import pytest

from support import needs
from support.command import finish, report_of, runner, start, visits_in, wait_for, write
from support.faults import SAME_WITHIN

pytestmark = pytest.mark.slurm
AB = (
    "ab",
    "--base=2.2.2",
    "--head=2.2.2",
    "--matrix=interp",
    "--only=size=64",
    "--only=antialias=false",
    SAME_WITHIN,
)


def queue():
    return subprocess.check_output(["squeue", "--noheader", "--array", "--format=%i %T %C"], text=True).splitlines()


@pytest.fixture(autouse=True)
def _on_loopback(tmp_path, monkeypatch):
    if "torch-ab-slurm" not in os.environ.get("SLURM_CONF", ""):
        needs.unavailable("these tests cancel jobs, so they need the Slurm of `make test-slurm`")
    monkeypatch.chdir(tmp_path)


def test_shards_are_submitted_resumed_after_preemption_and_merged(tmp_path):
    process = start(*AB, "--slurm=2", "--out=run")
    shard = wait_for(
        lambda: next((path for path in tmp_path.glob("run/shards/*") if visits_in(path)), None), seconds=600
    )
    job, _, cpus = next(line for line in queue() if "RUNNING" in line).split()
    assert cpus == "2"
    subprocess.run(["scancel", job], check=True)
    kept = visits_in(shard)
    assert "1 shard stopped early and will be resumed" in finish(process).err
    assert visits_in(shard)[: len(kept)] == kept
    report = report_of("run")
    assert [row["verdict"] for row in report["rows"]] == ["same"] * 4
    assert (report["partial"], report["builds"][0]["backend"]) == (False, "local")


def test_ctrl_c_cancels_the_jobs(tmp_path):
    process = start(*AB, "--slurm=4", "--out=run")
    wait_for(lambda: any("RUNNING" in line for line in queue()), seconds=600)
    process.send_signal(signal.SIGINT)
    assert "is cancelled" in finish(process, 130).err
    wait_for(lambda: not queue(), seconds=15)
    assert not any('"type":"end"' in path.read_text() for path in tmp_path.glob("run/shards/*/samples.jsonl"))


def test_a_refused_submission_says_why():
    assert "invalid partition" in runner(*AB, "--slurm=1", "--slurm-option=partition=none", code=3).err.lower()


def test_a_scripts_rows_are_dealt_out_and_merged(tmp_path):
    code = "import timeit, torch\nfor n in (1, 2, 3):\n    x = torch.rand(n)\n    timeit.timeit(lambda: x + 1)"
    runner(*AB[:3], "--script", write(tmp_path / "bench.py", code), SAME_WITHIN, "--slurm=2", "--out=run")
    rows = report_of("run")["rows"]
    assert [(row["case"]["n"], row["outputs"], row["verdict"]) for row in rows] == [
        (n, "match", "same") for n in (1, 2, 3)
    ]
