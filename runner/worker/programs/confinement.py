"""Keeps a program's made-up times out of the user's files.

What Python would write outside the program's folder goes into it. The kernel refuses whatever else tries to.
"""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import functools
import io
import os
import shutil
import struct
import sys
import tempfile
from typing import Any, Iterable

import torch

from .folder import OUTSIDE, Folder

# Downloads and compiled kernels belong to no run.
_CACHES = ("~/.cache", "~/.triton", "~/.nv", "~/.config/matplotlib", "/dev", "/proc", "/sys")
_HOMES_OF_CACHES = ("HF_HOME", "TORCH_HOME", "TRITON_HOME", "MPLCONFIGDIR", "TORCH_EXTENSIONS_DIR")
# Landlock's system calls, which have these numbers on every architecture, and its rights to change files.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASKS_FOR_THE_VERSION, _RULE_FOR_A_FOLDER, _NO_NEW_PRIVILEGES = 1, 1, 38
_RIGHTS_BY_VERSION = {2: 0b11_1111_1111_0010, 3: 0b111_1111_1111_0010}


def confine(folder: Folder, workers_folders: Iterable[str]) -> None:
    """For this process and all that it starts."""
    caches = [value for name, value in os.environ.items() if "CACHE" in name or name in _HOMES_OF_CACHES]
    places = [os.path.expanduser(place) for place in (*_CACHES, *caches, *workers_folders, sys.pycache_prefix or "")]
    with contextlib.suppress(OSError):
        os.makedirs(os.path.expanduser(_CACHES[0]), exist_ok=True)
    places += [folder.path, _temporary_folder(folder)]
    allowed = [os.path.realpath(place) for place in places if os.path.isabs(place)]
    _Redirection(folder, allowed).install()
    if sys.platform == "linux":
        _refuse_writes_outside(allowed)


def _temporary_folder(folder: Folder) -> str:
    """It needs a short name, since the path of a socket, such as a DataLoader's, has at most 108 bytes."""
    if sys.platform == "linux":  # elsewhere, each user has one of their own
        os.makedirs(folder.temporary, exist_ok=True)
        descriptor = os.open(folder.temporary, os.O_PATH)
        os.environ["TMPDIR"] = tempfile.tempdir = f"/proc/{os.getpid()}/fd/{descriptor}"
    return tempfile.gettempdir()


class _Redirection:
    def __init__(self, folder: Folder, allowed: list[str]) -> None:
        self._outside = os.path.join(folder.path, OUTSIDE)
        self._allowed = tuple(os.path.join(place, "") for place in allowed)
        self._copies: dict[str, str] = {}

    def install(self) -> None:
        real_open, real_save, real_mkdir = io.open, getattr(torch, "save", None), os.mkdir

        def open_(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            return real_open(self._path_for(file, mode), mode, *args, **kwargs)

        def save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
            assert real_save
            return real_save(obj, self._path_for(f, "w"), *args, **kwargs)

        def mkdir(path: Any, *args: Any, **kwargs: Any) -> None:
            """The files that would go there need no folder."""
            if kwargs.get("dir_fd") or os.path.exists(path) or not self._outer_path(path):
                real_mkdir(path, *args, **kwargs)

        builtins.open = io.open = functools.wraps(real_open)(_Unbound(open_))
        os.mkdir = functools.wraps(real_mkdir)(_Unbound(mkdir))
        if real_save:  # it opens its file in C++
            torch.save = functools.wraps(real_save)(save)

    def _path_for(self, file: Any, mode: str) -> Any:
        writes = not set(mode).isdisjoint("wax+")
        path = self._outer_path(file) if writes or self._copies else ""
        if writes and path and path not in self._copies:
            self._copies[path] = self._new_copy(path, keeps_content="w" not in mode)
        return self._copies.get(path, file)

    def _outer_path(self, file: Any) -> str:
        """Empty for one that may be written."""
        if not isinstance(file, (str, bytes, os.PathLike)):
            return ""
        path = os.path.realpath(os.fsdecode(file))
        return "" if os.path.join(path, "").startswith(self._allowed) else path

    def _new_copy(self, path: str, keeps_content: bool) -> str:
        os.makedirs(self._outside, exist_ok=True)
        name = os.path.basename(path)
        if os.path.exists(os.path.join(self._outside, name)):
            name = f"{len(self._copies) + 1}-{name}"
        copy = os.path.join(self._outside, name)
        if keeps_content and os.path.isfile(path):
            shutil.copyfile(path, copy)
        return copy


class _Unbound(functools.partial):  # type: ignore[type-arg]
    """Like the built-in function that it replaces, it does not turn into a method where a class keeps it."""

    def __get__(self, *owner: Any) -> Any:
        return self


def _refuse_writes_outside(allowed: list[str]) -> None:
    """With Landlock, which Linux has in this form from 5.19 on."""
    libc, long = ctypes.CDLL(None), ctypes.c_long
    version = libc.syscall(long(_CREATE_RULESET), None, long(0), long(_ASKS_FOR_THE_VERSION))
    if version < 2:  # the first version forbids moving a file to another folder, which compilers do
        return
    rights = _RIGHTS_BY_VERSION[min(version, 3)]
    rules = libc.syscall(long(_CREATE_RULESET), struct.pack("=Q", rights), long(8), long(0))
    for place in filter(os.path.isdir, allowed):
        with contextlib.suppress(OSError):
            descriptor = os.open(place, os.O_PATH)
            rule = struct.pack("=Qi", rights, descriptor)
            libc.syscall(long(_ADD_RULE), long(rules), long(_RULE_FOR_A_FOLDER), rule, long(0))
            os.close(descriptor)
    libc.prctl(_NO_NEW_PRIVILEGES, long(1), long(0), long(0), long(0))
    libc.syscall(long(_RESTRICT_SELF), long(rules), long(0))
    os.close(rules)
