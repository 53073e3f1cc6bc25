"""`worktree:PATH`: a checkout as it is now, as a commit in the cache's clone. The checkout is only read."""

import os
from pathlib import Path

from runner.builds.patch import paths
from runner.builds.patch.changes import commit_index, index_of
from runner.builds.spec import CommitKind, Resolution, Revision, Spec, local_path
from runner.errors import InputError, listing
from runner.model.build import PinnedTorch
from runner.services.git import GitError, git, git_bytes
from runner.settings import setting

_READ_ONLY = {"core.fsmonitor": "false", "core.untrackedCache": "false"}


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
            top = git(local_path(value), "rev-parse", "--show-toplevel")
            if git(Path(top), "ls-tree", "-d", "HEAD", "torch", "aten"):
                return top
        except GitError as error:
            cause = f"{local_path(value)} is not a git checkout with a commit ({error.cause})."
            raise InputError(cause, remedy) from None
        raise InputError(f"{top} is not a checkout of PyTorch.", remedy)

    def hint(self, typed: str) -> str:
        return f"For a checkout, write worktree:{typed}." if typed.startswith(("/", "~", ".")) else ""

    def checkout(self, spec: Spec) -> str:
        return spec.value

    def default_name(self, spec: Spec, pinned: PinnedTorch) -> str:
        return self.name

    def revision(self, spec: Spec, run: Resolution, base_source: str | None) -> Revision:
        checkout, repository = Path(spec.value), run.catalog.torch_repository
        head = repository.fetch_from(checkout, git(checkout, "rev-parse", "HEAD"))
        files, staged_submodules, others = _edits(checkout)
        with index_of(repository, head, checkout) as indexed:
            # An editor's CRLF would make every line a conflict, and an execute bit is no change to the code.
            settings = ("-c", "core.autocrlf=input", "-c", "core.safecrlf=false", "-c", "core.fileMode=false")
            options = ("--add", "--remove", "--replace", "-z", "--stdin")
            indexed(*settings, "update-index", *options, stdin=b"".join(os.fsencode(file) + b"\0" for file in files))
            for path, commit in staged_submodules.items():
                indexed("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
            commit = commit_index(repository, indexed, head)
        # After a rebase, submodules are out of date far more often than they are edited.
        note = f"The submodules {listing(others, 3)} were measured as committed, not as they are checked out."
        return Revision(spec, commit, checked_out=head, notes=(note,) if others else ())


def _edits(checkout: Path) -> tuple[list[str], dict[str, str], list[str]]:
    def records(command: str, *arguments: str) -> list[str]:
        return os.fsdecode(git_bytes(checkout, command, "-z", *arguments, config=_READ_ONLY)).split("\0")[:-1]

    files, staged, others = [], {}, []
    options = ("--porcelain=v2", "--untracked-files=all", "--no-renames", "--ignore-submodules=untracked")
    for record in records("status", *options):
        if record.startswith("u "):
            path = record.split(" ", 10)[10]
            raise InputError(f"{checkout} has an unresolved conflict in {path}.", "Resolve it, and `git add` the file.")
        if record.startswith("? "):
            # Notes, scripts and results stay out of the run folder. A name that ends in / is another repository.
            if not record.endswith("/") and not paths.is_irrelevant(record[2:], is_new=True):
                files.append(record[2:])
        elif record.startswith("1 "):
            _, state, submodule, _, mode, _, _, indexed, path = record.split(" ", 8)
            if submodule.startswith("N"):
                files.append(path)
                continue
            if state[0] != "." and mode == "160000":
                staged[path] = indexed
            if state[1] != ".":
                others.append(path)
    # git has been told not to look at these, but a compiler would. Only a sparse checkout may lack some.
    for record in records("ls-files", "-v"):
        if record.startswith("h ") or (record.startswith(("s ", "S ")) and (checkout / record[2:]).is_file()):
            files.append(record[2:])
    ignored = records("ls-files", "--others", "--ignored", "--exclude-standard", paths.NATIVE)
    files += [p for p in ignored if (paths.is_compiled(p) or p.endswith(".h")) and not paths.is_irrelevant(p, True)]
    return files, staged, others
