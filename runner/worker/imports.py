"""Watches a case's imports: they happen once in a process, so they belong to its start and not to the case."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from typing import Any, Callable, ContextManager, Iterator


class ImportWatch:
    def __init__(self, around: Callable[[], ContextManager[None]]) -> None:
        """`around` encloses each import that no other import has caused."""
        self._around, self._depth = around, 0
        self.seconds = self.own_seconds = 0.0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        # The interpreter looks this function up for every module that it has not loaded yet.
        machinery: Any = sys.modules["_frozen_importlib"]
        load = machinery._find_and_load

        def watched(name: str, *rest: Any) -> Any:
            if self._depth or name in sys.modules or threading.current_thread() is not threading.main_thread():
                return load(name, *rest)
            entered, self._depth = time.perf_counter(), 1
            started = ended = entered
            try:
                with self._around():
                    started = time.perf_counter()
                    try:
                        return load(name, *rest)
                    finally:
                        ended = time.perf_counter()
            finally:
                self._depth = 0
                self.seconds += ended - started
                self.own_seconds += time.perf_counter() - entered - (ended - started)

        machinery._find_and_load = watched
        try:
            yield
        finally:
            machinery._find_and_load = load
