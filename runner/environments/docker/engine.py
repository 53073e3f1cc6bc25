"""The connection to a Docker engine, and its streams of progress."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import docker
import docker.errors
import requests
import urllib3

from runner.console import Progress
from runner.errors import EngineError
from runner.services.network import explain
from runner.text import byte_size, one_line

# On every image, container and volume that the runner makes.
LABEL = "torch-ab-runner"
OWNER_LABEL, CPUS_LABEL = f"{LABEL}.owner", f"{LABEL}.cpus"
_TIMEOUT_SECONDS = 600
_CONNECT_TIMEOUT_SECONDS = 15


class EngineUnavailable(EngineError):
    pass


def connect() -> Any:
    """The SDK's low-level client, for DOCKER_HOST or the current context."""
    try:
        api = docker.from_env(timeout=_CONNECT_TIMEOUT_SECONDS).api
    except (docker.errors.DockerException, OSError) as error:
        remedy = "Start Docker or check DOCKER_HOST, or use --backend local."
        raise EngineUnavailable(f"No Docker engine answers: {explain(error)}.", remedy) from None
    api.timeout = _TIMEOUT_SECONDS
    return api


@contextlib.contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except docker.errors.APIError as error:
        reason = one_line(str(error.explanation or error))
        is_full = "no space left" in reason.lower()
        remedy = "Free some space: `runner cache prune --all`." if is_full else "`runner doctor` checks the engine."
        raise EngineError(f"Docker failed while {doing}: {reason}", remedy) from None
    except (docker.errors.DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
        cause = f"The Docker engine was lost while {doing}: {explain(error)}."
        raise EngineUnavailable(cause, "Start it again.") from None


def stream_error(event: dict[str, Any]) -> str:
    """Builds, pulls and pushes report their failures inside a successful response."""
    return str((event.get("errorDetail") or {}).get("message") or event.get("error") or "")


def follow_transfer(events: Iterable[dict[str, Any]], progress: Progress, doing: str) -> None:
    layers: dict[str, tuple[int, int]] = {}
    for event in events:
        if reason := stream_error(event):
            raise EngineError(f"Docker failed while {doing}: {one_line(reason)}", "Check the registry and try again.")
        detail = event.get("progressDetail") or {}
        if detail.get("total") and event.get("status") in ("Downloading", "Pushing"):
            layers[event.get("id", "")] = detail.get("current", 0), detail["total"]
            done, total = map(sum, zip(*layers.values(), strict=True))
            progress.advance_to(done, total, f"{byte_size(done)} of {byte_size(total)}")
        elif event.get("status") == "Extracting":
            progress.update("extracting")


def inspect_image(api: Any, name: str) -> dict[str, Any] | None:
    with engine_errors(f"looking for {name}"), contextlib.suppress(docker.errors.NotFound):
        return dict(api.inspect_image(name))
    return None


def names_of(image: dict[str, Any]) -> list[tuple[str, str]]:
    """Each repository and tag. Podman puts a registry before a name that has none."""
    names = (name.removeprefix("docker.io/").removeprefix("localhost/") for name in image.get("RepoTags") or ())
    return [(repository, tag) for repository, _, tag in (name.rpartition(":") for name in names)]


def why_not_pullable(api: Any, name: str) -> str:
    """Empty if the image can be pulled. Docker tells without a download. Podman lacks that call, and has to try."""
    try:
        api.inspect_distribution(name)
    except docker.errors.APIError as error:
        if (error.status_code, error.explanation) != (404, "Not Found"):
            return one_line(str(error.explanation or error), 200)
        try:
            pull(api, name)
        except EngineError as failure:
            return one_line(failure.cause, 400)
    except (docker.errors.DockerException, requests.RequestException) as error:
        return explain(error)
    return ""


def pull(api: Any, name: str, remedy: str = "Check the name, the network and `docker login`.") -> None:
    with Progress(f"Pulling {name}") as progress:
        try:
            with engine_errors(f"pulling {name}"):
                follow_transfer(api.pull(name, stream=True, decode=True), progress, f"pulling {name}")
        except EngineUnavailable:
            raise
        except EngineError as error:
            raise EngineError(error.cause, error.remedy if "space" in error.remedy else remedy) from None
