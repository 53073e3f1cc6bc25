"""Two releases on either side of a known kernel change, and what the run leaves."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from runner.environments.host import this_machine
from support import needs
from support.command import DATA, ROOT, Result, report_of, runner, runner_here, visits_in

CASES = ("--matrix=interp", "--only=size=520", "--only=out=32", "--only=antialias=true")
PRINT_PICKLES = """
import pickle, sys
import torch.utils.benchmark as benchmark
files = [pickle.load(open(path, "rb")) for path in sys.argv[1:]]
assert all(isinstance(m, benchmark.Measurement) for file in files for m in file["test_results"])
assert files[0]["torch_version"] < (2, 1) <= files[1]["torch_version"]
benchmark.Compare([m for file in files for m in file["test_results"]]).print()
"""
WRITE_PICKLE = """
import pickle, torch, torch.utils.benchmark as benchmark
row = "3 torch.uint8 channels_last bilinear (520, 520) -> (32, 32) aa=True"
timer = benchmark.Timer("1", label="Resize", sub_label=row, description="new", num_threads=1)
results = [benchmark.Measurement(10, [1.0, 2.0, 6.0], timer._task_spec)]
results[0].median
content = {"torch_version": torch.__version__, "torch_config": "", "num_threads": 1, "test_results": results}
pickle.dump(content, open("new.pkl", "wb"))
"""


UV = (sys.executable, "-m", "uv", "--quiet")


def install(package, venv):
    subprocess.run([*UV, "venv", "--python", sys.executable, venv], check=True)
    subprocess.run([*UV, "pip", "install", "--python", venv, package], check=True)
    return venv


def compare_releases(venv, folder, *options, code=0):
    words = "ab", "--base=2.0.1", "--head=2.1.0", *CASES, *options, "--backend=local", "--out", folder
    done = subprocess.run([venv / "bin/runner", *words], cwd=venv, capture_output=True, text=True, check=False)
    Result(done.returncode, done.stdout, done.stderr).expect(code)
    return folder


@pytest.fixture(scope="module")
def from_a_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*UV, "build", "--wheel", "--out-dir", folder, ROOT], check=True)
    return install(*folder.glob("*.whl"), folder / "venv")


@pytest.fixture(scope="module")
def run(from_a_wheel, tmp_path_factory):
    """Outside the checkout, as a user who has installed the runner."""
    return compare_releases(from_a_wheel, tmp_path_factory.mktemp("releases"), "--threshold=20")


def test_the_run_folder_is_complete_and_the_outputs_match(run):
    names = {"run.json", "samples.jsonl", "base.pkl", "head.pkl", "speedup.md", "report.json", "report.html", "logs"}
    assert names <= {path.name for path in run.iterdir()}
    report = report_of(run)
    assert [build["torch_version"].partition("+")[0] for build in report["builds"]] == ["2.0.1", "2.1.0"]
    assert report["builds"][0]["packages"]["numpy"] == report["builds"][1]["packages"]["numpy"]
    assert [row["outputs"] for row in report["rows"]] == ["match"] * 6
    assert all(row["head_peak_bytes"] >= 32 * 32 * 3 for row in report["rows"] if row["variant"] == "torch")


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="the change is in an AVX2 kernel")
def test_the_known_gain_and_the_known_loss_are_found(run):
    rows = [row for row in report_of(run)["rows"] if row["variant"] == "torch"]
    verdicts = {(row["case"]["memory_format"], row["case"]["channels"]): row["verdict"] for row in rows}
    assert (verdicts["channels_last", 3], verdicts["channels_first", 4]) == ("faster", "slower")


@pytest.mark.parametrize("version", ["2.0.1", "stable"])
def test_pickles_go_to_stock_torch_and_come_from_it(run, version):
    python = needs.real_torch(version)
    table = subprocess.check_output([python, "-c", PRINT_PICKLES, run / "base.pkl", run / "head.pkl"], text=True)
    assert "3 torch.uint8 channels_last bilinear (520, 520) -> (32, 32) aa=True" in table
    assert "Pillow (" in table
    subprocess.run([python, "-c", WRITE_PICKLE], check=True)
    columns = ("--col1=new", "--col2", f"torch ({report_of(run)['builds'][0]['torch_version']}) 2.0.1")
    rows = json.loads(runner_here("report", "new.pkl", run / "base.pkl", *columns, "--format=json").out)["rows"]
    assert [row["head_seconds"] for row in rows if row["speedup"]] == [pytest.approx(0.2)]


def test_a_repro_script_runs_in_the_build_by_itself(run):
    runner_here("repro", run, "--only=channels=3", "--only=memory_format=channels_last", "--output=repro.py")
    lines = subprocess.check_output([needs.real_torch("2.1.0"), "-I", "repro.py"], text=True).splitlines()
    assert lines[0].startswith("torch 2.1.0")
    assert lines[1].startswith("output torch.uint8 (1, 3, 32, 32)")
    assert float(lines[2].removesuffix(" us per call")) > 0


def test_an_install_from_git_has_what_the_wheel_has_and_runs(from_a_wheel, tmp_path):
    from_git = install(f"git+file://{ROOT}", tmp_path / "venv")
    for venv in (from_a_wheel, from_git):
        assert list(venv.glob("lib/*/site-packages/runner/_assets/docker/Dockerfile"))
        assert not list(venv.glob("lib/*/site-packages/docker/Dockerfile"))
        assert list(venv.glob("lib/*/site-packages/runner/py.typed"))
    run = compare_releases(from_git, tmp_path / "run", "--threshold=3000")
    assert [row["outputs"] for row in report_of(run)["rows"]] == ["match"] * 6


def test_a_run_that_format_1_left_interrupted_is_finished_on_its_pinned_builds(tmp_path):
    folder = shutil.copytree(DATA / "format-1/interrupted-shard", tmp_path / "run")
    stored, kept = json.loads((folder / "run.json").read_text()), visits_in(folder)
    stored["machine"]["id"], stored["options"]["threshold_percent"] = this_machine().id, 500  # which settles soon
    (folder / "run.json").write_text(json.dumps(stored))
    runner("resume", folder)
    assert visits_in(folder)[: len(kept)] == kept
    for old, new in zip(report_of(DATA / "format-1/interrupted-shard")["rows"], report_of(folder)["rows"], strict=True):
        assert (new["label"], new["outputs"]) == (old["label"], "match")
        assert len(new["samples"]) > len(old["samples"])
