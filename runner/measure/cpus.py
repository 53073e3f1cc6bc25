"""Which CPUs a run times on, and keeping other runs and the host off them."""

import contextlib
import fcntl
import itertools
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.console import notice
from runner.environments.base import Runtime
from runner.errors import InputError, listing
from runner.model.experiment import Machine
from runner.text import slug

# Not under the cache or TMPDIR, which differ between users and jobs that share the CPUs.
_LOCK_FOLDER = Path("/tmp/torch-ab-runner-locks")
_SECONDS_BETWEEN_TRIES = 1.0


@dataclass(frozen=True)
class Reservation:
    measuring: tuple[int, ...]
    # For the host; it also lets two builds import torch at once.
    spare: tuple[int, ...]
    # The user named the CPUs, so every thread count gets all of them.
    is_fixed: bool = False

    @property
    def all(self) -> list[int]:
        return sorted({*self.measuring, *self.spare})

    def for_threads(self, threads: int) -> list[int]:
        return sorted(self.measuring if self.is_fixed else self.measuring[:threads])


def check_cpus(wanted: Sequence[int], machine: Machine) -> None:
    if missing := sorted(set(wanted) - set(machine.cpus)):
        remedy = f"Usable: {listing(machine.cpus, 64)}."
        raise InputError(f"--cpus names CPUs that cannot be used: {listing(missing)}.", remedy)


def cores_of(machine: Machine) -> list[tuple[int, ...]]:
    """The usable CPUs, grouped by physical core. The last come first: CPU 0 takes most interrupts."""
    cores: dict[str, list[int]] = {}
    for cpu in machine.cpus:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        core = siblings.read_text() if machine.is_here and siblings.exists() else str(cpu)
        cores.setdefault(core, []).append(cpu)
    return [tuple(cpus) for cpus in reversed(cores.values())]


@contextlib.contextmanager
def reserve(runtime: Runtime, threads: int, wanted: Sequence[int] = (), device: str = "cpu") -> Iterator[Reservation]:
    machine = runtime.machine()
    check_cpus(wanted, machine)
    for attempt in itertools.count():
        with contextlib.ExitStack() as locks:
            reservation = _try_to_reserve(machine, runtime.cpus_used_by_other_hosts(), threads, wanted, device, locks)
            if reservation:
                if machine.is_here and reservation.spare and hasattr(os, "sched_setaffinity"):
                    locks.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
                    os.sched_setaffinity(0, reservation.spare)
                yield reservation
                return
        if not attempt:
            notice("Waiting for another run on this machine to finish timing.")
        time.sleep(_SECONDS_BETWEEN_TRIES * (1 + os.getpid() % 7 / 10))


def _try_to_reserve(
    machine: Machine, busy: set[int], threads: int, wanted: Sequence[int], device: str, locks: contextlib.ExitStack
) -> Reservation | None:
    place = "here" if machine.is_here else machine.id

    def take(core: Sequence[int]) -> bool:
        return not busy.intersection(core) and _lock([f"{place}-cpu{cpu}" for cpu in core], locks)

    # Slurm hands each job a GPU of its own, and calls every one of them 0.
    gpu = f"{place}-gpu{slug(os.environ.get('CUDA_VISIBLE_DEVICES', '0').split(',')[0])}"
    if device == "cuda" and "SLURM_JOB_ID" not in os.environ and not _lock([gpu], locks):
        return None
    cores = cores_of(machine)
    named = [core for core in cores if set(core) & set(wanted)]
    if not all(map(take, named)):
        return None
    others = [core for core in cores if core not in named]
    needed = min(len(others), 1 if wanted else threads + 1)
    taken = list(itertools.islice(filter(take, others), needed))
    if len(taken) < needed:
        return None
    if wanted:
        return Reservation(tuple(wanted), taken[0] if taken else (), is_fixed=True)
    # One thread to a core, and a core's other CPUs only when the cores have run out.
    ordered = [core[0] for core in taken] + [cpu for core in taken for cpu in core[1:]]
    return Reservation(tuple(ordered[:threads]), tuple(ordered[threads : threads + 1]))


def _lock(names: list[str], locks: contextlib.ExitStack) -> bool:
    # Folders, which every user can open and lock whoever made them.
    for folder, mode in ((_LOCK_FOLDER, 0o1777), *((_LOCK_FOLDER / name, 0o755) for name in names)):
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(mode)
    with contextlib.ExitStack() as attempt:
        for name in names:
            descriptor = os.open(_LOCK_FOLDER / name, os.O_RDONLY)
            attempt.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        locks.push(attempt.pop_all())
    return True
