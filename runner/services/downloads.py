"""Requests that are tried again where that may help, and downloads that go on where they broke off."""

import re
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO, TypeVar

import remotezip
import requests
import urllib3

from runner.console import Progress
from runner.services import network
from runner.services.retries import retried
from runner.text import byte_size

_Result = TypeVar("_Result")
# Sends a request with these headers, and leaves the answer's body unread.
Opener = Callable[[dict[str, str]], requests.Response]
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_BROKEN_OFF = (urllib3.exceptions.ProtocolError, urllib3.exceptions.ReadTimeoutError)
_CHUNK_BYTES = 1 << 16


def why_again(error: Exception) -> str:
    """A server that cannot be reached at all is not asked again, so a machine without a network does not wait."""
    for cause in _causes(error):
        response = cause.response if isinstance(cause, requests.HTTPError) else None
        if isinstance(cause, _BROKEN_OFF) or (response is not None and response.status_code in _PASSING_STATUSES):
            return f"A download failed: {network.explain(error)}."
    return ""


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def with_retries(action: Callable[[], _Result]) -> _Result:
    return retried(action, why_again)


def request(method: str, url: str, query: dict[str, str] | None = None) -> requests.Response:
    """For a small answer. A refusal that will not pass is returned."""

    def send() -> requests.Response:
        address = network.with_credentials(url)
        response = network.http().request(method, address, params=query, timeout=network.TIMEOUT_SECONDS)
        if response.status_code in _PASSING_STATUSES:
            response.raise_for_status()
        return response

    return with_retries(send)


def opener(url: str) -> Opener:
    address = network.with_credentials(url)
    return lambda headers: network.http().get(address, headers=headers, stream=True, timeout=network.TIMEOUT_SECONDS)


def headers_of(open_url: Opener) -> requests.structures.CaseInsensitiveDict[str]:
    """From a GET, since a signed URL is valid for no other method."""

    def send() -> requests.Response:
        with open_url({}) as response:
            response.raise_for_status()
            return response

    return with_retries(send).headers


def download(open_url: Opener, path: Path) -> None:
    with Progress(f"Downloading {path.name}") as progress, path.open("wb") as stream:
        transfer = _Transfer(open_url, stream, progress)
        # Each stretch that brings the file further has all the attempts again.
        while not retried(transfer.advance, transfer.why_again):
            pass


class _Transfer:
    def __init__(self, open_url: Opener, stream: BinaryIO, progress: Progress) -> None:
        self._open, self._stream, self._progress = open_url, stream, progress
        self._size = 0
        # Tells whether the file is still the one that was begun: PyTorch's index has replaced files under one name.
        self._stamp = ""

    def why_again(self, error: Exception) -> str:
        """A network that was there a moment ago may come back."""
        if self._stream.tell() and isinstance(error, requests.ConnectionError):
            return f"A download failed: {network.explain(error)}."
        return why_again(error)

    def advance(self) -> bool:
        """Whether the file is whole."""
        start = self._stream.tell()
        with self._open(self._headers_from(start)) as response:
            is_resumed = self._continues(response, start)
            if not is_resumed:
                self._stream.seek(0)
                self._stream.truncate()
                if start and response.status_code in (HTTPStatus.PARTIAL_CONTENT, 416):
                    raise urllib3.exceptions.ProtocolError("the file has changed on the server")
                response.raise_for_status()
                self._size, self._stamp = int(response.headers.get("Content-Length") or 0), _stamp_of(response)
            try:
                for chunk in response.iter_content(_CHUNK_BYTES):
                    self._stream.write(chunk)
                    self._progress.advance_to(self._stream.tell(), self._size, byte_size(self._stream.tell()))
            except requests.RequestException:
                if not (is_resumed and self._stream.tell() > start):
                    raise
                return False
        return not is_resumed or self._stream.tell() >= self._size

    def _headers_from(self, start: int) -> dict[str, str]:
        headers = {"Accept-Encoding": "identity"}
        if 0 < start < self._size:
            headers["Range"] = f"bytes={start}-{self._size - 1}"
        return headers

    def _continues(self, response: requests.Response, start: int) -> bool:
        if response.status_code in _PASSING_STATUSES:
            response.raise_for_status()  # what has come so far is kept
        piece = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        is_the_rest = bool(piece and (int(piece[1]), int(piece[2])) == (start, self._size))
        return response.status_code == HTTPStatus.PARTIAL_CONTENT and is_the_rest and _stamp_of(response) == self._stamp


def _stamp_of(response: requests.Response) -> str:
    return response.headers.get("ETag") or response.headers.get("Last-Modified", "")


class PieceFetcher(remotezip.RemoteFetcher):  # type: ignore[misc]
    """Reads each piece of a remote zip file whole, so that one which breaks off can be asked for again."""

    def fetch(self, data_range: tuple[int, int | None], stream: bool = False) -> object:
        fetch_once = super().fetch
        return with_retries(lambda: fetch_once(data_range, stream=False))
