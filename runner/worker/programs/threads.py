"""The thread count as a program sees it. The real one is fixed: each timing gets a process with its count."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Callable

import torch

_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


class Threads:
    def __init__(self, usual: int, is_own: Callable[[str], bool]) -> None:
        self._usual, self._is_own, self.chosen = usual, is_own, 0
        self._get_real, self._set_interop = torch.get_num_threads, getattr(torch, "set_num_interop_threads", bool)
        torch.get_num_threads, torch.set_num_threads = self._get, self._set
        torch.set_num_interop_threads = self._set_interop_threads
        for name in _VARIABLES:  # torch has read them
            os.environ.pop(name, None)

    @property
    def count(self) -> int:
        stated = (int(os.environ[name]) for name in _VARIABLES if os.environ.get(name, "").isdecimal())
        return self.chosen or next(stated, 0) or self._usual

    def _get(self) -> int:
        """A compiler must get the truth."""
        return self.count if self._is_own(sys._getframe(1).f_code.co_filename) else int(self._get_real())

    def _set(self, count: int) -> None:
        if count < 1:
            raise RuntimeError("set_num_threads expects a positive integer")
        self.chosen = int(count)

    def _set_interop_threads(self, count: int) -> None:
        with contextlib.suppress(RuntimeError):  # torch allows it only once
            self._set_interop(count)
