"""Runs a command of a build, and ends all that it started once it has ended or the runner has gone.

The runner holds this process's stdin open, as it does a container's, so even a killed runner leaves no compiler.
It is run as a script, with only the standard library.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def main(command: list[str]) -> int:
    # Ninja gives each compiler a process group of its own, so only descent tells what belongs to the build.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f"Cannot start {command[0]}: {error.strerror}.")
        return 1
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: _kill(process))
    threading.Thread(target=_kill_when_stdin_closes, args=(process,), daemon=True).start()
    code = process.wait()
    _kill_descendants()
    return code if code >= 0 else 128 - code


def _kill_when_stdin_closes(process: subprocess.Popen[bytes]) -> None:
    os.read(sys.stdin.fileno(), 1)
    _kill(process)


def _kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _kill_descendants() -> None:
    """The children of each killed process become this one's."""
    while children := _children():
        for child in children:
            os.kill(child, signal.SIGKILL)
        for child in children:
            os.waitpid(child, 0)


def _children() -> list[int]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended
            if f"\nPPid:\t{os.getpid()}\n".encode() in (process / "status").read_bytes():
                found.append(int(process.name))
    return found


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
