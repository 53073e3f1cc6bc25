"""Temporary folders, locks and logs under the cache, safe against a runner that is killed."""

import contextlib
import os
import shutil
import socket
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from runner.model.frozen import content_key
from runner.settings import cache_root
from runner.waiting import wait_for


def cache_dir(*parts: str) -> Path:
    path = cache_root().joinpath(*parts)
    path.mkdir(parents=True, exist_ok=True)
    return path


def owner_tag() -> str:
    """Marks what this process makes, so that a later run can tell whether it was abandoned."""
    namespace = ""
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return f"{content_key(socket.gethostname(), namespace)[:8]}-{os.getpid()}"


def is_from_this_host(owner: str) -> bool:
    return owner.split("-")[0] == owner_tag().split("-")[0]


def is_abandoned(owner: str) -> bool:
    if not is_from_this_host(owner):
        return False
    try:
        os.kill(int(owner.split("-")[1]), 0)
    except ProcessLookupError:
        return True
    except (PermissionError, ValueError, IndexError):
        pass
    return False


@contextlib.contextmanager
def scratch_dir() -> Iterator[Path]:
    """In the cache's file system, so that a finished result can be renamed into place."""
    parent = cache_dir("scratch")
    for leftover in parent.iterdir():
        if is_abandoned(leftover.name):
            shutil.rmtree(leftover, ignore_errors=True)
    path = Path(tempfile.mkdtemp(prefix=f"{owner_tag()}-", dir=parent))
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def exclusive(key: str, what: str) -> contextlib.AbstractContextManager[object]:
    lock = filelock.FileLock(path := cache_dir("locks") / f"{key}.lock")

    def attempt() -> contextlib.AbstractContextManager[object] | None:
        with contextlib.suppress(filelock.Timeout):
            return lock.acquire(blocking=False)
        return None

    return wait_for(attempt, f"that is working on {what}", lambda: [path])


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
