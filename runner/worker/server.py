"""The worker's loop: one request, one reply with an explicit status."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib.util
import json
import os
import re
import shutil
import sys
import traceback
import types
from typing import Any, BinaryIO

from . import pages
from .branch import Branch
from .errands import Errand, Handler
from .lines import line_of
from .requests import EndFork, Load, Request, Start
from .wire import HEADER, MAX_MESSAGE_BYTES, frame

_LONGEST_ERROR = 450
_OPERATIONS = {k.__name__: (k, re.sub(r"\B(?=[A-Z])", "_", k.__name__).lower()) for k in Request.__subclasses__()}


def serve(requests_fd: int, replies_fd: int, launch: dict[str, Any]) -> None:
    faulthandler.enable(os.dup(2))  # its own descriptor, since timing silences the usual two
    with open(requests_fd, "rb") as requests, open(replies_fd, "wb") as replies:
        server = _Server(requests, replies, _load(Load(**launch)))
        errand = server.answer_until_an_errand()
        server.session.stage.run(errand, server.resume)


class _Server:
    """While a program runs, this loop runs inside it, under whatever contexts it has entered."""

    def __init__(self, requests: BinaryIO, replies: BinaryIO, import_error: BaseException | None) -> None:
        self._import_error, self._branch = import_error, Branch()
        self._requests, self._replies, self._own_pid = requests, replies, os.getpid()
        self.session: Any = None
        self._waiting: tuple[int, Handler] | None = None

    def answer_until_an_errand(self) -> Errand:
        while header := self._requests.read(HEADER.size):
            fields = json.loads(self._requests.read(HEADER.unpack(header)[0]))
            number, operation = fields.pop("id"), fields.pop("op")
            if operation == "EndFork" and self._branch.can_end:
                self._branch.end(frame({"id": number, "status": "ok", "result": {"is_clean": True}}))
            if fields.get("in_a_fork") and not self._import_error:
                if last_reply := self._branch.fork():
                    self._send(last_reply)
                    continue
                self._own_pid = os.getpid()
            if errand := self._advance(number, self._handle(operation, fields), None):
                return errand
        os._exit(1)

    def resume(self, outcome: Any) -> Errand:
        """Hands the last errand's outcome, a value or an exception, to the request that gave it."""
        assert self._waiting
        return self._advance(*self._waiting, outcome) or self.answer_until_an_errand()

    def _handle(self, operation: str, fields: dict[str, Any]) -> Handler:
        kind, method = _OPERATIONS[operation]
        if kind is EndFork:
            return {"is_clean": False}
        if kind is Start:
            if self._import_error:
                raise self._import_error
            self.session = _start(Start(**fields))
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
                reply = frame({"id": number, "status": "ok", "result": done.value})
            if len(reply) > MAX_MESSAGE_BYTES:
                raise ValueError("the reply is too large to send")
        except BaseException as error:
            with contextlib.suppress(Exception):
                traceback.print_exc()
            healthy = self.session is not None and self.session.is_healthy()
            stage = self.session and self.session.stage
            place = stage.place_of(error) if stage and type(error).__name__ != "CaseError" else ""
            text = place + _describe(error) if stage else _describe(error) + line_of(error)
            reply = frame({"id": number, "status": "error", "error": text, "healthy": healthy})
        self._send(reply)
        return None

    def _send(self, reply: bytes) -> None:
        if os.getpid() != self._own_pid:
            os._exit(0)  # a process that the case forked
        self._replies.write(reply)
        self._replies.flush()


class _UsedUp(Exception):
    pass


def _load(launch: Load) -> BaseException | None:
    """An error is kept for the first request."""
    gc.disable()  # the imports make little garbage, and looking for it takes a fifth of their time
    try:
        _choose_bytecode_cache(launch.bytecode_dir)
        if launch.redraws_pages:
            pages.redraw(launch.device)
        importlib.import_module(".session", __package__)
    except BaseException as error:
        return error
    for module in launch.preload:
        with contextlib.suppress(Exception):  # the case that needs it will say what is wrong
            importlib.import_module(module)
    gc.freeze()
    return None


def _start(request: Start) -> Any:
    from .session import Session

    if request.cold_folder:
        shutil.rmtree(request.cold_folder, ignore_errors=True)
    session = Session(request)
    gc.freeze()
    gc.enable()
    return session


def _choose_bytecode_cache(folder: str) -> None:
    """A build is never written to, but without bytecode each import of torch takes three times as long."""
    spec = importlib.util.find_spec("torch")
    if spec is not None and spec.cached and not os.path.exists(spec.cached):
        sys.pycache_prefix = folder
        sys.dont_write_bytecode = False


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
