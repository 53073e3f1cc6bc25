"""Where a commit's own change starts."""

from runner.builds.spec import Revision
from runner.errors import InputError
from runner.services.git import GitError
from runner.services.repository import Repository


def branch_point(head: Revision, repository: Repository, also_on_main: str = "") -> str:
    """`also_on_main` makes up for a checkout whose main is behind."""
    kind = head.spec.kind
    branch = kind.target_branch(head.spec, repository) or _ghstack_base(head.checked_out or head.commit, repository)
    targets = [repository.resolve(branch)] if branch else [repository.main_branch(), *filter(None, [also_on_main])]
    try:
        return repository.git("merge-base", head.commit, *targets)
    except GitError:
        cause = f"{head.spec} has no history in common with the main branch of {repository.location}."
        remedy = "Check TORCH_AB_TORCH_REPO, or deepen a shallow checkout with `git fetch --unshallow`."
        raise InputError(cause, remedy) from None


def _ghstack_base(commit: str, repository: Repository) -> str | None:
    """Against main, a ghstack PR would be measured together with all those below it."""
    for ref, tip in repository.list_refs("refs/heads/gh/*/head", "refs/heads/gh/*/orig").items():
        if tip == commit:
            return ref.removesuffix("head") + "base" if ref.endswith("head") else f"{commit}^"
    return None
