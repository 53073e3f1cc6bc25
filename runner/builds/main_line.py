"""Which of a head's ancestors are the project's, and so are no part of its change.

They are those that upstream's main has now. The name of a branch in a checkout proves nothing: a remote-tracking
main is often older than the commit that the user has rebased on, and the user may have committed on their own main or
their fork's.
"""

import functools

from runner.builds.spec import Revision
from runner.console import notice
from runner.errors import ServiceError, listing
from runner.services.checkout import MAIN_BRANCHES
from runner.services.git import GitError
from runner.services.repository import Repository
from runner.text import count

_REMEDY = "Try again with a network, or give the commit that the branch starts at: --base git:SHA."


def main_tips(head: Revision, repository: Repository, also_on_main: str = "") -> list[str]:
    """Commits of the project, among whose ancestors is the one at which the head branches off."""
    known, also = repository.known_main(), [also_on_main] if also_on_main else []
    others = repository.other_mains()
    if repository.has_no_remote and also and head.checkout and head.checkout.branch in MAIN_BRANCHES and not others:
        tips, others = also, {head.checkout.branch: head.checkout.commit}
    elif known and repository.is_in_a_checkout(head.checked_out or head.commit) and _passes(known, head, repository):
        tips = [known, *also]
    else:
        try:
            tips = [repository.fetch_main(), *also]
            repository.connect(head.commit, tips[0])
        except ServiceError as error:
            seen = [*filter(None, [repository.known_main()]), *also]
            return _unconfirmed(head, repository, seen or list(others.values()), error)
    if not shared_commit(head, tips, repository):  # as in a repository that was made from a source archive
        return list(others.values()) or tips
    return tips + _colleagues_commits(head, repository, tips, others)


def shared_commit(head: Revision, tips: list[str], repository: Repository) -> str | None:
    try:
        return repository.git("merge-base", head.commit, *tips)
    except GitError:
        return None


def on_several_authors(head: Revision, start: str, repository: Repository) -> tuple[str, ...]:
    """A branch that is stacked on a colleague's needs those commits, but they are not the user's change."""
    authors = _authors(repository, head.checked_out or head.commit, f"^{start}")
    newest = next(iter(authors.values()), "")
    others = [commit for commit, author in authors.items() if author != newest]
    if not others:
        return ()
    cause = f"The change includes {count(len(others), 'commit')} by another author, up to {others[0][:10]}."
    return (f"{cause} To measure only what came after, use --base git:{others[0][:10]}.",)


def _passes(known: str, head: Revision, repository: Repository) -> bool:
    """Whether main is known to have gone on without the head. No later commit of main can then be its ancestor."""
    if repository.is_cut_off(f"{head.commit}...{known}"):
        return False
    return bool(repository.git("rev-list", "-1", known, f"^{head.commit}"))


def _unconfirmed(head: Revision, repository: Repository, tips: list[str], error: ServiceError) -> list[str]:
    """Without a network, the commits after the last that is known of main may pass if they are one person's."""
    cause = f"Where {head.spec} leaves the main branch cannot be established. {error.cause.rstrip('.')}."
    point = shared_commit(head, tips, repository) if tips else None
    if not point or repository.is_cut_off(f"{point}..{head.commit}"):
        raise ServiceError(cause, _REMEDY if isinstance(error, GitError) else error.remedy)
    authors = _authors(repository, head.checked_out or head.commit, f"^{point}")
    names = sorted(set(authors.values()))
    if len(names) > 1:
        doubt = f"After {point[:10]}, the last commit known to be on main, it has commits by {listing(names, 3)}."
        raise ServiceError(f"{cause} {doubt}", _REMEDY)
    if names:
        taken = f"{count(len(authors), 'commit')} by {names[0]} after {point[:10]}"
        _say_once(repository, f"Warning: the main branch cannot be fetched, so the change is taken to be {taken}.")
    return tips


def _colleagues_commits(head: Revision, repository: Repository, tips: list[str], mains: dict[str, str]) -> list[str]:
    """A copy of PyTorch may be one person's fork or a team's repository. Only the authors on its main tell which."""
    found = []
    for name, main in mains.items():
        last = shared_commit(head, [main], repository)
        authors = _authors(repository, last, *(f"^{tip}" for tip in tips)) if last else {}
        if not authors:
            continue
        after = _authors(repository, head.checked_out or head.commit, f"^{main}", *(f"^{tip}" for tip in tips))
        users = {*after.values(), repository.user_name}
        if not after and len(set(authors.values())) == 1:
            users = set(authors.values())
        if theirs := [commit for commit, author in authors.items() if author not in users]:
            found.append(theirs[0])
            told = f"{name} has other people's commits of its own. The change starts after {theirs[0][:10]}."
        else:
            names = listing(sorted(set(authors.values())), 3)
            told = f"The change includes {count(len(authors), 'commit')} by {names} on {name}."
        _say_once(repository, told)
    return found


def _authors(repository: Repository, *revisions: str) -> dict[str, str]:
    """From each commit to its author's name, the newest first. A merge is nobody's work."""
    lines = repository.git("log", "--no-show-signature", "--no-merges", "--topo-order", "--format=%H %an", *revisions)
    return {line[:40]: line[41:] for line in lines.split("\n") if line}


@functools.cache
def _say_once(repository: Repository, message: str) -> None:
    """Once in a run, which has one such repository."""
    notice(message)
