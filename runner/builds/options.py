"""What shapes the builds of a run, beside their specs."""

from collections.abc import Callable
from dataclasses import dataclass, field

from runner.builds.patch.refusals import Refusals
from runner.model.build import Recipe
from runner.services.gpu import Gpu


@dataclass(frozen=True)
class BuildOptions:
    # None where there is no matrix to say what it needs.
    requires: tuple[str, ...] | None = ()
    python: str = ""
    from_source: bool = False
    flags: dict[str, str] = field(default_factory=dict)
    exact: bool = False
    leave_out: tuple[str, ...] = ()
    # Why CI's wheels are of no use, once that is known.
    no_ci: str = ""
    # From each C++ file that a compile has shown to be unpatchable to the reason.
    refused_files: dict[str, str] = field(default_factory=dict)
    earlier_refusals: Refusals | None = None
    # Why the nightly cannot take any C++, once that is known.
    no_cpp: str = ""


@dataclass(frozen=True)
class Target:
    """What resolving needs to know of the backend."""

    backend: str
    # None where the builds run on the host itself.
    linux_architecture: str | None
    # What a recipe would be compiled on, which is part of a compiled wheel's key.
    system_of: Callable[[Recipe], str]
    # The GPU that the builds will run on, where that can be seen from here.
    gpu: Callable[[], Gpu | None] = lambda: None
    has_python: Callable[[str], bool] = lambda python: True
