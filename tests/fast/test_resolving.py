"""From a spec to its pins, against real git repositories and an index on loopback."""

import itertools
import json
import zipfile

import pytest

from support.command import runner_here, write
from support.git import Repo
from support.index import make_wheel
from support.miniature import costing, kernel, nightly_version


def pins(spec, *words):
    return json.loads(runner_here("build", spec, *words, "--dry-run", "--json").out)


def refusal(spec, *words, code=2):
    return runner_here("build", spec, *words, "--dry-run", code=code).err


def pinned_pair(base, head, *words):
    return json.loads(runner_here("pin", "--base", base, "--head", head, "--stmt=1", *words).out)["builds"]


def test_a_release_gets_the_torchvision_that_asks_for_it_and_what_an_old_torch_needs(upstream):
    for version in ("2.0.0", "2.0.1", "2.14.0", "2.15.0", "2.16.0rc1"):
        upstream.release(version)
    for version, torch in (("0.15.1", "==2.0.0"), ("0.15.2", "==2.0.1"), ("0.29.1", ">=2.14.0")):
        upstream.vision("cpu", f"{version}+cpu", torch)
    old, newest = pins("2.0.1"), pins("stable")
    assert (old["torch"], old["torchvision"]) == ("2.0.1+cpu", "0.15.2+cpu")
    assert {"numpy==1.26.4", "setuptools<70"} <= set(old["packages"])
    assert (newest["torch"], newest["torchvision"]) == ("2.15.0+cpu", "0.29.1+cpu")
    assert "numpy==2.2.0" in newest["packages"]
    assert "Releases that exist: 2.0.1, 2.0.0" in refusal("2.0.9")
    assert "needs torch==2.0.0" in refusal("2.0.1", "--with", "torchvision==0.15.1")


def test_both_sides_get_one_python_and_one_numpy_and_no_needless_torchvision(upstream):
    upstream.release("2.0.1", tag="cp310.cp311-none-any")
    upstream.release("2.15.0", tag="cp310.cp312-none-any")
    upstream.vision("cpu", "0.15.2", "==2.0.1")
    recipes = [build["recipe"] for build in pinned_pair("2.0.1", "2.15.0")]
    assert [(r["python"], r["packages"][0], r["torchvision"]) for r in recipes] == [("3.10", "numpy==1.26.4", None)] * 2


def test_releases_come_from_the_default_index_where_pytorchs_cannot_be_reached(upstream, monkeypatch):
    monkeypatch.delenv("TORCH_AB_RELEASE_INDEX")
    monkeypatch.setattr("runner.builds.catalog.PYTORCH_INDEX", "file:///no-index")
    make_wheel(upstream.index.root / "default", "torch", "2.1.0")
    result = runner_here("build", "2.1.0", "--dry-run", "--json")
    assert json.loads(result.out)["torch"] == "2.1.0"
    assert "default package index" in result.err


def test_a_nightly_is_pinned_with_its_main_commit_and_the_torchvision_that_pins_it(upstream):
    synthetic = upstream.nightly("2026-12-01")
    upstream.commit()
    upstream.nightly("2026-12-02")
    for date, torch_of in (("2026-12-01", "20261130"), ("2026-12-02", "20261201")):
        upstream.vision("nightly/cpu", nightly_version(date, "0.24.0"), f"==2.9.0.dev{torch_of}")
    found = pins("nightly:2026-12-01")
    assert (found["commit"], found["git_version"]) == (upstream.first, synthetic)
    assert found["torchvision"] == "0.24.0.dev20261202+cpu"
    assert pins("nightly")["pinned_spec"] == "nightly:2026-12-02"
    result = runner_here("build", "nightly", "--matrix=models", "--dry-run", "--json")
    assert json.loads(result.out)["pinned_spec"] == "nightly:2026-12-01"
    assert "2026-12-02 has no torchvision yet" in result.err


def test_a_nightly_that_is_gone_gets_the_nearest(upstream):
    for day in ("01", "02", "08", "09"):
        upstream.nightly(f"2026-12-{day}")
    assert "The nearest: nightly:2026-12-02, nightly:2026-12-08." in refusal("nightly:2026-12-05")


@pytest.mark.parametrize(
    ("files", "route"),
    [
        (costing(200), "overlay"),
        ({**costing(200), "test/test_a.py": "", "docs/a.rst": ""}, "overlay"),
        ({**costing(200), **kernel("0")}, "source"),
        ({"torch/csrc/generate.py": ""}, "source"),
        ({"tools/autograd/derivatives.py": ""}, "source"),
        ({"torch/cost.py": None}, "patch"),
    ],
)
def test_a_commit_is_laid_over_a_wheel_only_if_that_is_faithful(upstream, files, route):
    upstream.commit(dict.fromkeys(["torch/csrc/generate.py", "tools/autograd/derivatives.py"], "old = 1\n"))
    upstream.nightly("2026-12-01")
    commit = upstream.commit(files)
    found = pins(commit[:9])
    assert (found["route"], found["commit"]) == (route, commit)
    assert found["overlay"] == (["torch/cost.py"] if route == "overlay" else [])


def test_the_whole_difference_from_the_wheel_counts_and_not_just_the_last_commit(upstream):
    upstream.nightly("2026-12-01")
    upstream.commit(kernel("0"))
    commit = upstream.commit(costing(200))
    assert pins(commit)["route"] == "source"
    upstream.release("2.8.0")
    assert (pins(upstream.commit(costing(300)))["torch"], pins(commit, "--from-source")["route"]) == (
        "2.8.0+cpu",
        "source",
    )


def test_a_head_is_laid_over_the_very_nightly_that_it_is_compared_with(upstream):
    upstream.nightly("2026-12-01")
    commit = upstream.commit(costing(200))
    upstream.nightly("2026-12-02")
    base, head = pinned_pair("nightly:2026-12-01", commit)
    assert base["recipe"]["torch"] == head["recipe"]["torch"]


def test_every_way_to_name_a_commit(upstream):
    pull = upstream.commit_aside("refs/pull/7/head", upstream.first, kernel("7"))
    branch = upstream.commit_aside("refs/heads/topic", upstream.first, kernel("8"))
    specs = ("pr:7", "https://github.com/pytorch/pytorch/pull/7", pull, pull[:8], "git:topic", "git:topic~1")
    assert [pins(spec)["commit"] for spec in specs] == [pull] * 4 + [branch, upstream.first]
    moved = upstream.commit_aside("refs/pull/7/head", upstream.first, kernel("9"))
    assert pins("pr:7")["commit"] == moved
    for spec, words in (("pr:8", "has no PR 8"), ("git:gone", "does not exist"), ("f" * 40, "does not exist")):
        assert words in refusal(spec)


def test_an_ambiguous_short_sha_is_refused(upstream):
    stream = "".join(f"commit refs/heads/many\ncommitter a <a@b.invalid> {n} +0000\ndata 0\n\n" for n in range(40_000))
    upstream.git("fast-import", "--quiet", stdin=stream)
    prefixes = sorted(commit[:7] for commit in upstream.git("rev-list", "many").split())
    shared = next(one for one, other in itertools.pairwise(prefixes) if one == other)
    assert "fits several commits" in refusal(shared)


def test_merge_base_is_built_the_same_way_as_the_head(upstream):
    upstream.nightly("2026-12-01")
    upstream.commit_aside("refs/pull/7/head", upstream.first, kernel("7"))
    upstream.commit_aside("refs/pull/8/head", upstream.first, costing(200))
    upstream.commit(kernel("0"))
    for spec, route in (("pr:7", "source"), ("pr:8", "overlay")):
        base, head = pinned_pair("merge-base", spec)
        assert (base["commit"], base["route"], head["route"]) == (upstream.first, route, route)


@pytest.mark.parametrize("asks_github", [True, False])
def test_merge_base_of_a_ghstack_pr_leaves_out_the_prs_below(upstream, github, monkeypatch, asks_github):
    below = upstream.commit_aside("refs/heads/gh/me/2/base", upstream.first, kernel("1"))
    head = upstream.commit_aside("refs/pull/7/head", below, kernel("2"))
    github.base_refs[7] = "gh/me/2/base"
    if not asks_github:
        upstream.git("update-ref", "refs/heads/gh/me/2/head", head)
        monkeypatch.delenv("GITHUB_API_URL")
    assert pinned_pair("merge-base", "pr:7")[0]["commit"] == below


def test_merge_base_of_a_ghstack_pr_whose_branches_are_gone(upstream, github):
    below = upstream.commit_aside("refs/pull/6/head", upstream.first, costing(200))
    upstream.commit_aside("refs/pull/7/head", below, costing(300))
    github.base_refs[7], github.base_commits[7] = "gh/me/2/base", below
    pins = runner_here("pin", "--base=merge-base", "--head=pr:7", "--stmt=1").out
    assert json.loads(pins)["builds"][0]["commit"] == below


@pytest.fixture
def topic(upstream):
    """A branch of three commits, which is also PR 7."""
    upstream.nightly("2026-12-01")
    upstream.start = tip = upstream.commit(costing(101))
    for cost in (300, 301, 302):
        tip = upstream.commit_aside("refs/heads/topic", tip, costing(cost))
    upstream.git("update-ref", "refs/pull/7/head", tip)
    return tip


@pytest.mark.parametrize("main_moved_on", [True, False])
def test_merge_base_of_a_merged_branch_is_where_it_branched_off(upstream, topic, main_moved_on):
    if main_moved_on:
        upstream.commit({"torch/other.py": ""})
    upstream.git("merge", "--no-ff", "topic")
    upstream.commit_aside("refs/heads/later", "main", {"torch/later.py": ""})
    upstream.git("merge", "--no-ff", "later")
    for head in ("git:topic", "pr:7", topic):
        assert [build["commit"] for build in pinned_pair("merge-base", head)] == [upstream.start, topic]


def test_merge_base_of_a_merged_branch_leaves_out_what_it_took_from_main(upstream, topic):
    taken = upstream.commit({"torch/other.py": ""})
    upstream.git("checkout", "topic")
    upstream.git("merge", "main")
    upstream.commit(costing(303))
    upstream.git("checkout", "main")
    upstream.git("merge", "--no-ff", "topic")
    assert pinned_pair("merge-base", "git:topic")[0]["commit"] == taken


def test_merge_base_of_a_fast_forwarded_branch_is_never_guessed(upstream, topic, github, monkeypatch):
    upstream.git("merge", "--ff-only", "topic")
    upstream.git("tag", "a-tag")
    github.commit_counts[7] = 3
    assert pinned_pair("merge-base", "pr:7")[0]["commit"] == upstream.start
    monkeypatch.delenv("GITHUB_API_URL")
    for head in ("git:topic", "pr:7"):
        refusal = runner_here("pin", "--base=merge-base", "--head", head, "--stmt=1", code=2).err
        assert f"--base git:{topic}~N" in refusal
    assert pinned_pair(f"git:{topic}~3", "git:topic")[0]["commit"] == upstream.start
    for one_commit in (topic, "git:main", "git:a-tag", "git:topic~0"):
        base, _ = pinned_pair("merge-base", one_commit)
        assert base["commit"] == upstream.git("rev-parse", "topic^")
        assert "only that one commit is measured" in base["notes"][0]


def test_a_users_own_checkout_is_read_and_never_changed(upstream, tmp_path, monkeypatch):
    upstream.nightly("2026-12-01")
    pull = upstream.commit_aside("refs/pull/7/head", upstream.first, kernel("7"))
    upstream.git("clone", f"file://{upstream.path}", tmp_path / "mine")
    mine = Repo(tmp_path / "mine")
    unpushed = mine.commit(costing(200))
    write(mine.path / "torch/cost.py", "unsaved")
    monkeypatch.setenv("TORCH_AB_TORCH_REPO", "mine")
    before = {path: path.stat().st_mtime_ns for path in mine.path.rglob("*")}
    result = runner_here("build", "git:HEAD", "--dry-run", "--json")
    assert (json.loads(result.out)["commit"], json.loads(result.out)["route"]) == (unpushed, "overlay")
    assert "uncommitted changes" in result.err
    assert pins("pr:7")["commit"] == pull
    assert pinned_pair("merge-base", unpushed[:8])[0]["commit"] == upstream.first
    assert {path: path.stat().st_mtime_ns for path in mine.path.rglob("*")} == before


def test_a_wheel_can_be_a_file_a_url_or_the_archive_of_ci(upstream, tmp_path):
    wheel = upstream.wheel(upstream.index.root / "ci", "2.9.0a0+git1111111", "1" * 40)
    with zipfile.ZipFile(wheel.with_name("artifacts.zip"), "w") as archive:
        archive.write(wheel, f"dist/{wheel.name}")
        archive.writestr("build/lib/libtorch.so", "")
    url = f"{upstream.index.url}/files/ci"
    for spec in (
        wheel,
        f"wheel:{url}/{wheel.name}",
        f"wheel:{url}/artifacts.zip",
        f"wheel:{wheel.parent}/artifacts.zip",
    ):
        found = pins(spec)
        assert (found["torch"], found["commit"], found["wheel"]) == ("2.9.0a0+git1111111", "1" * 40, wheel.name)


def test_a_wrong_or_broken_wheel_gets_a_message_and_leaves_nothing_half_made(upstream, tmp_path, empty_cache):
    wheel = upstream.wheel(upstream.index.root / "ci", "2.9.0", "1" * 40)
    upstream.index.cuts_downloads = True
    assert "closed before the end" in refusal(f"wheel:{upstream.index.url}/files/ci/{wheel.name}", code=3)
    assert "HTTP 404" in refusal(f"wheel:{upstream.index.url}/files/gone.whl", code=3)
    assert "damaged" in refusal(write(tmp_path / wheel.name, "not a zip"))
    assert not [*empty_cache.glob("wheels/*"), *empty_cache.glob("scratch/*")]
    assert "does not fit" in refusal(upstream.wheel(tmp_path, "2.9.0", "", tag="cp311-cp311-win_amd64"))
    assert "does not fit Python 3.11" in refusal(
        upstream.wheel(tmp_path, "2.9.0", "", tag="cp312-none-any"), "--python=3.11"
    )
    assert "a wheel of numpy" in refusal(make_wheel(tmp_path, "numpy", "1.0"))


def test_pillow_simd_takes_pillows_place_and_torchvision_can_be_a_commit(upstream, tmp_path, monkeypatch):
    upstream.release("2.8.0")
    commit = Repo(tmp_path / "vision").commit()
    monkeypatch.setenv("TORCH_AB_VISION_REPO", "vision")
    base, head = pinned_pair("2.8.0", "2.8.0", "--base-with=pillow-simd", f"--head-with=torchvision@{commit[:8]}")
    assert [name for name in base["recipe"]["packages"] if "pillow" in name] == ["pillow-simd"]
    assert (head["recipe"]["torchvision"]["commit"], head["recipe"]["toolchain"]) == (commit, True)
    assert (base["name"], head["name"]) == ("2.8.0", f"torchvision@{head['torchvision'][:7]}")


def test_cuda_builds_take_the_chosen_versions_index_and_toolkit(upstream, monkeypatch):
    for name in ("TORCH_AB_NIGHTLY_INDEX", "TORCH_AB_RELEASE_INDEX"):
        monkeypatch.delenv(name)
    monkeypatch.setattr("runner.builds.catalog.PYTORCH_INDEX", upstream.index.url)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    upstream.cut_nightly("2026-12-01")
    make_wheel(upstream.index.root / "nightly/cu126", "torch", "2.9.0.dev20261201+cu126")
    base, head = pinned_pair("nightly", upstream.commit(kernel("0")), "--device=cuda", "--cuda=12.6")
    assert base["torch"] == "2.9.0.dev20261201+cu126"
    assert (head["recipe"]["cuda_toolkit"], head["recipe"]["torch"]["flags"]["USE_CUDA"]) == ("12.6", "1")
