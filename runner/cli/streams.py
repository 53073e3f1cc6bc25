"""Standard streams whose reader may go away, as with `| head`, without stopping the command."""

import errno
import io
import os
import sys
from typing import Any, TextIO

# A pipe or a socket that was closed, and a descriptor that takes no output.
_READER_IS_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EBADF)


class Outlet(io.FileIO):
    """Drops all output from the first write that fails."""

    # Set if a reader is left with only a part, as on a full disk.
    failure: OSError | None = None

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._is_terminal = self.isatty()

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in _READER_IS_GONE and not self._is_terminal:
                self.failure = error
            _discard(self.fileno())
            return len(data)


def guard_streams() -> Outlet | None:
    """Returns what lies under stdout. A stream that the caller has replaced stays as it is."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:  # as after `>&-`. The next file to be opened would get this number, and the output
            _discard(descriptor)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _as_text(Outlet(2), sys.stderr)
    if sys.stdout is not sys.__stdout__:
        return None
    sys.stdout = _as_text(outlet := Outlet(1), sys.stdout)
    return outlet


def _as_text(outlet: Outlet, original: TextIO | None) -> TextIO:
    encoding = original.encoding if original else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(outlet), encoding, errors="replace", line_buffering=True)


def _discard(descriptor: int) -> None:
    if (nowhere := os.open(os.devnull, os.O_RDWR)) != descriptor:
        os.dup2(nowhere, descriptor)
        os.close(nowhere)
    os.set_inheritable(descriptor, True)
