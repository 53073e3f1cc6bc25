"""`git:REF`, and a SHA."""

import contextlib
import re
from pathlib import Path

from runner.builds.spec import GIT_REF, CommitKind, Resolution, Revision, Spec, check_ref
from runner.errors import ServiceError
from runner.model.build import PinnedTorch
from runner.services.checkout import MAIN_BRANCHES, UserCheckout
from runner.services.git import GitError
from runner.services.repository import Repository
from runner.settings import setting


class Ref(CommitKind):
    name, forms = "git", "git:REF"
    can_be_bisected = True

    def checked(self, value: str) -> str:
        return check_ref(value)

    def hint(self, typed: str) -> str:
        return f"For a branch or a tag, write git:{typed}." if GIT_REF.fullmatch(typed) else ""

    def checkout(self, spec: Spec) -> str:
        """In a checkout, `HEAD` and the user's branches are what git takes them for. Main stays the project's."""
        name = re.split("[~^]", spec.value)[0]
        if name in (*MAIN_BRANCHES, "nightly", "viable/strict") or setting("TORCH_REPO"):
            return ""
        with contextlib.suppress(GitError):
            here = UserCheckout.around(Path.cwd())
            if here.is_pytorch and here.lookup(name):
                return str(here.path)
        return ""

    def default_name(self, spec: Spec, pinned: PinnedTorch) -> str:
        return spec.value

    def own_commits(self, spec: Spec, repository: Repository) -> int | None:
        return None if repository.is_side_branch(spec.value) else 1

    def revision(self, spec: Spec, run: Resolution, base_source: str | None) -> Revision:
        return Revision(spec, run.catalog.torch_repository.resolve(spec.value))


class Sha(Ref):
    name, forms = "sha", "a commit SHA"

    def parse(self, typed: str) -> Spec | None:
        return Spec(typed, self, typed.lower()) if re.fullmatch(r"[0-9a-fA-F]{7,40}", typed) else None

    def hint(self, typed: str) -> str:
        return ""

    def default_name(self, spec: Spec, pinned: PinnedTorch) -> str:
        return spec.value[:10]

    def line(self, revision: Revision, run: Resolution) -> str:
        return first_off_main(revision.commit, run)


def first_off_main(commit: str, run: Resolution) -> str:
    """It stands for the commit's branch."""
    repository = run.catalog.torch_repository
    try:
        main = run.once("main", repository.main_branch)
        repository.connect(commit, main)
    except ServiceError:  # a commit that is in the cache needs no network
        return commit
    return repository.git("rev-list", "--first-parent", commit, f"^{main}").rpartition("\n")[2]
