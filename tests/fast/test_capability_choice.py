"""Which CPU capabilities a run's kernels are compiled for. Nothing is compiled."""

from pathlib import Path

import pytest

from runner.environments import host
from runner.environments.backends import HOST, Backends
from runner.environments.patch import capabilities
from runner.workflows import pinning, routes
from runner.workflows.request import RunRequest
from support.command import runner_here, write
from support.miniature_aten import DATE, add_aten, edited
from support.routes import branch

VARIABLE = "ATEN_CPU_CAPABILITY"
ALL = ()


@pytest.fixture
def head(upstream, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.setattr(capabilities, "best_of_this_processor", lambda: "avx2")
    monkeypatch.setattr(routes, "_compiled", lambda builds, backend: builds)
    add_aten(upstream)
    upstream.nightly(DATE)
    return branch(upstream, edited(upstream, "cpu/ScaleKernel.cpp", "* 10", "* 11"))


def chosen(head, will_measure_here=True, **fields):
    request = RunRequest(**{"base": "nightly", "heads": (head,), "backend": HOST, "sources": {"stmt": "1"}, **fields})
    (of_both,) = {b.recompiled.capabilities for b in pinning.pinned_builds(request, Backends(), will_measure_here)}
    return of_both


def test_the_processor_and_every_variable_count(head, monkeypatch):
    assert chosen(head) == ("AVX2",)
    assert chosen(head, env=((VARIABLE, "default"),)) == ("DEFAULT",)
    assert chosen(head, env=((VARIABLE, "DEFAULT"),)) == ("AVX2",)  # torch ignores this spelling
    assert chosen(head, head_env=((VARIABLE, "default"),)) == ("AVX2", "DEFAULT")
    assert chosen(head, env=((VARIABLE, "avx512"),)) == ("AVX2", "AVX512")
    assert chosen(head, base_env=((VARIABLE, "avx512"),), head_env=((VARIABLE, "default"),)) == ALL
    write(Path("own.yaml"), f"stmt: '1'\nenv:\n  {VARIABLE}: default\n")
    assert chosen(head, sources={"matrix": ("own.yaml",)}) == ("DEFAULT",)
    monkeypatch.setenv(VARIABLE, "default")
    assert chosen(head) == ("DEFAULT",)
    assert chosen(head, env=((VARIABLE, "avx2"),)) == ("AVX2",)


def test_builds_that_may_run_elsewhere_get_all(head, monkeypatch):
    assert chosen(head, will_measure_here=False) == ALL
    assert chosen(head, shard=(1, 2)) == ALL
    pins = runner_here("pin", "--base=nightly", "--head", head, "--stmt=1", "--backend=local").out
    assert chosen(head, pins=write(Path("pins.json"), pins)) == ALL
    with monkeypatch.context() as patches:
        patches.setenv("TORCH_AB_ALL_CAPABILITIES", "1")
        assert chosen(head) == ALL
    remote = host.this_machine().replace(is_here=False)
    monkeypatch.setattr(type(Backends()[HOST].runtime), "machine", lambda self: remote)
    monkeypatch.setattr(pinning, "_backend_for", lambda request, backends: backends[HOST])
    assert chosen(head) == ALL
