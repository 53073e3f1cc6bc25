"""The indexes and repositories of one run, each asked once."""

import contextlib
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from runner.builds.index import Index, IndexUnreachable
from runner.console import notice
from runner.errors import InputError
from runner.services import network
from runner.services.git import GitError
from runner.services.repository import Repository, configured_repository
from runner.settings import setting

PYTORCH_INDEX = "https://download.pytorch.org/whl"
DEFAULT_CUDA = "13.0"
NIGHTLY_SUBJECT = re.compile(r"(\d{4}-\d\d-\d\d) nightly release \(([0-9a-f]{40})\)")
# The index lists 60 versions; a day can have several commits.
_NIGHTLY_DEPTH = 200


def pytorch_index() -> str:
    """The folder that has an index for each platform."""
    return setting("PYTORCH_INDEX", PYTORCH_INDEX).rstrip("/")


class DoesNotFit(InputError):
    """No wheel for this Python. Another Python may have one."""


class NightlyCommits(NamedTuple):
    # The commit on the `nightly` branch, which the wheel reports as its own.
    synthetic: str
    main: str


@dataclass
class Catalog:
    device: str = "cpu"
    cuda: str = ""
    # The checkout of a `worktree:` spec, which is the repository unless the user has set one.
    checkout: str = ""
    # Where it is not empty, the nightlies of all other dates are passed over.
    only_nightlies: frozenset[str] = frozenset()
    _said: set[str] = field(default_factory=set)

    def say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            notice(message)

    @property
    def cuda_version(self) -> str:
        return (self.cuda or DEFAULT_CUDA) if self.device == "cuda" else ""

    @property
    def compute_platform(self) -> str:
        return "cu" + self.cuda_version.replace(".", "") if self.device == "cuda" else "cpu"

    @cached_property
    def default_index(self) -> Index:
        return Index(network.default_index(), works_offline=True)

    @cached_property
    def nightly_index(self) -> Index:
        return Index(setting("NIGHTLY_INDEX", f"{pytorch_index()}/nightly/{self.compute_platform}"))

    @cached_property
    def configured_release_index(self) -> Index:
        if self.device == "cuda" and not self.cuda and not setting("RELEASE_INDEX"):
            return self.default_index  # it has each release with that release's usual CUDA
        return Index(setting("RELEASE_INDEX", f"{pytorch_index()}/{self.compute_platform}"), works_offline=True)

    @cached_property
    def release_index(self) -> Index:
        index = self.configured_release_index
        if index is self.default_index or setting("RELEASE_INDEX") or self.cuda:
            return index
        try:
            if index.wheels("torch"):
                return index
            cause = f"{index.url} has no torch."
        except IndexUnreachable as error:
            cause = error.cause
        notice(f"{cause} Releases come from the default package index, whose wheels are larger.")
        return self.default_index

    @cached_property
    def torch_repository(self) -> Repository:
        return configured_repository("torch", self.checkout)

    @cached_property
    def vision_repository(self) -> Repository:
        return configured_repository("torchvision")

    @cached_property
    def nightly_commits(self) -> dict[str, NightlyCommits]:
        """By date. Where a day has several, the last one made the wheels that the index holds."""
        try:
            subjects = self.torch_repository.recent_subjects("nightly", _NIGHTLY_DEPTH, self._newest_nightly())
        except GitError as error:
            notice(f"The nightlies' commits are unknown, because {error.cause}")
            return {}
        matches = ((commit, NIGHTLY_SUBJECT.match(subject)) for commit, subject in reversed(subjects))
        return {match[1]: NightlyCommits(commit, match[2]) for commit, match in matches if match}

    def _newest_nightly(self) -> str:
        """The date that a copy of the branch `nightly` must reach to be of use. Empty if it is unknown."""
        days = []
        with contextlib.suppress(IndexUnreachable):
            days = [str(wheel.version.dev) for wheel in self.nightly_index.wheels("torch") if wheel.version.dev]
        return re.sub(r"(\d{4})(\d\d)(\d\d)", r"\1-\2-\3", max(days, default=""))
