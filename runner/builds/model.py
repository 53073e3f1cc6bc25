"""A pinned build: all that is needed to make it again, with no credentials. Runs store these."""

from typing import Literal

from runner.frozen import Frozen, content_key
from runner.model.patch import Change, Recompiled

Route = Literal["release", "nightly", "wheel", "overlay", "patch", "source", "image", "python"]
BackendName = Literal["docker", "local"]


class WheelFile(Frozen):
    filename: str
    # Where to get it. Empty for a wheel that only the cache holds.
    url: str = ""
    sha256: str = ""
    # PyTorch's index gives no hashes, and has replaced files under one name.
    uploaded: str = ""

    @property
    def key(self) -> str:
        return content_key(self.sha256) if self.sha256 else content_key(self)


class Source(Frozen):
    project: Literal["torch", "torchvision"]
    repository: str
    commit: str
    flags: dict[str, str] = {}
    build_requirements: tuple[str, ...] = ()


class Overlay(Frozen):
    repository: str
    commit: str
    # From each path to the SHA-256 of its content.
    files: dict[str, str]
    removed: tuple[str, ...] = ()


# A string is a requirement such as `torch==2.1.0`.
Package = str | WheelFile | Source


class Recipe(Frozen):
    """What goes into an image or a virtual environment."""

    python: str
    torch: Package | None = None
    torchvision: Package | None = None
    packages: tuple[str, ...] = ()
    # One of PyTorch's indexes, asked before the default index.
    index: str = ""
    overlay: Overlay | None = None
    recompiled: Recompiled | None = None
    toolchain: bool = False
    # The CUDA toolkit's version, where something is compiled for CUDA.
    cuda_toolkit: str = ""

    def without_locations(self) -> "Recipe":
        """A commit is the same wherever its repository lies, so keys leave the place out."""
        return self.model_copy(
            update={
                name: part.model_copy(update={"repository": ""})
                for name, part in self
                if isinstance(part, Source | Overlay | Recompiled)
            }
        )

    @property
    def is_patched(self) -> bool:
        return bool(self.overlay or self.recompiled)

    def unpatched(self) -> "Recipe":
        """The wheel's own environment, which all its patches share."""
        return self.model_copy(update={"overlay": None, "recompiled": None})


class Build(Frozen):
    name: str = ""
    spec: str
    route: Route
    backend: BackendName = "docker"
    # A spec that gives this same build on another day.
    pinned_spec: str
    torch: str | None = None
    torchvision: str | None = None
    # The commit whose code is measured. For a nightly, the one on main that it was cut from.
    commit: str | None = None
    # What `torch.version.git_version` must say.
    git_version: str | None = None
    # OWNER/NAME, where the commit is on GitHub.
    github: str | None = None
    env: dict[str, str] = {}
    extras: tuple[str, ...] = ()
    recipe: Recipe | None = None
    # For `image:` the image, for `python:` the interpreter.
    target: str = ""
    from_cache: bool = False
    # Why it takes its route, where there was a choice.
    reason: str = ""
    change: Change | None = None
    # The nightly, where the commit's own change is measured on top of it and not in the commit's tree.
    carried_onto: str = ""
    # What a reader of the report must know, such as edits that are not in the build.
    notes: tuple[str, ...] = ()
