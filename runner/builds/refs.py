"""Which commit a spec means, and where it branched off."""

import os
from dataclasses import dataclass

from runner.builds.git import GitError
from runner.builds.repository import Repository
from runner.builds.spec import Spec
from runner.console import notice
from runner.errors import InputError, RunnerError
from runner.github.client import GitHub


@dataclass(frozen=True)
class Revision:
    spec: Spec
    commit: str
    # For edits that are in no commit of the user's: the commit that they were made on.
    checked_out: str = ""
    notes: tuple[str, ...] = ()

    @property
    def is_public(self) -> bool:
        return not self.checked_out


def commit_of(spec: Spec, repository: Repository) -> str:
    if spec.kind != "pr":
        return repository.resolve(spec.value)
    if spec.github and repository.github and spec.github.lower() != repository.github.lower():
        raise InputError(
            f"{spec.text} is a PR of {spec.github}, but the torch repository is {repository.github}.",
            "Set TORCH_AB_TORCH_REPO. For a PR of torchvision, use --head-with torchvision@SHA.",
        )
    commit = repository.find(f"refs/pull/{spec.value}/head")
    if commit is None:
        raise InputError(f"{repository.location} has no PR {spec.value}.", "Check the number.")
    return commit


def merge_base(heads: list[Revision], repository: Repository) -> str:
    points = []
    for head in heads:
        point = branch_point(head, repository)
        if point == head.commit:
            notice(f"{head.spec.text} has already landed, so merge-base is its parent.")
            point = repository.resolve(f"{point}^")
        points.append(point)
    if len(set(points)) > 1:
        notice("The heads branched off at different commits, so merge-base is the last that all share.")
        return repository.git("merge-base", "--octopus", *points)
    return points[0]


def branch_point(head: Revision, repository: Repository, also_on_main: str = "") -> str:
    """Where the commit's own change starts. `also_on_main` makes up for a checkout whose main is behind."""
    branch = _pr_base_branch(head.spec, repository) or _ghstack_base(head.checked_out or head.commit, repository)
    targets = [repository.resolve(branch)] if branch else [repository.main_branch(), *filter(None, [also_on_main])]
    try:
        return repository.git("merge-base", head.commit, *targets)
    except GitError:
        raise InputError(
            f"{head.spec.text} has no history in common with the main branch of {repository.location}.",
            "Check TORCH_AB_TORCH_REPO, or deepen a shallow checkout with `git fetch --unshallow`.",
        ) from None


def _pr_base_branch(spec: Spec, repository: Repository) -> str | None:
    slug = spec.github or repository.github
    if not slug and os.environ.get("GITHUB_API_URL"):
        slug = "pytorch/pytorch"
    if spec.kind != "pr" or not slug:
        return None
    try:
        return "refs/heads/" + GitHub.from_environment().pull_request(slug, int(spec.value)).base_ref
    except RunnerError as error:
        notice(f"{error.cause} Taking the PR's target to be its ghstack base, or else the main branch.")
        return None


def _ghstack_base(commit: str, repository: Repository) -> str | None:
    """Against main, a ghstack PR would be measured together with all those below it."""
    for ref, tip in repository.list_refs("refs/heads/gh/*/head", "refs/heads/gh/*/orig").items():
        if tip == commit:
            return ref.removesuffix("head") + "base" if ref.endswith("head") else f"{commit}^"
    return None
