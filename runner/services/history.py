"""The commits of the cache's clone: copied from a checkout, or else fetched, and deepened where they are cut off."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence

from runner.errors import ServiceError
from runner.model.frozen import content_key
from runner.scratch import write_atomically
from runner.services.checkout import LIST_PRESENT, Remote
from runner.services.clone import Clone
from runner.services.git import GitError, as_lines, commit_named

# The commits that a shallow history first gains. PyTorch's main gets about as many in a day.
_FIRST_DEEPENING = 50


def is_sha(ref: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{7,40}", ref) is not None


class History:
    def __init__(self, clone: Clone) -> None:
        self._clone, self._git = clone, clone.git

    def lookup(self, ref: str) -> str | None:
        try:
            return commit_named(ref, self._git)
        except GitError:
            return None

    def ancestor(self, commit: str, steps: str) -> str | None:
        """`steps` are as in `~2` or `^`."""
        generations = sum(int(number or 1) for number in re.findall(r"[~^](\d*)", steps))
        while not (found := self.lookup(commit + steps)):
            if not self._deepen([f"--max-count={generations}", "--topo-order", commit], generations):
                break
        return found

    def copy(self, commits: Collection[str]) -> None:
        """Those that a checkout has, with their ancestors, but without trees or files."""
        for checkout in self._clone.checkouts:
            if not (tips := checkout.commits_among(self._clone.lacking(commits, are_commits=True))):
                continue
            with self._changing():
                # Where this history is cut off, the checkout's may go further.
                known = [] if self._boundary else self._git("for-each-ref", "--format=^%(objectname)").split()
                ancestors = checkout.git(*LIST_PRESENT, lines=[*tips, *known]).split()
                new = self._clone.lacking(ancestors, are_commits=True)
                self._set_boundary(self._boundary | checkout.boundary.intersection(new))
                self._clone.copy(checkout, new, "commit")
                self._git("update-ref", "--stdin", lines=(f"update refs/kept/{tip} {tip}" for tip in tips))

    def fetch(self, remote: Remote, refspecs: list[str], what: str, is_routine: bool = False, depth: int = 1) -> None:
        """Without trees or files. `depth` counts only where the history is cut off anyway."""
        # A server leaves out the commits that the clone has.
        self.copy([commit for checkout in self._clone.checkouts for commit in checkout.landmarks])
        with self._changing():
            options = ["--filter=tree:0", f"--depth={depth}" if self._boundary else "--update-shallow"]
            is_first = not self._git("for-each-ref", "--count=1")
            self._clone.fetch(remote, refspecs, options, what, is_routine=is_routine and not is_first)

    def fetch_ref(self, name: str, remotes: Sequence[Remote], depth: int = 1) -> str | None:
        """From the first remote that has it. Where none has, only a failure of the first is an error."""
        kept, failure = f"refs/kept/{content_key(name)}", None
        what = f"commit {name[:10]}" if is_sha(name) else name
        for position, remote in enumerate(remote for remote in remotes if remote in self._clone.remotes):
            try:
                self.fetch(remote, [f"+{name}:{kept}"], what, is_routine=not is_sha(name), depth=depth)
                return self.lookup(kept)
            except GitError as error:
                if position == 0 and not error.is_missing_ref:
                    failure = error
        if failure:
            raise failure
        return None

    def connect(self, one: str, other: str) -> None:
        depth = _FIRST_DEEPENING
        while self._deepen([f"{one}...{other}"], depth):
            depth *= 2

    def newest_cut(self, revisions: Sequence[str]) -> str | None:
        if not (boundary := self._boundary):
            return None
        return next((commit for commit in self._git("rev-list", *revisions).split() if commit in boundary), None)

    def _deepen(self, revisions: Sequence[str], depth: int) -> bool:
        """Below the newest cut in the range, since that is the side which leads to the other. False without one."""
        if not (cut := self.newest_cut(revisions)):
            return False
        parents = self._parents([cut])[cut]
        self.copy(parents)
        for parent in self._clone.lacking(parents, are_commits=True):
            if not self.fetch_ref(parent, self._clone.remotes, depth):
                cause = f"The shallow history ends at {cut[:10]}, and no remote has what came before."
                raise ServiceError(cause, "Deepen the checkout, as with `git fetch --unshallow`.")
        with self._changing():
            self._set_boundary(self._boundary - {cut})
        return True

    @property
    def _boundary(self) -> set[str]:
        """The commits at which the history is cut off, as in a shallow clone."""
        with contextlib.suppress(FileNotFoundError):
            return set((self._clone.path / ".git/shallow").read_text().split())
        return set()

    def _set_boundary(self, commits: set[str]) -> None:
        file = self._clone.path / ".git/shallow"
        if commits:
            write_atomically(file, as_lines(sorted(commits)))
        else:
            file.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """Afterwards the history is cut only where a parent is missing. git would keep the pieces apart."""
        with self._clone.locked():
            try:
                yield
            finally:
                if boundary := self._boundary:
                    parents = self._parents(boundary.difference(self._clone.lacking(boundary, are_commits=True)))
                    missing = self._clone.lacking([id for own in parents.values() for id in own], are_commits=True)
                    self._set_boundary({commit for commit, own in parents.items() if set(own).intersection(missing)})

    def _parents(self, commits: Collection[str]) -> dict[str, list[str]]:
        """Only the raw form shows those of a commit at the boundary."""
        raw = self._git("rev-list", "--no-walk", "--format=raw", "--stdin", lines=commits) if commits else ""
        headers = re.findall(r"(?m)^commit (\w+)\ntree \w+\n((?:parent \w+\n)*)", raw)
        return {commit: lines.split()[1::2] for commit, lines in headers}
