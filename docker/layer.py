"""Runs a command in a container, and writes what it has changed to a file, as a layer of an image.

The engine's own commit compares all of torch's files first, which can take a minute. Standard library only.
Usage: layer.py ARCHIVE COMMAND…
"""

from __future__ import annotations

import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator

# What the engine provides, and what is only needed meanwhile.
LEFT_OUT = {"/proc", "/sys", "/dev", "/tmp", "/run", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"}


def marks(folder: str = "/") -> Iterator[tuple[str, tuple[int, ...]]]:
    for entry in os.scandir(folder):
        if entry.path not in LEFT_OUT:
            status = entry.stat(follow_symlinks=False)
            yield entry.path, (status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if entry.is_dir(follow_symlinks=False):
                yield from marks(entry.path)


def write_layer(before: dict[str, tuple[int, ...]], after: dict[str, tuple[int, ...]], archive: str) -> None:
    changed = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
    for path in list(changed):
        while (path := os.path.dirname(path)) != "/":
            changed.add(path)
    with tarfile.open(archive, "w") as layer:
        for path in sorted(changed):
            folder, name = os.path.split(path)
            if path in after:
                layer.add(path, recursive=False)
            elif os.path.isdir(folder) and not os.path.islink(folder):
                layer.addfile(tarfile.TarInfo(os.path.join(folder, f".wh.{name}").lstrip("/")))


if __name__ == "__main__":
    earlier = dict(marks())
    if code := subprocess.run(sys.argv[2:]).returncode:
        sys.exit(code)
    write_layer(earlier, dict(marks()), sys.argv[1])
