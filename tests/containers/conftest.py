"""These tests use the real engine. They remove the images that they make."""

import contextlib
import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import requests

from runner.environments.docker.cache import REPOSITORY
from runner.environments.docker.engine import LABEL, OWNER_LABEL
from support import needs, real_source
from support.checkouts import Project
from support.command import runner, wait_for, write
from support.index import WheelIndex
from support.server import free_port


@pytest.fixture(scope="session")
def api():
    api = needs.engine()

    def names():
        return {name for image in api.images(REPOSITORY) for name in image["RepoTags"]}

    def volumes():
        return {volume["Name"] for volume in api.volumes(filters={"label": LABEL})["Volumes"] or ()}

    before, volumes_before = names(), volumes()
    yield api
    for name in names() - before:
        api.remove_image(name)
    for name in volumes() - volumes_before:
        api.remove_volume(name)


@pytest.fixture
def containers(api):
    """Lists the runner's containers that were started during the test."""

    def ids():
        return {container["Id"] for container in api.containers(all=True, filters={"label": OWNER_LABEL})}

    before = ids()
    return lambda: sorted(ids() - before)


@pytest.fixture(autouse=True)
def _no_container_is_left(containers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_AB_BACKEND", "docker")
    yield
    assert containers() == []


@pytest.fixture
def registry(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(tmp_path / "registry")}},
        "http": {"addr": address},
    }
    command = [needs.program("docker-registry"), "serve", write(tmp_path / "registry.yml", json.dumps(settings))]

    def answers():
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"http://{address}/v2/", timeout=5).ok

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(answers, seconds=30)
            yield address
        finally:
            server.kill()


@pytest.fixture(scope="session")
def real_nightly(api, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real-nightly")
    repo = real_source.source_repository(folder / "pytorch")
    project = Project(repo, folder, lambda: real_source.publish_as_nightly(repo, folder / "index/nightly/cpu"))
    with WheelIndex(folder / "index") as index:
        settings = {
            "TORCH_AB_NIGHTLY_INDEX": f"{index.url}/nightly/cpu",
            "TORCH_AB_RELEASE_INDEX": f"{index.url}/cpu",
            "TORCH_AB_TORCH_REPO": f"file://{repo.path}",
            "TORCH_AB_CACHE_DIR": folder / "cache",
        }
        image = json.loads(runner("build", "nightly", "--backend=docker", "--json", env=settings).out)["environment"]
        yield SimpleNamespace(repo=repo, project=project, settings=settings, image=image)
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def spec(real_nightly):
    return f"image:{real_nightly.image}"
