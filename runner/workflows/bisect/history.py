"""The builds that lie between two others: releases, then nightlies, then commits."""

from packaging.version import Version

from runner.builds import published
from runner.builds.catalog import Catalog
from runner.builds.kinds import parse_spec
from runner.errors import InputError

COMMITS = "commits"


class Unavailable(Exception):
    """This level cannot be searched between these two."""


def _kind(build: str) -> str:
    return parse_spec(build).kind.name


def level_of(build: str) -> str:
    return {"release": "releases", "nightly": "nightlies"}.get(_kind(build), COMMITS)


class History:
    """Builds are named by their pinned specs. Every list is oldest first, without the two ends."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.levels = {"releases": self._releases, "nightlies": self._nightlies, COMMITS: self._commits}

    def check_order(self, good: str, bad: str) -> None:
        kind, is_reversed = _kind(good), False
        if kind == _kind(bad) == "sha":
            is_reversed = self._catalog.torch_repository.is_ancestor(bad, good)
        elif kind == _kind(bad):
            is_reversed = Version(good) > Version(bad) if kind == "release" else good > bad
        if is_reversed or good == bad:
            remedy = "The case may have got faster or slower; give the older build as --good."
            raise InputError("--good must be older than --bad.", remedy)

    def comparable(self, good: str, bad: str) -> tuple[str, str]:
        """A commit is never set against a wheel, but against that wheel's commit."""
        if (level_of(good) == COMMITS) == (level_of(bad) == COMMITS):
            return good, bad
        try:
            return self.commit_of(good), self.commit_of(bad)
        except (Unavailable, InputError):
            wheel = bad if level_of(good) == COMMITS else good
            cause = f"The commit of {wheel} is unknown, so the two ends cannot be built alike."
            raise InputError(
                cause, "Give two commits, or fetch the repository's tags and its branch `nightly`."
            ) from None

    def commit_of(self, build: str) -> str:
        if _kind(build) == "nightly" and parse_spec(build).value not in self._catalog.nightly_commits:
            raise Unavailable(f"the commit of {build} is unknown")
        return self._catalog.torch_repository.resolve("refs/tags/" * (_kind(build) == "release") + self._ref(build))

    def range_link(self, good: str, bad: str) -> str:
        repository = self._catalog.torch_repository.github or "pytorch/pytorch"
        return f"https://github.com/{repository}/compare/{self._ref(good)}...{self._ref(bad)}"

    def _ref(self, build: str) -> str:
        kind, value = _kind(build), parse_spec(build).value
        commits = self._catalog.nightly_commits.get(value) if kind == "nightly" else None
        return f"v{build}" if kind == "release" else commits.main if commits else value

    def _releases(self, good: str, bad: str) -> list[str]:
        if _kind(good) != "release":
            raise Unavailable("the older end is not a release")
        wheel = published.nightlies(self._catalog).get(parse_spec(bad).value) if _kind(bad) == "nightly" else None
        if not wheel and _kind(bad) != "release":
            raise Unavailable("an end is a commit")
        newest = Version(wheel.version.public if wheel else bad)
        return [v for v in reversed(published.releases(self._catalog)) if Version(good) < Version(v) < newest]

    def _nightlies(self, good: str, bad: str) -> list[str]:
        dates = list(reversed(published.nightlies(self._catalog)))
        if _kind(good) == _kind(bad) == "nightly":
            return [f"nightly:{date}" for date in dates if good < f"nightly:{date}" < bad]
        commits, known = set(self._commits(good, bad)), self._catalog.nightly_commits
        if found := [f"nightly:{date}" for date in dates if date in known and known[date].main in commits]:
            return found
        raise Unavailable("the index has none from that time")

    def _commits(self, good: str, bad: str) -> list[str]:
        between = f"{self.commit_of(good)}..{self.commit_of(bad)}"
        return self._catalog.torch_repository.git("rev-list", "--first-parent", "--reverse", between).split()[:-1]
