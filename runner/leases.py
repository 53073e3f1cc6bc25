"""Marks the entries of the cache that a run is using, so that nothing removes them under it.

A lease is a shared lock on a file, so the system ends it with its process, however that ends.
"""

import contextlib
import fcntl
from collections.abc import Iterator
from contextvars import ContextVar
from typing import BinaryIO

from runner.settings import cache_root

_Leases = dict[str, BinaryIO]
_of_the_process: _Leases = {}
_current: ContextVar[_Leases] = ContextVar("leases")


def hold(key: str) -> None:
    """Call it before looking whether the entry exists: it waits for a removal that is under way."""
    leases, name = _current.get(_of_the_process), str(cache_root() / key)
    if name not in leases:
        leases[name] = _lock_file(key)
        fcntl.flock(leases[name], fcntl.LOCK_SH)


@contextlib.contextmanager
def released_afterwards() -> Iterator[None]:
    """Ends the leases that are taken inside it. Any others last as long as the process."""
    leases: _Leases = {}
    token = _current.set(leases)
    try:
        yield
    finally:
        _current.reset(token)
        for file in leases.values():
            file.close()


@contextlib.contextmanager
def holding(key: str) -> Iterator[None]:
    """A lease for one step of a run."""
    with _lock_file(key) as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


@contextlib.contextmanager
def if_unused(key: str) -> Iterator[bool]:
    """Says whether the entry is free, and if so keeps every run from it meanwhile."""
    with _lock_file(key) as file:
        is_free = False
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_free = True
        yield is_free


def _lock_file(key: str) -> BinaryIO:
    (folder := cache_root() / "locks").mkdir(parents=True, exist_ok=True)
    return (folder / f"{key}.lease").open(
        "a+b"
    )  # NFS wants a file that is readable for one lock, writable for the other
