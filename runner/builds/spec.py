"""A spec, and what a kind of build must say about it. `kinds/` has one module for each kind."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from runner.builds.catalog import Catalog
from runner.builds.options import Target
from runner.builds.patch.wheel import KnownWheel
from runner.builds.platform import Platform
from runner.errors import InputError
from runner.model.build import Checkout, PinnedTorch
from runner.services.repository import Repository
from runner.text import without_credentials

_Found = TypeVar("_Found")
# No leading dash, which git would take for an option, and none of a refspec's signs.
GIT_REF = re.compile(r"(?!.*\.\.)\w[\w./+@-]*(?:[~^][0-9]*)*")


@dataclass(frozen=True)
class Spec:
    # As typed, without credentials.
    text: str
    kind: "Kind"
    # The version, date, ref, number, path or name. Empty for the newest release or nightly.
    value: str = ""

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Revision:
    spec: Spec
    commit: str
    # For edits that are in no commit of the user's: the commit that they were made on.
    checked_out: str = ""
    notes: tuple[str, ...] = ()
    checkout: Checkout | None = None


@dataclass(frozen=True)
class Resolution:
    """What a kind may ask while its spec is pinned. A run tries one Python after another."""

    specs: Sequence[Spec]
    catalog: Catalog
    platform: Platform
    needs_vision: bool
    # What must not be looked up again for the next Python, since it is slow or may move.
    known: dict[object, Any]
    target: Target

    def once(self, key: object, look_up: Callable[[], _Found]) -> _Found:
        if key not in self.known:
            self.known[key] = look_up()
        return cast(_Found, self.known[key])

    def revision(self, spec: Spec, base_source: str | None = None) -> Revision:
        kind = spec.kind
        assert isinstance(kind, CommitKind)
        return self.once((spec, kind.has_history or base_source), lambda: kind.revision(spec, self, base_source))


class Kind:
    name: str
    # For messages.
    forms: str
    # Whether it may run on the host without the user's saying so.
    is_trusted = True
    # The one backend that can run it. Such a build is used as it is.
    only_backend = ""
    can_be_the_base, can_be_bisected = True, False
    # Whether it is a wheel of PyTorch's own indexes, as it is there.
    is_published = False
    # Whether it lies on a branch. A commit that does not starts from the base's source.
    has_history = False
    # Whether it stands for where the heads started, so that a nightly may take its place.
    follows_heads = False

    def parse(self, typed: str) -> Spec | None:
        """None if the text is of another kind. By default it is NAME:VALUE."""
        prefix, colon, rest = typed.partition(":")
        if prefix != self.name or not colon:
            return None
        if not rest or "\0" in rest:
            raise InputError(f"'{typed}' needs a value after the colon.", f"Write it as in {self.forms}.")
        return Spec(without_credentials(typed), self, self.checked(rest))

    def checked(self, value: str) -> str:
        return value

    def trusts(self, spec: Spec) -> bool:
        return self.is_trusted

    def hint(self, typed: str) -> str:
        """The remedy for text that is no spec, if it looks like an attempt at this kind."""
        return ""

    def check_place(self, position: int, specs: Sequence[Spec]) -> None:
        """Refuses a place among the run's specs that it cannot have."""
        if position == 0 and len(specs) > 1 and not self.can_be_the_base:
            raise InputError(f"{specs[0]} can only be a --head.", "Give a nightly or a commit as the --base.")

    def checkout(self, spec: Spec) -> str:
        """A checkout that stands in for PyTorch's repository."""
        return ""

    def target_branch(self, spec: Spec, repository: Repository) -> str | None:
        """The branch that it is to be merged into, or the commit of that branch, where that is known."""
        return None

    def own_commits(self, spec: Spec, repository: Repository) -> int | None:
        """How many commits it stands for, once they are part of the main line. None where that is unknown."""
        return 1

    def default_name(self, spec: Spec, pinned: PinnedTorch) -> str:
        """Empty for `base` or `head`: a path is too long for a heading, and is nobody else's business."""
        return ""


class ReadyKind(Kind):
    """Its torch exists already."""

    def resolve(self, spec: Spec, run: Resolution) -> PinnedTorch:
        raise NotImplementedError

    def source(self, pinned: PinnedTorch, run: Resolution) -> KnownWheel | None:
        """Where the source is known, other commits can be patched into it."""
        return None


class CommitKind(Kind):
    """It names source code, and `CommitRouter` finds the cheapest way to run that."""

    is_trusted = False
    has_history = True

    def revision(self, spec: Spec, run: Resolution, base_source: str | None) -> Revision:
        raise NotImplementedError

    def line(self, revision: Revision, run: Resolution) -> str:
        """Names the work that this commit is one step of."""
        return f"{self.name}:{revision.spec.value}"


def check_ref(ref: str) -> str:
    if not GIT_REF.fullmatch(ref):
        raise InputError(f"'{ref}' is not a git ref.", "Give a branch, a tag or a commit SHA.")
    return ref


def local_path(typed: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(typed.removeprefix("file://"))))
