"""How supervisors pass the turn to each other without the host: through named pipes in a folder that they share."""

from __future__ import annotations

import contextlib
import os
import select
import struct
import time

# The number of a series, and of a step in it. One that comes too late is thus never taken for a later one.
_TOKEN = struct.Struct(">QQ")


class Baton:
    def __init__(self, own_pipe: str) -> None:
        self._own: int | None = None
        with contextlib.suppress(OSError):  # then no turn ever arrives, and the host gives them out
            os.mkfifo(own_pipe, 0o600)
            self._own = os.open(own_pipe, os.O_RDWR | os.O_NONBLOCK)

    def wait(self, series: int, step: int, seconds: float) -> bool:
        wanted, deadline = _TOKEN.pack(series, step), time.monotonic() + seconds
        while self._own is not None and select.select([self._own], [], [], max(deadline - time.monotonic(), 0))[0]:
            with contextlib.suppress(BlockingIOError):
                if os.read(self._own, _TOKEN.size) == wanted:
                    return True
            if time.monotonic() > deadline:
                break
        return False

    def hand_to(self, pipe: str, series: int, step: int) -> None:
        with contextlib.suppress(OSError):
            # Another build can write to the folder, and must not lead this one to any other file.
            target = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            try:
                os.write(target, _TOKEN.pack(series, step))
            finally:
                os.close(target)
