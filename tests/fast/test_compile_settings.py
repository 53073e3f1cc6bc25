"""What a compile is given, and which CUDA a run takes. Nothing is compiled."""

import datetime
import json

import pytest

from runner.builds.cuda import obstacle
from runner.environments.venv.builder import VenvBuilder
from runner.model.build import Recipe
from runner.services.gpu import Gpu
from support import miniature_aten, nvidia
from support.command import runner, runner_here
from support.index import make_wheel
from support.miniature import kernel

TODAY = datetime.date.today()


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return nvidia.driver_in(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def variants(upstream, monkeypatch):
    """12.6 and 13.2 are current. 13.0 has been dropped, and keeps its listing."""
    for name in ("NIGHTLY", "RELEASE"):
        monkeypatch.delenv(f"TORCH_AB_{name}_INDEX")
    monkeypatch.setenv("TORCH_AB_PYTORCH_INDEX", upstream.index.url)
    for variant, age in (("cu126", 1), ("cu130", 90), ("cu132", 0)):
        version = f"2.9.0.dev{TODAY - datetime.timedelta(age):%Y%m%d}+{variant}"
        upstream.wheel(upstream.index.root / "nightly" / variant, version, upstream.first)
    for version in ("2.7.0+cu126", "2.8.0+cu126", "2.8.0+cu130"):
        upstream.wheel(upstream.index.root / version.partition("+")[2], version, upstream.first)
    return upstream


def recipes(base, head, *words, **options):
    pins = (runner if options else runner_here)("pin", "--base", base, "--head", head, "--stmt=1", *words, **options)
    return [build["recipe"] for build in json.loads(pins.out)["builds"]]


def test_a_compile_has_the_official_compiler_and_mkl_and_the_other_side_its_libraries(upstream):
    upstream.nightly("2026-12-01")
    base, head = recipes("nightly", upstream.commit({**kernel("0"), "cmake/Modules/FindMKL.cmake": "#"}))
    assert (base["gcc"], head["gcc"]) == (13, 13)
    assert {"mkl-static==2024.2.0", "mkl-include==2024.2.0"} <= set(head["torch"]["build_requirements"])


@pytest.mark.parametrize(("code", "is_old"), [("descr->elsize", True), ("PyDataType_ELSIZE descr->elsize", False)])
def test_a_commit_from_before_numpy_2_is_built_and_run_without_it(upstream, code, is_old):
    commit = upstream.commit({"version.txt": "2.3.0a0\n", "torch/csrc/utils/tensor_numpy.cpp": code})
    _, head = recipes(commit, commit)
    assert ("numpy<2" in head["torch"]["build_requirements"], "numpy==1.26.4" in head["packages"]) == (is_old, is_old)
    assert head["gcc"] == 11


def test_a_cuda_compile_takes_its_architecture_from_the_gpu_or_asks_and_gets_its_triton(upstream, driver):
    files = {".ci/docker/triton_version.txt": "3.5.0\n", ".ci/docker/ci_commit_pins/triton.txt": "1234abcd" * 5}
    commit = upstream.commit(files)
    for version in ("3.5.0+git1234abcd", "3.5.0+gitffff0000"):
        make_wheel(upstream.index.root / "nightly/cpu", "triton", version)
    assert "TORCH_CUDA_ARCH_LIST" in runner_here("build", commit, "--device=cuda", "--backend=local", code=2).err
    settings = ({**driver, "CAPABILITY": 86}, {"TORCH_CUDA_ARCH_LIST": "9.0"})
    heads = [recipes(commit, commit, "--device=cuda", env=env)[1] for env in settings]
    assert [head["torch"]["flags"]["TORCH_CUDA_ARCH_LIST"] for head in heads] == ["8.6", "9.0"]
    assert "triton==3.5.0+git1234abcd" in heads[0]["packages"]


@pytest.mark.parametrize(
    ("base", "head", "gpu", "variant"),
    [
        ("nightly", "nightly", {}, "cu132"),
        ("nightly", "nightly", {"DRIVER_CUDA": 12040}, "cu126"),
        ("nightly", "nightly", {"CAPABILITY": 70}, "cu126"),
        ("2.7.0", "stable", {}, "cu126"),
        ("2.8.0", "nightly", {}, "cu126"),
        ("2.8.0", "2.8.0", {}, "cu130"),
    ],
)
def test_all_sides_get_one_cuda_that_the_index_has_and_the_gpu_runs(variants, driver, base, head, gpu, variant):
    found = recipes(base, head, "--device=cuda", env={**driver, **gpu})
    assert [recipe["index"].rpartition("/")[2] for recipe in found] == [variant, variant]


def test_stable_is_the_newest_release_whatever_the_other_side_has(variants):
    for version in ("2.7.0", "2.9.0"):
        variants.wheel(variants.index.root / "default", version, variants.first)
    variants.wheel(variants.index.root / "cu130", "2.9.0+cu130", variants.first)
    assert [recipe["torch"] for recipe in recipes("2.7.0", "stable", "--device=cuda")] == [
        "torch==2.7.0",
        "torch==2.9.0",
    ]
    words = ("ab", "--base=2.7.0", "--head=stable", "--stmt=1", "--device=cuda", "--cuda=12.6", "--dry-run")
    assert "`stable` is 2.8.0, the last release for CUDA 12.6. The newest is 2.9.0." in runner_here(*words).out


def test_a_variant_that_only_the_index_knows_is_taken_if_it_is_the_newest(variants):
    for folder in ("nightly", "nightly/cu136"):
        variants.wheel(variants.index.root / folder, f"2.9.0.dev{TODAY:%Y%m%d}+cu136", variants.first)
    assert recipes("nightly", "nightly", "--device=cuda")[0]["index"].endswith("cu136")


@pytest.mark.parametrize("has_a_nightly", [False, True])
def test_a_pr_that_changes_only_triton_gets_its_own(upstream, monkeypatch, has_a_nightly):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    pin, digits = ".ci/docker/ci_commit_pins/triton.txt", ("1234abcd", "ffff0000")
    base = upstream.commit({pin: digits[0] * 5})
    if has_a_nightly:
        upstream.nightly(str(TODAY))
    upstream.commit_aside("refs/pull/7/head", base, {pin: digits[1] * 5})
    for own in digits:
        make_wheel(upstream.index.root / "nightly/cpu", "triton", f"3.5.0+git{own}")
    for recipe, own in zip(recipes("merge-base", "pr:7", "--device=cuda"), digits, strict=True):
        assert f"triton==3.5.0+git{own}" in recipe["packages"]
    assert recipes("merge-base", "pr:7")[0]["torch"] == recipes("merge-base", "pr:7")[1]["torch"]


@pytest.mark.parametrize("base", ["nightly", "merge-base"])
def test_an_old_nightly_keeps_its_warning_when_a_kernel_is_patched_in(upstream, base):
    miniature_aten.add_aten(upstream)
    upstream.nightly(str(TODAY - datetime.timedelta(90)))
    later = upstream.commit(kernel("5"))
    upstream.commit_aside("refs/pull/7/head", later, miniature_aten.edited(upstream, "Plain.cpp", "4", "5"))
    preview = runner_here("ab", "--base", base, "--head=pr:7", "--stmt=1", "--dry-run").out
    assert (preview.count("route patch"), preview.count("90 days old")) == (2, 1)


@pytest.mark.parametrize(("name", "value"), [("CXX", "sh"), ("CXXFLAGS", "-O0"), ("DEBUG", "1"), ("USE_FBGEMM", "0")])
def test_on_the_host_the_compiler_and_its_variables_are_in_a_compiles_key(monkeypatch, name, value):
    compiled, published = Recipe(python="3.11", toolchain=True), Recipe(python="3.11")
    before = list(map(VenvBuilder().system_of, (compiled, published)))
    monkeypatch.setenv(name, value)
    assert (VenvBuilder().system_of(compiled) != before[0], VenvBuilder().system_of(published)) == (True, before[1])


def test_an_old_nightly_gets_a_warning_and_a_missing_variant_is_not_there(variants):
    words = ("ab", "--base=nightly", "--head=nightly", "--stmt=1", "--device=cuda", "--dry-run")
    assert "90 days old. PyTorch may have dropped it" in runner_here(*words, "--cuda=13.0").out
    assert "days old" not in runner_here(*words, "--cuda=12.6").out
    assert "lists no torch nightly" in runner_here(*words, "--cuda=12.1", code=2).err


@pytest.mark.parametrize(
    ("gpu", "words"),
    [
        ({"DRIVER_CUDA": 12080}, "CUDA 13.2, which needs driver 580 or later"),
        ({"CAPABILITY": 70}, "has dropped GPUs of compute capability 7.0"),
        ({"COMPUTE_MODE": 3}, "compute mode is EXCLUSIVE_PROCESS"),
    ],
)
def test_a_gpu_that_cannot_run_a_build_is_named_before_any_download(variants, driver, gpu, words):
    command = ("run", "--build=nightly", "--stmt=1", "--device=cuda", "--cuda=13.2", "--backend=local")
    assert words in runner(*command, env={**driver, **gpu}, code=3).err
    assert [path for _, path in variants.index.requests if path.endswith(".whl")] == []


@pytest.mark.parametrize(
    ("cuda", "capability", "runs"),
    [("11.7", (8, 9), True), ("11.7", (9, 0), False), ("12.6", (12, 0), False), ("12.8", (12, 0), True)],
)
def test_a_cuda_must_know_the_gpu(cuda, capability, runs):
    assert (obstacle(cuda, Gpu((13, 0), capability, 0)) == "") is runs


def test_the_device_clock_is_for_the_gpu():
    assert "Add --device cuda" in runner_here("run", "--build=2.8.0", "--stmt=1", "--clock=device", code=2).err
