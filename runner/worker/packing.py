"""This package as the files that go into a build, or into a repro script."""

from __future__ import annotations

from pathlib import Path

# The name under which it is copied in, where the host's package may not exist.
WORKER_PACKAGE = "torch_ab_worker"


def worker_files() -> dict[str, bytes]:
    root = Path(__file__).parent
    return {f"{WORKER_PACKAGE}/{path.relative_to(root)}": path.read_bytes() for path in root.rglob("*.py")}
