import time

import pytest

from runner.analysis.comparison import BuildSummary, Comparison, Row
from runner.errors import ServiceError
from runner.model.experiment import CommentTarget
from runner.services.github import GitHub
from runner.workflows import comment
from support.command import runner_here
from support.github import reply
from support.simulation import simulated_run

TARGET = CommentTarget(repository="pytorch/pytorch", number=7)
BODY = "<!-- torch-ab-runner:test -->\nA report"


def post(run, code=0):
    return runner_here("comment", run, "--pr=7", code=code)


def post_counting_waits(github):
    waits = []
    comment.post(GitHub(github.url, github.token, waits.append), TARGET, BODY)
    return waits


@pytest.mark.parametrize("login", ["bench-bot", None], ids=["personal token", "workflow token"])
def test_one_comment_is_updated_in_place_on_any_page(github, resize_run, login):
    github.login = login
    for number in range(250):
        github.add_comment("reviewer", f"Remark {number}")
    url = post(resize_run).out.strip()
    own = github.comments[-1]
    first_body, own["body"] = own["body"], own["body"][:100]
    assert post(resize_run).out.strip() == url == own["html_url"]
    assert (len(github.comments), own["body"]) == (251, first_body)
    assert first_body.endswith((resize_run / "speedup.md").read_text())


def test_a_quote_by_anyone_is_left_alone(github, resize_run):
    body = runner_here("comment", resize_run, "--pr=7", "--dry-run").out
    assert github.requests == []
    github.add_comment("reviewer", body)
    github.add_comment("bench-bot", f"> {body}")
    post(resize_run)
    assert [entry["body"] for entry in github.comments] == [body, f"> {body}", body]
    assert [method for method, _ in github.requests if method != "GET"] == ["POST"]


def test_another_matrix_gets_a_comment_of_its_own(github, resize_run, tmp_path):
    post(resize_run)
    post(simulated_run(tmp_path / "other", "name: Other\nstmt: f()", lambda case, cell: 1e-4).path)
    assert len(github.comments) == 2


@pytest.mark.parametrize("is_carried_out", [True, False])
def test_a_retry_never_posts_twice(github, is_carried_out):
    github.faults["POST"] = [(reply(502, {}), is_carried_out)]
    assert post_counting_waits(github) == [1]
    assert [entry["body"] for entry in github.comments] == [BODY]


@pytest.mark.parametrize(
    ("fault", "wait"),
    [
        (lambda: reply(403, {}, retry_after=17), 17),
        (lambda: reply(429, {}, x_ratelimit_remaining=0, x_ratelimit_reset=int(time.time()) + 300), 300),
        (lambda: reply(403, {"message": "You have exceeded a secondary rate limit"}), 60),
    ],
)
def test_a_rate_limit_is_waited_out(github, fault, wait):
    github.faults["POST"] = [(fault(), False)]
    assert post_counting_waits(github) == [pytest.approx(wait, abs=5)]
    assert len(github.comments) == 1


def test_a_server_that_keeps_failing_is_given_up_on(github):
    github.faults["GET"] = [(reply(500, {}), False)] * 10
    with pytest.raises(ServiceError, match="HTTP 500"):
        post_counting_waits(github)
    assert len(github.requests) == 4


def test_a_read_only_token_is_not_taken_for_a_rate_limit(github, resize_run):
    github.can_write = False
    assert "pull-requests: write" in post(resize_run, code=3).err
    assert sum(method == "POST" for method, _ in github.requests) == 1


def test_the_token_is_never_printed(github, resize_run):
    github.faults["GET"] = [(reply(401, {"message": f"Bad token {github.token}"}), False)]
    message = post(resize_run, code=3).err
    assert "wrong or has expired" in message
    assert github.token not in message


def test_ab_checks_the_token_and_the_pr_before_it_resolves_or_measures(github, tmp_path, monkeypatch):
    words = ("ab", "--base=2.0.1", "--head=2.1.0", "--matrix=interp", "--comment=8")
    assert "has no PR 8" in runner_here(*words, code=2).err
    monkeypatch.delenv("GITHUB_TOKEN")
    assert "GITHUB_TOKEN is not set" in runner_here(*words, code=2).err
    assert not (tmp_path / "results").exists()


def test_a_failed_post_loses_no_result(github, tmp_path):
    folder = simulated_run(tmp_path / "run", "stmt: f()", lambda case, cell: 1e-4, comment=TARGET)
    (folder.path / "speedup.md").unlink()
    github.can_write = False
    assert "runner comment run --pr 7 --repo pytorch/pytorch" in runner_here("resume", "run", code=3).err
    assert (folder.path / "speedup.md").exists()
    assert not any(github.token.encode() in path.read_bytes() for path in folder.path.glob("*.*"))


def comparison_of(speedups):
    def row(number, speedup):
        verdict = "same" if speedup == 1 else "faster" if speedup > 1 else "slower"
        return Row(
            "M", {"n": number}, f"😀 case {number}.", "torch", 1, "a", "b", 1, 1, speedup, 1, 1, verdict, "match"
        )

    builds = [BuildSummary(name, name, "docker", "2.1.0") for name in "ab"]
    return Comparison(builds, [row(*pair) for pair in enumerate(speedups)], [], [], threshold_percent=3)


def test_unchanged_rows_go_first_to_fit_a_comment():
    body = comment.comment_body(comparison_of([2.0] * 50 + [1] * 4950))
    assert all(f"case {number}." in body for number in range(50))
    assert "case 50." not in body
    assert "Left out to fit a comment: the full tables (4,950 rows with no change)." in body


def test_then_the_smallest_changes_go():
    body = comment.comment_body(comparison_of([(1.05 + number / 100) ** (-1) ** number for number in range(5000)]))
    assert 60_000 < len(body.encode("utf-16-le")) // 2 <= 65_536
    shown = [number for number in range(5000) if f"case {number}." in body]
    assert shown == list(range(5000 - len(shown), 5000))
    assert f"the {5000 - len(shown):,} smallest changes" in body
    assert body.rstrip().endswith("</details>")
