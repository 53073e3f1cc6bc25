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
from typing import Any

from .requests import Request, Start
from .wire import HEADER, MAX_MESSAGE_BYTES, frame

_LONGEST_ERROR = 2000
_OPERATIONS = {k.__name__: (k, re.sub(r"\B(?=[A-Z])", "_", k.__name__).lower()) for k in Request.__subclasses__()}


def serve(requests_fd: int, replies_fd: int) -> None:
    faulthandler.enable(os.dup(2))  # its own descriptor, since timing silences the usual two
    own_pid = os.getpid()
    session: Any = None
    with open(requests_fd, "rb") as requests, open(replies_fd, "wb") as replies:
        while header := requests.read(HEADER.size):
            fields = json.loads(requests.read(HEADER.unpack(header)[0]))
            operation, number = fields.pop("op"), fields.pop("id")
            try:
                kind, method = _OPERATIONS[operation]
                if kind is Start:
                    session, result = _start(Start(**fields)), {}
                else:
                    result = getattr(session if hasattr(session, method) else session.results, method)(kind(**fields))
                reply = frame({"id": number, "status": "ok", "result": result})
                if len(reply) > MAX_MESSAGE_BYTES:
                    raise ValueError("the reply is too large to send")
            except BaseException as error:
                with contextlib.suppress(Exception):
                    traceback.print_exc()
                healthy = session is not None and session.is_healthy()
                reply = frame({"id": number, "status": "error", "error": _describe(error), "healthy": healthy})
            if os.getpid() != own_pid:
                os._exit(0)  # a process that the case forked
            replies.write(reply)
            replies.flush()


def _start(request: Start) -> Any:
    if request.import_cpus and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, request.import_cpus)
    _choose_bytecode_cache(request.bytecode_dir)
    if request.cold_folder:
        shutil.rmtree(request.cold_folder, ignore_errors=True)
    gc.disable()  # the imports make little garbage, and looking for it takes a fifth of their time
    from .session import Session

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
    if isinstance(error, StopIteration):
        return "StopIteration: the statement is called many times; use itertools.cycle, or `once: true`"
    if type(error).__name__ == "CaseError":
        return str(error)
    return f"{type(error).__name__}: {error}"[:_LONGEST_ERROR].encode(errors="replace").decode()
