"""Wheel files: downloading them into the cache whole or not at all, and reading them."""

import email.parser
import hashlib
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

import remotezip
import requests
import urllib3
from packaging.requirements import InvalidRequirement, Requirement

from runner.errors import BuildError, InputError, RunnerError, ServiceError
from runner.leases import hold
from runner.model.build import WheelFile
from runner.model.frozen import content_key
from runner.scratch import cache_dir, exclusive, scratch_dir
from runner.services import downloads, network
from runner.text import without_credentials

_CHUNK_BYTES = 1 << 20
_LARGEST_TEXT_BYTES = 4 << 20


def cached_wheel(key: str) -> Path | None:
    if path := next((cache_dir("wheels") / key).glob("*.whl"), None):
        path.parent.touch()  # its last use
    return path


def keep(path: Path, key: str) -> Path:
    """Moves a wheel from a scratch folder into the cache, in one step."""
    with scratch_dir() as scratch:
        (scratch / key).mkdir()
        path.rename(scratch / key / path.name)
        if not cached_wheel(key):
            (scratch / key).rename(cache_dir("wheels") / key)
    return cache_dir("wheels") / key / path.name


def fetch(wheel: WheelFile) -> Path:
    hold(wheel.key)
    with exclusive(wheel.key, wheel.filename):
        if path := cached_wheel(wheel.key):
            return path
        if not wheel.url:
            raise BuildError(f"{wheel.filename} is no longer in the cache.", "Start a new run with the wheel.")
        with scratch_dir() as scratch, _downloading(wheel.url) as opener:
            path = scratch / wheel.filename
            downloads.download(opener, path)
            if not zipfile.is_zipfile(path) or wheel.sha256 not in ("", sha256(path)):
                raise ServiceError(f"The download of {wheel.url} is damaged.", "Try again.")
            return keep(path, wheel.key)


@contextmanager
def peek(wheel: WheelFile) -> Iterator[zipfile.ZipFile]:
    """Downloads the whole wheel only from a server that cannot send pieces."""
    remote, failures = None, (remotezip.RemoteZipError, requests.RequestException, urllib3.exceptions.HTTPError)
    if not cached_wheel(wheel.key):
        with suppress(*failures, zipfile.BadZipFile):
            # Not every index answers a range that counts from the end.
            how = {"support_suffix_range": False, "allow_redirects": True, "timeout": network.TIMEOUT_SECONDS}
            address = network.with_credentials(wheel.url)
            remote = remotezip.RemoteZip(address, session=network.http(), fetcher=downloads.PieceFetcher, **how)
    try:
        with remote or zipfile.ZipFile(fetch(wheel)) as archive:
            yield archive
    except (*failures, zipfile.BadZipFile) as error:
        raise ServiceError(f"Cannot read {wheel.url}: {network.explain(error)}.", "Try again.") from None


def stated_commit(version_file: str) -> str | None:
    """From the text of `torch/version.py`. The last assignment counts."""
    commits: list[str] = re.findall(r"git_version\b.*['\"]([0-9a-f]{40})['\"]", version_file)
    return commits[-1] if commits else None


def adopt(location: str) -> WheelFile:
    """Takes a user's wheel or CI archive into the cache, where its content names it."""
    with scratch_dir() as scratch:
        if not location.startswith(("http://", "https://")):
            return _adopt_file(Path(location), scratch)
        with _downloading(location) as opener:
            headers = downloads.headers_of(opener)
            stamp = [headers.get(name) for name in ("ETag", "Last-Modified", "Content-Length")]
            memo = cache_dir("indexes") / f"{content_key(without_credentials(location), stamp)}.wheel"
            if any(stamp[:2]) and memo.exists():
                known = WheelFile.model_validate_json(memo.read_bytes())
                hold(known.key)
                if cached_wheel(known.key):
                    return known
            path = scratch / "download" / (PurePosixPath(unquote(urlsplit(location).path)).name or "wheel")
            path.parent.mkdir()
            downloads.download(opener, path)
        if not zipfile.is_zipfile(path):
            raise ServiceError(f"{without_credentials(location)} gave no wheel or zip file.", "Check the URL.")
        wheel = _adopt_file(path, scratch)
        memo.write_text(wheel.model_dump_json())
        return wheel


def _adopt_file(path: Path, scratch: Path) -> WheelFile:
    if path.suffix != ".whl":
        path = unpacked(path, scratch, InputError)
    metadata(path, InputError)
    wheel = WheelFile(filename=path.name, sha256=sha256(path))
    hold(wheel.key)
    if not cached_wheel(wheel.key):
        keep(path if path.parent == scratch else Path(shutil.copy(path, scratch)), wheel.key)
    return wheel


def unpacked(path: Path, folder: Path, blame: type[RunnerError], may_be_nested: bool = True) -> Path:
    """The torch wheel in an archive of CI. An Actions artifact is a zip file that holds that archive."""
    with _archive(path, blame) as archive:
        found = [name for name in archive.namelist() if PurePosixPath(name).match("torch-*.whl")]
        inner = [name for name in archive.namelist() if name == "artifacts.zip" and may_be_nested]
        if len(found or inner) != 1:
            remedy = "Give a .whl file, or the artifacts.zip of a build job of PyTorch's CI."
            raise blame(f"{path.name} holds {len(found)} torch wheels, not one.", remedy)
        target = folder / (PurePosixPath(found[0]).name if found else "inner-artifacts.zip")
        with archive.open((found or inner)[0]) as packed, target.open("wb") as stream:
            shutil.copyfileobj(packed, stream)
    return target if found else unpacked(target, folder, blame, may_be_nested=False)


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def metadata(path: Path, blame: type[RunnerError] = BuildError) -> bytes:
    with _archive(path, blame) as archive:
        if content := metadata_in(archive):
            return content
    raise blame(f"{path.name} is not a wheel: it has no METADATA.", "Build or download it again.")


def metadata_in(archive: zipfile.ZipFile) -> bytes:
    name = next(filter(re.compile(r"[^/]+\.dist-info/METADATA").fullmatch, archive.namelist()), None)
    return archive.open(name).read(_LARGEST_TEXT_BYTES) if name else b""


def member_names(path: Path) -> list[str]:
    with _archive(path, InputError) as archive:
        return archive.namelist()


def member_digests(path: Path, names: Iterable[str]) -> dict[str, str]:
    with _archive(path, InputError) as archive:
        return {name: hashlib.sha256(archive.read(name)).hexdigest() for name in names}


def read_member(path: Path, name: str) -> str:
    with _archive(path, BuildError) as archive, suppress(KeyError):
        return archive.open(name).read(_LARGEST_TEXT_BYTES).decode(errors="replace")
    return ""


def requirements(wheel_metadata: bytes) -> list[Requirement]:
    return plain_requirements(email.parser.BytesHeaderParser().parsebytes(wheel_metadata).get_all("Requires-Dist", []))


def plain_requirements(lines: Iterable[str]) -> list[Requirement]:
    """They may be a stranger's, so options and URLs are not followed."""
    found = []
    for line in lines:
        with suppress(InvalidRequirement):
            found.append(Requirement(str(line).partition("#")[0].strip()))
    return [requirement for requirement in found if not requirement.url and str(requirement).isprintable()]


@contextmanager
def _archive(path: Path, blame: type[RunnerError]) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise blame(f"{path.name} is damaged, or is no wheel or zip file.", "Download it again.") from None


@contextmanager
def _downloading(url: str) -> Iterator[downloads.Opener]:
    try:
        yield downloads.opener(url)
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        cause = f"Cannot download {without_credentials(url)}: {network.explain(error)}."
        raise ServiceError(cause, "Check the URL and the network, and try again.") from None
