"""Where a commit's own change starts."""

from runner.builds.spec import Revision
from runner.console import notice
from runner.errors import InputError
from runner.services.git import GitError
from runner.services.repository import Repository


def branch_point(head: Revision, repository: Repository, also_on_main: str = "") -> str:
    """`also_on_main` makes up for a checkout whose main is behind."""
    return _last_shared(head, _targets(head, repository, also_on_main), repository)


def start_of_change(head: Revision, repository: Repository) -> tuple[str, tuple[str, ...]]:
    """The branch point, also of a head that has landed since, and what a reader of the report must know of it."""
    targets = _targets(head, repository)
    if (point := _last_shared(head, targets, repository)) != head.commit:
        return point, ()
    # The target's own line, back to the last commit that lacks the head.
    later = set(repository.git("rev-list", "--ancestry-path", f"{point}..{targets[0]}").split())
    line = repository.git("rev-list", "--first-parent", "--parents", f"{point}..{targets[0]}").splitlines()
    landings = [commits for commits in map(str.split, line) if commits[0] in later]
    if landings and (before := landings[-1][1]) != point:
        notice(f"{head.spec} has already been merged, so merge-base is where it had branched off until then.")
        return _last_shared(head, [before], repository), ()
    # After a fast-forward, nothing in the history says where the branch began.
    commits = head.spec.kind.own_commits(head.spec, repository)
    if not commits or (commits > 1 and repository.git("rev-list", "--merges", f"{point}~{commits}..{point}")):
        cause = f"{head.spec} has landed without a merge commit, so the history does not say where it branched off."
        raise InputError(cause, f"Give that commit as the base: --base git:{point}~N, if it has N commits.")
    start = repository.resolve(f"{point}~{commits}")
    which = "its parent, and only that one commit is measured" if commits == 1 else f"{commits} commits before it"
    return start, (f"The head {point[:10]} has already landed, so merge-base is {which}.",)


def _targets(head: Revision, repository: Repository, also_on_main: str = "") -> list[str]:
    kind = head.spec.kind
    branch = kind.target_branch(head.spec, repository) or _ghstack_base(head.checked_out or head.commit, repository)
    return [repository.resolve(branch)] if branch else [repository.main_branch(), *filter(None, [also_on_main])]


def _last_shared(head: Revision, targets: list[str], repository: Repository) -> str:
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
