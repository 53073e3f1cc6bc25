"""Reading a user's own checkout. Nothing here writes to it, or lets git fetch into it."""

import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from runner.errors import InputError
from runner.services.git import GitError, git_bytes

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


def github_project(remote: str) -> str | None:
    match = re.search(r"github\.com[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", remote)
    return match[1] if match else None


class UserCheckout:
    def __init__(self, path: Path) -> None:
        self.path = path

    def git_bytes(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return git_bytes(self.path, *arguments, config=_READ_ONLY, stdin=stdin, env=_AS_STORED)

    def git(self, *arguments: str, lines: Iterable[str] = ()) -> str:
        stdin = "".join(f"{line}\n" for line in lines).encode()
        return os.fsdecode(self.git_bytes(*arguments, stdin=stdin)).strip()

    def lookup(self, ref: str) -> str | None:
        try:
            return self.git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        except GitError as error:
            if error.is_ambiguous:
                raise InputError(f"The short SHA {ref} fits several commits.", "Give more of its digits.") from None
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

    def pushed_to(self, commit: str) -> str | None:
        """A repository on GitHub that had the commit when it was last fetched from or pushed to."""
        for remote in self.remotes:
            if remote.github and not self.git("rev-list", "-1", commit, "--not", f"--remotes={remote.name}/*"):
                return remote.github
        return None
