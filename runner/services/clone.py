"""The cache's partial clone of a repository: commits, and only those trees and files that a run has needed.

What a user's checkout has is copied from there, and only the rest is fetched. The clone borrows nothing, since git
touches the objects that it borrows, and since the checkout may drop them.
"""

import contextlib
import re
import time
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from runner.console import Progress
from runner.leases import hold
from runner.model.frozen import content_key
from runner.scratch import cache_dir, exclusive, scratch_dir
from runner.services.checkout import LIST_PRESENT, Remote, UserCheckout
from runner.services.git import GitError, as_lines, git, git_bytes, git_fetch, why_fetch_again
from runner.services.retries import retried
from runner.text import count, without_credentials

_SETTINGS = {
    "gc.auto": "0",
    "maintenance.auto": "false",
    # The user's own settings must not change what an index of ours holds.
    "core.splitIndex": "false",
    "core.sparseCheckout": "false",
    # The older protocol lists all of a server's refs for each fetch.
    "protocol.version": "2",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "180",
}
_NO_LAZY_FETCH = {"GIT_NO_LAZY_FETCH": "1"}
_ROUTINE_SECONDS = 2
# git itself waits for minutes where a firewall drops its packets.
_SECONDS_TO_ANSWER = 20
_SECONDS_UNREACHABLE = 60
_MANY_OBJECTS = 2000


class Clone:
    def __init__(self, name: str, location: str, remotes: Sequence[Remote], config: dict[str, str]) -> None:
        self.name, self._location, self.remotes = name, location, remotes
        self.checkouts: list[UserCheckout] = []
        # How servers are reached, and the same with the clone's remotes.
        self.access = {**_SETTINGS, **config}
        self.config = dict(self.access)
        for remote in remotes:
            settings = {"url": remote.url, "promisor": "true", "partialCloneFilter": "tree:0"}
            self.config |= {f"remote.{self._name_of(remote)}.{key}": value for key, value in settings.items()}
        self._failures: dict[Remote, tuple[float, GitError]] = {}

    @property
    def path(self) -> Path:
        hold(self.name)  # each time, since a bisection ends its leases after each step
        return self._path

    @cached_property
    def _path(self) -> Path:
        path = cache_dir("repositories") / self.name
        with exclusive(f"clone-{self.name}", self._location), scratch_dir() as scratch:
            if not path.exists():
                git(scratch, "init", "--quiet", "new")
                (scratch / "new").rename(path)
        path.touch()  # its last use
        return path

    def locked(self) -> contextlib.AbstractContextManager[object]:
        """For changing its refs."""
        return exclusive(f"fetch-{self.name}", self._location)

    def git_bytes(self, *arguments: str, stdin: bytes = b"", env: dict[str, str] | None = None) -> bytes:
        """Any command may fetch a file that it lacks."""
        return retried(
            lambda: git_bytes(self.path, *arguments, config=self.config, stdin=stdin, env=env), why_fetch_again
        )

    def git(self, *arguments: str, lines: Iterable[str] = ()) -> str:
        return self.git_bytes(*arguments, stdin=as_lines(lines)).decode(errors="replace").strip()

    def has(self, commit: str) -> bool:
        # Unlike a look-up by name, this never makes a partial clone ask its remote.
        return commit in self.git("rev-parse", f"--disambiguate={commit}")

    def lacking(self, ids: Collection[str], are_commits: bool = False) -> list[str]:
        options = ("--no-walk=unsorted",) if are_commits else ("--objects", "--no-object-names")
        present = set(self.git(*LIST_PRESENT, *options, lines=ids).split()) if ids else set()
        return [id for id in dict.fromkeys(ids) if id not in present]

    def missing_in(self, commits: Iterable[str], only_trees: bool = False) -> list[str]:
        """Of a tree that is missing, nothing below it is listed."""
        options = ("--objects", "--no-walk", "--quiet", "--missing=print", *["--filter=blob:none"] * only_trees)
        return self.git("rev-list", *options, "--stdin", lines=commits).replace("?", "").split()

    def copy_objects(self, ids: Collection[str], only_trees: bool = False) -> None:
        """The files and trees that a checkout has, and all that it has below those trees."""
        options = ("--objects", "--no-object-names", *["--filter=blob:none"] * only_trees)
        for checkout in self.checkouts if ids else ():
            self.copy(checkout, self.lacking(checkout.git(*LIST_PRESENT, *options, lines=ids).split()), "object")

    def copy(self, checkout: UserCheckout, ids: list[str], noun: str) -> None:
        if not ids:
            return
        title = f"Reading {count(len(ids), noun)} of {checkout.path}"
        with Progress(title) if len(ids) > _MANY_OBJECTS else contextlib.nullcontext():
            options = ("--stdout", "--quiet", "--window=0", "--compression=1", "--delta-base-offset")
            pack = checkout.git_bytes("pack-objects", *options, stdin=as_lines(ids))
            self.git_bytes("index-pack", "--stdin", "--promisor", stdin=pack, env=_NO_LAZY_FETCH)

    def fetch_objects(self, ids: Collection[str]) -> None:
        """Files or trees, in one request to the first remote that has them. A tree comes with the trees below it."""
        options, errors = ["--filter=blob:none", "--no-write-fetch-head"], []
        for remote in self.remotes if ids else ():
            try:
                self.fetch(remote, ids, options, count(len(ids), "object"), negotiates=False)
                return
            except GitError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def remote_refs(self, remote: Remote, kind: str) -> dict[str, str]:
        """From each of its `heads` or `tags` to the commit. Unlike a pattern, that option narrows what is sent."""
        self._refuse_unreachable(remote)
        lines = self.git("ls-remote", f"--{kind}", self._name_of(remote)).splitlines()
        # An annotated tag comes twice; the second line, ending in ^{}, has the commit.
        return {ref.removesuffix("^{}"): commit for commit, ref in map(str.split, lines)}

    def fetch(
        self,
        remote: Remote,
        wanted: Collection[str],
        options: list[str],
        what: str,
        *,
        is_routine: bool = False,
        negotiates: bool = True,
        into: Path | None = None,
    ) -> None:
        """A routine fetch is usually over at once, and says nothing then.

        A server that is told which commits are here takes their files to be here too.
        """
        config = self.config if negotiates else {**self.config, "fetch.negotiationAlgorithm": "noop"}

        def fetch_with(env: dict[str, str]) -> None:
            git_fetch(
                into or self.path,
                self._name_of(remote),
                wanted,
                options,
                config=config,
                env=env,
                title=f"Fetching {what} from {without_credentials(remote.url)}",
                quiet_seconds=_ROUTINE_SECONDS if is_routine else 0,
                patience=_SECONDS_TO_ANSWER if is_routine and remote.url.startswith("http") else None,
            )

        def attempt() -> None:
            try:
                # From a server of plain files, each missing object would start another fetch, without end.
                fetch_with(_NO_LAZY_FETCH)
            except GitError as error:
                # A server without filters sends files as differences from older ones, which may not be here.
                if not re.search("unresolved delta|from promisor remote", error.stderr):
                    raise
                fetch_with({})

        self._refuse_unreachable(remote)
        try:
            retried(attempt, why_fetch_again)
        except GitError as error:
            if error.is_unreachable:
                self._failures[remote] = time.monotonic(), error
            raise

    def _refuse_unreachable(self, remote: Remote) -> None:
        """So that a run waits only once for it."""
        if remote in self._failures:
            when, error = self._failures[remote]
            if time.monotonic() - when < _SECONDS_UNREACHABLE:
                raise error

    def _name_of(self, remote: Remote) -> str:
        return "origin" if remote.url == self._location else f"remote-{content_key(remote.url)[:10]}"
