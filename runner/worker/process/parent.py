"""What a process does before it is forked: it imports, and nothing else."""

from __future__ import annotations

import contextlib
import gc
import importlib
import importlib.util
import os
import sys
from typing import Iterable, Iterator

from ..requests import Load
from . import pages
from .children import has_children, thread_count

_PACKAGE = __name__.rsplit(".", 2)[0]


def load(launch: Load) -> None:
    with _importing():
        _choose_bytecode_cache(launch.bytecode_dir)
        if launch.redraws_pages:
            pages.redraw(launch.device)
        importlib.import_module(f"{_PACKAGE}.session")
        if launch.program_kind:
            importlib.import_module(f"{_PACKAGE}.programs.stage")
            importlib.import_module(f"{_PACKAGE}.programs.{launch.program_kind}")


def preload(modules: Iterable[str]) -> None:
    """Raises if a fork would then lack something."""
    threads = thread_count()
    with _importing():
        for module in modules:
            importlib.import_module(module)
    if thread_count() > threads or has_children():
        raise RuntimeError("the imports have started a thread or a process")


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    gc.disable()  # imports make little garbage, and looking for it takes a fifth of their time
    yield
    gc.unfreeze()
    gc.collect()  # the number of survivors decides when the next full collection is due, as in any process
    gc.freeze()  # or each collection of the checks would walk all that the imports have made
    gc.enable()


def _choose_bytecode_cache(folder: str) -> None:
    """A build is never written to, but without bytecode each import of torch takes three times as long."""
    spec = importlib.util.find_spec("torch")
    if spec is not None and spec.cached and not os.path.exists(spec.cached):
        sys.pycache_prefix = folder
        sys.dont_write_bytecode = False
