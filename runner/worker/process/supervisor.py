"""The entry point: starts the parent, relays the messages of it and its forks, and never imports torch.

Standing outside the measured processes, the supervisor can do what those cannot be trusted to. It stops a worker
between its requests, so that not even a spinning OpenMP thread uses the CPU. And it kills all workers and their
children as soon as the host's end of the channel closes.
"""

from __future__ import annotations

import array
import contextlib
import os
import select
import signal
import socket
import traceback
from typing import Any

from ..wire import HEADER, MAX_MESSAGE_BYTES, PARENT, ROUTE, routed

_HOST_IN, _HOST_OUT, _LOG = 0, 1, 2
_READ_BYTES = 1 << 16
_SECONDS_TO_END = 5


def main(launch: dict[str, Any]) -> None:
    """`launch` has the fields of `requests.Load`."""
    _move(0, launch["cpus"])
    own_end, parents_end = socket.socketpair()
    parent = os.fork()
    if parent == 0:
        own_end.close()
        _become_parent(parents_end, launch)
    parents_end.close()
    links = {PARENT: _Link(own_end)}
    try:
        _relay(links, launch["cpus"])
    except (OSError, EOFError):
        pass  # the host is gone
    finally:
        os.kill(parent, signal.SIGKILL)
        for link in links.values():
            link.signal(signal.SIGKILL)
        for link in links.values():
            link.close()
    os._exit(exit_code(os.waitpid(parent, 0)[1]))


def exit_code(status: int) -> int:
    """As a shell gives it."""
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _become_parent(channel: socket.socket, launch: dict[str, Any]) -> None:
    try:
        # What a case prints must not reach the host's channel.
        os.dup2(os.open(os.devnull, os.O_RDONLY), _HOST_IN)
        os.dup2(_LOG, _HOST_OUT)
        from .server import serve

        serve(channel, launch)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


class _Link:
    """To one worker, whose first words are its process id. It leads a process group of that id."""

    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel
        self.pid = 0
        self._unread = bytearray()

    def send(self, request: bytes, forks_end: socket.socket | None) -> None:
        self.signal(signal.SIGCONT)
        passed = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [forks_end.fileno()]))] if forks_end else []
        with contextlib.suppress(OSError):  # reading finds out that it has ended
            self.channel.sendmsg([request[: ROUTE.size]], passed)
            self.channel.sendall(request[ROUTE.size :])

    def read(self) -> bytes | None:
        """Its reply once that is whole, and an empty one if it has ended."""
        try:
            data = self.channel.recv(_READ_BYTES)
        except OSError:
            data = b""
        self._unread += data
        if not self.pid and len(self._unread) >= HEADER.size:
            self.pid = HEADER.unpack(self._take(HEADER.size))[0]
        if len(self._unread) >= HEADER.size:
            size = HEADER.unpack_from(self._unread)[0]
            if not 0 < size <= MAX_MESSAGE_BYTES:
                self._unread.clear()
                return b"malformed"
            if len(self._unread) >= HEADER.size + size:
                return self._take(HEADER.size + size)[HEADER.size :]
        return None if data else b""

    def signal(self, number: int) -> None:
        with contextlib.suppress(OSError, OverflowError):
            if self.pid > 1:
                os.killpg(self.pid, number)

    def close(self) -> None:
        """Of a killed worker. The channel ends once its memory is freed, which must not happen beside a timing."""
        with contextlib.suppress(OSError):
            self.channel.shutdown(socket.SHUT_WR)
            self.channel.settimeout(_SECONDS_TO_END)
            while self.channel.recv(_READ_BYTES):
                pass
        self.channel.close()

    def _take(self, size: int) -> bytes:
        taken = bytes(self._unread[:size])
        del self._unread[:size]
        return taken


def _relay(links: dict[int, _Link], cpus: list[int]) -> None:
    while PARENT in links:
        readable = select.select([_HOST_IN, *(link.channel.fileno() for link in links.values())], [], [])[0]
        for number, link in list(links.items()):
            reply = link.read() if link.channel.fileno() in readable else None
            if reply is None:
                continue
            link.signal(signal.SIGSTOP if reply else signal.SIGKILL)
            if not reply:
                links.pop(number).close()
            if reply or number != PARENT:
                _write(routed(reply, number))
        if _HOST_IN in readable:
            _pass_on_a_request(links, cpus)


def _pass_on_a_request(links: dict[int, _Link], cpus: list[int]) -> None:
    header = _read(ROUTE.size)
    size, number, fork = ROUTE.unpack(header)
    request = header + _read(size)
    link = links.get(number)
    if not link:
        if size:
            _write(routed(b"", fork or number))
    elif not size:
        _move(link.pid, cpus)  # so that the builds can free their memory at the same time
        link.signal(signal.SIGKILL)
        links.pop(number).close()
    elif fork:
        own_end, forks_end = socket.socketpair()
        links[fork] = _Link(own_end)
        with forks_end:
            link.send(request, forks_end)
    else:
        link.send(request, None)


def _move(process: int, cpus: list[int]) -> None:
    if cpus and hasattr(os, "sched_setaffinity"):
        with contextlib.suppress(OSError, OverflowError):
            os.sched_setaffinity(process, cpus)


def _read(size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        piece = os.read(_HOST_IN, min(size - len(data), _READ_BYTES))
        if not piece:
            raise EOFError
        data += piece
    return bytes(data)


def _write(data: bytes) -> None:
    while data:
        data = data[os.write(_HOST_OUT, data) :]
