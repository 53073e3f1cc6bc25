"""All the specs of a run to pinned builds that share as much as they can."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from runner.builds.catalog import Catalog, DoesNotFit
from runner.builds.ci import OnOtherPythons
from runner.builds.cuda import common_cuda
from runner.builds.cuda_wheels import on_a_patchable_wheel
from runner.builds.extras import Extras
from runner.builds.libraries.entry import parse_entry
from runner.builds.libraries.sides import additions_of, sameness_notes
from runner.builds.names import names_by_packages
from runner.builds.options import BuildOptions, Target
from runner.builds.packages import WithVision, with_packages
from runner.builds.platform import HOST_PYTHON, PYTHONS, Platform
from runner.builds.router import CommitRouter
from runner.builds.spec import CommitKind, ReadyKind, Resolution, Spec
from runner.errors import InputError, listing
from runner.model.build import Build, Library
from runner.model.experiment import role_names

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuildRequest:
    """One build as the user asked for it."""

    spec: Spec
    name: str = ""
    env: dict[str, str] = field(default_factory=dict)
    extras: tuple[str, ...] = ()
    # Those that are pinned already, as for the steps of a bisection.
    libraries: tuple[Library, ...] = ()

    @property
    def is_trusted(self) -> bool:
        are_remote = [entry.is_url for entry in map(parse_entry, self.extras) if entry]
        are_remote += [library.is_url for library in self.libraries]
        return self.spec.kind.trusts(self.spec) and not any(are_remote) and not self.requirements.vision_ref

    @property
    def requirements(self) -> Extras:
        return Extras.parse(text for text in self.extras if not parse_entry(text))

    @property
    def only_backend(self) -> str:
        return self.spec.kind.only_backend


def check_requests(requests: Sequence[BuildRequest]) -> None:
    """What can be refused before anything is asked of the network."""
    for position, request in enumerate(requests):
        _ = request.requirements
        if request.only_backend and request.extras:
            remedy = "Install the package there yourself, or use --base-with or --head-with for the other side."
            raise InputError(f"{request.spec} is used as it is, so --with cannot add to it.", remedy)
        request.spec.kind.check_place(position, [other.spec for other in requests])
    chosen = [request.name for request in requests if request.name]
    if len(set(chosen)) < len(chosen):
        raise InputError("Two builds have the same name.", "Give each its own --base-name or --head-name.")


def resolve(requests: Sequence[BuildRequest], catalog: Catalog, options: BuildOptions, target: Target) -> list[Build]:
    catalog.checkout = next(filter(None, (r.spec.kind.checkout(r.spec) for r in requests)), "")
    if catalog.device == "cuda" and not catalog.cuda:
        catalog.cuda = common_cuda([request.spec for request in requests], target.gpu())
    additions = additions_of([request.extras for request in requests], catalog)
    requests = [
        replace(request, extras=own.texts, libraries=(*request.libraries, *own.libraries))
        for request, own in zip(requests, additions, strict=True)
    ]
    if options.leave_out and not any(isinstance(request.spec.kind, CommitKind) for request in requests[1:]):
        raise InputError("--leave-out needs a head with source code.", "Give a commit, a PR, a worktree or a diff.")
    known: dict[object, Any] = {}

    def resolve_with(catalog: Catalog, options: BuildOptions) -> list[WithVision]:
        return _Resolver(requests, catalog, options, target, known).on_a_common_python()

    found = on_a_patchable_wheel(resolve_with, catalog, options)
    roles = role_names(len(requests))
    names = [
        request.name or own or request.spec.kind.default_name(request.spec, pinned) or role
        for request, own, (pinned, _), role in zip(
            requests, names_by_packages(found, additions), found, roles, strict=True
        )
    ]
    return [
        Build(
            **pinned.replace(notes=(*pinned.notes, *sameness_notes(additions[0], own))).fields(),
            name=f"{name} ({role})" if names.count(name) > 1 and not request.name else name,
            spec=request.spec.text,
            backend=request.only_backend or target.backend,
            env=request.env,
            extras=request.extras,
            torchvision=vision,
            is_trusted=request.is_trusted,
        )
        for request, (pinned, vision), own, name, role in zip(requests, found, additions, names, roles, strict=True)
    ]


class _NoPythonFits(InputError):
    pass


@dataclass
class _Resolver:
    requests: Sequence[BuildRequest]
    catalog: Catalog
    options: BuildOptions
    target: Target
    known: dict[object, Any]

    def on_a_common_python(self) -> list[WithVision]:
        try:
            return self._on_first_that_fits(self.requests)
        except _NoPythonFits:
            if len(self.requests) == 1 or self.requests[0].spec.kind.follows_heads:
                raise
        found = [self._on_first_that_fits([request])[0] for request in self.requests]
        self.catalog.say_once("No one Python has wheels of all these builds, so their Pythons differ.")
        return found

    def _on_first_that_fits(self, requests: Sequence[BuildRequest]) -> list[WithVision]:
        usual = dict.fromkeys(PYTHONS if self.target.linux_architecture else (HOST_PYTHON, *PYTHONS))
        misfits = []
        for python in [self.options.python] if self.options.python else usual:
            try:
                return self._near(requests, Platform(python, self.target.linux_architecture))
            except DoesNotFit as misfit:
                misfits.append(misfit)
        others = " Nor does another Python fit." if len(misfits) > 1 else ""
        raise _NoPythonFits(misfits[0].cause + others, misfits[0].remedy or "Choose another build or --python.")

    def _near(self, requests: Sequence[BuildRequest], platform: Platform) -> list[WithVision]:
        """On another Python if that spares a compile."""
        try:
            return self._on(requests, platform)
        except OnOtherPythons as found:
            pythons = [] if self.options.python else list(filter(self.target.has_python, found.pythons))
            no_ci = f"CI's wheels are for Python {listing(found.pythons)}"
            _log.info("Python %s would take a compile: %s.", platform.python, no_ci)
        for python in pythons:
            with contextlib.suppress(DoesNotFit, OnOtherPythons):
                return self._on(requests, replace(platform, python=python))
        return replace(self, options=replace(self.options, no_ci=no_ci))._on(requests, platform)

    def _on(self, requests: Sequence[BuildRequest], platform: Platform) -> list[WithVision]:
        extras = [Extras.parse([*(self.options.requires or ()), *r.extras], r.libraries) for r in requests]
        needs_vision = any(own.needs_matching_vision for own in extras)
        run = Resolution([r.spec for r in self.requests], self.catalog, platform, needs_vision, self.known, self.target)
        specs = dict.fromkeys(request.spec for request in requests)
        pinned = {spec: spec.kind.resolve(spec, run) for spec in specs if isinstance(spec.kind, ReadyKind)}
        if commits := [spec for spec in specs if spec not in pinned]:
            pinned |= CommitRouter(run, self.options, pinned).route(commits)
        sides = [(r.spec, pinned[r.spec], own) for r, own in zip(requests, extras, strict=True)]
        return with_packages(sides, run, self.options)
