"""The entry point: forks the worker, relays its messages, and never imports torch.

Standing outside the measured process, the supervisor can do what that process cannot be trusted to:
it freezes the worker between turns, so that not even a spinning OpenMP thread uses the CPU, and it
kills the worker and its children as soon as the host's end of the channel closes.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import traceback
from typing import Any, NoReturn

from .baton import Baton
from .wire import HEADER, MAX_MESSAGE_BYTES, announced_size, frame

_HOST_IN, _HOST_OUT, _LOG = 0, 1, 2
_READ_BYTES = 1 << 16
_SECONDS_BETWEEN_EXIT_CHECKS = 1.0
# In a series of turns, anything that takes longer is left to the host, which has the timeout.
PATIENCE_SECONDS = 1.0


def main(launch: dict[str, Any]) -> None:
    """`launch` has the fields of `requests.Load`."""
    _move(0, launch["cpus"])
    requests_in, requests_out = os.pipe()
    replies_in, replies_out = os.pipe()
    worker = os.fork()
    if worker == 0:
        os.close(requests_out)
        os.close(replies_in)
        _become_worker(requests_in, replies_out, launch)
    os.close(requests_in)
    os.close(replies_out)
    with contextlib.suppress(OSError):
        os.setpgid(worker, worker)
    link = _Link(worker, requests_out, replies_in)
    try:
        _relay(link, Baton(launch["pipe"]))
    except (OSError, EOFError):
        pass  # one of the two ends is gone
    finally:
        status = link.end()
    exit_like(status)


def exit_like(status: int) -> NoReturn:
    os._exit(128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))


def _become_worker(requests: int, replies: int, launch: dict[str, Any]) -> None:
    try:
        os.setpgid(0, 0)
        # What the case prints must not reach the channel.
        os.dup2(os.open(os.devnull, os.O_RDONLY), _HOST_IN)
        os.dup2(_LOG, _HOST_OUT)
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")  # when memory runs out, this is the process to end
        from .server import serve

        serve(requests, replies, launch)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


class _Link:
    """To the worker, which runs only from a request to its reply."""

    def __init__(self, worker: int, requests: int, replies: int) -> None:
        self.worker, self._requests, self._replies = worker, requests, replies
        self._reply = bytearray()
        self._status: int | None = None

    def send(self, request: bytes) -> None:
        self._reply.clear()
        self._signal(signal.SIGCONT)
        _write(self._requests, request)

    def reply(self, seconds: float) -> bytes | None:
        """None if it has not come yet. Raises EOFError if it never will."""
        while (size := announced_size(self._reply)) is None or len(self._reply) < size <= MAX_MESSAGE_BYTES:
            if self._status is not None:
                raise EOFError
            readable = select.select([_HOST_IN, self._replies], [], [], seconds)[0]
            if not readable:
                # A child of the worker can hold the pipe open after the worker has died.
                ended, status = os.waitpid(self.worker, os.WNOHANG)
                self._status = status if ended else None
                return None
            # The host says nothing while it waits, so that is its end.
            if _HOST_IN in readable or not (data := os.read(self._replies, _READ_BYTES)):
                raise EOFError
            self._reply += data
        return bytes(self._reply)

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)
        status = os.waitpid(self.worker, os.WUNTRACED)[1]
        self._status = None if os.WIFSTOPPED(status) else status

    def end(self) -> int:
        self._signal(signal.SIGKILL)
        return os.waitpid(self.worker, 0)[1] if self._status is None else self._status

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.worker, number)


def _relay(link: _Link, baton: Baton) -> None:
    while True:
        header = _read(HEADER.size)
        fields = json.loads(body := _read(HEADER.unpack(header)[0]))
        if fields["op"] == "Start":
            # On the worker's CPUs: the two never run at once, and waking another CPU costs more than a turn.
            _move(0, fields["cpus"])
            _move(link.worker, fields["import_cpus"])
        if fields["op"] == "TakeTurns":
            timings, is_busy = _take_turns(link, baton, fields)
            result = {"timings": timings, "is_busy": is_busy}
            _write(_HOST_OUT, frame({"id": fields["id"], "status": "ok", "result": result}))
            if not is_busy:
                continue
        else:
            link.send(header + body)
        while (reply := link.reply(_SECONDS_BETWEEN_EXIT_CHECKS)) is None:
            pass
        link.freeze()
        _write(_HOST_OUT, reply)


def _take_turns(link: _Link, baton: Baton, fields: dict[str, Any]) -> tuple[list[Any], bool]:
    """The timings so far, and whether a block has gone wrong or goes on. Its outcome is then relayed as usual."""
    series, steps, replies, is_busy = fields["series"], fields["steps"], [], False
    requests = [block and frame({"id": fields["id"], "op": "TimeBlock", **block}) for _, _, block, _ in steps]
    for (number, waits, _, next_pipe), request in zip(steps, requests):
        if waits and not baton.wait(series, number, PATIENCE_SECONDS):
            break
        if request:
            reply = None
            with contextlib.suppress(OSError, EOFError):
                link.send(request)
                reply = link.reply(PATIENCE_SECONDS)
            if is_busy := not (reply and b'"status":"ok"' in reply[:60]):
                break
            link.freeze()
            replies.append(reply or b"")
        if next_pipe:
            baton.hand_to(next_pipe, series, number + 1)
    return [json.loads(reply[HEADER.size :])["result"] for reply in replies], is_busy


def _move(process: int, cpus: list[int]) -> None:
    if cpus and hasattr(os, "sched_setaffinity"):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(process, cpus)


def _read(size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (piece := os.read(_HOST_IN, min(size - len(data), _READ_BYTES))):
            raise EOFError
        data += piece
    return bytes(data)


def _write(target: int, data: bytes) -> None:
    while data:
        data = data[os.write(target, data) :]
