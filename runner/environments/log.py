"""A build's output: kept in a file, shown as progress, and boiled down when the build fails."""

import collections
import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TextIO

from runner.console import Progress
from runner.errors import BuildError, RunnerError
from runner.model.echoes import Echoes
from runner.model.harmless import is_harmless
from runner.scratch import cache_dir, write_atomically
from runner.text import duration, one_line, printable, without_credentials

_NINJA_PROGRESS = re.compile(r"\[(\d+)/(\d+)\] ")
_COMPILER_ERROR = re.compile(r":\d+(:\d+)?: (fatal )?error\b|^CMake Error|undefined reference|Killed signal")
_MAX_LOG_BYTES = 256 << 20
_LONGEST_LINE = 1 << 16
_SHOWN_LINES = 8
# Before anything of its kind has been built on this machine.
_FIRST_GUESS_SECONDS = {"install": 90, "torch": 3600, "torchvision": 600, "extension": 120, "objects": 40, "link": 10}
_FIRST_GUESS_SECONDS["extend"] = 15
_SHORT_STEP_SECONDS = 5


class BuildLog:
    def __init__(self, path: Path, stream: TextIO, progress: Progress, flags: Mapping[str, str] | None = None) -> None:
        self._echoes = Echoes(value for name, value in (flags or {}).items() if not is_harmless(name, value))
        self.path, self._progress, self._stream = path, progress, stream
        self._written = 0
        self._unfinished = ""
        self._tail: collections.deque[str] = collections.deque(maxlen=_SHOWN_LINES)
        self._compiler_errors: list[str] = []
        self._disk_is_full = False

    def write(self, text: str) -> None:
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        self._unfinished = self._unfinished[-_LONGEST_LINE:]
        for line in lines:
            self._line(without_credentials(printable(self._echoes.masked(line[:_LONGEST_LINE]))))

    def failure(self, what: str, reason: str = "") -> RunnerError:
        self.write(f"\n{reason}\n")
        if self._disk_is_full:
            remedy = "Free some space, for instance with `runner cache prune --all`."
            return RunnerError(f"{what} failed: the disk is full.", remedy)
        excerpt = "\n".join(f"  {one_line(line, 240)}" for line in self._compiler_errors or self._tail)
        return BuildError(f"{what} failed:\n{excerpt}", f"The whole log: {self.path}")

    def _line(self, line: str) -> None:
        if not line.strip():
            return
        if self._written < _MAX_LOG_BYTES:
            self._written += self._stream.write(line + "\n")
        self._disk_is_full |= "no space left on device" in line.lower()
        if _COMPILER_ERROR.search(line) and len(self._compiler_errors) < _SHOWN_LINES:
            self._compiler_errors.append(line)
        if not line.startswith((" ---> ", "Removing intermediate")):
            self._tail.append(line)
            if match := _NINJA_PROGRESS.match(line):
                self._progress.advance_to(int(match[1]), int(match[2]), line)
            else:
                self._progress.update(line)


def expected_seconds(kind: str, backend: str) -> float:
    """As long as the last build of this kind took."""
    memo = _memo(kind, backend)
    return float(memo.read_text() if memo.exists() else _FIRST_GUESS_SECONDS.get(kind, _SHORT_STEP_SECONDS))


def _memo(kind: str, backend: str) -> Path:
    return cache_dir("indexes") / f"{kind}-{backend}.seconds"


@contextlib.contextmanager
def build_log(
    path: Path, title: str, kind: str, backend: str, pieces: float = 1, flags: Mapping[str, str] | None = None
) -> Iterator[BuildLog]:
    """`flags` are the build's variables. The log masks those values that are withheld."""
    expected = expected_seconds(kind, backend) * pieces
    path.parent.mkdir(parents=True, exist_ok=True)
    with Progress(f"{title}, in about {duration(expected)}", expected) as progress:
        with path.open("a", encoding="utf-8", buffering=1) as stream:
            yield BuildLog(path, stream, progress, flags)
        write_atomically(_memo(kind, backend), str(progress.elapsed / pieces).encode())
