"""These tests run real torch releases on the host. The builds stay in the user's cache."""

import pytest


@pytest.fixture(scope="session")
def spec(torch_python):
    return f"python:{torch_python}"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
