"""The builds that lie between two others: releases, then nightlies, then commits."""

from collections.abc import Callable

from packaging.version import Version

from runner.builds import published, refs
from runner.builds.catalog import Catalog
from runner.builds.git import GitError
from runner.builds.spec import parse_spec
from runner.errors import InputError


class Unavailable(Exception):
    """This level cannot be searched between these two."""


class History:
    """Builds are named by their pinned specs. Every list is oldest first, without the two ends."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    @property
    def levels(self) -> dict[str, Callable[[str, str], list[str]]]:
        return {"releases": self._releases, "nightlies": self._nightlies, "commits": self._commits}

    def check_order(self, good: str, bad: str) -> None:
        specs = parse_spec(good), parse_spec(bad)
        is_reversed = False
        if specs[0].kind == specs[1].kind == "release":
            is_reversed = Version(good) > Version(bad)
        elif specs[0].kind == specs[1].kind == "nightly":
            is_reversed = good > bad
        elif specs[0].kind == specs[1].kind and good != bad:
            is_reversed = self._catalog.torch_repository.git("merge-base", good, bad) == bad
        if is_reversed or good == bad:
            raise InputError(
                "--good must be older than --bad.",
                "The case may have got faster or slower; give the older build as --good.",
            )

    def commit_of(self, build: str) -> str:
        spec = parse_spec(build)
        if spec.kind == "nightly":
            if spec.value not in self._catalog.nightly_commits:
                raise Unavailable(f"the commit of {build} is unknown")
            return self._catalog.torch_repository.resolve(self._catalog.nightly_commits[spec.value].main)
        if spec.kind == "release":
            return self._catalog.torch_repository.resolve(f"refs/tags/v{spec.value}")
        return refs.commit_of(spec, self._catalog.torch_repository)

    def range_link(self, good: str, bad: str) -> str:
        def name(build: str) -> str:
            spec = parse_spec(build)
            commits = self._catalog.nightly_commits.get(spec.value) if spec.kind == "nightly" else None
            return f"v{build}" if spec.kind == "release" else commits.main if commits else spec.value

        repository = self._catalog.torch_repository.github or "pytorch/pytorch"
        return f"https://github.com/{repository}/compare/{name(good)}...{name(bad)}"

    def _releases(self, good: str, bad: str) -> list[str]:
        if parse_spec(good).kind != "release":
            raise Unavailable("the older end is not a release")
        versions = [self._version_of(end) for end in (good, bad)]
        return [v for v in reversed(published.releases(self._catalog)) if versions[0] < Version(v) < versions[1]]

    def _version_of(self, build: str) -> Version:
        spec = parse_spec(build)
        if spec.kind == "release":
            return Version(build)
        if spec.kind == "nightly" and (wheel := published.nightlies(self._catalog).get(spec.value)):
            return Version(wheel.version.public)
        raise Unavailable("an end is a commit")

    def _nightlies(self, good: str, bad: str) -> list[str]:
        dates = list(reversed(published.nightlies(self._catalog)))
        if parse_spec(good).kind == parse_spec(bad).kind == "nightly":
            return [f"nightly:{date}" for date in dates if good < f"nightly:{date}" < bad]
        commits = set(self._commits(good, bad))
        known = self._catalog.nightly_commits
        found = [f"nightly:{date}" for date in dates if date in known and known[date].main in commits]
        if not found:
            raise Unavailable("the index has none from that time")
        return found

    def _commits(self, good: str, bad: str) -> list[str]:
        ends = self.commit_of(good), self.commit_of(bad)
        try:
            listed = self._catalog.torch_repository.git(
                "rev-list", "--first-parent", "--reverse", f"{ends[0]}..{ends[1]}"
            )
        except GitError as error:
            raise Unavailable(error.cause) from None
        return listed.split()[:-1]
