"""One comment for each PR and set of matrices, updated in place."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from runner.analysis.comparison import Comparison
from runner.errors import InputError
from runner.model.experiment import CommentTarget
from runner.model.frozen import content_key
from runner.model.search import FINDINGS
from runner.report import markdown
from runner.report.masking import masked
from runner.services.github import ATTEMPTS, Forbidden, GitHub, NotFound, Unconfirmed
from runner.services.repository import configured_repository
from runner.settings import setting
from runner.store.folder import RunFolder
from runner.workflows.publish import comparison_of

MAX_COMMENT_CHARACTERS = 65_536
_ACTIONS_LOGIN = "github-actions[bot]"


def comment_on(path: Path, number: int, repository: str | None, dry_run: bool) -> str:
    """Returns the comment's URL, or for a dry run its text."""
    body, target = comment_body(comparison_of(RunFolder.open(path))), comment_target(number, repository)
    return body if dry_run else post(GitHub.from_environment(), target, body) + "\n"


def comment_target(number: int, repository: str | None) -> CommentTarget:
    name = repository or os.getenv("GITHUB_REPOSITORY") or configured_repository("torch").github or "pytorch/pytorch"
    if not re.fullmatch(r"\w[\w.-]*/(?!\.+$)[\w.-]+", name):
        raise InputError(f"'{name}' is not a repository.", "Write --repo OWNER/NAME.")
    return CommentTarget(repository=name, number=number)


def checked_target(number: int, repository: str | None) -> CommentTarget | None:
    """Before a run, so that it does not end in a comment that cannot be posted."""
    if target := comment_target(number, repository) if number else None:
        check_access(GitHub.from_environment(), target)
    return target


def comment_body(comparison: Comparison) -> str:
    marker = _marker([FINDINGS] if comparison.search else {time.matrix for time in comparison.times})
    return f"{marker}\n{markdown.render(masked(comparison), MAX_COMMENT_CHARACTERS - len(marker) - 1)}"


def _marker(matrices: Iterable[str]) -> str:
    # Comments that are already posted are found by this, so it must never change.
    return f"<!-- torch-ab-runner:{content_key(sorted(matrices))} -->"


def check_access(github: GitHub, target: CommentTarget) -> str:
    """Returns the login that comments will be posted under."""
    if not github.has_token:
        raise InputError("GITHUB_TOKEN is not set.", "Set it to a token that may write to pull requests.")
    github.base_of(target.repository, target.number)
    try:
        return str(github.json("GET", "/user")["login"])
    except (Forbidden, NotFound):  # a workflow's or an app's token has no user
        return setting("GITHUB_LOGIN", _ACTIONS_LOGIN)


def post(github: GitHub, target: CommentTarget, body: str) -> str:
    """Returns the comment's URL."""
    login = check_access(github, target)
    issues = f"/repos/{target.repository}/issues"
    thread = f"{issues}/{target.number}/comments"
    attempt = 0
    while True:
        attempt += 1
        # Looked for anew each time: a post that got no answer may have gone through.
        own = next((comment for comment in github.pages(thread) if _is_own(comment, login, body)), None)
        if own:
            with contextlib.suppress(NotFound):  # deleted in the meantime
                return str(github.json("PATCH", f"{issues}/comments/{int(own['id'])}", {"body": body})["html_url"])
        try:
            return str(github.json("POST", thread, {"body": body})["html_url"])
        except Unconfirmed as error:
            if attempt == ATTEMPTS:
                raise
            github.back_off(error, attempt)


def _is_own(comment: dict[str, Any], login: str, body: str) -> bool:
    is_by_us = (comment.get("user") or {}).get("login") == login
    return is_by_us and str(comment.get("body") or "").startswith(body.partition("\n")[0])
