"""These tests make real virtual environments, with numpy from the package index and the miniature torch."""

import pytest

from support import miniature_aten, needs
from support.command import write
from support.miniature import MATRIX


@pytest.fixture(autouse=True)
def _on_the_host(tmp_path, tmp_path_factory, empty_cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine.sock")
    monkeypatch.setenv("TORCH_AB_BACKEND", "local")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "uv"))
    write(tmp_path / "work.yaml", MATRIX)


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
