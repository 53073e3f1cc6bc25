"""The wheels that PyTorch's CI has built: which ones several commits have alike, and getting one out of its archive."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import requests
import urllib3
from pydantic import TypeAdapter

from runner.builds import ghstack, wheels
from runner.builds.spec import Resolution
from runner.errors import BuildError, RunnerError, ServiceError
from runner.leases import hold
from runner.model.build import CiWheel
from runner.scratch import cache_dir, exclusive, scratch_dir, write_atomically
from runner.services import bucket, downloads, network
from runner.services.github import GitHub

# Any further word marks a build that is not worth timing, such as -asan, -debug, -no-ops or -pch.
_ENVIRONMENT = re.compile(
    r"linux-(?P<system>[a-z]+)(?P<arm>-aarch64)?(-cuda(?P<cuda>\d+\.\d+))?-py(?P<python>3\.\d+)(-gcc(?P<gcc>\d+))?"
)
_WORKFLOWS = ("pull.yml", "trunk.yml")
# CI compiles its CUDA kernels for no others.
_CUDA_CAPABILITIES = ((7, 5), (8, 9))
# A wheel from a later Ubuntu needs the newer C and C++ libraries that come with this GCC.
_OLD_SYSTEMS, _GCC_OF_LATER_SYSTEMS = ("focal", "jammy"), 13


class NoCiWheels(Exception):
    """Its text is the reason. Empty where there is no CI to ask."""


class UselessArchive(BuildError):
    """No later run takes it."""


class OnOtherPythons(Exception):
    def __init__(self, pythons: list[str]) -> None:
        self.pythons = pythons


def alike(commits: Sequence[str], run: Resolution) -> list[CiWheel]:
    """One for each commit, all from one environment, so that only their code differs."""
    if not run.catalog.torch_repository.api_project or not run.platform.is_linux:
        raise NoCiWheels
    gpu = run.target.gpu() if run.catalog.cuda_version else None
    if run.catalog.cuda_version and not (gpu and gpu.capability in _CUDA_CAPABILITIES):
        raise NoCiWheels("CI's CUDA wheels serve only GPUs of compute capability 7.5 and 8.9")
    found: list[dict[str, CiWheel]] = []
    for commit in commits:
        own, obstacle = run.once(("ci", commit), functools.partial(_of_its_files, commit, run))
        if not own:
            raise NoCiWheels(f"CI has no wheel of {commit[:10]} to give{obstacle}")
        found.append(own)
    shared = [match for name in sorted(set(found[0]).intersection(*found)) if (match := _ENVIRONMENT.fullmatch(name))]
    if not shared:
        raise NoCiWheels("CI has not built the commits in one environment")
    if not (fitting := [match for match in shared if match["python"] == run.platform.python]):
        raise OnOtherPythons(list(dict.fromkeys(match["python"] for match in shared)))
    best = max(fitting, key=lambda match: (match["system"] in _OLD_SYSTEMS, int(match["gcc"] or 0)))
    return [own[best[0]] for own in found]


def gcc_needed_by(wheel: CiWheel) -> int:
    return 0 if wheel.environment.split("-")[1] in _OLD_SYSTEMS else _GCC_OF_LATER_SYSTEMS


def _of_its_files(commit: str, run: Resolution) -> tuple[dict[str, CiWheel], str]:
    """CI never builds the base of a ghstack PR, but it builds a commit that has the very same files."""
    found, obstacle = _of_commit(commit, run)
    with contextlib.suppress(ServiceError):
        for twin in () if found else ghstack.with_the_same_files(commit, run.catalog.torch_repository):
            # A fork's workflow speaks only for its own commit.
            own = {name: wheel for name, wheel in _of_commit(twin, run)[0].items() if not wheel.is_a_forks}
            found = {**own, **found}
    return found, obstacle


def _of_commit(commit: str, run: Resolution) -> tuple[dict[str, CiWheel], str]:
    """By environment, and why there may be none. Those in the cache come first, and outlive their archives."""
    memo, stored = cache_dir("indexes") / f"{commit}.ci", TypeAdapter(list[CiWheel])
    known = stored.validate_json(memo.read_bytes()) if memo.exists() else []
    known, obstacle = [wheel for wheel in known if wheels.cached_wheel(wheel.key)], " (it keeps them for 14 days)"
    try:
        known += _listed(commit, run)
    except RunnerError as error:
        obstacle = f" ({error.cause.rstrip('.')})"
    write_atomically(memo, stored.dump_json(list(dict.fromkeys(known))))
    known = sorted((own for own in known if not _mark_of_uselessness(own).exists()), key=lambda w: w.is_a_forks)
    here = (wheel.replace(repository=run.catalog.torch_repository.location) for wheel in reversed(known))
    return {wheel.environment: wheel for wheel in here if _fits(wheel.environment, run)}, obstacle


def _mark_of_uselessness(wheel: CiWheel) -> Path:
    return cache_dir("indexes") / f"{wheel.key}.useless"


def _fits(environment: str, run: Resolution) -> bool:
    match, architecture = _ENVIRONMENT.fullmatch(environment), run.platform.architecture
    is_for_the_cpu = match and architecture == ("aarch64" if match["arm"] else "x86_64")
    return bool(match and is_for_the_cpu and (match["cuda"] or "") == run.catalog.cuda_version)


def _listed(commit: str, run: Resolution) -> Iterator[CiWheel]:
    """A run that was cancelled or has failed may still have built its wheel, so each is tried."""
    repository = run.catalog.torch_repository
    github, project = GitHub.from_environment(), repository.api_project or ""
    wheel, has_any, needs_a_token = CiWheel(repository="", commit=commit, environment="", address=""), False, False
    for number in (own for workflow in _WORKFLOWS for own in github.workflow_runs(project, workflow, commit)):
        prefix, found = f"{project}/{number}/", []
        for name in (name for name in bucket.folders(prefix) if _fits(name, run)):
            if (stamp := bucket.stamp_of(key := f"{prefix}{name}/artifacts.zip")) is not None:
                found.append(wheel.replace(environment=name, address=bucket.url_of(key), stamp=stamp))
        # A fork's PR cannot write to the bucket. Its workflow is its own, so it may not speak for a commit of main.
        if not found and not repository.is_ancestor(commit, run.once("main", repository.main_branch)):
            paths = {name: path for name, path in github.artifacts(project, number).items() if _fits(name, run)}
            needs_a_token |= bool(paths) and not github.has_token
            found = [wheel.replace(environment=name, address=path) for name, path in paths.items() if github.has_token]
        has_any |= bool(found)
        yield from found
    if needs_a_token and not has_any:
        raise ServiceError("a fork's wheel can only be downloaded with a GITHUB_TOKEN")


def fetch(wheel: CiWheel) -> Path:
    what = f"CI's wheel of {wheel.commit[:10]}"
    hold(wheel.key)
    with exclusive(wheel.key, what), scratch_dir() as scratch:
        if path := wheels.cached_wheel(wheel.key):
            return path
        _download(wheel, archive := scratch / "artifacts.zip", what)
        try:
            path = wheels.unpacked(archive, scratch, BuildError)
            if not wheel.is_named_in(path.name):
                raise BuildError(f"It is named {path.name}, which is another commit's.")
        except BuildError as error:
            _mark_of_uselessness(wheel).touch()
            remedy = "Pin the builds again. They will then come from another run of CI, or be compiled."
            raise UselessArchive(f"{what} is of no use. {error.cause}", remedy) from None
        return wheels.keep(path, wheel.key)


def _download(wheel: CiWheel, path: Path, what: str) -> None:
    opener = GitHub.from_environment().opener(wheel.address) if wheel.is_a_forks else downloads.opener(wheel.address)
    try:
        downloads.download(opener, path)
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        response = getattr(error, "response", None)
        status = None if response is None else response.status_code
        if status in (401, 410, *bucket.ABSENT):
            remedy = "CI keeps it for 14 days. Pin the builds again, and it will be compiled."
            remedy = "A fork's wheel needs a valid GITHUB_TOKEN." if status == 401 else remedy
            raise BuildError(f"{what} cannot be had (HTTP {status}).", remedy) from None
        raise ServiceError(f"Cannot download {what}: {network.explain(error)}.", "Try again.") from None
