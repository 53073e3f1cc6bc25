"""The versions that the sides get, from real uv and an index on loopback."""

import json
import os

import pytest

from support.command import runner_here
from support.index import make_wheel


@pytest.fixture(autouse=True)
def _packages(upstream):
    folder = upstream.index.root / "default"
    for version in ("1.12", "1.13", "1.14"):
        make_wheel(folder, "sympy", version, requires=["mpmath"])
    for version in ("1.2", "1.3"):
        make_wheel(folder, "mpmath", version)
    make_wheel(folder, "timm", "1.0", requires=["torch", "torchvision", "mpmath<1.3"])


def locks(*words, base="2.8.0", head="2.9.0"):
    builds = json.loads(runner_here("pin", "--base", base, "--head", head, "--stmt=1", *words).out)["builds"]
    return [dict(text.split("==") for text in build["recipe"]["locked"]) for build in builds]


def let_the_locks_age(cache):
    for lock in cache.glob("indexes/*.lock"):
        os.utime(lock, (0, lock.stat().st_mtime - 3601))


@pytest.mark.parametrize(
    ("needs", "versions"),
    [
        (("sympy", "sympy"), ["1.14", "1.14"]),
        (("sympy==1.12", "sympy"), ["1.12", "1.12"]),
        (("sympy", "sympy<1.14"), ["1.13", "1.13"]),
        (("sympy==1.12", "sympy>=1.13"), ["1.12", "1.14"]),
    ],
)
def test_the_sides_share_every_version_that_their_requirements_allow(upstream, needs, versions):
    for version, need in zip(("2.8.0", "2.9.0"), needs, strict=True):
        upstream.release(version, requires=[need, "absent; extra == 'optional'"])
    base, head = locks()
    assert [base.pop("sympy"), head.pop("sympy")] == versions
    assert base == head == {"mpmath": "1.3", "numpy": "2.2.0", "pillow": "11.0.0", "setuptools": "80.0.0"}


def test_a_version_that_the_user_gave_one_side_is_not_given_to_the_other(upstream):
    upstream.release("2.8.0", requires=["sympy"])
    for side, versions in (("base", ["1.26.4", "2.2.0"]), ("head", ["2.2.0", "1.26.4"])):
        assert [lock["numpy"] for lock in locks(f"--{side}-with=numpy==1.26.4", head="2.8.0")] == versions
    base, head = locks("--head-with=timm", head="2.8.0")
    assert (base["mpmath"], head["mpmath"], {"torch", "torchvision"} & set(head)) == ("1.2", "1.2", set())


def test_a_range_for_all_sides_still_gives_them_one_version(upstream):
    upstream.release("2.8.0", requires=["sympy"])
    found = locks("--with=mpmath>=1", "--base-with=timm", head="2.8.0")
    assert [lock["mpmath"] for lock in found] == ["1.2", "1.2"]


def test_a_head_follows_the_base_and_not_another_head(upstream):
    for version, need in (("2.7.0", "sympy==1.12"), ("2.8.0", "sympy"), ("2.9.0", "sympy>=1.14")):
        upstream.release(version, requires=[need])
    assert [lock["sympy"] for lock in locks("--head=2.9.0", base="2.7.0", head="2.8.0")] == ["1.12", "1.12", "1.14"]
    assert [lock["sympy"] for lock in locks("--head=2.8.0", base="2.7.0", head="2.9.0")] == ["1.12", "1.14", "1.12"]


def test_a_new_release_of_a_dependency_gives_both_sides_a_new_recipe_after_an_hour(upstream, empty_cache):
    for version in ("2.8.0", "2.9.0"):
        upstream.release(version, requires=["sympy"])
    assert [lock["mpmath"] for lock in locks()] == ["1.3", "1.3"]
    make_wheel(upstream.index.root / "default", "mpmath", "1.4")
    assert [lock["mpmath"] for lock in locks()] == ["1.3", "1.3"]
    let_the_locks_age(empty_cache)
    assert [lock["mpmath"] for lock in locks()] == ["1.4", "1.4"]


def test_a_commit_and_a_given_wheel_are_locked_too_and_none_of_their_urls_is_followed(upstream, tmp_path):
    url = f"trap @ {upstream.index.url}/files/trap-1-py3-none-any.whl"
    commit = upstream.commit({"requirements.txt": f"sympy<1.14\nlintrunner\n{url}\n"})
    wheel = upstream.wheel(tmp_path, "2.8.0", "1" * 40, requires=["sympy", url])
    assert [lock["sympy"] for lock in locks(base=wheel, head=commit)] == ["1.13", "1.13"]
    assert not any("trap" in path for _, path in upstream.index.requests)


def test_what_has_no_wheel_is_left_to_the_installer_with_a_notice(upstream):
    upstream.release("2.8.0")
    result = runner_here("build", "2.8.0", "--with=source-only", "--dry-run", "--json")
    assert "Not all versions can be fixed ahead" in result.err
    assert {"source-only", "numpy==2.2.0"} <= set(json.loads(result.out)["packages"])


def test_without_the_index_an_earlier_lock_is_used(upstream, monkeypatch, empty_cache):
    upstream.release("2.8.0", requires=["sympy"])
    before = locks(head="2.8.0")
    let_the_locks_age(empty_cache)
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{upstream.index.url}/gone")
    assert locks(head="2.8.0") == before
