"""Notices and progress. They go to stderr; results go to stdout."""

import logging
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
_ROWS_ON_A_TERMINAL = 16


def notice(message: str) -> None:
    print(without_credentials(printable(message)), file=sys.stderr, flush=True)


def log_decisions(is_wanted: bool) -> None:
    """For `--verbose`. They go where the notices go, and are cleaned as those are."""
    logger = logging.getLogger("runner")
    logger.setLevel(logging.INFO if is_wanted else logging.NOTSET)
    logger.handlers = [_NoticeHandler()] if is_wanted else []


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(f"[{record.relativeCreated / 1000:6.1f} s] {record.getMessage()}")


def confirm(question: str) -> bool:
    """Without a person at a terminal, the answer is yes."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return True
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


class Progress:
    """A line under a table of the latest results, redrawn on a terminal. Elsewhere both come as plain lines."""

    def __init__(self, title: str, expected_seconds: float | None = None) -> None:
        self._title, self._detail, self._started = title, "", time.monotonic()
        self._expected_end = None if expected_seconds is None else self._started + expected_seconds
        self._finished = threading.Event()
        self._live: Live | None = None
        self._rows: list[str] = []

    def update(self, detail: str, seconds_left: float | None = None) -> None:
        self._detail = detail
        if seconds_left is not None:
            self._expected_end = time.monotonic() + seconds_left

    def add_row(self, row: str) -> None:
        if self._live:
            self._rows = [*self._rows[-_ROWS_ON_A_TERMINAL + 1 :], without_credentials(printable(row))]
        else:
            notice(f"  {row}")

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

                lines = "\n".join([*self._rows, self._line()])
                self._live.update(Text(lines, no_wrap=True, overflow="ellipsis"), refresh=True)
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
