"""Downloads and fetches from servers that fail for a moment, for good, or are not there."""

import os
import socket

import pytest

from runner.builds import ci as wheels_of_ci
from runner.builds import wheels
from runner.builds.index import Index, IndexUnreachable
from runner.errors import ServiceError
from runner.model.build import CiWheel, WheelFile
from runner.services import retries
from runner.services.repository import Repository
from support.ci import USUAL
from support.git import GitServer
from support.index import make_wheel
from support.server import free_port


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(retries, "POLICY", retries.POLICY.new(backoff_factor=0))


def large_wheel(index):
    path = make_wheel(index.root / "cpu", "torch", "2.9.0", {"torch/large": os.urandom(8 << 20), "torch/small": "1"})
    return path, WheelFile(filename=path.name, url=f"{index.url}/files/cpu/{path.name}")


def test_a_download_goes_on_where_it_broke_off_however_often(index):
    path, wheel = large_wheel(index)
    index.sends_ranges, index.failures = True, ["cut", 503, *["cut"] * 5]
    assert wheels.fetch(wheel).read_bytes() == path.read_bytes()
    starts = [int(text.removeprefix("bytes=").partition("-")[0]) for text in index.ranges[1:]]
    assert (len(starts), starts, starts[0] >= 4 << 20) == (7, sorted(starts), True)


def test_a_download_starts_again_where_the_server_sends_no_pieces(index):
    path, wheel = large_wheel(index)
    index.failures = [502, "cut"]
    assert wheels.fetch(wheel).read_bytes() == path.read_bytes()


def test_pieces_of_two_files_are_never_joined(index, monkeypatch):
    path, wheel = large_wheel(index)
    index.sends_ranges, index.failures = True, ["cut"]
    monkeypatch.setattr(retries, "notice", lambda message: len(index.requests) == 1 and large_wheel(index))
    assert wheels.fetch(wheel).read_bytes() == path.read_bytes()
    assert [bool(text) for text in index.ranges] == [False, True, False]


@pytest.mark.parametrize(("status", "requests"), [(503, 5), (404, 1)])
def test_a_server_that_keeps_failing_is_given_up(index, status, requests):
    index.failures = [status] * 9
    with pytest.raises(ServiceError, match=f"HTTP {status}"):
        wheels.fetch(large_wheel(index)[1])
    assert len(index.requests) == requests


def test_pages_metadata_and_pieces_are_asked_for_again(index, empty_cache):
    large_wheel(index)
    index.sends_ranges, index.failures = True, [503, "cut"]
    (listed,) = Index(f"{index.url}/cpu").wheels("torch")
    index.failures = [429, "cut"]
    assert listed.requirements() == []
    assert index.requests[-1][1].endswith(".metadata")
    index.failures = [500, None, "cut"]
    with wheels.peek(listed.file) as archive:
        index.failures = ["cut"]
        assert len(archive.read("torch/large")) == 8 << 20
    assert not list(empty_cache.glob("wheels/*"))


@pytest.mark.parametrize("is_a_forks", [False, True])
def test_an_archive_of_ci_is_asked_for_again(upstream, ci, github, is_a_forks):
    number = ci.run(upstream.first, is_a_forks=is_a_forks)
    address = f"{ci.url}/pytorch/pytorch/{number}/{USUAL}/artifacts.zip"
    if is_a_forks:
        address = f"/repos/pytorch/pytorch/actions/artifacts/{github.artifacts[number][0]['id']}/zip"
    ci.failures = [503, "cut"]
    path = wheels_of_ci.fetch(CiWheel(repository="", commit=upstream.first, environment=USUAL, address=address))
    assert (upstream.first[:7] in path.name, len(ci.requests)) == (True, 3)


@pytest.mark.parametrize("failures", [[503], [None, None, "cut"], [None, None, 502]])
def test_commits_and_files_are_fetched_again(upstream, failures):
    with GitServer(upstream.path.parent) as server:
        repository = Repository(f"{server.url}/pytorch")
        server.failures = list(failures)
        assert repository.find("main") == upstream.first
        assert server.failures == []
        server.failures = [None, failures[-1]]
        assert repository.read(upstream.first, "version.txt") == b"2.9.0a0\n"
        assert server.failures == []


def test_a_server_that_is_not_there_is_asked_once(capsys):
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(IndexUnreachable):
        Index(url).wheels("torch")
    with pytest.raises(ServiceError):
        wheels.fetch(WheelFile(filename="a.whl", url=f"{url}/a.whl"))
    with pytest.raises(ServiceError):
        Repository(url).find("main")
    assert "Trying again" not in capsys.readouterr().err


def test_a_git_server_that_never_answers_is_given_up_and_the_wait_is_shown(monkeypatch, capsys):
    monkeypatch.setattr("runner.services.clone._SECONDS_TO_ANSWER", 0.6)
    monkeypatch.setattr("runner.services.clone._ROUTINE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        repository = Repository(f"http://127.0.0.1:{silent.getsockname()[1]}/pytorch")
        for _ in range(2):
            with pytest.raises(ServiceError, match="no answer"):
                repository.recent_subjects("nightly", 1)
    assert capsys.readouterr().err.count("Fetching the branch nightly") == 1


def test_gits_progress_is_shown(upstream, monkeypatch):
    shown = []
    monkeypatch.setattr("runner.console.Progress.update", lambda self, detail: shown.append(detail))
    Repository(f"file://{upstream.path}").find("main")
    assert any("objects" in detail or "Total" in detail for detail in shown), shown
