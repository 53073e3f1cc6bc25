"""How workers pass the turn to each other without the host: through named pipes in a folder that the builds share."""

from __future__ import annotations

import contextlib
import os
import select
import struct
import time
from typing import Iterator

from ..requests import TURN_PATIENCE_SECONDS, TakeTurns

# The number of a series, and of a lap in it. One that comes too late is thus never taken for a later one.
_TOKEN = struct.Struct(">QQ")
# Another build can write to the folder, and must not lead this one to any other file.
_FLAGS = os.O_NONBLOCK | os.O_NOFOLLOW


class TurnPipe:
    def __init__(self, path: str) -> None:
        self._own: int | None = None
        with contextlib.suppress(OSError):  # an earlier worker has made it
            os.mkfifo(path, 0o600)
        with contextlib.suppress(OSError):  # then no turn ever arrives, and the host gives them out
            self._own = os.open(path, os.O_RDWR | _FLAGS)

    def turns(self, request: TakeTurns) -> Iterator[int]:
        """The position of each block, while it is this worker's turn. It ends early if the turn does not come.

        An empty lap at each end keeps the workers' messages with the host out of each other's blocks.
        """
        try:
            following = os.open(request.next_pipe, os.O_WRONLY | _FLAGS)
        except OSError:
            return
        with open(following, "wb", buffering=0) as pipe:
            for lap in range(len(request.blocks) + 2):
                # The first worker begins each lap, once the token of the lap before has come round.
                awaited = lap - 1 if request.is_first else lap
                if awaited >= 0 and not self._wait(_TOKEN.pack(request.series, awaited)):
                    return
                if 0 < lap <= len(request.blocks):
                    yield lap - 1
                with contextlib.suppress(OSError):
                    pipe.write(_TOKEN.pack(request.series, lap))

    def _wait(self, token: bytes) -> bool:
        deadline = time.monotonic() + TURN_PATIENCE_SECONDS
        while self._own is not None and time.monotonic() < deadline:
            if not select.select([self._own], [], [], TURN_PATIENCE_SECONDS)[0]:
                break
            with contextlib.suppress(BlockingIOError):
                if os.read(self._own, _TOKEN.size) == token:
                    return True
        return False
