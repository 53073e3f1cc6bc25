"""The folder that a program runs in: a copy of its files that it may write to, fresh for each start."""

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
        self._search_path = [entry for entry in sys.path if os.path.abspath(entry) != self._original]
        self._is_fresh = False
        self.renew()

    def renew(self, only_modules: bool = False) -> None:
        if not (only_modules or self._is_fresh):
            os.chdir(self._original)
            shutil.rmtree(self.path, ignore_errors=True)
            marks = shutil.ignore_patterns(".keep")  # they only make an empty folder come along
            shutil.copytree(self._original, self.path, ignore=marks, copy_function=shutil.copyfile)
            self._is_fresh = True
        os.chdir(self.path)
        sys.path[:] = self._search_path
        sys.path_importer_cache.pop(self.path, None)

    def forget_modules(self) -> None:
        """So that the next start imports them again. The folder counts as used from here on."""
        self._is_fresh = False
        for name, module in list(sys.modules.items()):
            entries = object.__getattribute__(module, "__dict__") if isinstance(module, type(sys)) else {}
            if self.holds(str(entries.get("__file__"))):
                del sys.modules[name]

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
