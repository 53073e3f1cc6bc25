"""These tests use the real engine. They remove the images that they make."""

import json
import shutil
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest

from runner.backends.container import OWNER_LABEL
from runner.backends.images import REPOSITORY
from support import needs
from support.command import runner
from support.git import Repo
from support.index import WheelIndex

RELEASE, NIGHTLY, DATE = "2.0.1", "2.0.1.dev20261201", "2026-12-01"


@pytest.fixture(scope="session")
def api():
    api = needs.engine()

    def names():
        return {name for image in api.images(REPOSITORY) for name in image["RepoTags"]}

    before = names()
    yield api
    for name in names() - before:
        api.remove_image(name)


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


@pytest.fixture(scope="session")
def real_nightly(api, tmp_path_factory):
    """A real torch wheel served as a nightly, and a repository made of that wheel's Python files."""
    folder = tmp_path_factory.mktemp("real-nightly")
    target = ("--python-version=3.11", "--only-binary=:all:", "--no-deps", "--no-cache-dir")
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "--quiet", *target, f"--dest={folder}", f"torch=={RELEASE}"],
        check=True,
    )
    (wheel,) = folder.glob("*.whl")
    repo = Repo(folder / "pytorch")
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.startswith("torch/") and name.endswith(".py")]
        archive.extractall(repo.path, set(names) - {"torch/version.py"})
    repo.commit({"version.txt": RELEASE})
    _stamp_as_nightly(wheel, repo.cut_nightly(DATE))
    (folder / "index/nightly/cpu").mkdir(parents=True)
    wheel.rename(folder / "index/nightly/cpu" / wheel.name.replace(RELEASE, NIGHTLY))
    with WheelIndex(folder / "index") as index:
        settings = {
            "TORCH_AB_NIGHTLY_INDEX": f"{index.url}/nightly/cpu",
            "TORCH_AB_RELEASE_INDEX": f"{index.url}/cpu",
            "TORCH_AB_TORCH_REPO": f"file://{repo.path}",
            "TORCH_AB_CACHE_DIR": folder / "cache",
        }
        image = json.loads(runner("build", "nightly", "--backend=docker", "--json", env=settings).out)["environment"]
        yield SimpleNamespace(repo=repo, settings=settings, image=image)
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def spec(real_nightly):
    return f"image:{real_nightly.image}"


def _stamp_as_nightly(wheel, commit):
    """New members are appended and the old ones left out of the directory, which spares packing a gigabyte."""
    with zipfile.ZipFile(wheel, "a") as archive:
        old = [
            member
            for member in archive.filelist
            if ".dist-info/" in member.filename or member.filename == "torch/version.py"
        ]
        contents = {member.filename: archive.read(member) for member in old}
        for member in old:
            archive.filelist.remove(member)
            del archive.NameToInfo[member.filename]
        contents["torch/version.py"] += f"__version__ = {NIGHTLY!r}\ngit_version = {commit!r}\n".encode()
        for name, content in contents.items():
            for prefix in ("torch-", "\nVersion: "):
                content = content.replace(f"{prefix}{RELEASE}".encode(), f"{prefix}{NIGHTLY}".encode())
            # triton 2.0 depends on torch in its turn, and on a gigabyte of build tools.
            content = b"".join(
                line for line in content.splitlines(True) if not line.startswith(b"Requires-Dist: triton")
            )
            archive.writestr(name.replace(RELEASE, NIGHTLY), content)
