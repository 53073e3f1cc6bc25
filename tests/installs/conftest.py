"""These tests make real virtual environments, with numpy from the package index and the miniature torch."""

import pytest

from support.command import write
from support.miniature import MATRIX


@pytest.fixture(autouse=True)
def _on_the_host(tmp_path, tmp_path_factory, empty_cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine.sock")
    monkeypatch.setenv("TORCH_AB_BACKEND", "local")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "uv"))
    write(tmp_path / "work.yaml", MATRIX)
