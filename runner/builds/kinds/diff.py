"""`patch:FILE`: a diff, applied to the base's source."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from runner.builds.patch import paths
from runner.builds.patch.changes import DoesNotApply, apply, commit_tree
from runner.builds.spec import CommitKind, Resolution, Revision, Spec, local_path
from runner.errors import InputError, listing
from runner.model.build import PinnedTorch
from runner.scratch import cache_dir
from runner.services.repository import Repository

_MAKE_ONE = "Make one in the checkout's top folder with `git diff > FILE`."
_START = re.compile(rb"^(diff --git|\+\+\+) ", re.MULTILINE)
_SOURCE_SUFFIXES = (".cpp", ".h", ".cu", ".cuh", ".py")


class Diff(CommitKind):
    name, forms = "patch", "patch:FILE"
    has_history = can_be_the_base = False

    def checked(self, value: str) -> str:
        places = [local_path(value)]
        # A report names its change without a path, since it is published.
        if re.fullmatch(r"change-[0-9a-f]+\.patch", value):
            places += [cache_dir("changes") / value, *Path.cwd().glob(f"*/{value}"), *Path.cwd().glob(f"*/*/{value}")]
        if found := next(filter(os.path.isfile, places), None):
            return str(found)
        remedy = "Make one with `git diff > FILE`. A run's own change is in its folder."
        raise InputError(f"There is no file {value}.", remedy)

    def hint(self, typed: str) -> str:
        return f"For a diff, write patch:{typed}." if typed.endswith((".patch", ".diff")) else ""

    def default_name(self, spec: Spec, pinned: PinnedTorch) -> str:
        return Path(spec.value).name

    def revision(self, spec: Spec, run: Resolution, base_source: str | None) -> Revision:
        return _applied(spec, base_source, run.catalog.torch_repository)


def _applied(spec: Spec, base: str | None, repository: Repository) -> Revision:
    """Where the base has no known source, the diff's own `base-commit:` line stands in."""
    text = Path(spec.value).read_bytes().removeprefix(b"\xef\xbb\xbf")
    stated = re.search(rb"^base-commit: ([0-9a-f]{40})\s*$", text, re.MULTILINE)
    if re.search(rb"^\x1b\[[\d;]*mdiff --git", text, re.MULTILINE):
        raise InputError(f"{spec.value} has colour codes.", "Make it again with `git diff --no-color > FILE`.")
    if not (stated or _START.search(text)):
        problem = "is not a diff in plain UTF-8 text" if text.strip() else "is empty"
        raise InputError(f"{spec.value} {problem}.", _MAKE_ONE)
    if base is None and stated is None:
        remedy = "Use it as a --head, with a nightly, a commit, or a release whose tag the repository has."
        raise InputError(f"{spec.text} is applied to the base's source, which is not known here.", remedy)
    parent = repository.resolve(base or (stated[1].decode() if stated else ""))
    has_prefixes = not re.search(rb"^diff --git (.+) \1\r?$", text, re.MULTILINE)  # git's diff.noprefix
    commit = parent
    try:
        for step in _steps(_as_git_wrote_it(text)):
            commit = apply(repository, commit, step, has_prefixes)
    except DoesNotApply as reason:
        cause = f"{spec.value} does not apply to {parent[:10]}, the base's source: {reason}."
        remedy = "Rebase the change, or give the commit that it was made from as --base. " + _MAKE_ONE
        raise InputError(cause, remedy) from None
    commit = commit_tree(repository, repository.git("rev-parse", f"{commit}^{{tree}}"), parent)
    if commit == parent and _START.search(text):
        cause = f"{spec.value} changes nothing in {parent[:10]}, the base's source, which may have it already."
        raise InputError(cause, "Give a --base from before the change.")
    return Revision(spec, commit, checked_out=parent, notes=_misplaced_files(repository, parent, commit))


def _as_git_wrote_it(text: bytes) -> bytes:
    """Saved from a browser or an editor, a diff may get CRLF on every line, or lose its last newline."""
    if re.search(rb"^(diff --git|@@ ).*\r$", text, re.MULTILINE):
        text = text.replace(b"\r\n", b"\n")
    return text.removesuffix(b"\n") + b"\n"


def _steps(text: bytes) -> Iterator[bytes]:
    """A series, one diff at a time. Given all at once, git would move or delete a file as it was before the first."""
    for mail in re.split(rb"(?m)^From [0-9a-f]{40} Mon Sep 17 00:00:00 2001$", text):
        step = b""
        for file in re.split(rb"(?m)^(?=diff --git )", mail):
            # Diffs that were joined by `cat` have no line between them.
            moved = re.search(rb"(?m)^rename from (.+)$|^--- (?:a/)?(.+?)\t?\n\+\+\+ /dev/null$", file)
            if moved and re.search(rb"(?m)^(\+\+\+ (b/)?|rename to )%b\t?$" % re.escape(moved[1] or moved[2]), step):
                yield step
                step = b""
            step += file
        if _START.search(step):
            yield step


def _misplaced_files(repository: Repository, parent: str, commit: str) -> tuple[str, ...]:
    """A diff from `git diff --relative` puts its new files at the top of the tree."""
    added = repository.git("diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", parent, commit).split("\0")
    misplaced = [p for p in added if p.endswith(_SOURCE_SUFFIXES) and paths.is_irrelevant(p, is_new=True)]
    misplaced = [p for p in misplaced if "/" not in p or not repository.git("ls-tree", parent, "--", p.split("/")[0])]
    note = f"The diff adds {listing(misplaced, 3)} outside PyTorch's folders, so that is not measured. {_MAKE_ONE}"
    return (note,) if misplaced else ()
