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
        dynamo = getattr(sys.modules.get("torch._C"), "_dynamo", None)
        set_frame_hook = getattr(getattr(dynamo, "eval_frame", None), "set_eval_frame", lambda hook: None)

        def watched(name: str, *rest: Any) -> Any:
            hook = set_frame_hook(None)  # under a compiled function, dynamo would try to compile all that follows
            try:
                if self._depth or name in sys.modules or threading.current_thread() is not threading.main_thread():
                    return load(name, *rest)
                return self._timed(lambda: load(name, *rest))
            finally:
                set_frame_hook(hook)

        machinery._find_and_load = watched
        try:
            yield
        finally:
            machinery._find_and_load = load

    def _timed(self, load: Callable[[], Any]) -> Any:
        entered = started = ended = time.perf_counter()
        self._depth = 1
        try:
            with self._around():
                started = time.perf_counter()
                try:
                    return load()
                finally:
                    ended = time.perf_counter()
        finally:
            self._depth = 0
            self.seconds += ended - started
            self.own_seconds += time.perf_counter() - entered - (ended - started)
