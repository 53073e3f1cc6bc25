"""A worker's end of its channel to the supervisor, and the forks that get channels of their own."""

from __future__ import annotations

import array
import contextlib
import json
import os
import socket
from typing import Any

from ..wire import HEADER, ROUTE
from .supervisor import exit_code


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._adopt(connection)
        # A process that a case forks must not keep the channel open after the worker has died.
        os.register_at_fork(after_in_child=lambda: self._socket.close())

    def receive(self) -> dict[str, Any]:
        """The next request. One that is meant for a new fork is returned there."""
        while True:
            descriptors = array.array("i")
            header, passed, _, _ = self._socket.recvmsg(ROUTE.size, socket.CMSG_SPACE(descriptors.itemsize))
            header += self._read(ROUTE.size - len(header))
            size, _, fork = ROUTE.unpack(header)
            request: dict[str, Any] = json.loads(self._read(size))
            if not fork:
                return request
            descriptors.frombytes(passed[0][2])
            if self._fork(fork, socket.socket(fileno=descriptors[0])):
                return request

    def send(self, body: bytes) -> None:
        if os.getpid() != self._pid:
            os._exit(0)  # a process that the case forked
        self._socket.sendall(HEADER.pack(len(body)) + body)

    def exit_code_of(self, fork: int) -> int | None:
        """Of one that has been seen to end."""
        if fork in self._running:
            self._exit_codes[fork] = exit_code(os.waitpid(self._running.pop(fork), 0)[1])
        return self._exit_codes.get(fork)

    def _adopt(self, connection: socket.socket) -> None:
        self._socket = connection
        self._pid = os.getpid()
        # By the forks' numbers.
        self._running: dict[int, int] = {}
        self._exit_codes: dict[int, int] = {}
        connection.set_inheritable(False)
        os.setpgid(0, 0)
        connection.sendall(HEADER.pack(self._pid))

    def _fork(self, number: int, connection: socket.socket) -> bool:
        """True in the fork. If there can be none, its channel ends, as if it had died."""
        for earlier, pid in list(self._running.items()):
            has_ended, status = os.waitpid(pid, os.WNOHANG)
            if has_ended:
                self._exit_codes[earlier] = exit_code(status)
                del self._running[earlier]
        with contextlib.suppress(OSError):
            self._running[number] = os.fork()
        if self._running.get(number) != 0:
            connection.close()
            return False
        self._adopt(connection)
        return True

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            piece = self._socket.recv(size - len(data))
            if not piece:
                os._exit(1)
            data += piece
        return bytes(data)
