"""Notices and progress. They go to stderr; results go to stdout."""

import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from runner.text import duration, one_line, printable, without_credentials

if TYPE_CHECKING:
    from rich.live import Live

# Gets what a command prints as its result.
Show = Callable[[str], None]
_SECONDS_BETWEEN_PLAIN_LINES = 10


def notice(message: str) -> None:
    print(without_credentials(printable(message)), file=sys.stderr, flush=True)


def confirm(question: str) -> bool:
    """Without a person at a terminal, the answer is yes."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return True
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


class Progress:
    """One line that is redrawn on a terminal, and a plain line every few seconds elsewhere."""

    def __init__(self, title: str, expected_seconds: float | None = None) -> None:
        self._title, self._detail, self._started = title, "", time.monotonic()
        self._expected_end = None if expected_seconds is None else self._started + expected_seconds
        self._finished = threading.Event()
        self._live: Live | None = None

    def update(self, detail: str, seconds_left: float | None = None) -> None:
        self._detail = detail
        if seconds_left is not None:
            self._expected_end = time.monotonic() + seconds_left

    def advance_to(self, done: int, total: int, detail: str) -> None:
        """Estimates the time left from the share that is done."""
        self.update(detail, self.elapsed * (total - done) / done if 0 < done <= total else None)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def _line(self) -> str:
        clock = duration(self.elapsed)
        if self._expected_end is not None and (left := self._expected_end - time.monotonic()) >= 1:
            clock += f", about {duration(left)} left"
        detail = f": {one_line(without_credentials(self._detail), 100)}" if self._detail else ""
        return f"{self._title} ({clock}){detail}"

    def _show_until_finished(self) -> None:
        while not self._finished.wait(0.5 if self._live else _SECONDS_BETWEEN_PLAIN_LINES):
            if self._live:
                from rich.text import Text

                self._live.update(Text(self._line(), no_wrap=True, overflow="ellipsis"), refresh=True)
            else:
                notice(self._line())

    def __enter__(self) -> "Progress":
        notice(self._title)
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        self._thread = threading.Thread(target=self._show_until_finished, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._finished.set()
        self._thread.join()
        if self._live:
            self._live.stop()
