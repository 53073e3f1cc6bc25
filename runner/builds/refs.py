"""Where a commit's own change starts."""

from runner.builds import ghstack
from runner.builds.catalog import NIGHTLY_SUBJECT
from runner.builds.main_line import main_tips, shared_commit
from runner.builds.spec import Revision
from runner.console import notice
from runner.errors import InputError
from runner.services.checkout import MAIN_BRANCHES
from runner.services.repository import Repository

_MOST_OWN_COMMITS = 500


def branch_point(head: Revision, repository: Repository, also_on_main: str = "") -> str:
    """The last commit that the head shares with upstream's main, or with the branch that its PR goes into.

    `also_on_main` is another commit of the project, such as a nightly's or a release's.
    """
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
    start = repository.resolve(f"{point}~{commits}") if commits else ""
    if not commits or (commits > 1 and repository.git("rev-list", "--merges", f"{start}..{point}")):
        cause = f"{head.spec} has landed without a merge commit, so the history does not say where it branched off."
        raise InputError(cause, f"Give that commit as the base: --base git:{point}~N, if it has N commits.")
    which = "its parent, and only that one commit is measured" if commits == 1 else f"{commits} commits before it"
    return start, (f"The head {point[:10]} has already landed, so merge-base is {which}.",)


def _targets(head: Revision, repository: Repository, also_on_main: str = "") -> list[str]:
    """Commits of what the head is to be merged into."""
    if nightly := _nightly_below(head, repository):
        return [nightly]
    target = head.spec.kind.target_branch(head.spec, repository)
    if target in [f"refs/heads/{branch}" for branch in MAIN_BRANCHES]:
        return main_tips(head, repository, also_on_main)
    tip = repository.resolve(target) if target else ghstack.base_of(head.checked_out or head.commit, repository)
    if not tip:
        return main_tips(head, repository, also_on_main)
    repository.connect(head.commit, tip)
    return [tip]


def _nightly_below(head: Revision, repository: Repository) -> str | None:
    """The branch `nightly` has main's trees without its history, so a branch off it starts there."""
    options = ("--no-show-signature", "--first-parent", f"--max-count={_MOST_OWN_COMMITS}", "--format=%H %s")
    lines = repository.git("log", *options, head.commit).split("\n")
    return next((line[:40] for line in lines if NIGHTLY_SUBJECT.match(line[41:])), None)


def _last_shared(head: Revision, targets: list[str], repository: Repository) -> str:
    if point := shared_commit(head, targets, repository):
        return repository.resolve(point)
    cause = f"{head.spec} has no history in common with the main branch of {repository.location}."
    raise InputError(cause, "Check TORCH_AB_TORCH_REPO and the checkout's remotes.")
