"""`samples.jsonl`: appended to as things are measured, and readable wherever it was cut off."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from runner.errors import InputError
from runner.model.records import DamagedLine, Record

_RECORD = TypeAdapter[Record](Record, config={"defer_build": True})


def read_journal(path: Path) -> Iterator[Record | DamagedLine]:
    if not path.exists():
        return
    with path.open("rb") as stream:
        for number, line in enumerate(stream, 1):
            try:
                yield _RECORD.validate_json(line)
            except ValidationError:
                # A torn last line is what a kill or a full disk leaves, and is not worth a word.
                if line.endswith(b"\n") and line.strip():
                    yield DamagedLine(number=number)


@contextlib.contextmanager
def appending(path: Path) -> Iterator[Callable[[Record], None]]:
    with path.open("a+b", buffering=0) as stream:
        if not _try_lock(stream.fileno()):
            raise InputError(f"Another runner is measuring into {path.parent}.", "Wait for it, or stop it.")

        def write(data: bytes) -> None:
            try:
                while data:
                    data = data[stream.write(data) :]
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from None

        if tail := _unfinished_line(stream.fileno()):
            try:
                _RECORD.validate_json(tail)
            except ValidationError:
                stream.truncate(path.stat().st_size - len(tail))
            else:
                write(b"\n")
        yield lambda record: write(record.model_dump_json().encode() + b"\n")


def has_ended(path: Path) -> bool:
    """By the last line alone, since a large journal takes seconds to read."""
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - 200))
        last_line = stream.read().rstrip().rpartition(b"\n")[2]
    return last_line.startswith(b'{"type":"end"') and last_line.endswith(b"}")


def is_in_use(path: Path) -> bool:
    if not path.exists():
        return False
    with path.open("ab") as stream:
        return not _try_lock(stream.fileno())


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # some cluster file systems have no locks
    return True


def _unfinished_line(descriptor: int) -> bytes:
    tail, position = b"", os.fstat(descriptor).st_size
    while position and b"\n" not in tail:
        start = max(0, position - (1 << 16))
        tail, position = os.pread(descriptor, position - start, start) + tail, start
    return tail.rpartition(b"\n")[2]
