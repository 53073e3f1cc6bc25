import json
import signal
from pathlib import Path

import pytest

from support.command import finish, runner, start, wait_for
from support.miniature import costing

OPTIONS = ("--matrix=work.yaml", "--out=search")


@pytest.fixture
def history(upstream):
    """Three nightlies between two releases. On the second day one commit is broken and a later one is slow."""
    upstream.release("2.8.0")
    upstream.commit()
    upstream.nightly("2026-12-01")
    source = (upstream.path / "torch/__init__.py").read_text()
    commits = {"early": upstream.commit(costing(101))}
    commits["broken"] = upstream.commit({"torch/__init__.py": "raise ImportError('broken')"})
    commits["last_good"] = upstream.commit({"torch/__init__.py": source})
    commits["first_bad"] = upstream.commit(costing(300))
    upstream.nightly("2026-12-02")
    upstream.commit()
    upstream.nightly("2026-12-03")
    upstream.commit()
    upstream.release("2.9.0")
    return commits


def test_nightlies_and_then_commits_are_searched_across_an_interruption(history, empty_cache):
    state = Path("search/bisect.json")
    process = start("bisect", "--good=2.8.0", "--bad=2.9.0", *OPTIONS, "--json")
    wait_for(lambda: state.exists() and json.loads(state.read_text())["steps"])
    process.send_signal(signal.SIGINT)
    assert "runner resume search" in finish(process, 130).err
    resumed = runner("resume", "search")
    result = json.loads(resumed.out)
    assert (result["last_good"], result["first_bad"]) == (history["last_good"], history["first_bad"])
    assert (result["level"], result["confirmed"], result["final"]["verdict"]) == ("commits", True, "slower")
    assert result["range"].endswith(f"/compare/{history['last_good']}...{history['first_bad']}")
    assert [(step["build"], step["finding"]) for step in result["steps"]] == [
        ("nightly:2026-12-02", "bad"),
        ("nightly:2026-12-01", "good"),
        (history["broken"], "skip"),
        (history["last_good"], "good"),
    ]
    assert "Trying nightly:2026-12-02" not in resumed.err
    assert list(empty_cache.glob("environments/*")) == []


def test_a_gain_is_found_too_and_the_search_stops_at_the_finest_level_there_is(upstream, monkeypatch):
    for day, cost in (("01", 300), ("02", 300), ("03", 100)):
        upstream.commit(costing(cost))
        upstream.nightly(f"2026-12-{day}")
    text = runner("bisect", "--good=nightly:2026-12-01", "--bad=nightly", *OPTIONS, "--backend=auto").out
    assert (
        "Last good: nightly:2026-12-02\nFirst bad: nightly:2026-12-03\nConfirmed by a direct comparison: faster" in text
    )
    assert "Finest level searched: nightlies" in text
    assert "commits: they would run on the host" in text


def test_ends_that_do_not_differ_stop_the_search(history):
    assert "must be older" in runner("bisect", "--good=2.9.0", "--bad=2.8.0", *OPTIONS, code=2).err
    assert "do not differ" in runner("bisect", "--good=nightly:2026-12-02", "--bad=2.9.0", *OPTIONS).out
