"""The host's end of the channel to one supervisor, which carries the messages of a parent and all its forks."""

import contextlib
import itertools
import time
from collections import deque
from pathlib import Path
from threading import Event

from runner.environments.base import CHANNEL, Process, Sandbox
from runner.model.echoes import Echoes
from runner.text import one_line
from runner.worker.packing import WORKER_PACKAGE
from runner.worker.requests import Load
from runner.worker.wire import MAX_MESSAGE_BYTES, ROUTE, routed

_MAX_LOG_BYTES = 4 << 20
_TAIL_BYTES = 8000
_SECONDS_BETWEEN_LOOKS = 0.1


class Cancelled(Exception):
    """The run is ending, or its time is over."""


class Malformed(Exception):
    pass


class WorkerLog:
    """A build's output without the withheld values, cut off before it can fill the disk."""

    def __init__(self, path: Path, echoes: Echoes | None = None) -> None:
        self.path, self._room = path, _MAX_LOG_BYTES
        self.echoes = echoes or Echoes(())

    def write(self, data: bytes) -> None:
        if data and self._room > 0:
            data = self.echoes.masked_bytes(data)
            self._room -= len(data)
            with self.path.open("ab") as stream:
                stream.write(data if self._room > 0 else data + b"\n[The rest is left out.]\n")


class Connection:
    def __init__(
        self, sandbox: Sandbox, folder: str, env: dict[str, str], load: Load, log: WorkerLog, cancelled: Event
    ) -> None:
        launch = (
            f"import sys; sys.path.append({sandbox.root!r}); "
            f"from {WORKER_PACKAGE}.process import supervisor; supervisor.main({vars(load)!r})"
        )
        self._process: Process | None = sandbox.spawn(launch, f"{sandbox.root}/{folder}", env)
        self.log = log
        self.fork_numbers = itertools.count(1)
        self._cancelled = cancelled
        self._exit_code: int | None = None
        self._unread = bytearray()
        # For each worker that has not been ended.
        self._messages: dict[int, deque[bytes]] = {}
        # Of what the workers have printed.
        self._tail = self._unlogged = b""

    @property
    def is_open(self) -> bool:
        return self._process is not None

    def send(self, body: bytes, worker: int, fork: int = 0) -> None:
        self._tail = b""
        self._messages.setdefault(fork or worker, deque())
        with contextlib.suppress(OSError):  # `receive` finds out why
            if self._process:
                self._process.write(routed(body, worker, fork))

    def end(self, worker: int) -> None:
        self.send(b"", worker)
        self._messages.pop(worker, None)

    def receive(self, worker: int, timeout: float) -> bytes:
        """Empty if the worker has ended. Raises TimeoutError, Cancelled or Malformed."""
        deadline = time.monotonic() + timeout
        messages = self._messages[worker]
        while self._process and not messages:
            if self._cancelled.is_set():
                raise Cancelled
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError
            with contextlib.suppress(TimeoutError):
                self._take_in(self._process.read(min(left, _SECONDS_BETWEEN_LOOKS)))
        return messages.popleft() if messages else b""

    def last_output(self) -> str:
        """What has been printed since the last request."""
        return self.log.echoes.masked(self._tail.decode(errors="replace"))

    def note(self, text: str) -> None:
        """For whoever reads the log."""
        self._flush_log()
        self.log.write(f"\n[{one_line(text, 1000)}]\n\n".encode())

    def hang_up(self) -> None:
        """Lets it begin to end, so that several can do so at once."""
        if self._process:
            self._process.hang_up()

    def close(self) -> int | None:
        """Ends all its workers, and gives the parent's exit code if that is known."""
        self._flush_log()
        process, self._process = self._process, None
        if process:
            self._exit_code = process.close()
        return self._exit_code

    def _take_in(self, piece: tuple[int, bytes] | None) -> None:
        if piece is None:
            self.close()
        elif piece[0] == CHANNEL:
            self._take_messages(piece[1])
        else:
            self._take_output(piece[1])

    def _take_messages(self, data: bytes) -> None:
        self._unread += data
        while len(self._unread) >= ROUTE.size:
            size, worker, _ = ROUTE.unpack_from(self._unread)
            # A worker has at most one reply and the news of its end outstanding.
            if size > MAX_MESSAGE_BYTES or len(self._messages.get(worker, ())) >= 2:
                self.close()
                raise Malformed
            if len(self._unread) < ROUTE.size + size:
                return
            if worker in self._messages:
                self._messages[worker].append(bytes(self._unread[ROUTE.size : ROUTE.size + size]))
            del self._unread[: ROUTE.size + size]

    def _take_output(self, data: bytes) -> None:
        """A withheld value can arrive in two pieces, so the log then gets only whole lines."""
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        lines, newline, self._unlogged = (self._unlogged + data).rpartition(b"\n")
        self.log.write(lines + newline)
        if not self.log.echoes or len(self._unlogged) > _MAX_LOG_BYTES:
            self._flush_log()

    def _flush_log(self) -> None:
        unlogged, self._unlogged = self._unlogged, b""
        self.log.write(unlogged)
