"""Facts about the machine that the runner is on."""

import contextlib
import os
import platform
import socket
from pathlib import Path

from runner.model.experiment import Machine
from runner.model.frozen import content_key


def usable_cpus() -> tuple[int, ...]:
    if hasattr(os, "sched_getaffinity"):
        return tuple(sorted(os.sched_getaffinity(0)))
    return tuple(range(os.cpu_count() or 1))


def this_machine() -> Machine:
    name = socket.gethostname()
    with contextlib.suppress(OSError):
        name += Path("/etc/machine-id").read_text()
    return Machine(
        id=content_key(name)[:12],
        system=f"{platform.system()} {platform.release()}",
        architecture=platform.machine(),
        cpus=usable_cpus(),
        memory_bytes=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
    )


def folder_bytes(folder: Path) -> int:
    total = 0
    for file in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with contextlib.suppress(FileNotFoundError):  # a run is at work in there
            total += file.lstat().st_size
    return total
