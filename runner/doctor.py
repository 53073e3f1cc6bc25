"""`runner doctor`: is this machine ready to measure?"""

import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from runner.backends.choose import Backends
from runner.builds.catalog import Catalog
from runner.builds.index import Index
from runner.errors import RunnerError
from runner.measure.cpus import reserve
from runner.scratch import cache_dir
from runner.text import byte_size, count, one_line

Status = Literal["ok", "warning", "error"]
_ROOM_FOR_TWO_BUILDS = 15 * 2**30
_NOISE_SECONDS = 2
_NOISY_PAIR_SPREAD = 0.05


@dataclass(frozen=True)
class Check:
    status: Status
    subject: str
    finding: str


def run_checks(device: str) -> Iterator[Check]:
    """`error` is for what stops every run on this device."""
    backends, catalog = Backends(), Catalog(device)
    engine = _check("Docker engine", "warning", lambda: _engine(backends))
    yield engine
    backend = backends["docker" if engine.status == "ok" else "local"]
    if engine.status == "ok":
        reason = backends.docker.why_no_parent()
        yield Check(
            "warning" if reason else "ok", "Parent image", f"{reason} Run `make base-image`." if reason else "available"
        )

    def gpu() -> str:
        backend.require_gpu()
        return "available"

    yield _check("GPU", "error" if device == "cuda" else "warning", gpu)
    yield _check("Package index", "error", lambda: _newest(catalog.default_index))
    yield _check("Release index", "warning", lambda: _newest(catalog.configured_release_index))
    yield _check("Nightly index", "warning", lambda: _newest(catalog.nightly_index))
    yield (
        Check("ok", "git", "installed") if shutil.which("git") else Check("warning", "git", "missing; commits need it")
    )
    free = shutil.disk_usage(cache_dir()).free
    yield Check(
        "ok" if free > _ROOM_FOR_TWO_BUILDS else "warning",
        "Disk",
        f"{byte_size(free)} free for the cache; a CUDA wheel takes 5 GiB",
    )
    yield _noise(backends)


def _check(subject: str, on_failure: Status, look: Callable[[], str]) -> Check:
    try:
        return Check("ok", subject, look())
    except RunnerError as error:
        return Check(on_failure, subject, one_line(str(error)))


def _engine(backends: Backends) -> str:
    machine = backends.docker.machine()
    place = "on this machine" if machine.is_here else "on another machine"
    size = f"{count(len(machine.cpus), 'CPU')}, {byte_size(machine.memory_bytes)}"
    return f"{backends.docker.info['ServerVersion']} {place}, {size}"


def _newest(index: Index) -> str:
    wheels = index.wheels("torch")
    return f"the newest torch is {wheels[0].version}" if wheels else "answers, but has no torch"


def _noise(backends: Backends) -> Check:
    """Times one fixed loop again and again, on the CPU of this machine that a run would take."""
    with reserve(backends["local"], threads=1) as reservation:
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
