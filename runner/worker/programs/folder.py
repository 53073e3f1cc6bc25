"""The folder that a program runs in: a copy of its files that it may write to, fresh for each process."""

from __future__ import annotations

import contextlib
import filecmp
import itertools
import os
import shutil
import sys

# In the folder: for paths that lead elsewhere, and for the modules from PYTHONPATH and from the enclosing project.
OUTSIDE, FROM_PYTHONPATH, FROM_THE_PROJECT = "outside", "_pythonpath", "_project"


class Folder:
    def __init__(self, parent: str) -> None:
        os.makedirs(parent, exist_ok=True)
        for name in os.listdir(parent):  # each process has its own, and cannot tidy up when it is killed
            try:
                os.kill(int(name.rstrip("t")), 0)
            except OSError:
                shutil.rmtree(os.path.join(parent, name), ignore_errors=True)
        self._original, self.path = os.getcwd(), os.path.join(os.path.realpath(parent), f"{os.getpid():08}")
        shutil.rmtree(self.path, ignore_errors=True)
        marks = shutil.ignore_patterns(".keep")  # they only make an empty folder come along
        shutil.copytree(self._original, self.path, ignore=marks, copy_function=shutil.copyfile)
        sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != self._original]
        self.temporary = f"{self.path}t"
        os.chdir(self.path)
        self._extend_the_search_path()

    def _extend_the_search_path(self) -> None:
        """A build's own PYTHONPATH goes before the copies, and all that it has installed before the project."""
        own = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry}
        if os.path.isdir(FROM_PYTHONPATH):
            after = max((at for at, entry in enumerate(sys.path, 1) if entry in own), default=0)
            sys.path.insert(after, os.path.abspath(FROM_PYTHONPATH))
        if os.path.isdir(FROM_THE_PROJECT):
            sys.path.append(os.path.abspath(FROM_THE_PROJECT))

    def holds(self, path: str) -> bool:
        return path.startswith(self.path + os.sep)

    def name_of(self, path: str) -> str:
        return os.path.relpath(path, self.path)

    def last_change(self) -> tuple[int, int]:
        """The number of its files, temporary ones too, and the latest time at which one was written."""
        times = []
        for parent, folders, names in itertools.chain(os.walk(self.path), os.walk(self.temporary)):
            folders[:] = [name for name in folders if not name.startswith(("__pycache__", "torchinductor"))]
            for name in names:
                with contextlib.suppress(OSError):
                    times.append(os.stat(os.path.join(parent, name)).st_mtime_ns)
        return len(times), max(times, default=0)

    def written(self) -> list[str]:
        found = []
        for parent, folders, names in os.walk(self.path):
            folders[:] = [name for name in folders if name not in ("__pycache__", ".benchmarks")]
            for path in (os.path.join(parent, name) for name in names):
                original = os.path.join(self._original, self.name_of(path))
                is_known = os.path.isfile(original) and filecmp.cmp(original, path, shallow=False)
                found += [self.name_of(path)] * (os.path.isfile(path) and not is_known)
        return found
