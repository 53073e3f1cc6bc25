"""The worker's loop: one request, one reply with an explicit status."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import re
import socket
import traceback
import types
from typing import Any

from ..errands import Errand, Handler
from ..lines import line_of
from ..requests import ExitCode, Load, Preload, Request, Start
from ..wire import MAX_MESSAGE_BYTES, encoded
from . import parent
from .channel import Channel

_LONGEST_ERROR = 450
_OPERATIONS = {k.__name__: (k, re.sub(r"\B(?=[A-Z])", "_", k.__name__).lower()) for k in Request.__subclasses__()}


def serve(connection: socket.socket, launch: dict[str, Any]) -> None:
    faulthandler.enable(os.dup(2))  # its own descriptor, since timing silences the usual two
    server = _Server(Channel(connection), Load(**launch))
    errand = server.answer_until_an_errand()
    server.session.stage.run(errand, server.resume)


class _Server:
    """While a program runs, this loop runs inside it, under whatever contexts it has entered."""

    def __init__(self, channel: Channel, launch: Load) -> None:
        self._channel = channel
        self.session: Any = None
        self._waiting: tuple[int, Handler] | None = None
        # It is kept for the first request.
        self._import_error: BaseException | None = None
        try:
            parent.load(launch)
        except BaseException as error:
            self._import_error = error

    def answer_until_an_errand(self) -> Errand:
        while True:
            fields = self._channel.receive()
            number, operation = fields.pop("id"), fields.pop("op")
            if errand := self._advance(number, self._handle(operation, fields), None):
                return errand

    def resume(self, outcome: Any) -> Errand:
        """Hands the last errand's outcome, a value or an exception, to the request that gave it."""
        assert self._waiting
        return self._advance(*self._waiting, outcome) or self.answer_until_an_errand()

    def _handle(self, operation: str, fields: dict[str, Any]) -> Handler:
        kind, method = _OPERATIONS[operation]
        if self._import_error:
            raise self._import_error
        if kind is ExitCode:
            return {"code": self._channel.exit_code_of(fields["fork"])}
        if kind is Preload:
            parent.preload(fields["modules"])
            return {}
        if kind is Start:
            from ..session import Session

            self.session = Session(Start(**fields))
            return {}
        try:
            owner = self.session if hasattr(self.session, method) else self.session.files
            result = getattr(owner, method)(kind(**fields))
            reply: dict[str, Any] = (yield from result) if isinstance(result, types.GeneratorType) else result
        except (StopIteration, RuntimeError) as error:  # Python turns the first into the second in a generator
            if isinstance(error, StopIteration) or isinstance(error.__cause__, StopIteration):
                raise _UsedUp from error
            raise
        return reply

    def _advance(self, number: int, handler: Handler, outcome: Any) -> Errand | None:
        try:
            try:
                errand = handler.throw(outcome) if isinstance(outcome, BaseException) else handler.send(outcome)
                self._waiting = number, handler
                return errand
            except StopIteration as done:
                imports = self.session.imports.take_shareable() if self.session else []
                reply = encoded({"id": number, "status": "ok", "result": done.value, "imports": imports})
            if len(reply) > MAX_MESSAGE_BYTES:
                raise ValueError("the reply is too large to send")
        except BaseException as error:
            with contextlib.suppress(Exception):
                traceback.print_exc()
            healthy = self.session is not None and self.session.is_healthy()
            stage = self.session and self.session.stage
            place = stage.place_of(error) if stage and type(error).__name__ != "CaseError" else ""
            text = place + _describe(error) if stage else _describe(error) + line_of(error)
            reply = encoded({"id": number, "status": "error", "error": text, "healthy": healthy})
        self._channel.send(reply)
        return None


class _UsedUp(Exception):
    pass


def _describe(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"the case called exit({error.code!r})"
    if isinstance(error, MemoryError):
        return "ran out of memory (MemoryError)"
    if isinstance(error, _UsedUp):
        return "StopIteration: the statement is called many times; use itertools.cycle, or in a matrix `once: true`"
    if type(error).__name__ == "CaseError":
        return str(error)
    return f"{type(error).__name__}: {error}"[:_LONGEST_ERROR].encode(errors="replace").decode()
