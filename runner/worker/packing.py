"""This package as the files that go into a build."""

from __future__ import annotations

import functools
import importlib.util
import marshal
import sys
from pathlib import Path
from typing import Mapping

# The name under which it is copied in, where the host's package may not exist.
WORKER_PACKAGE = "torch_ab_worker"
# Of PEP 552: a file that Python takes without looking at its source.
_UNCHECKED = importlib.util.MAGIC_NUMBER + b"\1" + bytes(11)


def worker_files() -> dict[str, bytes]:
    root = Path(__file__).parent
    return {f"{WORKER_PACKAGE}/{path.relative_to(root)}": path.read_bytes() for path in root.rglob("*.py")}


@functools.lru_cache(None)
def files_with_bytecode() -> Mapping[str, bytes]:
    """Or each process of each round compiles them again. A build with another Python than this one ignores it."""
    files, compiled = worker_files(), {}
    for name, source in files.items():
        path, code = Path(name), compile(source, name, "exec", dont_inherit=True, optimize=0)
        cached = path.parent / f"__pycache__/{path.stem}.{sys.implementation.cache_tag}.pyc"
        compiled[str(cached)] = _UNCHECKED + marshal.dumps(code)
    return {**files, **compiled}
