"""The host's end of one worker process."""

import contextlib
import re
import signal
import time
from pathlib import Path
from threading import Event
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from runner.environments.base import CHANNEL, Process, Sandbox
from runner.environments.replies import Envelope
from runner.model.echoes import Echoes
from runner.text import duration, one_line
from runner.worker.lines import own_line
from runner.worker.packing import WORKER_PACKAGE
from runner.worker.requests import Load, Request
from runner.worker.wire import HEADER, MAX_MESSAGE_BYTES, announced_size, frame

Reply = TypeVar("Reply", bound=BaseModel)
_MAX_LOG_BYTES = 4 << 20
_TAIL_BYTES = 8000
_SECONDS_BETWEEN_LOOKS = 0.25


class WorkerFailure(Exception):
    """A request failed. Unless `is_healthy`, the worker cannot be used again."""

    def __init__(self, cause: str, is_healthy: bool = False, has_died: bool = False) -> None:
        super().__init__(cause)
        self.cause, self.is_healthy, self.has_died = cause, is_healthy, has_died


class Cancelled(Exception):
    """The run is ending, so one of its lanes is to stop too."""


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


class Worker:
    def __init__(
        self, sandbox: Sandbox, folder: str, env: dict[str, str], load: Load, log: WorkerLog, cancelled: Event
    ) -> None:
        launch = (
            f"import sys; sys.path.append({sandbox.root!r}); "
            f"from {WORKER_PACKAGE} import supervisor; supervisor.main({vars(load)!r})"
        )
        self.pipe, self._cancelled = load.pipe, cancelled
        self._process: Process | None = sandbox.spawn(launch, f"{sandbox.root}/{folder}", env)
        self._log, self._tail, self._requests = log, b"", 0
        self._unread, self._unlogged = bytearray(), b""

    def ask(self, request: Request, reply: type[Reply], timeout: float) -> Reply:
        self.send(request)
        return self.receive(reply, timeout)

    def send(self, request: Request) -> None:
        assert self._process
        self._requests, self._tail = self._requests + 1, b""
        with contextlib.suppress(OSError):  # `receive` finds out why
            self._process.write(frame({"id": self._requests, "op": type(request).__name__, **vars(request)}))

    def receive(self, reply: type[Reply], timeout: float) -> Reply:
        try:
            envelope = Envelope.model_validate_json(self._read_message(timeout))
            if envelope.id != self._requests:
                raise WorkerFailure("the worker sent a message out of turn")
            if envelope.status == "error":
                raise WorkerFailure(one_line(self._log.echoes.masked(envelope.error), 700), is_healthy=envelope.healthy)
            return reply.model_validate(envelope.result)
        except ValidationError:
            raise WorkerFailure("the worker sent a malformed message") from None

    def last_complaint(self) -> str:
        """Of what it has printed since the last request, the line that is likeliest to say why it gave up."""
        lines = self._last_output().partition("Traceback (most")[0].strip().splitlines()
        return one_line(next((line for line in lines if "error" in line.lower()), "".join(lines[-1:])), 300)

    def note(self, text: str) -> None:
        """For whoever reads the log."""
        self._flush_log()
        self._log.write(f"\n[{one_line(text, 1000)}]\n\n".encode())

    def hang_up(self) -> None:
        """Lets it begin to end, so that several can do so at once."""
        if self._process:
            self._process.hang_up()

    def close(self) -> int | None:
        self._flush_log()
        process, self._process = self._process, None
        return process.close() if process else None

    def _read_message(self, timeout: float) -> bytes:
        assert self._process
        deadline = time.monotonic() + timeout
        message = self._unread
        while (size := announced_size(message)) is None or len(message) < size:
            if size is not None and size > MAX_MESSAGE_BYTES:
                raise WorkerFailure("the worker sent an oversized or malformed message")
            if self._cancelled.is_set():
                raise Cancelled
            if (left := deadline - time.monotonic()) <= 0:
                limit = f"{timeout:g} s" if timeout < 90 else duration(timeout)
                raise WorkerFailure(f"timed out: no answer within {limit} (--timeout)")
            try:
                piece = self._process.read(min(left, _SECONDS_BETWEEN_LOOKS))
            except TimeoutError:
                continue
            if piece is None:
                raise WorkerFailure(self._cause_of_death(), has_died=True)
            if piece[0] == CHANNEL:
                message += piece[1]
            else:
                self._take_output(piece[1])
        self._unread = message[size:]
        return bytes(message[HEADER.size : size])

    def _take_output(self, data: bytes) -> None:
        """A withheld value can arrive in two pieces, so the log then gets only whole lines."""
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        lines, newline, self._unlogged = (self._unlogged + data).rpartition(b"\n")
        self._log.write(lines + newline)
        if not self._log.echoes or len(self._unlogged) > _MAX_LOG_BYTES:
            self._flush_log()

    def _flush_log(self) -> None:
        unlogged, self._unlogged = self._unlogged, b""
        self._log.write(unlogged)

    def _last_output(self) -> str:
        return self._log.echoes.masked(self._tail.decode(errors="replace"))

    def _cause_of_death(self) -> str:
        code = self.close()
        if code == 128 + signal.SIGKILL:
            return "killed by SIGKILL, most likely for running out of memory"
        if code is not None and code - 128 in set(signal.Signals):
            cause = f"crashed with {signal.Signals(code - 128).name} ({signal.strsignal(code - 128)})"
        else:
            cause = "the process was lost" if code is None else f"the process exited with code {code}"
        # What faulthandler adds is in the log; the lines before it say more.
        before, _, stack = self._last_output().partition("Fatal Python error")
        last_words = [f": {one_line(line, 200)}" for line in before.strip().splitlines()[-1:]]
        frames = ((file, int(line), "") for file, line in re.findall(r'File "(.{1,300}?)", line (\d{1,9}) in', stack))
        return "".join([cause, *last_words, one_line(own_line(frames)).replace("(", " (", 1)])
