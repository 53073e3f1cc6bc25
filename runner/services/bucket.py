"""The public S3 bucket in which PyTorch's CI keeps what it builds."""

from collections.abc import Iterator
from urllib.parse import quote
from xml.etree import ElementTree

import requests

from runner.errors import ServiceError
from runner.services import downloads, network
from runner.settings import setting
from runner.text import without_credentials

_MOST_PAGES = 100
# It says 403 of a missing object to whoever may not list them all.
ABSENT = (403, 404)


def url_of(key: str) -> str:
    root = setting("CI_ARTIFACTS", "https://gha-artifacts.s3.amazonaws.com")
    return f"{without_credentials(root).rstrip('/')}/{quote(key)}"


def folders(prefix: str) -> Iterator[str]:
    query = {"list-type": "2", "prefix": prefix, "delimiter": "/"}
    for _ in range(_MOST_PAGES):
        try:
            page = ElementTree.fromstring(_ask("GET", "", query).content)
        except ElementTree.ParseError:
            raise ServiceError(f"{url_of('')} gives no listing of a bucket.", "Check TORCH_AB_CI_ARTIFACTS.") from None
        for entry in page.iterfind("{*}CommonPrefixes/{*}Prefix"):
            yield (entry.text or "").removeprefix(prefix).rstrip("/")
        if page.findtext("{*}IsTruncated") != "true":
            return
        query["continuation-token"] = page.findtext("{*}NextContinuationToken", "")


def stamp_of(key: str) -> str | None:
    """None if the object is not there, or no longer."""
    response = _ask("HEAD", key, {}, ABSENT)
    return response.headers.get("ETag", "") if response.ok else None


def _ask(method: str, key: str, query: dict[str, str], expected: tuple[int, ...] = ()) -> requests.Response:
    try:
        response = downloads.request(method, url_of(key), query)
        if response.status_code not in expected:
            response.raise_for_status()
    except requests.RequestException as error:
        raise ServiceError(f"Cannot read {url_of('')}: {network.explain(error)}.", "Try again later.") from None
    return response
