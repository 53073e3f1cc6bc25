"""Which of CI's wheels a run takes."""

import json
import shutil

import pytest

from runner.builds import ci as wheels_of_ci
from runner.errors import BuildError
from runner.model.build import CiWheel
from support.ci import DECOYS, USUAL
from support.command import runner_here
from support.miniature import costing, kernel


@pytest.fixture
def pr(upstream):
    return upstream.commit_aside("refs/pull/7/head", upstream.first, kernel("0"))


def pinned(*words, base="merge-base"):
    return json.loads(runner_here("pin", "--base", base, "--head=pr:7", "--stmt=1", *words).out)["builds"]


def routes(*words, **sides):
    return [build["route"] for build in pinned(*words, **sides)]


def wheel_of(build):
    return CiWheel(**build["recipe"]["torch"])


def test_both_sides_come_from_one_plain_environment_of_any_of_their_runs(upstream, ci, pr):
    ci.run(upstream.first, [*DECOYS, USUAL, "linux-jammy-py3.11-gcc13"])
    numbers = [ci.run(pr, []), ci.run(pr, [*DECOYS, USUAL]), ci.run(pr, DECOYS), ci.run(pr)]
    ci.expire(numbers[-1])
    base, head = pinned()
    assert [(b["route"], b["commit"], wheel_of(b).environment) for b in (base, head)] == [
        ("ci", upstream.first, USUAL),
        ("ci", pr, USUAL),
    ]
    assert f"/{numbers[1]}/" in wheel_of(head).address
    assert [path for method, path in ci.requests if method == "GET" and "zip" in path] == []
    assert routes("--from-source") == ["source", "source"]


def test_both_are_compiled_if_one_has_expired_unless_it_is_in_the_cache(upstream, ci, pr):
    numbers = ci.run(upstream.first), ci.run(pr)
    base, head = map(wheel_of, pinned())
    wheels_of_ci.fetch(base)
    ci.expire(numbers[0])
    assert routes() == ["ci", "ci"]
    ci.expire(numbers[1])
    assert routes() == ["source", "source"]
    assert f"CI has no wheel of {pr[:10]} to give (it keeps them for 14 days)" in pinned()[1]["reason"]
    with pytest.raises(BuildError, match="cannot be had"):
        wheels_of_ci.fetch(head)


def test_a_forks_wheel_is_in_a_nested_zip_and_the_token_stays_with_github(upstream, ci, pr, monkeypatch, empty_cache):
    ci.run(upstream.first)
    number = ci.run(pr, [*DECOYS, USUAL], is_a_forks=True)
    assert f"+git{pr[:7]}-" in wheels_of_ci.fetch(wheel_of(pinned()[1])).name
    assert ci.logins == []
    shutil.rmtree(empty_cache / "wheels")
    with monkeypatch.context() as patch:
        patch.delenv("GITHUB_TOKEN")
        assert "only be downloaded with a GITHUB_TOKEN" in pinned()[1]["reason"]
    ci.expire(number)
    assert routes() == ["source", "source"]


def test_a_fork_speaks_only_for_its_own_commit_and_the_report_says_so(upstream, ci, pr):
    for commit in (upstream.first, pr):
        ci.run(commit, is_a_forks=True)
    assert routes() == ["source", "source"]
    ci.run(upstream.first)
    assert [["fork's own workflow" in note for note in build["notes"]] for build in pinned()] == [[], [True]]
    ci.run(pr)
    ci.run(pr, is_a_forks=True)
    assert [wheel_of(build).is_a_forks for build in pinned()] == [False, False]


def test_the_run_takes_the_python_of_the_wheels_unless_the_user_has_chosen_one(upstream, ci, pr):
    for commit in (upstream.first, pr):
        ci.run(commit, ["linux-jammy-py3.10-gcc11"])
    assert [(b["route"], b["recipe"]["python"]) for b in pinned()] == [("ci", "3.10")] * 2
    assert pinned("--python=3.12")[1]["reason"].endswith("CI's wheels are for Python 3.10")


def test_wheels_of_two_environments_are_never_compared(upstream, ci, pr):
    ci.run(upstream.first, ["linux-jammy-py3.11-gcc13"])
    ci.run(pr)
    assert routes() == ["source", "source"]


def test_a_wheel_of_ci_beside_a_nightly_gets_a_warning(upstream, ci, pr):
    upstream.nightly("2026-12-01")
    ci.run(pr)
    preview = runner_here("ab", "--base=nightly", "--head=pr:7", "--stmt=1", "--dry-run").out
    assert "route ci" in preview
    assert "A wheel of CI is compared with one that was built elsewhere" in preview


def test_a_wheel_that_is_another_commits_is_refused(upstream, ci, pr):
    ci.run(upstream.first)
    ci.run(pr, named_for=upstream.first)
    with pytest.raises(BuildError, match="another commit's"):
        wheels_of_ci.fetch(wheel_of(pinned()[1]))
    assert routes() == ["source", "source"]


def test_a_bucket_that_fails_costs_a_compile_and_not_the_run(upstream, ci, pr, monkeypatch):
    ci.run(upstream.first)
    monkeypatch.setenv("TORCH_AB_CI_ARTIFACTS", upstream.index.url)
    assert "Cannot read" in pinned()[1]["reason"]


@pytest.mark.parametrize("has_ci", [False, True])
def test_a_head_that_differs_only_in_python_is_laid_over_the_bases_build(upstream, ci, has_ci):
    head = upstream.commit_aside("refs/pull/7/head", upstream.first, costing(5))
    ci.run(upstream.first, [USUAL] * has_ci)
    builds = pinned()
    assert [build["route"] for build in builds] == ["ci" if has_ci else "source", "overlay"]
    assert builds[0]["recipe"]["torch"] == builds[1]["recipe"]["torch"]
    assert (builds[1]["commit"], list(builds[1]["recipe"]["overlay"]["files"])) == (head, ["torch/cost.py"])
    assert "Warning" not in runner_here("ab", "--base=merge-base", "--head=pr:7", "--stmt=1", "--dry-run").out


def test_a_given_wheel_that_ci_has_reused_names_the_later_commit(upstream, tmp_path):
    wheel = upstream.wheel(tmp_path, "2.9.0a0+git1234abc", upstream.first)
    pins = json.loads(runner_here("build", wheel, "--dry-run", "--json").out)
    assert (pins["commit"], pins["git_version"]) == ("1234abc", upstream.first)


def submit(upstream, github, number, on, files, start):
    """As ghstack does: the base is a new commit on `start`, with the tree of `on`."""
    base = upstream.git("commit-tree", f"{on}^{{tree}}", "-p", start, "-m", "Update (base update)")
    upstream.git("update-ref", f"refs/heads/gh/me/{number}/base", base)
    head = upstream.commit_aside(f"refs/heads/gh/me/{number}/head", base, files)
    upstream.git("update-ref", f"refs/pull/{number}/head", head)
    github.base_refs[number] = f"gh/me/{number}/base"
    return base, head


@pytest.mark.parametrize("below", ["main", "an earlier main", "a PR", "a PR that has been updated"])
def test_a_ghstack_base_gets_the_wheel_of_a_commit_with_the_same_files(upstream, ci, github, below):
    twin = start = upstream.commit(kernel("1"))
    if below == "an earlier main":
        start = upstream.commit(kernel("2"))
    if "PR" in below:
        twin = submit(upstream, github, 6, start, kernel("6"), start)[1]
    if "updated" in below:
        upstream.commit_aside("refs/heads/gh/me/6/head", twin, kernel("60"))
    base, head = submit(upstream, github, 7, twin, kernel("7"), start)
    for commit in (upstream.first, head):
        ci.run(commit)
    ci.run(twin, is_a_forks=True)
    assert routes() == ["source", "source"]
    ci.run(twin)
    builds = pinned()
    assert [(b["route"], b["commit"], wheel_of(b).commit) for b in builds] == [("ci", base, twin), ("ci", head, head)]
    assert f"built for {twin[:10]}, which has the same files" in builds[0]["origin"]
