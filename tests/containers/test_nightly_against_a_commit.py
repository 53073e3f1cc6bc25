import json

import docker
import pytest

from benchmarks import edits
from runner.environments.backends import Backends
from runner.environments.base import Environment
from runner.environments.log import build_log
from support.command import report_of, runner, runner_here, write

CUDA_FILE, PYTHON_FILE = f"{edits.NATIVE}cuda/UpSampleBilinear2d.cu", "torch/nn/functional.py"
MATRIX = """
axes:
  function: [interpolate, relu, avg_pool2d]
  size: [32, 64]
setup: |
  x = torch.ones(1, 3, size, size)
  call, argument = getattr(torch.nn.functional, function), False if function == "relu" else 16
stmt: call(x, argument)
"""
SLOWED = """

_plain_interpolate = interpolate


def interpolate(*arguments):
    return [_plain_interpolate(*arguments) for _ in range(3)][0]
"""


def test_exactly_the_slowed_rows_are_slower_and_a_second_run_builds_nothing(real_nightly, tmp_path):
    repo = real_nightly.repo
    slowed = {"torch/nn/functional.py": (repo.path / "torch/nn/functional.py").read_text() + SLOWED}
    commit = repo.commit_aside("refs/heads/slower", "nightly", slowed)
    words = ("--base=nightly", "--head", commit[:10], "--matrix", write(tmp_path / "m.yaml", MATRIX))
    runner("ab", *words, "--backend=auto", "--fail-on=regression", "--out=run", env=real_nightly.settings, code=1)
    report = report_of("run")
    changed = [
        (row["case"]["function"], row["verdict"]) for row in report["rows"] if row["verdict"] in ("faster", "slower")
    ]
    assert changed == [("interpolate", "slower")] * 2
    assert [(build["backend"], build["route"]) for build in report["builds"]] == [
        ("docker", "nightly"),
        ("docker", "overlay"),
    ]
    assert report["builds"][1]["commit"] == commit
    assert "with 1 Python file laid over it" in (tmp_path / "run/speedup.md").read_text()

    again = runner("profile", *words, "--only=function=interpolate", "--only=size=32", env=real_nightly.settings)
    assert "Installing" not in again.err
    line = next(line for line in again.out.splitlines() if line.startswith("aten::upsample_nearest2d"))
    assert [word for word in line.split() if word in ("1", "3")] == ["1", "3"]
    assert list(tmp_path.glob("results/*profile*/*.trace.json"))


def test_a_real_kernel_change_in_a_contributors_checkout_is_found_on_its_rows_and_posted(
    real_nightly, github, tmp_path
):
    source = real_nightly.repo.path
    committed = {
        **edits.faster_resize(source),
        CUDA_FILE: (source / CUDA_FILE).read_text() + "constexpr int kTile = 16;\n",
    }
    python = (source / PYTHON_FILE).read_text().replace('in ("nearest", "area", ', 'in ("area", "nearest", ')
    mine = real_nightly.project.checkout(tmp_path / "mine", "strict+fork+blobless", committed, {PYTHON_FILE: python})
    # Resizing down, where unpacking the input is most of the work.
    cases = ("--matrix=interp", "--only=sizes=core", "--only=antialias=false", "--only=out=[32, 32]")
    settings = {name: value for name, value in real_nightly.settings.items() if name != "TORCH_AB_TORCH_REPO"}
    result = runner("ab", "--base=nightly", "--head=worktree:mine", *cases, "--comment=7", "--out=run", env=settings)
    assert "Installing" not in result.err
    report = report_of("run")
    assert len(report["rows"]) == 12
    for row in report["rows"]:
        assert row["outputs"] == "match"
        if row["case"]["memory_format"] == "channels_first":
            assert (row["verdict"], row["speedup"] > 1.5) == ("faster", True), row
        else:
            assert row["verdict"] in ("same", "inconclusive"), row
    states = [(file["path"], file["state"]) for file in report["changed_files"]]
    assert states == [(edits.RESIZE_HEADER, "ran"), (PYTHON_FILE, "ran")]
    assert report["builds"][1]["left_out"] == {CUDA_FILE: "code for another device"}
    for build in report["builds"]:
        patch = build["patch"]
        assert (build["backend"], build["route"]) == ("docker", "patch")
        assert patch["recompiled"] == [f"{edits.NATIVE}cpu/UpSampleKernel.cpp"]
        assert patch["compiler"].startswith("GCC 9.")
        assert patch["functions_of_equal_size"] > 0.9 * patch["functions"] > 70  # about 90 for each capability
    (comment,) = (own["body"] for own in github.comments)
    assert "carried onto nightly:2026-12-01" in comment.splitlines()[1]
    assert f"`topic` at the local commit `{mine.git('rev-parse', 'HEAD')[:10]}`, with uncommitted edits" in comment
    assert "SomebodyElses" not in comment


def test_a_commit_without_cases_is_searched_through_the_operator_that_runs_it(real_nightly):
    commit = real_nightly.repo.commit_aside(
        "refs/heads/careless", "nightly", edits.imprecise_near_zero(real_nightly.repo.path)
    )
    words = ("--base=nightly", "--head", commit, "--threads=1", "--threshold=3000", "--budget=5m", "--out=run")
    runner("explore", *words, env=real_nightly.settings, code=4)
    report = report_of("run")
    assert report["choice"] == ["Chosen for the change: softsign, as it runs 1 changed line of torch/nn/functional.py."]
    assert [file["state"] for file in report["changed_files"]] == ["ran"]
    tiny = [own for own in report["search"]["findings"] if "values tiny" in own["label"]]
    assert [own["symptom"] for own in tiny if "of float32" in own["label"]] == ["wrong"]


@pytest.mark.parametrize("engine_loads_layers", [True, False])
def test_a_patched_image_stands_by_itself(real_nightly, api, monkeypatch, engine_loads_layers):
    for name, value in real_nightly.settings.items():
        monkeypatch.setenv(name, str(value))
    if not engine_loads_layers:
        monkeypatch.setattr("runner.environments.docker.layers._load_with_layer", lambda *arguments: False)
    files = {"torch/new/module.py": f"VALUE = {engine_loads_layers}\n", "torch/utils/bottleneck/__main__.py": None}
    commit = real_nightly.repo.commit_aside("refs/heads/files", "nightly", files)
    image = json.loads(runner_here("build", commit, "--json").out)["environment"]
    code = (
        "import importlib.util, torch.new.module as new; "
        "print(new.VALUE, importlib.util.find_spec('torch.utils.bottleneck.__main__'))"
    )
    printed = docker.from_env().containers.run(image, ["python", "-c", code], remove=True)
    assert printed.split() == [str(engine_loads_layers).encode(), b"None"]


def test_a_patch_is_compiled_without_a_network_or_root(real_nightly, tmp_path, empty_cache):
    probe = "import os; open('output/seen', 'w').write(f'{os.getuid()} {sorted(os.listdir(\"/sys/class/net\"))}')"
    write(tmp_path / "job/job.py", probe)
    (tmp_path / "job/output").mkdir()
    with build_log(tmp_path / "log", "Looking around", "link", "docker") as log:
        assert Backends()["docker"].builder.run_job(Environment(real_nightly.image), tmp_path / "job", None, log) == 0
    user, interfaces = (tmp_path / "job/output/seen").read_text().split(" ", 1)
    assert (user, "eth" in interfaces, "lo" in interfaces) == ("65534", False, True)
