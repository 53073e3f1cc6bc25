"""The host's end of one worker process."""

import contextlib
import signal
import time
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from runner.environments.base import CHANNEL, Process, Sandbox
from runner.environments.replies import Envelope
from runner.text import duration, one_line
from runner.worker.packing import WORKER_PACKAGE
from runner.worker.requests import Request
from runner.worker.wire import HEADER, MAX_MESSAGE_BYTES, announced_size, frame

Reply = TypeVar("Reply", bound=BaseModel)
_MAX_LOG_BYTES = 4 << 20
_TAIL_BYTES = 2000


class WorkerFailure(Exception):
    """A request failed. Unless `is_healthy`, the worker cannot be used again."""

    def __init__(self, cause: str, is_healthy: bool = False, has_died: bool = False) -> None:
        super().__init__(cause)
        self.cause, self.is_healthy, self.has_died = cause, is_healthy, has_died


class WorkerLog:
    """A build's output, cut off before it can fill the disk."""

    def __init__(self, path: Path) -> None:
        self.path, self._room = path, _MAX_LOG_BYTES

    def write(self, data: bytes) -> None:
        if self._room > 0:
            self._room -= len(data)
            with self.path.open("ab") as stream:
                stream.write(data if self._room > 0 else data + b"\n[The rest is left out.]\n")


class Worker:
    def __init__(
        self, sandbox: Sandbox, folder: str, env: dict[str, str], supervisor_cpus: list[int], log: WorkerLog
    ) -> None:
        launch = (
            f"import sys; sys.path.append({sandbox.root!r}); "
            f"from {WORKER_PACKAGE} import supervisor; supervisor.main({supervisor_cpus})"
        )
        self._process: Process | None = sandbox.spawn(launch, f"{sandbox.root}/{folder}", env)
        self._log, self._tail, self._requests = log, b"", 0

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
                raise WorkerFailure(one_line(envelope.error, 600), is_healthy=envelope.healthy)
            return reply.model_validate(envelope.result)
        except ValidationError:
            raise WorkerFailure("the worker sent a malformed message") from None

    def last_complaint(self) -> str:
        """Of what it has printed since the last request, the line that is likeliest to say why it gave up."""
        lines = self._tail.decode(errors="replace").partition("Traceback (most")[0].strip().splitlines()
        return one_line(next((line for line in lines if "error" in line.lower()), "".join(lines[-1:])), 300)

    def close(self) -> int | None:
        process, self._process = self._process, None
        return process.close() if process else None

    def _read_message(self, timeout: float) -> bytes:
        assert self._process
        deadline = time.monotonic() + timeout
        message = bytearray()
        while (size := announced_size(message)) is None or len(message) < size:
            if size is not None and size > MAX_MESSAGE_BYTES:
                raise WorkerFailure("the worker sent an oversized or malformed message")
            try:
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                piece = self._process.read(left)
            except TimeoutError:
                limit = f"{timeout:g} s" if timeout < 90 else duration(timeout)
                raise WorkerFailure(f"timed out: no answer within {limit} (--timeout)") from None
            if piece is None:
                raise WorkerFailure(self._cause_of_death(), has_died=True)
            if piece[0] == CHANNEL:
                message += piece[1]
            else:
                self._log.write(piece[1])
                self._tail = (self._tail + piece[1])[-_TAIL_BYTES:]
        return bytes(message[HEADER.size :])

    def _cause_of_death(self) -> str:
        code = self.close()
        if code == 128 + signal.SIGKILL:
            return "killed by SIGKILL, most likely for running out of memory"
        if code is not None and code - 128 in set(signal.Signals):
            cause = f"crashed with {signal.Signals(code - 128).name} ({signal.strsignal(code - 128)})"
        else:
            cause = "the process was lost" if code is None else f"the process exited with code {code}"
        # What faulthandler adds is in the log; the lines before it say more.
        last_words = self._tail.decode(errors="replace").partition("Fatal Python error")[0].strip().splitlines()
        return f"{cause}: {one_line(last_words[-1], 200)}" if last_words else cause
