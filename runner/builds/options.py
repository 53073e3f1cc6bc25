"""What shapes the builds of a run, beside their specs."""

from collections.abc import Callable
from dataclasses import dataclass, field

from runner.model.build import Recipe


@dataclass(frozen=True)
class BuildOptions:
    # None where there is no matrix to say what it needs.
    requires: tuple[str, ...] | None = ()
    python: str = ""
    from_source: bool = False
    flags: dict[str, str] = field(default_factory=dict)
    exact: bool = False
    # Why no C++ may be patched in, if it may not.
    no_cpp_patches: str = ""
    # From each C++ file that a compile has shown to be unpatchable to the reason.
    refused_files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Target:
    """What resolving needs to know of the backend."""

    backend: str
    # None where the builds run on the host itself.
    linux_architecture: str | None
    # What a recipe would be compiled on, which is part of a compiled wheel's key.
    system_of: Callable[[Recipe], str]
