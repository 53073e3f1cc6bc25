"""Waiting for another run, while saying which one it is and for how long."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from runner.console import Progress, notice
from runner.text import duration, one_line

_Prize = TypeVar("_Prize")
_SECONDS_BETWEEN_TRIES = 0.5


def wait_for(attempt: Callable[[], _Prize | None], what: str, locks: Callable[[], Iterable[Path]]) -> _Prize:
    """Tries until there is a result. `locks` gives the files or folders that the other run may hold."""
    if (prize := attempt()) is not None:
        return prize
    holders = _holders(locks())
    with Progress(f"Waiting for another run {what}") as progress:
        notice(f"  It is {holders}.")
        while (prize := attempt()) is None:
            progress.update(_holders(locks()))
            time.sleep(_SECONDS_BETWEEN_TRIES * (1 + os.getpid() % 7 / 10))  # or two that wait would collide again
        notice(f"Waited for {duration(progress.elapsed)}.")
    return prize


def _holders(locks: Iterable[Path]) -> str:
    """As the kernel knows them, so that a killed run leaves no name behind."""
    found = []
    with contextlib.suppress(OSError):
        inodes = {path.stat().st_ino for path in locks}
        held = re.findall(r"(?m)^\d+: FLOCK +\w+ +WRITE (\d+) \w+:\w+:(\d+) ", Path("/proc/locks").read_text())
        found = [_described(pid) for pid in dict.fromkeys(pid for pid, inode in held if int(inode) in inodes)]
    return "; ".join(filter(None, found)) or "in another container or on another host"


def _described(pid: str) -> str:
    with contextlib.suppress(OSError, KeyError):
        process = Path("/proc", pid)
        ticks = int((process / "stat").read_text().rpartition(")")[2].split()[19])
        age = float(Path("/proc/uptime").read_text().split()[0]) - ticks / os.sysconf("SC_CLK_TCK")
        words = (process / "cmdline").read_text(errors="replace").split("\0")
        # The values of --env are the other user's own business.
        command = " ".join(re.sub(r"(?s)\b([A-Z_][A-Z\d_]*=).*", r"\1…", word) for word in words)
        command = re.sub(r"^.*?\brunner (?=[a-z])", "runner ", command)
        return f"process {pid} of {process.owner()}, started {duration(age)} ago: {one_line(command, 120)}"
    return ""
