"""These tests make real virtual environments, with numpy from the package index and the miniature torch."""

import compileall
import subprocess
import sys

import pytest
from uv import find_uv_bin

from runner.services import network
from support import miniature_aten, needs
from support.command import short_watch, write
from support.miniature import MATRIX


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    """uv's cache, with the bytecode of the usual packages. Or compiling that is most of a small build's time."""
    folder = tmp_path_factory.mktemp("downloads")
    command = [find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable, "--target", folder / "unused"]
    env = {**network.uv_environment(""), "UV_CACHE_DIR": str(folder / "uv")}
    subprocess.run([*command, "numpy", "pillow", "setuptools"], env=env, check=True)
    for package in folder.glob("uv/archive-*/*"):
        compileall.compile_dir(package, quiet=2)
    return folder / "uv"


@pytest.fixture(autouse=True)
def _on_the_host(tmp_path, downloads, empty_cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine.sock")
    monkeypatch.setenv("TORCH_AB_BACKEND", "local")
    monkeypatch.setenv("UV_CACHE_DIR", str(downloads))
    write(tmp_path / "work.yaml", MATRIX)
    with short_watch():
        yield


@pytest.fixture
def aten(upstream, monkeypatch):
    needs.program("g++")
    monkeypatch.setenv("TORCH_AB_CONDA_CHANNEL", "file:///no-channel")
    miniature_aten.add_aten(upstream)
    return upstream


@pytest.fixture
def nightly(aten, tmp_path):
    aten.nightly(miniature_aten.DATE, more=miniature_aten.library(aten, tmp_path / "objects"))
    return aten
