import compileall
import shutil

import pytest
from hypothesis import settings

from support.command import ROOT, write
from support.index import make_wheel
from support.simulation import RESIZE, resize_truth, simulated_run

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
_ALWAYS_INSTALLED = (("setuptools", "69.0.0"), ("setuptools", "80.0.0"), ("requests", "2.32.0"))


@pytest.fixture(autouse=True)
def _offline(tmp_path, empty_cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine.sock")
    for name in ("TORCH_AB_NIGHTLY_INDEX", "TORCH_AB_RELEASE_INDEX", "UV_DEFAULT_INDEX"):
        monkeypatch.setenv(name, "file:///no-index")


@pytest.fixture
def upstream(_offline, upstream, monkeypatch):
    for project, version in (("numpy", "1.26.4"), ("numpy", "2.2.0"), ("pillow", "11.0.0"), *_ALWAYS_INSTALLED):
        make_wheel(upstream.index.root / "default", project, version)
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{upstream.index.url}/default")
    return upstream


@pytest.fixture(scope="session")
def resize_run(tmp_path_factory):
    return simulated_run(tmp_path_factory.mktemp("resize"), RESIZE, resize_truth).path


@pytest.fixture(scope="session")
def miniature(tmp_path_factory):
    """The variables under which this interpreter imports the miniature torch."""
    package = tmp_path_factory.mktemp("miniature") / "torch"
    shutil.copytree(ROOT / "tests/support/miniature_source/torch", package)
    write(package / "cost.py", "SECONDS = 1e-4\n")
    write(package / "version.py", "__version__, git_version, debug, cuda = '2.9.0', '', False, None\n")
    compileall.compile_dir(package, quiet=1)  # or each test compiles numpy and the standard library into its own cache
    return {"PYTHONPATH": str(package.parent)}
