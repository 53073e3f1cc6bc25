"""Reading a user's own checkout. Nothing here writes to it, or lets git fetch into it."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from runner.errors import InputError
from runner.services.git import GitError, as_lines, commit_named, git_bytes

MAIN_BRANCHES = ("main", "master")
# `viable/strict` is the last commit of main that has passed PyTorch's tests.
_ON_MAIN = (*MAIN_BRANCHES, "viable/strict")
# Lists what a repository has of the objects on stdin, and of those that they lead to. It never fetches.
LIST_PRESENT = ("rev-list", "--missing=allow-any", "--ignore-missing", "--stdin")
_READ_ONLY = {"core.fsmonitor": "false", "core.untrackedCache": "false", "log.showSignature": "false"}
# A partial clone would fetch what it lacks. Where git is too old for the first variable, the second stops it.
_AS_STORED = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none", "GIT_NO_REPLACE_OBJECTS": "1"}


class Remote(NamedTuple):
    # Empty for one that the checkout does not list.
    name: str
    # Where git really goes, after any `insteadOf`.
    url: str
    # OWNER/NAME
    github: str | None

    def is_same(self, other: "Remote") -> bool:
        return self.url == other.url or (self.github or "-").lower() == (other.github or "").lower()


def github_project(remote: str) -> str | None:
    match = re.search(r"github\.com[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", remote)
    return match[1] if match else None


class UserCheckout:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def around(cls, folder: Path) -> "UserCheckout":
        return cls(Path(cls(folder).git("rev-parse", "--show-toplevel")))

    @property
    def is_pytorch(self) -> bool:
        return bool(self.git("ls-tree", "-d", "HEAD", "torch", "aten"))

    @property
    def is_rebasing(self) -> bool:
        folders = self.git("rev-parse", "--git-path", "rebase-merge", "--git-path", "rebase-apply").splitlines()
        return any((self.path / folder).exists() for folder in folders)

    def git_bytes(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return git_bytes(self.path, *arguments, config=_READ_ONLY, stdin=stdin, env=_AS_STORED)

    def git(self, *arguments: str, lines: Iterable[str] = ()) -> str:
        return os.fsdecode(self.git_bytes(*arguments, stdin=as_lines(lines))).strip()

    def exists(self) -> bool:
        """A stored run may name one that is gone."""
        with contextlib.suppress(GitError):
            return bool(self.git("rev-parse", "--git-dir"))
        return False

    def commits_among(self, ids: Collection[str]) -> list[str]:
        return self.git(*LIST_PRESENT, "--no-walk=unsorted", lines=ids).split() if ids else []

    @property
    def boundary(self) -> set[str]:
        """The commits at which a shallow checkout's history ends."""
        file = self.path / self.git("rev-parse", "--git-path", "shallow")
        return set(file.read_text().split()) if file.exists() else set()

    def lookup(self, ref: str) -> str | None:
        try:
            return commit_named(ref, self.git)
        except GitError as error:
            if "not a git repository" in error.stderr:
                raise InputError(f"{self.path} is not a git repository.", "Give a URL or a checkout.") from None
            return None

    @property
    def branch(self) -> str:
        """Empty for a detached HEAD."""
        return self.git("branch", "--show-current")

    @cached_property
    def remotes(self) -> list[Remote]:
        """`upstream` and `origin` come first."""
        found: dict[str, Remote] = {}
        for setting in self.git("config", "--list", "-z").split("\0"):
            if match := re.fullmatch(r"remote\.(.+)\.url\n(.+)", setting):
                found.setdefault(match[1], self.remote_at(match[2], match[1]))
        return sorted(found.values(), key=lambda remote: (remote.name != "upstream", remote.name != "origin"))

    def remote_at(self, configured_url: str, name: str = "") -> Remote:
        url = self.git("ls-remote", "--get-url", "--", configured_url)
        if not re.match(r"[\w+]+://|[^/]+:", url):
            url = os.path.realpath(self.path / os.path.expanduser(url))
        return Remote(name, url, github_project(configured_url) or github_project(url))

    def _refs(self, *patterns: str) -> dict[str, str]:
        lines = self.git("for-each-ref", "--format=%(objectname) %(refname:lstrip=2)", *patterns) if patterns else ""
        return {line[41:]: line[:40] for line in lines.splitlines()}

    def remote_branches(self, pattern: str) -> dict[str, str]:
        """Without the names of their remotes."""
        refs = self._refs(f"refs/remotes/*/{pattern}")
        return {name.partition("/")[2]: commit for name, commit in refs.items()}

    def mains_of(self, remote: Remote) -> dict[str, str]:
        """By name: what it has last seen of that remote's main."""
        if remote.url == str(self.path):
            return self._refs(*(f"refs/heads/{branch}" for branch in MAIN_BRANCHES))
        names = [own.name for own in self.remotes if own.is_same(remote)]
        return self._refs(*(f"refs/remotes/{name}/{branch}" for name in names for branch in _ON_MAIN))

    @cached_property
    def landmarks(self) -> list[str]:
        """The commits that are likeliest to lead to all that it has of main."""
        patterns = [f"refs/{place}/{branch}" for place in ("heads", "remotes/*") for branch in _ON_MAIN]
        return [*self._refs(*patterns).values(), *filter(None, [self.lookup("HEAD")])]

    def logs_of(self, branch: str, depth: int) -> list[str]:
        """Of each copy of the branch, its newest commits with their subjects."""
        tips = self._refs(f"refs/remotes/*/{branch}") or self._refs(f"refs/heads/{branch}")
        return [self.git("log", f"--max-count={depth}", "--format=%H %s", tip) for tip in tips.values()]

    def pushed_to(self, commit: str) -> str | None:
        """A repository on GitHub that had the commit when it was last fetched from or pushed to."""
        for remote in self.remotes:
            if remote.github and not self.git("rev-list", "-1", commit, "--not", f"--remotes={remote.name}/*"):
                return remote.github
        return None
