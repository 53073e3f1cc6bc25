"""Paired A/B benchmarks of PyTorch builds.

The public interface is the `runner` command and the files that it reads and writes.
Every module of this package is internal and may change in any release.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
