"""The first pass runs in a fork of a process that has only imported torch. That one stays clean, and times a round."""

from __future__ import annotations

import os
from typing import NoReturn

from .company import adopt_orphans, has_children, has_one_thread
from .supervisor import exit_like


class Branch:
    def __init__(self) -> None:
        self._to_parent: int | None = None

    def fork(self) -> bytes | None:
        """None in the process that is to go on now. The parent gets the fork's last reply, or dies with it."""
        if not has_one_thread():  # a fork would lack the others
            return None
        from_child, to_parent = os.pipe()
        if not (child := os.fork()):
            os.close(from_child)
            self._to_parent = to_parent
            adopt_orphans()
            return None
        os.close(to_parent)
        status = os.waitpid(child, 0)[1]
        os.set_blocking(from_child, False)  # a child of the fork can hold the pipe open
        with open(from_child, "rb", buffering=0) as stream:
            return stream.read() or exit_like(status)

    @property
    def can_end(self) -> bool:
        """Not if a case has left processes behind, which would run beside the timing."""
        return self._to_parent is not None and not has_children()

    def end(self, last_reply: bytes) -> NoReturn:
        assert self._to_parent is not None
        os.write(self._to_parent, last_reply)
        os._exit(0)
