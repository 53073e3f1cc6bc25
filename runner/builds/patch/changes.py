"""Commits that exist only in the cache's clone: a diff applied, a checkout as it is now, a PR on top of a nightly.

Each depends on nothing but its parent and its tree, so a stored diff gives the very same commit again.
"""

import base64
import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from runner.builds.patch.tree import REGULAR_MODES, SourceTree
from runner.errors import BuildError
from runner.model.build import Change
from runner.scratch import cache_dir, scratch_dir, write_atomically
from runner.services.git import GitError
from runner.services.repository import Repository
from runner.text import one_line

_DIFF = ("diff-tree", "-r", "--binary", "--full-index", "--no-renames")
Git = Callable[..., bytes]


class DoesNotApply(Exception):
    pass


@contextlib.contextmanager
def index_of(repository: Repository, commit: str, work_tree: Path | None = None) -> Iterator[Git]:
    """git, with an index of its own that starts as the commit's tree."""
    with scratch_dir() as scratch:
        env = {"GIT_INDEX_FILE": str(scratch / "index"), **({"GIT_WORK_TREE": str(work_tree)} if work_tree else {})}

        def git(*arguments: str, stdin: bytes = b"") -> bytes:
            return repository.git_bytes(*arguments, stdin=stdin, env=env)

        git("read-tree", commit)
        yield git


def commit_tree(repository: Repository, tree: str, parent: str) -> str:
    """The parent itself, if nothing differs."""
    parents_tree, seconds = repository.git("log", "-1", "--no-show-signature", "--format=%T %ct", parent).split()
    if tree == parents_tree:
        return parent
    who = f"torch-ab-runner <> {seconds} +0000"
    text = f"tree {tree}\nparent {parent}\nauthor {who}\ncommitter {who}\n\nA change to measure\n"
    return repository.git_bytes("hash-object", "-t", "commit", "-w", "--stdin", stdin=text.encode()).decode().strip()


def commit_index(repository: Repository, git: Git, parent: str) -> str:
    return commit_tree(repository, git("write-tree", "--missing-ok").decode().strip(), parent)


def diff(repository: Repository, old: str, new: str, paths: list[str] | None = None) -> bytes:
    if paths == []:
        return b""
    return repository.git_bytes(*_DIFF, old, new, "--", *(f":(literal){path}" for path in paths or ()))


def apply(repository: Repository, parent: str, patch: bytes, has_prefixes: bool = True) -> str:
    """With a three-way merge where the lines around a change differ, as a cherry-pick does."""
    with index_of(repository, parent) as git:
        try:
            if patch:
                _fetch_files_of(patch, has_prefixes, repository, parent)
                git("apply", "--cached", "--3way", "--whitespace=nowarn", f"-p{has_prefixes:d}", stdin=patch)
        except GitError as error:
            if error.is_from_a_fetch:
                raise
            if conflict := re.search(r"^U (.+)|^error: (.+): patch does not apply", error.stderr, re.MULTILINE):
                raise DoesNotApply(f"it conflicts in {conflict[1] or conflict[2]}") from None
            reason = error.stderr.strip().splitlines()[-1].removeprefix("error: ")
            raise DoesNotApply(one_line(reason.replace(" in index", ""), 200)) from None
        return commit_index(repository, git, parent)


def _fetch_files_of(patch: bytes, has_prefixes: bool, repository: Repository, parent: str) -> None:
    """Those that it is applied to, and those that it was made from."""
    counts = repository.git_bytes("apply", "--numstat", "-z", "--whitespace=nowarn", f"-p{has_prefixes:d}", stdin=patch)
    paths = {record.split("\t", 2)[-1] for record in counts.decode(errors="replace").split("\0")}
    entries = SourceTree(repository, parent).entries
    files = [entries[path] for path in paths.intersection(entries)]
    repository.fetch_files([file.id for file in files if file.mode in REGULAR_MODES])
    repository.copy_abbreviated(re.findall(r"(?m)^index ([0-9a-f]{7,40})\.\.", patch.decode(errors="replace")))


def as_change(repository: Repository, commit: str, parent: str) -> Change:
    """The commit's tree as one step from `parent`."""
    made = commit_tree(repository, repository.git("rev-parse", f"{commit}^{{tree}}"), parent)
    change = Change(parent=parent, commit=made, diff_base64=base64.b64encode(diff(repository, parent, made)).decode())
    write_atomically(cache_dir("changes") / change.file_name, change.file_content)
    return change


def restore(repository: Repository, change: Change) -> None:
    """For a cache that was pruned since, or another machine's."""
    if not repository.has(change.commit):
        with contextlib.suppress(DoesNotApply):
            apply(repository, repository.resolve(change.parent), base64.b64decode(change.diff_base64))
        if not repository.has(change.commit):
            raise BuildError("The stored change does not give the code that it was made from.", "Start a new run.")
