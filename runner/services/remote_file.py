"""A file on a server, read in pieces. A wheel's directory is a thousandth of its size."""

import io
from typing import Any

import requests


class NoRanges(Exception):
    pass


class RemoteFile(io.RawIOBase):
    def __init__(self, session: requests.Session, url: str, timeout: tuple[int, int]) -> None:
        self._session, self._url, self._timeout = session, url, timeout
        self._position = 0
        self._size = int(self._get(0, 1).headers["Content-Range"].rpartition("/")[2])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        data = self._get(self._position, length).content if length > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _get(self, start: int, length: int) -> requests.Response:
        wanted = {"Range": f"bytes={start}-{start + length - 1}", "Accept-Encoding": "identity"}
        response = self._session.get(self._url, headers=wanted, stream=True, timeout=self._timeout)
        if response.status_code != requests.codes.partial_content:
            response.close()
            raise NoRanges
        return response
