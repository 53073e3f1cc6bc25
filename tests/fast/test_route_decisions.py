"""What `--verbose` says of routes."""

import pytest

from support.command import runner_here, write
from support.miniature_aten import DATE, NATIVE, add_aten, edited
from support.routes import branch


@pytest.fixture
def aten(upstream):
    add_aten(upstream)
    upstream.nightly(DATE)
    return upstream


def decisions(head, *words):
    err = runner_here("ab", "--base=nightly", "--head", head, "--stmt=1", "--dry-run", *words).err
    return "\n".join(line for line in err.splitlines() if line.startswith("["))


def test_the_route_that_is_taken_is_logged_only_on_request(aten):
    commit = branch(aten, edited(aten, "Plain.cpp", "return 4", "return 5"))
    assert f"{commit[:10]} takes the route patch: its whole difference" in decisions(commit, "--verbose")
    assert decisions(commit) == ""


def test_each_route_that_is_passed_over_is_logged_with_its_cause(aten):
    commit = branch(aten, {"aten/src/ATen/Entry.cpp": "int other;\n"})
    logged = decisions(commit, "--verbose").splitlines()
    for start in (
        f"{commit[:10]} is not patched into nightly:{DATE}: ",
        f"The wheel of nightly:{DATE} is passed over: ",
    ):
        assert any(start in line and "Entry.cpp" in line for line in logged), logged
    assert any("CI's wheels are passed over: " in line for line in logged)
    assert f"{commit[:10]} takes the route source: " in logged[-1]


def test_no_place_or_value_of_the_users_is_logged(aten, tmp_path):
    checkout = tmp_path / "hush-folder"
    aten.git("clone", f"file://{aten.path}", checkout)
    write(checkout / NATIVE / "cpu/ScaleKernel.cpp", "int edited;\n")
    logged = decisions(f"worktree:{checkout}", "--verbose", "--backend=local", "--env=ATEN_CPU_CAPABILITY=hush-value")
    assert "takes the route patch" in logged
    assert "Kernels are compiled only for" in logged
    assert "hush" not in logged
