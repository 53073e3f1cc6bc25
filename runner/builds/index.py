"""Reading a package index: which wheels it has, and what they require."""

import contextlib
import json
from dataclasses import asdict, dataclass
from functools import cached_property

import pypi_simple
import requests
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from runner.builds import wheels
from runner.builds.platform import Platform
from runner.console import notice
from runner.errors import ServiceError
from runner.model.build import WheelFile
from runner.model.frozen import content_key
from runner.scratch import cache_dir, write_atomically
from runner.services import downloads, network
from runner.text import without_credentials


class IndexUnreachable(ServiceError):
    pass


@dataclass(frozen=True)
class ListedWheel:
    filename: str
    url: str
    sha256: str
    uploaded: str
    requires_python: str
    has_metadata: bool
    yanked: bool

    @cached_property
    def version(self) -> Version:
        return parse_wheel_filename(self.filename)[1]

    @property
    def file(self) -> WheelFile:
        return WheelFile(filename=self.filename, url=self.url, sha256=self.sha256, uploaded=self.uploaded)

    def fits(self, platform: Platform) -> bool:
        with contextlib.suppress(InvalidSpecifier):
            # Some patch release of that Python, new enough for any lower bound.
            if f"{platform.python}.99" not in SpecifierSet(self.requires_python):
                return False
        return platform.accepts(self.filename)

    def requirements(self) -> list[Requirement]:
        memo = cache_dir("indexes") / f"{self.file.key}.metadata"
        if not memo.exists():
            write_atomically(memo, self._metadata())
        return wheels.requirements(memo.read_bytes())

    def torch_requirement(self) -> SpecifierSet | None:
        return next((wanted.specifier for wanted in self.requirements() if wanted.name == "torch"), None)

    def _metadata(self) -> bytes:
        with contextlib.suppress(requests.RequestException):
            if self.has_metadata and (response := downloads.request("GET", f"{self.url}.metadata")).ok:
                return response.content
        with wheels.peek(self.file) as archive:
            return wheels.metadata_in(archive)


class Index:
    """One listing per project and run, so that `nightly` cannot move between two look-ups."""

    def __init__(self, url: str, works_offline: bool = False) -> None:
        self.url = without_credentials(url).rstrip("/")
        self._works_offline = works_offline
        self._listings: dict[str, list[ListedWheel] | IndexUnreachable] = {}

    def wheels(self, project: str, platform: Platform | None = None) -> list[ListedWheel]:
        """Newest first."""
        if project not in self._listings:
            try:
                self._listings[project] = sorted(self._list(project), key=lambda w: w.version, reverse=True)
            except IndexUnreachable as error:
                self._listings[project] = error
        listing = self._listings[project]
        if isinstance(listing, IndexUnreachable):
            raise listing
        return [wheel for wheel in listing if platform is None or wheel.fits(platform)]

    def _list(self, project: str) -> list[ListedWheel]:
        memo = cache_dir("indexes") / f"{content_key(self.url, project)}.json"
        client = pypi_simple.PyPISimple(network.with_credentials(self.url), session=network.http())
        try:
            page = downloads.with_retries(lambda: client.get_project_page(project, timeout=network.TIMEOUT_SECONDS))
        except pypi_simple.NoSuchProjectError:
            return []
        except (requests.RequestException, ValueError) as error:
            # That is how PyTorch's bucket says "not there". A login that is refused is another matter.
            if network.explain(error) == "HTTP 403" and network.with_credentials(self.url) == self.url:
                return []
            problem = f"Cannot read the index {self.url}: {network.explain(error)}."
            if self._works_offline and memo.exists():
                notice(f"{problem} Using its listing of {project} from an earlier run.")
                return [ListedWheel(**fields) for fields in json.loads(memo.read_bytes())]
            raise IndexUnreachable(problem, "Check the network, the proxy and the index's URL.") from None
        listed = [_listed(package) for package in page.packages if _is_wheel(package.filename)]
        if self._works_offline:
            write_atomically(memo, json.dumps([asdict(wheel) for wheel in listed]).encode())
        return listed


def _is_wheel(filename: str) -> bool:
    try:
        parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return False
    return "/" not in filename


def _listed(package: pypi_simple.DistributionPackage) -> ListedWheel:
    return ListedWheel(
        filename=package.filename,
        url=without_credentials(package.url),
        sha256=package.digests.get("sha256", ""),
        uploaded=package.upload_time.isoformat() if package.upload_time else "",
        requires_python=package.requires_python or "",
        has_metadata=bool(package.has_metadata),
        yanked=package.is_yanked,
    )
