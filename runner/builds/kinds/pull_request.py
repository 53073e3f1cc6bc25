"""`pr:N`, and a PR's URL."""

import contextlib
import re

from runner.builds.spec import CommitKind, Resolution, Revision, Spec
from runner.console import notice
from runner.errors import InputError, RunnerError
from runner.model.build import PinnedTorch
from runner.services.checkout import MAIN_BRANCHES
from runner.services.github import GitHub
from runner.services.repository import Repository
from runner.text import without_credentials

_URL = re.compile(r"https?://[^/\s]+/([\w.-]+/[\w.-]+)/pull/([1-9][0-9]{0,8})(?:[/?#]\S*)?")


class PullRequest(CommitKind):
    name, forms = "pr", "pr:96848, a PR's URL"
    can_be_bisected = True

    def parse(self, typed: str) -> Spec | None:
        match = _URL.fullmatch(typed)
        return Spec(without_credentials(typed), self, match[2]) if match else super().parse(typed)

    def checked(self, value: str) -> str:
        if not re.fullmatch(r"#?[1-9][0-9]{0,8}", value):
            raise InputError(f"'pr:{value}' has no PR number.", "Write it as in pr:96848.")
        return value.lstrip("#")

    def hint(self, typed: str) -> str:
        return f"For a pull request, write pr:{typed.lstrip('#')}." if typed.lstrip("#").isdecimal() else ""

    def default_name(self, spec: Spec, pinned: PinnedTorch) -> str:
        return f"pr:{spec.value}"

    def revision(self, spec: Spec, run: Resolution, base_source: str | None) -> Revision:
        repository, url = run.catalog.torch_repository, _URL.fullmatch(spec.text)
        if url and repository.github and url[1].lower() != repository.github.lower():
            remedy = "Set TORCH_AB_TORCH_REPO. For a PR of torchvision, use --head-with torchvision@SHA."
            raise InputError(f"{spec} is a PR of {url[1]}, but the torch repository is {repository.github}.", remedy)
        if commit := repository.find(f"refs/pull/{spec.value}/head"):
            return Revision(spec, commit)
        raise InputError(f"{repository.location} has no PR {spec.value}.", "Check the number.")

    def target_branch(self, spec: Spec, repository: Repository) -> str | None:
        if not (project := _project(spec, repository)):
            return None
        try:
            branch, commit = GitHub.from_environment().base_of(project, int(spec.value))
        except RunnerError as error:
            notice(f"{error.cause} Taking the PR's target to be its ghstack base, or else the main branch.")
            return None
        if branch in MAIN_BRANCHES:
            return f"refs/heads/{branch}"
        # The branches of a closed PR are deleted after a month, but GitHub keeps the commit.
        kept = commit if re.fullmatch(r"[0-9a-f]{40}", commit) else f"refs/heads/{branch}"
        return repository.find_upstream(f"refs/heads/{branch}") or kept

    def own_commits(self, spec: Spec, repository: Repository) -> int | None:
        with contextlib.suppress(RunnerError):
            if project := _project(spec, repository):
                return GitHub.from_environment().commit_count(project, int(spec.value))
        return None


def _project(spec: Spec, repository: Repository) -> str | None:
    url = _URL.fullmatch(spec.text)
    return url[1] if url else repository.api_project
