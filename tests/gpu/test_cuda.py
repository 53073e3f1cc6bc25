"""Needs a GPU and an interpreter with a CUDA torch, and neither Docker nor a network:

TORCH_AB_TEST_PYTHON=/path/to/python pytest tests/gpu
"""

import json
import os
import sys

import pytest

from runner.errors import EngineError
from runner.services.gpu import require_shareable_gpu
from support import needs
from support.command import report_of, rows_by, runner, write

PYTHON = os.environ.get("TORCH_AB_TEST_PYTHON") or sys.executable
MATRIX = """
axes: {kind: [asynchronous, wrong]}
setup: |
  import os
  head = int(os.environ["HEAD"])
  x = torch.ones(1 << 20, device=device)
stmt: |
  torch.cuda._sleep(2_000_000 * (1 + head))  # returns at once, so only a synchronised clock sees it
  x + head * (kind == "wrong")
"""


@pytest.fixture
def spec(tmp_path, monkeypatch):
    try:
        require_shareable_gpu()
    except EngineError as error:
        pytest.skip(error.cause)
    monkeypatch.chdir(tmp_path)
    has_torch = runner("build", f"python:{PYTHON}", code=None).code == 0
    return f"python:{PYTHON if has_torch else needs.real_torch('stable')}"


@pytest.mark.parametrize("cache", [(), ("--cold-l2",)], ids=["warm", "cold"])
def test_the_gpus_own_time_is_measured_and_its_outputs_are_checked(spec, tmp_path, cache):
    sides = ("--base", spec, "--head", spec, "--base-env=HEAD=0", "--head-env=HEAD=1")
    runner("ab", *sides, "--matrix", write(tmp_path / "m.yaml", MATRIX), "--device=cuda", *cache, "--out=run", code=4)
    rows = rows_by("kind", "run")
    assert (rows["asynchronous"]["verdict"], rows["asynchronous"]["outputs"]) == ("slower", "match")
    assert (rows["wrong"]["outputs"], rows["wrong"]["head_peak_bytes"]) == ("differ", 4 << 20)
    assert all(word in report_of("run")["machines"][0] for word in ("GPU", "driver", "clock"))


def test_only_the_devices_clock_sees_a_small_kernel_behind_its_launch(spec):
    setup = "--setup=import os, time; cycles = 20_000 * (1 + int(os.environ['HEAD']))"
    words = ("ab", "--base", spec, "--head", spec, "--base-env=HEAD=0", "--head-env=HEAD=1", "--device=cuda", setup)
    for clock in ("wall", "device"):
        runner(*words, "--stmt=time.sleep(5e-4); torch.cuda._sleep(cycles)", f"--clock={clock}", f"--out={clock}")
    (wall,), (device,) = (report_of(clock)["rows"] for clock in ("wall", "device"))
    assert (device["verdict"], wall["speedup"] > 0.9, "launch-bound" in json.dumps(wall)) == ("slower", True, True)


def test_a_profile_lists_kernels(spec, tmp_path):
    statement = ("--setup=x = torch.ones(1000, device=device)", "--stmt=x * x")
    runner("profile", "--build", spec, *statement, "--device=cuda", "--out=out")
    entries = json.loads((tmp_path / "out/profile.json").read_text())["profiles"][0]["entries"]
    assert any(entry["name"].startswith("[kernel]") for entry in entries)


TIMERS = """
import os, torch, triton.testing
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.utils import do_bench_using_profiling

cycles = 2000 * (1 + 2 * int(os.environ["HEAD"]))  # shorter than a launch, so the wall clock sees no change

def small():
    torch.cuda._sleep(cycles)

triton.testing.do_bench(small)
triton.testing.do_bench_cudagraph(small)
benchmarker.benchmark_gpu(small)
do_bench_using_profiling(small)
start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
for _ in range(200):
    torch.cuda._sleep(1_000_000)
    start.record()
    small()
    end.record()
    torch.cuda.synchronize()
    print(start.elapsed_time(end))
"""


def test_a_scripts_own_timers_see_a_small_kernel_behind_its_launch(spec, tmp_path):
    sides = ("--base", spec, "--head", spec, "--base-env=HEAD=0", "--head-env=HEAD=1")
    runner("ab", *sides, "--script", write(tmp_path / "bench.py", TIMERS), "--device=cuda", "--threads=1", "--out=run")
    assert [row["verdict"] for row in report_of("run")["rows"]] == ["slower"] * 5
