"""However the runner ends, no container of its build goes on."""

import contextlib

import docker.errors
import pytest

from support import endless_builds, needs
from support.command import wait_for

# An image's own steps have no compiler, so a wait stands for it.
_WAITING = "import subprocess\nsubprocess.run(['sh', '-c', 'sleep 300; echo slow.cpp'])\n"


@pytest.mark.parametrize(
    ("kind", "kill"),
    [
        *(("full_compile", kill) for kill in endless_builds.KILLS),
        *((kind, "SIGKILL") for kind in ("patch", "library", "install")),
        ("install", "Ctrl-C"),
    ],
)
def test_a_killed_run_leaves_no_container(api, containers, upstream, tmp_path, monkeypatch, kind, kill):
    needs.program("g++")
    monkeypatch.setenv("TORCH_AB_CONDA_CHANNEL", "file:///no-channel")
    options = {"backend": _WAITING} if kind == "install" else {}
    words = getattr(endless_builds, kind)(upstream, tmp_path, **options)
    compiling = set()

    def is_compiling():
        """The container of an image's step has none of the runner's labels."""
        for container in api.containers():
            with contextlib.suppress(docker.errors.APIError):
                commands = [process[-1] for process in api.top(container)["Processes"] or ()]
                if any("slow.cpp" in command.lower() for command in commands):
                    compiling.add(container["Id"])
        return compiling

    endless_builds.kill_during(words, is_compiling, kill)
    wait_for(lambda: not compiling & {container["Id"] for container in api.containers(all=True)}, seconds=30)
    wait_for(lambda: not containers(), seconds=30)
