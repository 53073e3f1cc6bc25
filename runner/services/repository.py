"""The commits and files of torch, torchvision or a library. A user's checkout is read before any server is asked."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from runner.console import Progress, notice
from runner.errors import InputError, ServiceError
from runner.model.frozen import content_key
from runner.scratch import exclusive
from runner.services import network, submodules
from runner.services.checkout import MAIN_BRANCHES, Remote, UserCheckout, github_project
from runner.services.clone import Clone
from runner.services.dated_branch import recent_log
from runner.services.git import GitError, allow_filters
from runner.services.github import GitHub
from runner.services.history import History, is_sha
from runner.services.remotes import OFFICIAL_URLS, Remotes, remotes_of
from runner.settings import setting
from runner.text import count, slug, without_credentials

_SETTINGS = {"torch": "TORCH_REPO", "torchvision": "VISION_REPO"}
_LFS_SETTINGS = ".lfsconfig"


def configured_repository(project: str, checkout: str = "") -> "Repository":
    name = _SETTINGS[project]
    location = setting(name, checkout or OFFICIAL_URLS[project])
    if location.startswith("-"):
        raise InputError(f"TORCH_AB_{name} is not a repository.", "Give a URL or the path of a checkout.")
    if not re.match(r"[\w+]+://|[^/]+:", location):
        location = os.path.realpath(os.path.expanduser(location))
        if not Path(location).is_dir():
            raise InputError(f"TORCH_AB_{name} names {location}, which is no folder.", "Give a URL or a checkout.")
    return Repository(location, checkout)


class Repository:
    def __init__(self, location: str, worktree: str = "") -> None:
        """`worktree` is a checkout that has much of what `location` has."""
        self._as_given = location
        self.location = without_credentials(location) if location.startswith("http") else location
        self._checkout = UserCheckout(Path(location)) if location.startswith("/") else None
        self._worktree = worktree
        self._name = f"{slug(Path(self.location).stem, 20)}-{content_key(self.location)[:10]}"
        self._is_mirror_behind = False
        self._fetched_mains: dict[Remote, str] = {}
        self._listings: dict[str, dict[str, str]] = {}

    @cached_property
    def _remotes(self) -> Remotes:
        if self._checkout:
            return remotes_of(self._checkout)
        return Remotes(Remote("", self.location, github_project(self.location)))

    @property
    def remote(self) -> str:
        """Where PRs and nightlies are."""
        return self._remotes.upstream.url

    @property
    def github(self) -> str | None:
        return self._remotes.upstream.github

    @property
    def api_project(self) -> str | None:
        """What to ask GitHub's API about. A mirror has none, unless the user has named a server."""
        return self.github or ("pytorch/pytorch" if os.environ.get("GITHUB_API_URL") else None)

    @property
    def is_mirror(self) -> bool:
        """Whether it is a checkout of some copy of PyTorch. Only the nightlies tell whether that copy is behind."""
        return self._remotes.official is not None

    @property
    def has_no_remote(self) -> bool:
        return self._checkout is not None and self.remote == self.location

    @property
    def user_name(self) -> str:
        return self._checkout.git("config", "--default=", "user.name") if self._checkout else ""

    @cached_property
    def _clone(self) -> Clone:
        config = {}
        if (authenticated := network.with_credentials(self._as_given)) != self.location:
            config[f"url.{authenticated}.insteadOf"] = self.location
        if self.remote.startswith(("/", "file://")):
            config["protocol.file.allow"] = "always"
        remotes = self._remotes.all
        worktree = UserCheckout(Path(self._worktree)) if self._worktree not in ("", self.location) else None
        if worktree:  # only its own remotes may have what a shallow or partial one lacks of the user's commits
            remotes += [remote for remote in worktree.remotes if not any(map(remote.is_same, remotes))]
        clone = Clone(self._name, self.location, self._servers(remotes), config)
        clone.checkouts += [own for own in (self._checkout, worktree) if own and own.exists()]
        return clone

    @cached_property
    def _history(self) -> History:
        return History(self._clone)

    def _servers(self, remotes: Sequence[Remote]) -> list[Remote]:
        """A checkout is read, and never fetched from."""
        return [remote for remote in remotes if not (self._checkout and remote.url == self.location)]

    def git(self, *arguments: str) -> str:
        return self._clone.git(*arguments)

    def git_bytes(self, *arguments: str, stdin: bytes = b"", env: dict[str, str] | None = None) -> bytes:
        return self._clone.git_bytes(*arguments, stdin=stdin, env=env)

    def has(self, commit: str) -> bool:
        return self._clone.has(commit)

    def read(self, commit: str, path: str) -> bytes | None:
        if not self.git("ls-tree", commit, "--", path):
            return None
        return self.git_bytes("cat-file", "blob", f"{commit}:{path}")

    def fetch_files(self, ids: Collection[str]) -> None:
        """In one request, where git would make one for each."""
        if missing := self._clone.lacking(ids):
            self._clone.copy_objects(missing)
            self._clone.fetch_objects(self._clone.lacking(missing))

    def copy_abbreviated(self, prefixes: Collection[str]) -> None:
        """Files that a diff names. No server can be asked for those."""
        for checkout in self._clone.checkouts if prefixes else ():
            named = checkout.git("rev-parse", *(f"--disambiguate={prefix}" for prefix in prefixes)).split()
            self._clone.copy_objects(list(set(named).difference(checkout.commits_among(named))))

    def resolve(self, ref: str) -> str:
        if (commit := self.find(ref)) is None:
            hint = "Give all 40 digits, or pr:N, for a commit that is on no branch." if is_sha(ref) else ""
            raise InputError(f"'{ref}' does not exist in {self.location}.", hint or "Check its spelling.")
        return commit

    def find(self, ref: str) -> str | None:
        """The commit that a branch, tag or SHA means now, present in the clone with the files that a checkout has."""
        if commit := self._find_commit(ref):
            self._copy_files_of([commit])
        return commit

    def find_upstream(self, ref: str) -> str | None:
        """Whatever a checkout has under that name."""
        return self.find(ref) if self.has_no_remote else self._history.fetch_ref(ref, [self._remotes.upstream])

    def fetch_from(self, checkout: Path, commit: str) -> str:
        """A commit that may be only in somebody's checkout."""
        if all(own.path != checkout for own in self._clone.checkouts):
            self._clone.checkouts.append(UserCheckout(checkout))
        return self.resolve(commit)

    def fetch_commits(self, commits: list[str]) -> None:
        """With their trees, so that they can be compared by the names of their files."""
        self._history.copy(commits)
        if missing := self._clone.lacking(commits, are_commits=True):
            try:
                refspecs = [f"{commit}:refs/kept/{commit}" for commit in missing]
                self._history.fetch(self._main_remote, refspecs, count(len(missing), "commit"))
            except GitError:
                for commit in missing:
                    self._find_sha(commit)
        present = list(set(commits).difference(self._clone.lacking(commits, are_commits=True)))
        self._copy_files_of(present, only_trees=True)
        self._clone.fetch_objects(self._clone.missing_in(present, only_trees=True))

    def _copy_files_of(self, commits: list[str], only_trees: bool = False) -> None:
        if self._clone.checkouts:
            self._clone.copy_objects(self._clone.missing_in(commits, only_trees), only_trees)

    def _find_commit(self, ref: str) -> str | None:
        name, steps = re.split(r"(?=[~^])|$", ref, maxsplit=1)
        if self._checkout and (commit := self._checkout.lookup(name)):
            if ref == "HEAD" and self._checkout.git("status", "--porcelain", "--untracked-files=no", "--no-renames"):
                notice(f"{self.location} has uncommitted changes. They are not part of git:HEAD.")
            commit = self._find_sha(commit)
        elif is_sha(name):
            commit = self._find_sha(name)
        else:
            # A fork has its own branches, but its PRs are not PyTorch's.
            forks = () if name.startswith("refs/pull/") else self._remotes.others
            commit = self._history.fetch_ref(name, [self._remotes.upstream, *forks])
        return self._history.ancestor(commit, steps) if commit and steps else commit

    def _find_sha(self, sha: str) -> str | None:
        if len(sha) == 40:
            if not self.has(sha):
                self._history.copy([sha])
            return sha if self.has(sha) else self._history.fetch_ref(sha, self._clone.remotes)
        # An abbreviation cannot be fetched, and is only known to be unique among what has been.
        if self.github:
            return self._find_sha(GitHub.from_environment().full_sha(self.github, sha))
        for kinds in () if self.has_no_remote else (("heads", "tags"), ("pull",)):
            refspecs = [f"+refs/{kind}/*:refs/all/{kind}/*" for kind in kinds]
            self._history.fetch(self._remotes.upstream, refspecs, f"the {' and '.join(kinds)} refs")
            if commit := self._history.lookup(sha):
                return commit
        return None

    @property
    def _main_remote(self) -> Remote:
        return self._remotes.official if self._remotes.official and self._is_mirror_behind else self._remotes.upstream

    @property
    def _main_ref(self) -> str:
        return f"refs/mains/{content_key(without_credentials(self._main_remote.url))}"

    def main_branch(self) -> str:
        """A recent commit of upstream's main. A checkout that knows one needs no network."""
        if self._checkout and (commit := self.known_main()):
            return commit
        try:
            return self.fetch_main()
        except GitError:
            if commit := self.known_main() or next(iter(self.other_mains().values()), None):
                return commit
            raise

    def known_main(self) -> str | None:
        """The newest commit of upstream's main that a checkout or an earlier run has seen."""
        seen = [commit for own in self._clone.checkouts for commit in own.mains_of(self._main_remote).values()]
        self._history.copy(seen)
        if not (seen := [*seen, *filter(None, [self._history.lookup(self._main_ref)])]):
            return None
        return self.git("rev-list", "-1", "--no-walk", *self.git("merge-base", "--independent", *seen).split())

    def fetch_main(self) -> str:
        """Upstream's main as it is now. A run asks once."""
        remote = self._main_remote
        if not self._servers([remote]):
            return self.known_main() or self.resolve("HEAD")
        if remote not in self._fetched_mains:
            names = (*(f"refs/heads/{branch}" for branch in MAIN_BRANCHES), "HEAD")
            if not (commit := next(filter(None, (self._history.fetch_ref(name, [remote]) for name in names)), None)):
                raise InputError(f"{without_credentials(remote.url)} has no main branch.", "Check the repository.")
            with self._clone.locked():
                self.git("update-ref", self._main_ref, commit)
            self._fetched_mains[remote] = commit
        return self._fetched_mains[remote]

    def other_mains(self) -> dict[str, str]:
        """By name: the main of a checkout's own remote, where PyTorch's repository has taken that remote's place."""
        if not self._checkout or self._main_remote.name or not self._servers([self._main_remote]):
            return {}
        remote = self._remotes.upstream if self._is_mirror_behind else self._remotes.others[0]
        mains = self._checkout.mains_of(remote)
        self._history.copy(mains.values())
        return mains

    def is_side_branch(self, name: str) -> bool:
        """Whether it names a branch other than main, as against a tag or a commit."""
        if name.rpartition("/")[2] in (*MAIN_BRANCHES, "HEAD") or re.search("[~^]", name) or is_sha(name):
            return False
        if name.startswith("refs/"):
            return not name.startswith("refs/tags/")
        if self._checkout and self._checkout.lookup(name):
            return any(map(self._checkout.lookup, (f"refs/heads/{name}", f"refs/remotes/{name}")))
        return bool(self._find_commit(f"refs/heads/{name}"))

    def list_refs(self, kind: str) -> dict[str, str]:
        """From each of upstream's `heads` or `tags` to its commit, without fetching it."""
        if kind not in self._listings:
            self._listings[kind] = {} if self.has_no_remote else self._clone.remote_refs(self._remotes.upstream, kind)
        return self._listings[kind]

    def checkouts_branches(self, pattern: str) -> dict[str, str]:
        """From the name of each remote-tracking branch that matches to its commit."""
        return {name: at for own in self._clone.checkouts for name, at in own.remote_branches(pattern).items()}

    def is_in_a_checkout(self, commit: str) -> bool:
        return any(checkout.commits_among([commit]) for checkout in self._clone.checkouts)

    def fetch_refs(self, pattern: str) -> dict[str, str]:
        """From each ref that matches to its commit. The server sends only those that start as the pattern does."""
        copies, refs = pattern.replace("refs/", "refs/copies/", 1), {}
        # An annotated tag has its commit in the second field.
        listing = ("for-each-ref", "--format=%(objectname) %(*objectname) %(refname)")
        lines = self._checkout.git(*listing, pattern).splitlines() if self._checkout else []
        if not self.has_no_remote:
            with contextlib.suppress(*[GitError] if lines else []):  # a checkout works offline too
                self._history.fetch(self._remotes.upstream, [f"+{pattern}:{copies}"], pattern, is_routine=True)
                lines = self.git(*listing, copies).splitlines() + lines
        for *_, commit, ref in map(str.split, lines):
            refs[ref.replace("refs/copies/", "refs/", 1)] = commit
        return refs

    def is_ancestor(self, older: str, newer: str) -> bool:
        if not self.has(older):
            return False
        with contextlib.suppress(ServiceError):  # offline, what is here must do
            self.connect(older, newer)
        return not self.git("rev-list", "-1", older, f"^{newer}")

    def is_cut_off(self, *revisions: str) -> bool:
        """Whether a shallow history ends within this range of commits."""
        return self._history.newest_cut(revisions) is not None

    def connect(self, one: str, other: str) -> None:
        """Deepens a shallow history until it has every commit that only one of the two has."""
        self._history.connect(one, other)

    def recent_subjects(self, branch: str, depth: int, reaching: str = "") -> list[tuple[str, str]]:
        """A branch's newest commits and their subjects, which start with dates. A copy must be `reaching` that date."""
        official = [self._remotes.official] if self._remotes.official and reaching else []
        log, remote = recent_log(
            self._clone, self._servers([self._remotes.upstream, *official]), branch, depth, reaching
        )
        self._is_mirror_behind = remote in official
        return [(line[:40], line[41:]) for line in log.splitlines()]

    @contextlib.contextmanager
    def checked_out(self, commit: str, is_the_users_choice: bool = True) -> Iterator[Path]:
        """The clone's own work tree, with submodules. It is kept, so the next commit fetches little.

        The submodules of main are as trusted as the repository. In one that may be a stranger's, only its owner's are.
        """
        self.resolve(commit)
        main, tree, config = self.resolve(self.main_branch()), self._clone.path, self._clone.config
        self.fetch_commits([commit, main])
        self.fetch_files(self._clone.missing_in([commit]))
        with exclusive(f"tree-{self._name}", f"the work tree of {self.location}"):
            with Progress(f"Checking out {commit[:10]} and its submodules") as progress:
                names_a_server = (tree / _LFS_SETTINGS).exists() or self.git("ls-tree", commit, _LFS_SETTINGS)
                allow_filters(tree, not names_a_server)
                self.git("checkout", "--quiet", "--force", "--detach", commit)
                owner = "" if is_the_users_choice else submodules.absolute("../", self.remote)
                on_main = submodules.listed(tree, main, self.remote, config)
                trusted = {own.url for own in on_main if own.url.removeprefix("file://").startswith(owner)}
                submodules.update(tree, self.remote, trusted, self._clone.access, progress.update)
            yield self._clone.path
