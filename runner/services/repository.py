"""A cached clone of torch, torchvision or a library. A user's own checkout is only ever read."""

import contextlib
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from runner.console import Progress, notice
from runner.errors import InputError
from runner.leases import hold
from runner.model.frozen import content_key
from runner.scratch import cache_dir, exclusive, scratch_dir
from runner.services import network, submodules
from runner.services.git import GitError, allow_filters, git, git_bytes
from runner.services.github import GitHub
from runner.settings import setting
from runner.text import slug, without_credentials

_DEFAULTS = {
    "torch": ("TORCH_REPO", "https://github.com/pytorch/pytorch.git"),
    "torchvision": ("VISION_REPO", "https://github.com/pytorch/vision.git"),
}
_MAIN_BRANCHES = ("main", "master")
_LFS_SETTINGS = ".lfsconfig"


def configured_repository(project: str, checkout: str = "") -> "Repository":
    name, default = _DEFAULTS[project]
    location = setting(name, checkout or default)
    if location.startswith("-"):
        raise InputError(f"TORCH_AB_{name} is not a repository.", "Give a URL or the path of a checkout.")
    if not re.match(r"[\w+]+://|[^/]+:", location):
        location = os.path.realpath(os.path.expanduser(location))
        if not Path(location).is_dir():
            raise InputError(f"TORCH_AB_{name} names {location}, which is no folder.", "Give a URL or a checkout.")
    return Repository(location)


def github_project(remote: str) -> str | None:
    match = re.search(r"github\.com[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", remote)
    return match[1] if match else None


class Repository:
    def __init__(self, location: str) -> None:
        self._as_given = location
        self.location = without_credentials(location) if location.startswith("http") else location
        self._checkout = Path(location) if location.startswith("/") else None
        self._name = f"{slug(Path(self.location).stem, 20)}-{content_key(self.location)[:10]}"

    @cached_property
    def remote(self) -> str:
        """Where PRs and nightlies are: for a checkout, its `upstream` or `origin`."""
        for name in ("upstream", "origin") if self._checkout else ():
            with contextlib.suppress(GitError):
                return git(Path(self.location), "remote", "get-url", name)
        return self.location

    @cached_property
    def github(self) -> str | None:
        return github_project(self.remote)

    @property
    def api_project(self) -> str | None:
        """What to ask GitHub's API about. A mirror has none, unless the user has named a server."""
        return self.github or ("pytorch/pytorch" if os.environ.get("GITHUB_API_URL") else None)

    def git(self, *arguments: str) -> str:
        return git(self._clone, *arguments, config=self._config)

    def git_bytes(self, *arguments: str, stdin: bytes = b"", env: dict[str, str] | None = None) -> bytes:
        return git_bytes(self._clone, *arguments, config=self._config, stdin=stdin, env=env)

    def read(self, commit: str, path: str) -> bytes | None:
        if not self.git("ls-tree", commit, "--", path):
            return None
        return self.git_bytes("cat-file", "blob", f"{commit}:{path}")

    def resolve(self, ref: str) -> str:
        if (commit := self.find(ref)) is None:
            hint = "Give all 40 digits, or pr:N, for a commit that is on no branch." if _is_sha(ref) else ""
            raise InputError(f"'{ref}' does not exist in {self.location}.", hint or "Check its spelling.")
        return commit

    def find(self, ref: str) -> str | None:
        """The commit that a branch, tag or SHA means now, present in the clone."""
        if self._checkout and (commit := _lookup(self._checkout, ref)):
            if ref == "HEAD" and git(self._checkout, "status", "--porcelain", "--untracked-files=no"):
                notice(f"{self.location} has uncommitted changes. They are not part of git:HEAD.")
            return commit if self.has(commit) else self._fetch_one(commit, "origin")
        name, steps = re.split(r"(?=[~^])|$", ref, maxsplit=1)
        commit = self._find_sha(name) if _is_sha(name) else self._fetch_one(name, "upstream")
        return _lookup(self._clone, commit + steps) if commit else None

    def main_branch(self) -> str:
        remotes = ("refs/remotes/upstream/", "refs/remotes/origin/") if self._checkout else ()
        for prefix in (*remotes, "refs/heads/"):
            for branch in _MAIN_BRANCHES:
                exists = not self._checkout or _lookup(self._checkout, prefix + branch)
                if exists and (commit := self.find(prefix + branch)):
                    return commit
        return self.resolve("HEAD")

    def is_side_branch(self, name: str) -> bool:
        """Whether it names a branch other than main, as against a tag or a commit."""
        if name.rpartition("/")[2] in (*_MAIN_BRANCHES, "HEAD") or re.search("[~^]", name) or _is_sha(name):
            return False
        refs = [name] if name.startswith("refs/") else [f"refs/heads/{name}", f"refs/remotes/{name}"]
        is_local = self._checkout and any(_lookup(self._checkout, ref) for ref in refs)
        return not name.startswith("refs/tags/") and bool(is_local or self.list_refs(*refs))

    def list_refs(self, *patterns: str) -> dict[str, str]:
        """From each matching ref to its commit, without fetching it."""
        refs = {}
        for remote in ("upstream", "origin") if self.remote != self.location else ("origin",):
            try:
                lines = self.git("ls-remote", remote, *patterns).splitlines()
            except GitError:
                if remote == "origin":
                    raise
                continue  # a checkout works offline too
            # An annotated tag comes twice; the second line, ending in ^{}, has the commit.
            refs.update({ref.removesuffix("^{}"): commit for commit, ref in map(str.split, lines)})
        return refs

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.has(older) and not self.git("rev-list", "-1", older, f"^{newer}")

    def fetch_from(self, checkout: Path, commit: str) -> str:
        """A commit that may be only in somebody's checkout."""
        if not self.has(commit):
            options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--update-shallow")
            with exclusive(f"fetch-{self._name}", self.location), Progress(f"Reading the commits of {checkout}"):
                self.git("fetch", *options, str(checkout), f"+{commit}:refs/kept/{commit}")
        return commit

    def fetch_commits(self, commits: list[str]) -> None:
        if missing := [commit for commit in commits if not self.has(commit)]:
            try:
                self._fetch("upstream", *(f"{commit}:refs/kept/{commit}" for commit in missing))
            except GitError:
                for commit in missing:
                    self.find(commit)

    def recent_subjects(self, branch: str, depth: int, reaching: str = "") -> list[tuple[str, str]]:
        """A branch's newest commits and their subjects. This costs kilobytes, not a clone."""
        with scratch_dir() as scratch:
            git(scratch, "init", "--quiet", "--bare")
            for location in dict.fromkeys((self.remote, self.location)):
                config = {**self._config, "remote.origin.url": location}
                try:
                    options = ("--quiet", "--no-tags", f"--depth={depth}", "--filter=tree:0")
                    git(scratch, "fetch", *options, "origin", f"refs/heads/{branch}", config=config)
                    break
                except GitError:
                    if location == self.location:
                        raise
            lines = git(scratch, "log", "--format=%H %s", "FETCH_HEAD").splitlines()
        return [(line[:40], line[41:]) for line in lines]

    @contextlib.contextmanager
    def checked_out(self, commit: str, is_the_users_choice: bool = True) -> Iterator[Path]:
        """The clone's own work tree, with submodules. It is kept, so the next commit fetches little.

        The submodules of main are as trusted as the repository. In one that may be a stranger's, only its owner's are.
        """
        self.resolve(commit)
        with exclusive(f"tree-{self._name}", f"the work tree of {self.location}"):
            with Progress(f"Checking out {commit[:10]} and its submodules") as progress:
                names_a_server = (self._clone / _LFS_SETTINGS).exists() or self.git("ls-tree", commit, _LFS_SETTINGS)
                allow_filters(self._clone, not names_a_server)
                self.git("checkout", "--quiet", "--force", "--detach", commit)
                owner = "" if is_the_users_choice else submodules.absolute("../", self.remote)
                on_main = submodules.listed(self._clone, self.main_branch(), self.remote, self._config)
                trusted = {own.url for own in on_main if own.url.removeprefix("file://").startswith(owner)}
                submodules.update(self._clone, self.remote, trusted, self._config, progress.update)
            yield self._clone

    @cached_property
    def _config(self) -> dict[str, str]:
        config = {"remote.upstream.url": self.remote, "gc.auto": "0"}
        if (authenticated := network.with_credentials(self._as_given)) != self.location:
            config[f"url.{authenticated}.insteadOf"] = self.location
        if self.remote.startswith(("/", "file://")):
            config["protocol.file.allow"] = "always"
        return config

    @property
    def _clone(self) -> Path:
        hold(self._name)  # each time, since a bisection ends its leases after each step
        return self._cloned

    @cached_property
    def _cloned(self) -> Path:
        path = cache_dir("repositories") / self._name
        with exclusive(f"clone-{self._name}", self.location), scratch_dir() as scratch:
            if not path.exists():
                git(scratch, "init", "--quiet", "new")
                git(scratch / "new", "config", "remote.origin.url", self.location)
                (scratch / "new").rename(path)
        path.touch()  # its last use
        return path

    def has(self, commit: str) -> bool:
        # Unlike a look-up by name, this never makes a partial clone ask its remote.
        return commit in self.git("rev-parse", f"--disambiguate={commit}")

    def _find_sha(self, sha: str) -> str | None:
        if len(sha) == 40:
            return sha if self.has(sha) else self._fetch_one(sha, "upstream")
        # An abbreviation cannot be fetched, and is only known to be unique among what has been.
        if self.github:
            return self._find_sha(GitHub.from_environment().full_sha(self.github, sha))
        self._fetch("upstream", *(f"+refs/{kind}/*:refs/all/{kind}/*" for kind in ("heads", "tags", "pull")))
        return _lookup(self._clone, sha)

    def _fetch_one(self, name: str, remote: str) -> str | None:
        kept = f"refs/kept/{content_key(name)}"
        try:
            self._fetch(remote, f"+{name}:{kept}")
        except GitError as error:
            if error.is_missing_ref:
                return None
            raise
        return _lookup(self._clone, kept)

    def _fetch(self, remote: str, *refspecs: str) -> None:
        if self.remote == self.location:
            remote = "origin"
        # Over the network, file contents come only when they are needed.
        lazily = [] if self._checkout else ["--filter=blob:none"]
        options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--update-shallow", *lazily)
        is_first = not self.git("for-each-ref", "--count=1")
        title = Progress(f"Cloning {self.location} into the cache") if is_first else contextlib.nullcontext()
        with exclusive(f"fetch-{self._name}", self.location), title:
            # From a server of plain files, each missing object would start another fetch, without end.
            self.git_bytes("fetch", *options, remote, *refspecs, env={"GIT_NO_LAZY_FETCH": "1"})


def _is_sha(ref: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{7,40}", ref) is not None


def _lookup(folder: Path, ref: str) -> str | None:
    try:
        return git(folder, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except GitError as error:
        if "is ambiguous" in error.stderr:
            raise InputError(f"The short SHA {ref} fits several commits.", "Give more of its digits.") from None
        if "not a git repository" in error.stderr:
            raise InputError(f"{folder} is not a git repository.", "Give a URL or a checkout.") from None
        return None
