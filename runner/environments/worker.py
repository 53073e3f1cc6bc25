"""The host's end of one worker process: a parent, or one of its forks."""

import contextlib
import re
import signal
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from runner.environments.connection import Connection, Malformed
from runner.environments.replies import Ended, Envelope
from runner.text import duration, one_line
from runner.worker.lines import own_line
from runner.worker.requests import ExitCode, Request
from runner.worker.wire import PARENT, encoded

Reply = TypeVar("Reply", bound=BaseModel)
_SECONDS_FOR_AN_EXIT_CODE = 10


class WorkerFailure(Exception):
    """A request failed. Unless `is_healthy`, the worker cannot be used again."""

    def __init__(self, cause: str, is_healthy: bool = False, has_died: bool = False) -> None:
        super().__init__(cause)
        self.cause, self.is_healthy, self.has_died = cause, is_healthy, has_died


class Worker:
    def __init__(self, connection: Connection, parent: "Worker | None" = None) -> None:
        self.connection = connection
        self._parent = parent
        self._number = next(connection.fork_numbers) if parent else PARENT
        self._requests = 0
        # The modules that it has imported for its cases, and that a parent could have imported for it.
        self.imports: list[str] = []

    def fork(self, request: Request) -> "Worker":
        """The request goes to a new fork, whose `receive` gives the reply."""
        fork = Worker(self.connection, self)
        self.connection.send(fork._message(request), self._number, fork._number)
        return fork

    def ask(self, request: Request, reply: type[Reply], timeout: float) -> Reply:
        self.send(request)
        return self.receive(reply, timeout)

    def send(self, request: Request) -> None:
        self.connection.send(self._message(request), self._number)

    def receive(self, reply: type[Reply], timeout: float) -> Reply:
        try:
            message = self.connection.receive(self._number, timeout)
            if not message:
                raise WorkerFailure(self._cause_of_death(), has_died=True)
            envelope = Envelope.model_validate_json(message)
            if envelope.id != self._requests:
                raise WorkerFailure("the worker sent a message out of turn")
            if envelope.status == "error":
                error = self.connection.log.echoes.masked(envelope.error)
                raise WorkerFailure(one_line(error, 700), is_healthy=envelope.healthy)
            self.imports += envelope.imports
            return reply.model_validate(envelope.result)
        except TimeoutError:
            limit = f"{timeout:g} s" if timeout < 90 else duration(timeout)
            raise WorkerFailure(f"timed out: no answer within {limit} (--timeout)") from None
        except (ValidationError, Malformed) as error:
            self.connection.note(f"A reply was refused: {_flaws_in(error)}")
            raise WorkerFailure("the worker sent an oversized or malformed message") from None

    def last_complaint(self) -> str:
        """Of what it has printed since the last request, the line that is likeliest to say why it gave up."""
        lines = self.connection.last_output().partition("Traceback (most")[0].strip().splitlines()
        return one_line(next((line for line in lines if "error" in line.lower()), "".join(lines[-1:])), 300)

    def close(self) -> None:
        """Kills it, with the processes that its cases have started."""
        self.connection.end(self._number)

    def _message(self, request: Request) -> bytes:
        self._requests += 1
        return encoded({"id": self._requests, "op": type(request).__name__, **vars(request)})

    def _exit_code(self) -> int | None:
        if not self._parent:
            return self.connection.close()
        with contextlib.suppress(WorkerFailure):
            return self._parent.ask(ExitCode(self._number), Ended, _SECONDS_FOR_AN_EXIT_CODE).code
        return None

    def _cause_of_death(self) -> str:
        output = self.connection.last_output()
        code = self._exit_code()
        if code == 128 + signal.SIGKILL:
            return "killed by SIGKILL, most likely for running out of memory"
        if code is not None and code - 128 in set(signal.Signals):
            cause = f"crashed with {signal.Signals(code - 128).name} ({signal.strsignal(code - 128)})"
        else:
            cause = "the process was lost" if code is None else f"the process exited with code {code}"
        # What faulthandler adds is in the log; the lines before it say more.
        before, _, stack = output.partition("Fatal Python error")
        last_words = [f": {one_line(line, 200)}" for line in before.strip().splitlines()[-1:]]
        frames = ((file, int(line), "") for file, line in re.findall(r'File "(.{1,300}?)", line (\d{1,9}) in', stack))
        return "".join([cause, *last_words, one_line(own_line(frames)).replace("(", " (", 1)])


def _flaws_in(error: ValidationError | Malformed) -> str:
    """Without the values, which may be long or the user's own."""
    if isinstance(error, Malformed):
        return str(error) or "it is no message, or over the limit"
    return "; ".join(f"{'.'.join(map(str, (error.title, *own['loc'])))}: {own['msg']}" for own in error.errors()[:5])
