"""A full compile in a container. It runs a stranger's code, as root but without any capability."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from runner.console import notice
from runner.environments.base import Caches, Compile
from runner.environments.docker import engine
from runner.environments.docker.cache import CCACHE_PREFIX, mark_used
from runner.environments.docker.container import CONFINED, NOBODY, PYTHON, ROOT, Container, copy_files_out, tar_of
from runner.environments.log import BuildLog
from runner.leases import hold
from runner.settings import asset_dir


def compile_in_a_container(api: Any, job: Compile, log: BuildLog) -> int:
    binds, variables = _caches(api, job.caches)
    with _network(api, job.reviewed.reference, log) as network:
        settings = {**CONFINED, "binds": binds, "network_mode": network}
        with Container(api, job.builder.reference, ROOT, {}, settings).running() as container:
            container.copy_in("/", tar_of({"work/compile.sh": (asset_dir("docker") / "compile.sh").read_bytes()}))
            with job.source.open("rb") as archive:
                container.copy_in("/work", archive)
            command = ["sh", "-c", "mkdir /work/output && exec sh /work/compile.sh /work/output"]
            if code := container.run(command, "/work/source", {**variables, **job.variables}, log.write):
                return code
            copy_files_out(api, container.id, "/work/output", job.output, ".whl")
    return 0


def _caches(api: Any, caches: Caches) -> tuple[list[str], dict[str, str]]:
    """The mounts and the variables. The shared one is what ccache calls remote storage."""
    binds, variables = [], {"CCACHE_DIR": "/ccache"}
    if caches.own:
        binds.append(f"{_volume(api, caches.own)}:/ccache")
    if caches.shared:
        binds.append(f"{_volume(api, f'main-{caches.shared}')}:/ccache-of-main:{'ro' if caches.own else 'rw'}")
        variables["CCACHE_REMOTE_STORAGE"] = "file:/ccache-of-main" + "|read-only" * bool(caches.own)
    return binds, variables if caches.own else {**variables, "CCACHE_REMOTE_ONLY": "1"}


def _volume(api: Any, name: str) -> str:
    hold(volume := f"{CCACHE_PREFIX}-{name}")
    with engine.engine_errors("making the ccache volume"):
        api.create_volume(volume, labels={engine.LABEL: "ccache"})
    mark_used(volume)
    return volume


@contextlib.contextmanager
def _network(api: Any, image: str, log: BuildLog) -> Iterator[str]:
    """The internet alone, since PyTorch's build downloads a few sources. A second container holds the rules."""
    script = (asset_dir("docker") / "gate.py").read_text("utf-8")
    with Container(api, image, ROOT, {}, {**CONFINED, "cap_add": ["NET_ADMIN"]}).running() as gate:
        if gate.run([*PYTHON, "-c", script, *_addresses_of_the_host(api, image)], "/", {}, log.write):
            notice("Warning: this engine cannot keep a compile away from the host, so the compile gets no network.")
            yield "none"
        else:
            yield f"container:{gate.id}"


def _addresses_of_the_host(api: Any, image: str) -> set[str]:
    """As a container sees them, since the engine may be on another machine."""
    pieces: list[str] = []
    with Container(api, image, NOBODY, {}, {**CONFINED, "network_mode": "host"}).running() as container:
        container.run(["cat", "/proc/net/fib_trie"], "/", {}, pieces.append)
    return set(re.findall(r"([\d.]+)\s+/32 host LOCAL", "".join(pieces)))
