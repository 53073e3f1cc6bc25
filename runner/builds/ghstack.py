"""ghstack's branches: `gh/USER/N/head` is a PR into `gh/USER/N/base`, and `gh/USER/N/orig` is its author's commit."""

import contextlib
import re

from runner.services.git import GitError
from runner.services.repository import Repository

_BRANCH = re.compile(r"(?P<user>gh/[^/]+)/(?P<number>\d+)/(?P<role>base|head|orig)")
_MARKS = ("[ghstack-poisoned]", "ghstack-source-id:")
# A stack can be rebased backwards, and its base then keeps the later commit of main as a parent.
_MAIN_COMMITS_SEARCHED = 2000


def base_of(commit: str, repository: Repository) -> str | None:
    """Against main, a ghstack PR would be measured together with all those below it."""
    known = repository.checkouts_branches("gh/*/*/*")
    message = repository.git("log", "-1", "--no-show-signature", "--format=%B", commit)
    is_plainly_the_users = repository.is_in_a_checkout(commit) and not any(mark in message for mark in _MARKS)
    if commit not in known.values() and not is_plainly_the_users:
        known = _upstreams_branches(repository)
    for branch in _branches_at(commit, known):
        if branch["role"] == "orig":
            return repository.resolve(f"{commit}^")
        if branch["role"] == "head" and (base := known.get(f"{branch['user']}/{branch['number']}/base")):
            return repository.resolve(base)
    return None


def with_the_same_files(commit: str, repository: Repository) -> list[str]:
    """Commits that CI may have built in its place. A base has the tree of a commit of main, or of the PR below."""
    main = repository.main_branch()
    if repository.is_ancestor(commit, main):
        return []
    tree = repository.git("log", "-1", "--no-show-signature", "--format=%T", commit)

    def matching(*revisions: str) -> list[str]:
        lines = repository.git("log", "--no-show-signature", "--format=%T %H", *revisions).splitlines()
        return [line[41:] for line in lines if line.startswith(tree) and line[41:] != commit]

    if found := matching(f"--max-count={_MAIN_COMMITS_SEARCHED}", commit):
        found = [own for own in found if repository.is_ancestor(own, main)]
    for user in () if found else {branch["user"] for branch in _branches_at(commit, _upstreams_branches(repository))}:
        # The PR below may have been updated since, so its earlier heads count too.
        if heads := set(repository.fetch_refs(f"refs/heads/{user}/*/head").values()):
            found += matching(*heads, f"^{main}")
    return found


def _upstreams_branches(repository: Repository) -> dict[str, str]:
    with contextlib.suppress(GitError):  # a checkout works offline too
        return {ref.removeprefix("refs/heads/"): commit for ref, commit in repository.list_refs("heads").items()}
    return {}


def _branches_at(commit: str, branches: dict[str, str]) -> list[re.Match[str]]:
    return [match for name, tip in branches.items() if tip == commit and (match := _BRANCH.fullmatch(name))]
