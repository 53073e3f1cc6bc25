import compileall
import gc
import os

import pytest

from runner.environments.host import this_machine
from runner.measure.processes.cpus import cores_of
from support import command, needs
from support.ci import Ci
from support.github import FakeGitHub
from support.index import WheelIndex
from support.miniature import Upstream


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two processes share the tests. Those that share costly fixtures stay in one of them."""
    for item in items:
        if group := {"containers": "containers", "torch_builds": item.path.stem}.get(item.path.parent.name):
            item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    """Or a simulated run spends a sixth of its time looking for garbage among the tests and their imports."""
    gc.freeze()
    gc.set_threshold(100_000)


def pytest_sessionstart():
    """Under PYTHONDONTWRITEBYTECODE, each of the tests' many commands would compile the package again."""
    compileall.compile_dir(command.ROOT / "runner", quiet=1)


def pytest_configure(config):
    """A run reserves up to all of its CPUs. With cores of its own, neither process waits for the other's runs."""
    if worker := getattr(config, "workerinput", None):
        number, cores = int(worker["workerid"].removeprefix("gw")), cores_of(this_machine())
        own = cores[number % len(cores) :: worker["workercount"]]
        os.sched_setaffinity(0, {cpu for core in own for cpu in core})


@pytest.fixture(scope="session", autouse=True)
def _without_the_users_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        for name in list(os.environ):
            is_kept = name in ("TORCH_AB_CACHE_DIR", "TORCH_AB_BASE_IMAGE")
            if name.startswith(("TORCH_AB_", "GITHUB_")) and not is_kept:
                patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def _no_run_outlives_its_test():
    """One that a failed test left behind would hold the CPUs, and fail the next tests too."""
    yield
    while command.STARTED:
        command.STARTED.pop().kill()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_AB_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def github(monkeypatch):
    with FakeGitHub() as server:
        monkeypatch.setenv("GITHUB_API_URL", server.url)
        monkeypatch.setenv("GITHUB_TOKEN", server.token)
        yield server


@pytest.fixture
def index(tmp_path):
    with WheelIndex(tmp_path / "index") as server:
        yield server


@pytest.fixture
def upstream(tmp_path, index, empty_cache, monkeypatch):
    """A miniature PyTorch: its repository, its nightly index and its release index."""
    project = Upstream(tmp_path / "upstream", index)
    for name, value in project.settings.items():
        monkeypatch.setenv(name, value)
    return project


@pytest.fixture
def ci(upstream, github, tmp_path, monkeypatch):
    with Ci(upstream, github, tmp_path / "ci") as server:
        monkeypatch.setenv("TORCH_AB_CI_ARTIFACTS", server.url)
        yield server


@pytest.fixture(scope="session")
def torch_python():
    """An interpreter with real torch and torchvision, from the user's ordinary cache. This one imports quickly."""
    return needs.real_torch("2.2.2")
