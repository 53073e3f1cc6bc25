"""The folder that a program runs in: a copy of its files that it may write to, fresh for each process."""

from __future__ import annotations

import filecmp
import os
import shutil
import sys


class Folder:
    def __init__(self, parent: str) -> None:
        os.makedirs(parent, exist_ok=True)
        for name in os.listdir(parent):  # each process has its own, and cannot tidy up when it is killed
            try:
                os.kill(int(name), 0)
            except OSError:
                shutil.rmtree(os.path.join(parent, name), ignore_errors=True)
        self._original, self.path = os.getcwd(), os.path.join(os.path.realpath(parent), f"{os.getpid():08}")
        shutil.rmtree(self.path, ignore_errors=True)
        marks = shutil.ignore_patterns(".keep")  # they only make an empty folder come along
        shutil.copytree(self._original, self.path, ignore=marks, copy_function=shutil.copyfile)
        sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != self._original]
        os.chdir(self.path)

    def holds(self, path: str) -> bool:
        return path.startswith(self.path + os.sep)

    def name_of(self, path: str) -> str:
        return os.path.relpath(path, self.path)

    def written(self) -> list[str]:
        found = []
        for parent, folders, names in os.walk(self.path):
            folders[:] = [name for name in folders if name not in ("__pycache__", ".benchmarks")]
            for path in (os.path.join(parent, name) for name in names):
                original = os.path.join(self._original, self.name_of(path))
                is_known = os.path.isfile(original) and filecmp.cmp(original, path, shallow=False)
                found += [self.name_of(path)] * (os.path.isfile(path) and not is_known)
        return found
