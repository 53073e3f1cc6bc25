"""A pinned build: all that is needed to make it again, with no credentials. Runs store these."""

import base64
import re
from typing import Literal

from runner.model.frozen import Frozen, content_key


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
    # The PR, branch or checkout that the commit is one step of. Off main, only those share a compiler cache.
    line: str = ""


class CiWheel(Frozen):
    """The wheel in an archive that PyTorch's CI has made for a commit."""

    repository: str
    commit: str
    # The name of the job's environment.
    environment: str
    # In the bucket, or else the path of an Actions artifact in GitHub's API.
    address: str
    # A job that is run again replaces its archive.
    stamp: str = ""

    @property
    def key(self) -> str:
        return content_key(self.commit, self.address, self.stamp)

    @property
    def is_a_forks(self) -> bool:
        return self.address.startswith("/repos/")

    def is_named_in(self, version: str) -> bool:
        """Its `git_version` says nothing: CI leaves the old one in a wheel that it reuses."""
        return f"+git{self.commit[:7]}" in version


class Overlay(Frozen):
    repository: str
    commit: str
    # From each path to the SHA-256 of its content.
    files: dict[str, str]
    removed: tuple[str, ...] = ()


class Recompiled(Frozen):
    """C++ files that are compiled again and take over from the wheel's own."""

    repository: str
    # Where this side's files come from, and where the wheel's came from. On a base they are the same.
    commit: str
    wheel_commit: str
    # The same for all sides of a comparison.
    files: tuple[str, ...]
    # Set once the wheel's own GCC has proved to be out of reach.
    with_system_compiler: bool = False
    # The CPU capabilities that its kernel files are compiled for. Empty for all of them.
    capabilities: tuple[str, ...] = ()


class Change(Frozen):
    """A diff that gives a commit which exists nowhere else: uncommitted edits, or a PR on top of a nightly."""

    parent: str
    commit: str
    diff_base64: str

    @property
    def file_name(self) -> str:
        return f"change-{self.commit[:12]}.patch"

    @property
    def file_content(self) -> bytes:
        """For `patch:FILE`. The first line is as `git format-patch --base` writes it."""
        return f"base-commit: {self.parent}\n\n".encode() + base64.b64decode(self.diff_base64)


class Checkout(Frozen):
    """What a `worktree` stood on, in terms that a reader of the report can look up."""

    # Empty for a detached HEAD.
    branch: str = ""
    commit: str
    is_edited: bool = False
    # OWNER/NAME of a repository on GitHub that the commit has been pushed to.
    github: str | None = None


# A string is a requirement such as `torch==2.1.0`.
Package = str | WheelFile | Source | CiWheel
FromRepository = Source | CiWheel | Overlay | Recompiled
LibraryKind = Literal["folder", "wheel", "git"]
# Stands for the folders above a library, which are nobody else's business.
ELSEWHERE = "PATH/TO"


class Library(Frozen):
    """A package that was given by its place, and does not come from the index."""

    name: str
    kind: LibraryKind
    # A URL without credentials, or a path from the folder in which the run was started.
    place: str
    subdirectory: str = ""
    # The branch or tag of a git URL. Only the commits of one share a compiler cache.
    ref: str = ""
    # OWNER/NAME, where its repository is on GitHub.
    github: str | None = None
    commit: str = ""
    is_edited: bool = False
    # The cache's key of its source or its wheel, and a hash of only those files that are code.
    content: str
    code: str
    wheel: WheelFile | None = None
    # These three are empty where only the build can tell.
    version: str = ""
    python: str = ""
    requirements: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    is_native: bool = False
    build_requirements: tuple[str, ...] = ()
    flags: dict[str, str] = {}
    # For a project that takes its version from git: that of the nearest tag.
    tagged_version: str = ""

    @property
    def label(self) -> str:
        return f"{self.name}@{self.commit[:7] or self.version or self.content[:7]}{'+edits' * self.is_edited}"

    @property
    def is_url(self) -> bool:
        return "://" in self.place

    @property
    def public_place(self) -> str:
        is_local = self.place.startswith("file://")
        return f"file:///{ELSEWHERE}/{self.place.rpartition('/')[2]}" if is_local else self.place

    def without_location(self) -> "Library":
        return self.replace(kind="wheel" if self.wheel else "folder", place="", subdirectory="", ref="", github=None)


class Recipe(Frozen):
    """What goes into an image or a virtual environment."""

    python: str
    torch: Package | None = None
    torchvision: Package | None = None
    packages: tuple[str, ...] = ()
    # The version of everything that torch and the packages need, as `name==version`.
    locked: tuple[str, ...] = ()
    # One of PyTorch's indexes, asked before the default index.
    index: str = ""
    overlay: Overlay | None = None
    recompiled: Recompiled | None = None
    toolchain: bool = False
    # The major version of GCC that joins the toolchain, with its libraries. 0 leaves the system's own.
    gcc: int = 0
    # The CUDA toolkit's version, where something is compiled for CUDA.
    cuda_toolkit: str = ""
    libraries: tuple[Library, ...] = ()
    # The requirements that those of the libraries may not overrule.
    held: tuple[str, ...] = ()
    # Whether its packages are what a library asks for to be built.
    builds_libraries: bool = False

    def without_locations(self) -> "Recipe":
        """A commit is the same wherever its repository lies, so keys leave the place out."""
        parts = {name: without_place(part) for name, part in self.from_repositories.items()}
        return self.replace(**parts, libraries=[library.without_location() for library in self.libraries])

    @property
    def from_repositories(self) -> dict[str, FromRepository]:
        return {name: part for name, part in self if isinstance(part, FromRepository)}

    @property
    def torch_source(self) -> FromRepository | None:
        """What names the commit that its torch is made from."""
        return self.recompiled or self.overlay or (self.torch if isinstance(self.torch, Source | CiWheel) else None)

    @property
    def has_unpublished_torch(self) -> bool:
        return isinstance(self.torch, Source | CiWheel) or (isinstance(self.torch, WheelFile) and not self.torch.url)

    @property
    def is_unreviewed(self) -> bool:
        """Whether it installs what a stranger may have built or named. A builder's packages are a commit's choice."""
        is_a_builder = self.builds_libraries or (self.torch is None and bool(self.packages))
        has_others = bool(self.libraries) or isinstance(self.torchvision, Source)
        return self.has_unpublished_torch or has_others or is_a_builder

    @property
    def is_patched(self) -> bool:
        return bool(self.overlay or self.recompiled)

    def bare(self) -> "Recipe":
        """What it is added to: a published torch, which is slow to install, and nothing of a stranger's.

        An unreviewed build is added offline, so its compiler must be there by then.
        """
        has_toolchain = self.toolchain and bool(self.is_unreviewed or self.gcc or self.torch is None)
        system = Recipe(python=self.python, cuda_toolkit=self.cuda_toolkit, gcc=self.gcc, toolchain=has_toolchain)
        is_published = self.torch and not self.has_unpublished_torch
        return system.replace(torch=self.torch, index=self.index) if is_published else system

    @property
    def is_an_addition(self) -> bool:
        return self.unpatched() != self.bare()

    def unpatched(self) -> "Recipe":
        """The wheel's own environment, which all its patches share."""
        return self.replace(overlay=None, recompiled=None)


def without_place(part: FromRepository) -> FromRepository:
    return part.replace(repository="", **({"line": ""} if isinstance(part, Source) else {}))


def commit_named_by(version: str, git_version: str | None) -> str | None:
    """CI reuses a wheel for a later commit, and writes that one only into the version, by its first digits."""
    digits = re.search(r"\+git([0-9a-f]{7,40})", version)
    return digits[1] if digits and not (git_version or "").startswith(digits[1]) else git_version


LEFT_OUT_ON_REQUEST = "as --leave-out asked"
FOR_ANOTHER_DEVICE = "code for another device"
ONLY_COMMENTS = "edits to comments"


class PinnedTorch(Frozen):
    """The torch that a spec means, whichever side it is on."""

    # A word for JSON, and the same for people.
    route: str
    origin: str
    # A spec that gives this same torch on another day, and one for a published report if that holds a local path.
    pinned_spec: str
    public_spec: str = ""
    torch: str | None = None
    # The commit whose code is measured. For a nightly, the one on main that it was cut from.
    commit: str | None = None
    # What `torch.version.git_version` must say.
    git_version: str | None = None
    # OWNER/NAME, where the commit is on GitHub.
    github: str | None = None
    # What the runner makes, or else the image or interpreter that it uses as it is.
    recipe: Recipe | None = None
    target: str = ""
    # Why it takes its route, where there was a choice.
    reason: str = ""
    change: Change | None = None
    checkout: Checkout | None = None
    # From each changed file or folder that is not measured to one of the three reasons above.
    left_out: dict[str, str] = {}
    # The nightly, where the commit's own change is measured on top of it and not in the commit's tree.
    carried_onto: str = ""
    # The commit from which its change is seen. Empty if it has none to look at.
    changed_since: str = ""
    # What a reader of the report must know, such as edits that are not in the build.
    notes: tuple[str, ...] = ()

    @property
    def is_compiled(self) -> bool:
        return self.route == "source" or bool(self.recipe and isinstance(self.recipe.torch, Source))

    @property
    def is_unoptimised(self) -> bool:
        """As far as the flags of its compile say."""
        source = self.recipe and self.recipe.torch
        return isinstance(source, Source) and any("-O0" in value.split() for value in source.flags.values())

    @property
    def ci_wheel(self) -> CiWheel | None:
        return self.recipe.torch if self.recipe and isinstance(self.recipe.torch, CiWheel) else None

    @property
    def has_published_source(self) -> bool:
        """Whether it is a release or a nightly, perhaps with files recompiled unchanged."""
        if self.recompiled and not self.overlay:
            return self.recompiled.commit == self.recompiled.wheel_commit
        return self.route in ("release", "nightly")

    @property
    def overlay(self) -> Overlay | None:
        return self.recipe.overlay if self.recipe else None

    @property
    def recompiled(self) -> Recompiled | None:
        return self.recipe.recompiled if self.recipe else None

    @property
    def libraries(self) -> tuple[Library, ...]:
        return self.recipe.libraries if self.recipe else ()


class Build(PinnedTorch):
    """One side of a run."""

    name: str
    spec: str
    backend: str
    env: dict[str, str] = {}
    # What `--with` gave, but for the libraries, which are in the recipe.
    extras: tuple[str, ...] = ()
    torchvision: str | None = None
    # Whether it may run on the host without the user's saying so.
    is_trusted: bool = False
    from_cache: bool = False

    @property
    def only_backend(self) -> str:
        """What is used as it is cannot move to another."""
        return "" if self.recipe else self.backend
