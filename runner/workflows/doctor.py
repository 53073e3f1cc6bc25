"""`runner doctor`: is this machine ready to measure?"""

import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from runner.builds.catalog import Catalog
from runner.builds.index import Index
from runner.environments.backends import CONTAINERS, HOST, Backends
from runner.errors import RunnerError
from runner.measure.processes.cpus import reserve
from runner.scratch import cache_dir
from runner.text import byte_size, count, one_line

Status = Literal["ok", "warning", "error"]
_ROOM_FOR_TWO_BUILDS = 15 * 2**30
_NOISE_SECONDS = 2
_NOISY_PAIR_SPREAD = 0.05


class Check(NamedTuple):
    status: Status
    subject: str
    finding: str


def run_checks(device: str) -> Iterator[Check]:
    """`error` is for what stops every run on this device."""
    backends, catalog = Backends(), Catalog(device)
    engine = _check("Docker engine", "warning", lambda: _engine(backends))
    yield engine
    backend = backends[CONTAINERS if engine.status == "ok" else HOST]
    if engine.status == "ok":
        reason = backend.builder.obstacle()
        finding = f"{reason} Run `make base-image`." if reason else "available"
        yield Check("warning" if reason else "ok", "Parent image", finding)
    yield _check("GPU", "error" if device == "cuda" else "warning", backend.runtime.require_gpu)
    yield _check("Package index", "error", lambda: _newest(catalog.default_index))
    yield _check("Release index", "warning", lambda: _newest(catalog.configured_release_index))
    yield _check("Nightly index", "warning", lambda: _newest(catalog.nightly_index))
    has_git, free = shutil.which("git"), shutil.disk_usage(cache_dir()).free
    yield Check("ok", "git", "installed") if has_git else Check("warning", "git", "missing; commits need it")
    finding = f"{byte_size(free)} free for the cache; a CUDA wheel takes 5 GiB"
    yield Check("ok" if free > _ROOM_FOR_TWO_BUILDS else "warning", "Disk", finding)
    yield _noise(backends)


def _check(subject: str, on_failure: Status, look: Callable[[], str | None]) -> Check:
    try:
        return Check("ok", subject, look() or "available")
    except RunnerError as error:
        return Check(on_failure, subject, one_line(str(error)))


def _engine(backends: Backends) -> str:
    machine = backends[CONTAINERS].runtime.machine()
    place = "on this machine" if machine.is_here else "on another machine"
    size = f"{count(len(machine.cpus), 'CPU')}, {byte_size(machine.memory_bytes)}"
    return f"{backends[CONTAINERS].version} {place}, {size}"


def _newest(index: Index) -> str:
    wheels = index.wheels("torch")
    return f"the newest torch is {wheels[0].version}" if wheels else "answers, but has no torch"


def _noise(backends: Backends) -> Check:
    """Times one fixed loop again and again, on the CPU of this machine that a run would take."""
    with reserve(backends[HOST].runtime, threads=1) as reservation:
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, reservation.measuring)
        times = []
        deadline = time.monotonic() + _NOISE_SECONDS
        while time.monotonic() < deadline:
            started = time.perf_counter()
            sum(range(100_000))
            times.append(time.perf_counter() - started)
    low, *_, high = statistics.quantiles(times, n=20)
    paired = statistics.median(abs(one / other - 1) for one, other in zip(times[::2], times[1::2], strict=False))
    finding = f"a fixed loop varies by {high / low - 1:.1%} overall, and by {paired:.1%} between neighbouring blocks"
    return Check("warning" if paired > _NOISY_PAIR_SPREAD else "ok", "CPU noise", finding)
