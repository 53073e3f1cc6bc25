"""However the runner ends, no process of its build goes on."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from support import endless_builds, needs
from support.command import wait_for


@pytest.fixture
def processes(tmp_path):
    """Lists the names of the other processes that work in this test's folder, by their ids."""

    def listed():
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "cwd").readlink().is_relative_to(tmp_path) and int(process.name) != os.getpid():
                    found[int(process.name)] = (process / "comm").read_text().strip()
        return found

    yield listed
    for left in listed():
        with contextlib.suppress(ProcessLookupError):
            os.kill(left, signal.SIGKILL)


@pytest.mark.parametrize(
    ("kind", "kill"),
    [
        *(("library", kill) for kill in endless_builds.KILLS),
        *((kind, "SIGKILL") for kind in ("patch", "full_compile", "install")),
    ],
)
def test_a_killed_run_leaves_no_compiler(upstream, tmp_path, monkeypatch, processes, kind, kill):
    needs.program("g++")
    monkeypatch.setenv("TORCH_AB_CONDA_CHANNEL", "file:///no-channel")
    if kind == "install":  # uv builds in its cache
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    words = getattr(endless_builds, kind)(upstream, tmp_path)
    endless_builds.kill_during(words, lambda: "cc1plus" in processes().values(), kill)
    wait_for(lambda: not processes(), seconds=10)
