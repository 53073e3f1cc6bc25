"""Gives uninitialised memory a known content. As it comes, it may still hold the right answer."""

from __future__ import annotations

import contextlib
import ctypes
import os
from typing import Any, Callable, Iterator

import numpy
import torch

from ..state import libc
from .leaves import Leaf

_FILLER = 77
_M_PERTURB = -6
_MAKERS = (
    "empty",
    "empty_like",
    "empty_strided",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
    "_empty_affine_quantized",
    "_empty_per_channel_affine_quantized",
)


def _filling(make: Callable[..., Any], used: set[str], name: str) -> Callable[..., Any]:
    def filled(*arguments: Any, **keywords: Any) -> Any:
        array = make(*arguments, **keywords)
        used.add(name)
        with contextlib.suppress(Exception):  # it holds no numbers
            if not isinstance(array, torch.Tensor):
                array.fill(_FILLER)
            else:
                (array.untyped_storage() if array.is_quantized else array.data).fill_(_FILLER)
        return array

    return filled


@contextlib.contextmanager
def filled() -> Iterator[set[str]]:
    """Gives the names of the functions that have been used."""
    from unittest import mock  # slow to import, and seldom needed

    used: set[str] = set()
    with contextlib.ExitStack() as stack:
        for owner in (torch, torch.Tensor, numpy):
            for name in (name for name in _MAKERS if hasattr(owner, name)):
                stack.enter_context(mock.patch.object(owner, name, _filling(getattr(owner, name), used, name)))
        yield used


def scribble(byte: int) -> None:
    """This also reaches a kernel's own buffers, and what lies past the end of a tensor."""
    if libc().startswith("glibc"):
        ctypes.CDLL(None).mallopt(_M_PERTURB, byte or int(os.environ.get("MALLOC_PERTURB_") or 0))


def is_unwritten(leaf: Leaf) -> bool:
    last = leaf.piece(-1)
    return bool(last.size and last[-1] == _FILLER)
