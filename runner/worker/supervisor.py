"""The entry point: forks the worker, relays its messages, and never imports torch.

Standing outside the measured process, the supervisor can do what that process cannot be trusted to:
it freezes the worker between turns, so that not even a spinning OpenMP thread uses the CPU, and it
kills the worker and its children as soon as the host's end of the channel closes.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import traceback

from .wire import MAX_MESSAGE_BYTES, announced_size

_HOST_IN, _HOST_OUT, _LOG = 0, 1, 2
_READ_BYTES = 1 << 16
_SECONDS_BETWEEN_EXIT_CHECKS = 1.0


def main(own_cpus: list[int]) -> None:
    # On the worker's CPUs: the two never run at once, and waking another CPU costs more than a turn.
    if own_cpus and hasattr(os, "sched_setaffinity"):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, own_cpus)
    requests_in, requests_out = os.pipe()
    replies_in, replies_out = os.pipe()
    worker = os.fork()
    if worker == 0:
        os.close(requests_out)
        os.close(replies_in)
        _become_worker(requests_in, replies_out)
    os.close(requests_in)
    os.close(replies_out)
    with contextlib.suppress(OSError):
        os.setpgid(worker, worker)
    status = None
    try:
        status = _relay(worker, requests_out, replies_in)
    except OSError:
        pass  # one of the two ends is gone
    finally:
        _signal_group(worker, signal.SIGKILL)
        if status is None:
            status = os.waitpid(worker, 0)[1]
    os._exit(128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))


def _become_worker(requests: int, replies: int) -> None:
    try:
        os.setpgid(0, 0)
        # What the case prints must not reach the channel.
        os.dup2(os.open(os.devnull, os.O_RDONLY), _HOST_IN)
        os.dup2(_LOG, _HOST_OUT)
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")  # when memory runs out, this is the process to end
        from .server import serve

        serve(requests, replies)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _relay(worker: int, requests: int, replies: int) -> int | None:
    """Returns the worker's wait status, if it has been collected."""
    reply = bytearray()
    while True:
        readable = select.select([_HOST_IN, replies], [], [], _SECONDS_BETWEEN_EXIT_CHECKS)[0]
        if not readable:
            # A child of the worker can hold the pipe open after the worker has died.
            ended, status = os.waitpid(worker, os.WNOHANG)
            if ended:
                return status
        for source in readable:
            data = os.read(source, _READ_BYTES)
            if not data:
                return None
            if source == _HOST_IN:
                _signal_group(worker, signal.SIGCONT)
                _write(requests, data)
                continue
            reply += data
            size = announced_size(reply)
            if size is not None and (len(reply) >= size or size > MAX_MESSAGE_BYTES):
                _signal_group(worker, signal.SIGSTOP)
                status = os.waitpid(worker, os.WUNTRACED)[1]
                _write(_HOST_OUT, bytes(reply))
                reply.clear()
                if not os.WIFSTOPPED(status):
                    return status


def _signal_group(worker: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(worker, number)


def _write(target: int, data: bytes) -> None:
    while data:
        data = data[os.write(target, data) :]
