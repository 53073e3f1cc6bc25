"""Podman's own service, with a store of its own, in place of Docker."""

import json
import subprocess

import pytest

from runner.environments.backends import Backends
from runner.model.build import Recipe
from support import needs
from support.command import report_of, runner, wait_for, write
from support.miniature import costing
from support.server import free_port


@pytest.fixture
def podman(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("pod")  # the path of its runroot may have only 50 characters
    command = [needs.program("podman"), f"--root={folder}/root", f"--runroot={folder}/run"]
    write(folder / "registries.conf", '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n')
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(folder / "registries.conf"))
    # Its default limits are above what some machines let even root ask for.
    write(folder / "containers.conf", '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n')
    monkeypatch.setenv("CONTAINERS_CONF", str(folder / "containers.conf"))
    with subprocess.Popen([*command, "system", "service", "--time=0", f"unix://{folder}/api"]) as service:
        try:
            wait_for((folder / "api").exists, seconds=60)
            yield {"DOCKER_HOST": f"unix://{folder}/api"}
        finally:
            subprocess.run([*command, "rm", "--all", "--force"], check=False)
            subprocess.run([*command, "rmi", "--all", "--force"], check=False)
            service.terminate()
            service.wait()
            subprocess.run(["umount", "--quiet", folder / "root/overlay"], check=False)  # it leaves its store mounted


def test_a_comparison_runs_on_podman_and_its_parent_is_pulled(api, podman, upstream, registry):
    parent = f"{registry}/parent:latest"
    api.tag(Backends()["docker"].builder.system_of(Recipe(python="3.11")).split()[0], *parent.rsplit(":", 1))
    api.push(parent)
    api.remove_image(parent)
    upstream.release("2.8.0")
    words = ("ab", "--base=2.8.0", "--head", upstream.commit(costing(300)), "--stmt=torch.work()", "--backend=auto")
    missing = {**podman, "TORCH_AB_BASE_IMAGE": f"127.0.0.1:{free_port()}/none"}
    assert "cannot be pulled" in runner(*words, env=missing, code=3).err
    runner(*words, "--out=run", env={**podman, "TORCH_AB_BASE_IMAGE": parent})
    report = report_of("run")
    assert ([b["backend"] for b in report["builds"]], report["rows"][0]["verdict"]) == (["docker"] * 2, "slower")
    assert sum(own["kind"] == "image" for own in json.loads(runner("cache", "--json", env=podman).out)) == 3
