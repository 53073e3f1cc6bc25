"""Paired A/B benchmarks of PyTorch builds.

The public interface is the `runner` command, its files, and the names in `__all__`. Every module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"
__all__ = ["Result", "Row", "RunnerError", "__version__", "compare", "load_run"]

if TYPE_CHECKING:
    from runner.api import Result, Row, compare, load_run
    from runner.errors import RunnerError
else:

    def __getattr__(name: str) -> object:
        """Imported on first use, so that `runner --help` stays instant."""
        if name not in __all__:
            raise AttributeError(f"module 'runner' has no attribute '{name}'")
        return getattr(import_module("runner.api"), name)
