"""Which CPUs a run times on, and keeping other runs and the host off them."""

import contextlib
import fcntl
import itertools
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runner.environments.base import Runtime
from runner.errors import InputError, listing
from runner.model.experiment import Machine
from runner.text import count, slug
from runner.waiting import wait_for

# Not under the cache or TMPDIR, which differ between users and jobs that share the CPUs.
_LOCK_FOLDER = Path("/tmp/torch-ab-runner-locks")
_Core = tuple[int, ...]


@dataclass(frozen=True)
class Reservation:
    # The CPUs of each job.
    lanes: tuple[tuple[int, ...], ...]
    # For the host, and for importing torch.
    spare: tuple[int, ...]
    # The user named the CPUs, so every thread count gets all of them.
    is_fixed: bool = False
    # The spare CPU shares no core with a measuring one.
    has_spare_core: bool = False
    # For other runs to finish, which takes nothing from the budget.
    waited_seconds: float = 0

    @property
    def measuring(self) -> tuple[int, ...]:
        return tuple(itertools.chain(*self.lanes))

    @property
    def all(self) -> list[int]:
        return sorted({*self.measuring, *self.spare})

    def for_threads(self, threads: int, lane: int = 0) -> list[int]:
        """The lane after the last is the spare CPU."""
        cpus = (*self.lanes, self.spare)[lane]
        return sorted(cpus if self.is_fixed else cpus[:threads])

    def for_importing(self, lane: int) -> list[int]:
        return sorted({*(*self.lanes, self.lanes[0])[lane], *self.spare})


def check_cpus(wanted: Sequence[int], machine: Machine, jobs: int = 1, threads: int = 1) -> None:
    if missing := sorted(set(wanted) - set(machine.cpus)):
        remedy = f"Usable: {listing(machine.cpus, 64)}."
        raise InputError(f"--cpus names CPUs that cannot be used: {listing(missing)}.", remedy)
    cores = sum(not wanted or bool(set(core) & set(wanted)) for core in cores_of(machine))
    if jobs > 1 and jobs * threads > cores:
        cause = f"--jobs {jobs} with {count(threads, 'thread')} needs {jobs * threads} physical cores"
        remedy = f"Use --jobs {max(cores // threads, 1)}."
        raise InputError(f"{cause}, and {'--cpus' if wanted else 'this machine'} has {cores}.", remedy)


def cores_of(machine: Machine) -> list[_Core]:
    """The usable CPUs, grouped by physical core. The last come first: CPU 0 takes most interrupts."""
    cores: dict[str, list[int]] = {}
    for cpu in machine.cpus:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        core = siblings.read_text() if machine.is_here and siblings.exists() else str(cpu)
        cores.setdefault(core, []).append(cpu)
    return [tuple(cpus) for cpus in reversed(cores.values())]


@contextlib.contextmanager
def reserve(
    runtime: Runtime, threads: int, wanted: Sequence[int] = (), device: str = "cpu", jobs: int = 1
) -> Iterator[Reservation]:
    machine = runtime.machine()
    check_cpus(wanted, machine, jobs, threads)
    with contextlib.ExitStack() as held:

        def attempt() -> Reservation | None:
            with contextlib.ExitStack() as locks:
                cores = _take_cores(machine, runtime.cpus_used_by_other_hosts(), threads * jobs, wanted, device, locks)
                if cores is None:
                    return None
                held.push(locks.pop_all())
            return _dealt(cores, threads, wanted, jobs)

        began = time.monotonic()
        reservation = wait_for(attempt, "to finish timing", lambda: _LOCK_FOLDER.glob(f"{_place(machine)}-*"))
        if machine.is_here and reservation.spare and hasattr(os, "sched_setaffinity"):
            held.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, reservation.spare)
        yield replace(reservation, waited_seconds=time.monotonic() - began)


def _place(machine: Machine) -> str:
    return "here" if machine.is_here else machine.id


def _take_cores(
    machine: Machine, busy: set[int], number: int, wanted: Sequence[int], device: str, locks: contextlib.ExitStack
) -> list[_Core] | None:
    """Those that are wanted or else so many, and then a spare one if the machine has it."""
    place = _place(machine)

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
    needed = min(len(others), 1 if wanted else number + 1)
    taken = list(itertools.islice(filter(take, others), needed))
    return [*named, *taken] if len(taken) == needed else None


def _dealt(cores: list[_Core], threads: int, wanted: Sequence[int], jobs: int) -> Reservation:
    if wanted:
        named = [core for core in cores if set(core) & set(wanted)]
        each = len(named) // jobs
        shares = (set(itertools.chain(*named[job * each : (job + 1) * each])) for job in range(jobs))
        lanes = tuple(tuple(cpu for cpu in wanted if cpu in share) for share in shares)
        spare = cores[-1] if len(cores) > len(named) else ()
        return Reservation(lanes, spare, is_fixed=True)
    # One thread to a core, and a core's other CPUs only when the cores have run out.
    ordered, used = [core[0] for core in cores] + [cpu for core in cores for cpu in core[1:]], threads * jobs
    lanes = tuple(tuple(ordered[first : first + threads]) for first in range(0, used, threads))
    has_spare_core = len(cores) > used
    # With several jobs, such a neighbour would slow down just one of them.
    spare = tuple(ordered[used : used + 1]) if has_spare_core or jobs == 1 else ()
    return Reservation(lanes, spare, has_spare_core=has_spare_core)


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
