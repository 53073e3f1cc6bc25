"""`worktree:PATH`: a checkout as it is now, as a commit in the cache's clone. The checkout is only read."""

import os
import re
from pathlib import Path, PurePosixPath

from runner.builds.patch import paths
from runner.builds.patch.changes import commit_index, index_of
from runner.builds.spec import CommitKind, Resolution, Revision, Spec, local_path
from runner.errors import InputError, listing
from runner.model.build import Checkout, PinnedTorch
from runner.services.checkout import UserCheckout
from runner.services.git import GitError
from runner.settings import setting
from runner.store.folder import BISECTION, EXPERIMENT, JOURNAL

_RUN_FOLDER_MARKS = (EXPERIMENT, JOURNAL, BISECTION, "profile.txt")
# Python in a place from which neither torch nor its code generators import.
_STRAY_SCRIPT = re.compile(r"(aten|c10|cmake|torch/csrc)/.*\.py|tools/[^/]+\.py")


class Worktree(CommitKind):
    name, forms = "worktree", "worktree:PATH"
    can_be_the_base = False

    def parse(self, typed: str) -> Spec | None:
        configured = setting("TORCH_REPO") if os.path.exists(local_path(setting("TORCH_REPO")) / ".git") else ""
        return Spec(typed, self, self.checked(configured or ".")) if typed == self.name else super().parse(typed)

    def checked(self, value: str) -> str:
        remedy = "Give your PyTorch checkout, as in worktree:~/pytorch."
        if not os.path.isdir(local_path(value)):
            raise InputError(f"There is no folder {value}.", remedy)
        try:
            checkout = UserCheckout.around(local_path(value))
            if checkout.is_pytorch:
                return str(checkout.path)
        except GitError as error:
            cause = f"{local_path(value)} is not a git checkout with a commit ({error.cause})."
            raise InputError(cause, remedy) from None
        raise InputError(f"{checkout.path} is not a checkout of PyTorch.", remedy)

    def hint(self, typed: str) -> str:
        return f"For a checkout, write worktree:{typed}." if typed.startswith(("/", "~", ".")) else ""

    def checkout(self, spec: Spec) -> str:
        return spec.value

    def default_name(self, spec: Spec, pinned: PinnedTorch) -> str:
        return self.name

    def revision(self, spec: Spec, run: Resolution, base_source: str | None) -> Revision:
        checkout, repository = UserCheckout(Path(spec.value)), run.catalog.torch_repository
        if checkout.lookup("MERGE_HEAD"):
            cause = f"{checkout.path} is in the middle of a merge, so the merged commits would count as your edits."
            raise InputError(cause, "Finish it with `git commit`, or end it with `git merge --abort`.")
        head = repository.fetch_from(checkout.path, checkout.git("rev-parse", "HEAD"))
        files, staged_submodules, others = _edits(checkout)
        with index_of(repository, head, checkout.path) as indexed:
            # An editor's CRLF would make every line a conflict, and an execute bit is no change to the code.
            settings = ("-c", "core.autocrlf=input", "-c", "core.safecrlf=false", "-c", "core.fileMode=false")
            options = ("--add", "--remove", "--replace", "-z", "--stdin")
            indexed(*settings, "update-index", *options, stdin=b"".join(os.fsencode(file) + b"\0" for file in files))
            for path, commit in staged_submodules.items():
                indexed("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
            commit = commit_index(repository, indexed, head)
        changed = repository.git("diff-tree", "-r", "-z", "--name-only", head, commit).split("\0")[:-1]
        is_edited = not all(map(_is_apart_from_torch, changed))
        state = Checkout(branch=checkout.branch, commit=head, is_edited=is_edited, github=checkout.pushed_to(head))
        notes = []
        if others:  # after a rebase, submodules are out of date far more often than they are edited
            notes.append(
                f"The submodules {listing(others, 3)} were measured as committed, not as they are checked out."
            )
        if checkout.is_rebasing:
            notes.append(
                "The checkout is in the middle of a rebase. Commits that it has yet to apply are not measured."
            )
        return Revision(spec, commit, checked_out=head, notes=tuple(notes), checkout=state)


def _is_apart_from_torch(path: str) -> bool:
    """Such as a tracked benchmark that the user has adapted."""
    return path.startswith(("benchmarks/", "docs/", "test/")) or ("/" not in path and paths.is_irrelevant(path))


def _is_source(checkout: Path, new_file: str) -> bool:
    """Notes, scripts and results are no part of the change, and stay out of the run folder."""
    if paths.is_irrelevant(new_file, is_new=True) or _STRAY_SCRIPT.fullmatch(new_file):
        return False
    if (checkout / new_file).is_symlink() and not PurePosixPath(new_file).suffix:  # as to a data set
        return False
    folders = PurePosixPath(new_file).parents[:-1]
    return not any((checkout / folder / mark).exists() for folder in folders for mark in _RUN_FOLDER_MARKS)


def _edits(checkout: UserCheckout) -> tuple[list[str], dict[str, str], list[str]]:
    """The files that may differ from HEAD, the submodules that are staged, and those that are checked out otherwise."""

    def records(command: str, *arguments: str) -> list[str]:
        return os.fsdecode(checkout.git_bytes(command, "-z", *arguments)).split("\0")[:-1]

    files: list[str] = []
    new_files: list[str] = []
    staged, others = {}, []
    options = ("--porcelain=v2", "--untracked-files=all", "--no-renames", "--ignore-submodules=untracked")
    for record in records("status", *options):
        if record.startswith("u "):
            cause = f"{checkout.path} has an unresolved conflict in {record.split(' ', 10)[10]}."
            raise InputError(cause, "Resolve it, and `git add` the file.")
        if record.startswith("? "):
            if not record.endswith("/"):  # that is another repository
                new_files.append(record[2:])
        elif record.startswith("1 "):
            _, state, submodule, _, mode, _, _, indexed, path = record.split(" ", 8)
            if submodule.startswith("N"):
                (new_files if "A" in state else files).append(path)
                continue
            if state[0] != "." and mode == "160000":
                staged[path] = indexed
            if state[1] != ".":
                others.append(path)
    # git has been told not to look at these, but a compiler would. Only a sparse checkout may lack some.
    for record in records("ls-files", "-v"):
        if record.startswith("h ") or (record.startswith(("s ", "S ")) and (checkout.path / record[2:]).is_file()):
            files.append(record[2:])
    ignored = records("ls-files", "--others", "--ignored", "--exclude-standard", paths.NATIVE)
    new_files += [path for path in ignored if paths.is_compiled(path) or path.endswith(".h")]
    files += [path for path in new_files if _is_source(checkout.path, path)]
    return files, staged, others
