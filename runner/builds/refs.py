"""Which commit a spec means, and where it branched off."""

import os

from runner.builds.repository import Repository
from runner.builds.spec import Spec
from runner.console import notice
from runner.errors import InputError, RunnerError
from runner.github.client import GitHub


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


def merge_base(heads: list[tuple[Spec, str]], repository: Repository) -> str:
    points = [_branch_point(spec, commit, repository) for spec, commit in heads]
    if len(set(points)) > 1:
        notice("The heads branched off at different commits, so merge-base is the last that all share.")
        return repository.git("merge-base", "--octopus", *points)
    return points[0]


def _branch_point(spec: Spec, commit: str, repository: Repository) -> str:
    branch = _pr_base_branch(spec, repository) or _ghstack_base_branch(commit, repository)
    target = repository.resolve(branch) if branch else repository.main_branch()
    point = repository.git("merge-base", commit, target)
    if point == commit:
        notice(f"{spec.text} has already landed, so merge-base is its parent.")
        return repository.resolve(f"{commit}^")
    return point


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


def _ghstack_base_branch(commit: str, repository: Repository) -> str | None:
    """Against main, a ghstack PR would be measured together with all those below it."""
    for ref, tip in repository.list_refs("refs/heads/gh/*/head").items():
        if tip == commit:
            return ref.removesuffix("head") + "base"
    return None
