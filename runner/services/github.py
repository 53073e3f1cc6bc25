"""The few calls of GitHub's REST API that the runner makes."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

import requests

from runner.console import notice
from runner.errors import InputError, RunnerError, ServiceError
from runner.services import downloads, network
from runner.text import duration, one_line

ATTEMPTS = 4
_LONGEST_WAIT_SECONDS = 900
_MOST_PAGES = 1000
_TIMEOUT_SECONDS = (10, 60)
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}


class NotFound(InputError):
    pass


class Unconfirmed(ServiceError):
    """No clear answer came, so the request may or may not have been carried out."""


class Forbidden(ServiceError):
    pass


class GitHub:
    def __init__(self, api_url: str, token: str, sleep: Callable[[float], None] = time.sleep) -> None:
        self._api_url, self._token, self.sleep = api_url.rstrip("/"), token, sleep
        self.has_token = bool(token)

    @classmethod
    def from_environment(cls) -> "GitHub":
        token = os.environ.get("GITHUB_TOKEN", "").strip()
        if not re.fullmatch(r"[!-~]*", token):
            raise InputError("GITHUB_TOKEN holds spaces or other characters that no token has.", "Set it again.")
        return cls(os.environ.get("GITHUB_API_URL") or "https://api.github.com", token)

    def base_of(self, repository: str, number: int) -> tuple[str, str]:
        """The branch that a PR goes into, and its commit."""
        try:
            base = self.json("GET", f"/repos/{repository}/pulls/{number}").get("base") or {}
        except NotFound:
            cause = f"{repository} has no PR {number}, or the token cannot see that repository."
            raise NotFound(cause, "Check the number and --repo.") from None
        return str(base.get("ref", "main")), str(base.get("sha", ""))

    def commit_count(self, repository: str, number: int) -> int | None:
        commits = self.json("GET", f"/repos/{repository}/pulls/{number}").get("commits")
        return commits if isinstance(commits, int) and commits > 0 else None

    def full_sha(self, repository: str, abbreviation: str) -> str:
        try:
            return str(self.json("GET", f"/repos/{repository}/commits/{abbreviation}")["sha"])
        except InputError:
            cause = f"{repository} has no commit {abbreviation}, or more than one that starts so."
            raise InputError(cause, "Check it, or give all 40 digits.") from None

    def workflow_runs(self, repository: str, workflow: str, commit: str) -> list[int]:
        """The newest first."""
        path = f"/repos/{repository}/actions/workflows/{workflow}/runs?head_sha={commit}"
        try:
            runs = [int(run["id"]) for run in self.pages(path, "workflow_runs") if run["head_sha"] == commit]
        except NotFound:
            return []
        return sorted(runs, reverse=True)

    def artifacts(self, repository: str, run: int) -> dict[str, str]:
        """From the name of each that has not expired to the path of its zip file."""
        listed = self.pages(f"/repos/{repository}/actions/runs/{run}/artifacts", "artifacts")
        found = sorted((int(own["id"]), str(own["name"])) for own in listed if not own["expired"])
        return {name: f"/repos/{repository}/actions/artifacts/{number}/zip" for number, name in found}

    def opener(self, path: str) -> downloads.Opener:
        """The token does not follow the redirect to another host."""
        url = self._api_url + path
        return lambda headers: network.http().get(
            url, headers={**_HEADERS, **headers}, auth=self._authorize, timeout=_TIMEOUT_SECONDS, stream=True
        )

    def pages(self, path: str, key: str = "") -> Iterator[dict[str, Any]]:
        """`key` is where a page has its list."""
        url = f"{self._api_url}{path}{'&' if '?' in path else '?'}per_page=100"
        for _ in range(_MOST_PAGES):
            response = self.request("GET", url)
            page = self._decoded(response)
            yield from page[key] if key else page
            url = response.links.get("next", {}).get("url", "")
            if not url:
                return
            if urlsplit(url)[:2] != urlsplit(self._api_url)[:2]:
                raise ServiceError("GitHub's next page is on another host, where the token is not sent.")

    def json(self, method: str, path: str, body: dict[str, str] | None = None) -> Any:
        return self._decoded(self.request(method, self._api_url + path, body))

    def request(self, method: str, url: str, body: dict[str, str] | None = None) -> requests.Response:
        """Waits out rate limits. Other failures are tried again unless that could post twice."""
        attempt = 0
        while True:
            attempt += 1
            try:
                response = self._send(method, url, body)
            except Unconfirmed as error:
                if method == "POST" or attempt == ATTEMPTS:
                    raise
                self.back_off(error, attempt)
                continue
            if response.ok:
                return response
            wait = _rate_limit_wait(response, attempt)
            if wait is None:
                raise self._refusal(response)
            if wait > _LONGEST_WAIT_SECONDS or attempt == ATTEMPTS:
                remedy = f"Try again in {duration(wait)}." + ("" if self._token else " GITHUB_TOKEN raises the limit.")
                raise ServiceError("GitHub's rate limit is used up.", remedy)
            notice(f"GitHub's rate limit is used up; waiting {duration(wait)}.")
            self.sleep(wait)

    def back_off(self, error: RunnerError, attempt: int) -> None:
        notice(f"{error.cause} Trying again.")
        self.sleep(2 ** (attempt - 1))

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Given as `auth`, or an entry in ~/.netrc would take the token's place."""
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _send(self, method: str, url: str, body: dict[str, str] | None) -> requests.Response:
        try:
            response = network.http().request(
                method, url, json=body, headers=_HEADERS, auth=self._authorize, timeout=_TIMEOUT_SECONDS
            )
        except requests.RequestException as error:
            raise Unconfirmed(f"GitHub cannot be reached: {network.explain(error)}.", "Try again later.") from None
        if response.status_code >= 500:
            raise Unconfirmed(f"GitHub answered with HTTP {response.status_code}.", "Try again later.")
        return response

    def _refusal(self, response: requests.Response) -> RunnerError:
        message = _message(response)
        if self._token:
            message = message.replace(self._token, "***")
        cause = f"GitHub answered with HTTP {response.status_code}: {one_line(message, 200)}"
        if response.status_code == 401:
            return ServiceError(cause, "GITHUB_TOKEN is wrong or has expired.")
        if response.status_code == 403:
            remedy = "The token needs `pull-requests: write`. A fork's PR gets a read-only one: see docs/github.md."
            return Forbidden(cause, remedy)
        if response.status_code == 404 or (response.status_code == 422 and response.request.method == "GET"):
            return NotFound(cause, "Check --repo and the number.")
        return ServiceError(cause)

    @staticmethod
    def _decoded(response: requests.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise Unconfirmed("GitHub's answer is not JSON.", "Check GITHUB_API_URL.") from None


def _message(response: requests.Response) -> str:
    with contextlib.suppress(ValueError, AttributeError, TypeError):
        content = response.json()
        return " ".join(str(part.get("message", "")) for part in (content, *content.get("errors", ())))
    return response.reason or ""


def _rate_limit_wait(response: requests.Response, attempt: int) -> float | None:
    """None if this is no rate limit: a 403 can also mean a missing permission."""
    if response.status_code not in (403, 429):
        return None
    headers = response.headers
    if headers.get("retry-after", "").isdecimal():
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
        return max(0.0, float(headers["x-ratelimit-reset"]) - time.time()) + 1
    if response.status_code == 429 or "rate limit" in _message(response).lower():
        return 60.0 * 2.0 ** (attempt - 1)
    return None
