"""All the specs of a run to pinned builds that share as much as they can."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from runner.builds import diff_file, given, published, refs, worktree
from runner.builds.catalog import Catalog, DoesNotFit
from runner.builds.commit import CommitOptions, CommitRouter
from runner.builds.extras import Companions, Extras, is_old_torch
from runner.builds.model import BackendName, Build, Recipe
from runner.builds.patch.scope import Limits
from runner.builds.patch.wheel import with_source
from runner.builds.platform import HOST_PYTHON, PYTHONS, Platform
from runner.builds.refs import Revision
from runner.builds.spec import Spec
from runner.errors import InputError


@dataclass(frozen=True)
class Side:
    """One build as the user asked for it."""

    spec: Spec
    name: str = ""
    env: dict[str, str] = field(default_factory=dict)
    extras: tuple[str, ...] = ()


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

    backend: BackendName
    linux_architecture: str | None
    system_of: Callable[[Recipe], str]


def check_sides(sides: Sequence[Side]) -> None:
    """What can be refused before anything is asked of the network."""
    for position, side in enumerate(sides):
        Extras.parse(side.extras)
        if side.spec.kind in ("image", "python") and side.extras:
            raise InputError(
                f"{side.spec.text} is used as it is, so --with cannot add to it.",
                "Install the package there yourself, or use --base-with or --head-with for the other side.",
            )
        if side.spec.is_edit and position == 0 and len(sides) > 1:
            raise InputError(f"{side.spec.text} can only be a --head.", "Give a nightly or a commit as the --base.")
        if side.spec.kind == "worktree":
            worktree.checkout_of(side.spec)
        if side.spec.kind == "merge-base":
            if position or len(sides) == 1:
                raise InputError("merge-base can only be the --base of a comparison.", "Give a commit instead.")
            if not all(head.spec.is_commit and head.spec.kind != "patch" for head in sides[1:]):
                raise InputError("merge-base needs heads that are commits.", "Use a SHA, git:REF, pr:N or worktree.")


def resolve(sides: Sequence[Side], catalog: Catalog, options: BuildOptions, target: Target) -> list[Build]:
    builds = _Resolver(sides, catalog, options, target).on_a_common_python()
    names = _distinct_names(sides, builds)
    return [
        build.model_copy(
            update={
                "name": name,
                "spec": side.spec.text,
                "env": side.env,
                "extras": side.extras,
                "backend": target.backend if build.recipe else build.backend,
            }
        )
        for side, build, name in zip(sides, builds, names, strict=True)
    ]


class _NoPythonFits(InputError):
    pass


class _Resolver:
    def __init__(self, sides: Sequence[Side], catalog: Catalog, options: BuildOptions, target: Target) -> None:
        self._specs = [side.spec for side in sides]
        self._catalog, self._options, self._target = catalog, options, target
        self._extras = [Extras.parse([*(options.requires or ()), *side.extras]) for side in sides]
        self._wheels = {spec: given.adopt_wheel(spec) for spec in self._specs if spec.kind == "wheel"}
        if checkouts := [spec for spec in self._specs if spec.kind == "worktree"]:
            catalog.checkout = str(worktree.checkout_of(checkouts[0]))
        # A diff needs its base's source first.
        heads = [s for s in dict.fromkeys(self._specs) if s.is_commit and s.kind not in ("merge-base", "patch")]
        self._revisions = {spec: self._revision_of(spec) for spec in heads}
        if (base := self._specs[0]).kind == "merge-base":
            point = refs.merge_base(list(self._revisions.values()), catalog.torch_repository)
            self._revisions[base] = Revision(base, point)

    def _revision_of(self, spec: Spec) -> Revision:
        repository = self._catalog.torch_repository
        if spec.kind == "worktree":
            return worktree.snapshot(spec, repository)
        return Revision(spec, refs.commit_of(spec, repository))

    def on_a_common_python(self) -> list[Build]:
        preferred = [HOST_PYTHON] if self._target.backend == "local" else []
        pythons = [self._options.python] if self._options.python else list(dict.fromkeys([*preferred, *PYTHONS]))
        everyone = list(range(len(self._specs)))
        try:
            return self._on_first_that_fits(everyone, pythons)
        except _NoPythonFits:
            if len(everyone) == 1 or self._specs[0].kind == "merge-base":
                raise
        builds = [self._on_first_that_fits([side], pythons)[0] for side in everyone]
        self._catalog.say_once("No one Python has wheels of all these builds, so their Pythons differ.")
        return builds

    def _on_first_that_fits(self, sides: list[int], pythons: list[str]) -> list[Build]:
        misfits = []
        for python in pythons:
            try:
                return self._on(sides, Platform(python, self._target.linux_architecture))
            except DoesNotFit as misfit:
                misfits.append(misfit)
        others = " Nor does another Python fit." if len(pythons) > 1 else ""
        raise _NoPythonFits(misfits[0].cause + others, misfits[0].remedy or "Choose another build or --python.")

    def _on(self, sides: list[int], platform: Platform) -> list[Build]:
        catalog, options = self._catalog, self._options
        needs_vision = any(self._extras[side].needs_matching_vision for side in sides)
        specs = list(dict.fromkeys(self._specs[side] for side in sides))
        built = {spec: self._published_or_given(spec, platform, needs_vision) for spec in specs if not spec.is_commit}
        if any(spec.is_commit for spec in specs):
            built.update(self._route_commits(specs, built, platform, needs_vision))
        any_old_torch = any(is_old_torch(build, catalog) for build in built.values())
        companions = Companions(catalog, platform, any_old_torch, options.flags, options.requires is None)
        builds = [(built[self._specs[side]], self._extras[side]) for side in sides]
        return [companions.add_to(build, extras) if build.recipe else build for build, extras in builds]

    def _route_commits(
        self, specs: list[Spec], built: dict[Spec, Build], platform: Platform, needs_vision: bool
    ) -> dict[Spec, Build]:
        """The base is among those returned where it gets files recompiled."""
        catalog, options, base = self._catalog, self._options, self._specs[0]
        is_supported = platform.architecture == "x86_64" and (platform.linux_architecture or sys.platform == "linux")
        no_cpp = options.no_cpp_patches or ("" if is_supported else "C++ is patched in only on x86-64 Linux")
        how = CommitOptions(
            from_source=options.from_source,
            exact=options.exact,
            flags=options.flags,
            needs_vision=needs_vision,
            system_of=self._target.system_of,
            preferred_wheels=frozenset(b.pinned_spec for b in built.values() if b.route in ("release", "nightly")),
            limits=Limits(catalog.device, no_cpp, options.refused_files),
        )
        router, commits = CommitRouter(catalog, platform, how), [spec for spec in specs if spec.is_commit]
        wheel = with_source(built[base], catalog, platform) if base in built else None
        source = wheel.commit if wheel else self._revisions[base].commit if base in self._revisions else None
        revisions = [self._revisions.get(s) or diff_file.applied(s, source, catalog.torch_repository) for s in commits]
        if base not in built:
            return dict(zip(commits, router.together(revisions), strict=True))
        base_build, heads = router.beside(built[base], wheel, revisions)
        return {base: base_build, **dict(zip(commits, heads, strict=True))}

    def _published_or_given(self, spec: Spec, platform: Platform, needs_vision: bool) -> Build:
        if spec.kind == "release":
            return published.resolve_release(spec, self._catalog, platform)
        if spec.kind == "nightly":
            return published.resolve_nightly(spec, self._catalog, platform, needs_vision)
        if spec.kind == "wheel":
            return given.resolve_wheel(spec, self._wheels[spec], self._catalog, platform)
        return given.resolve_existing(spec)


def _distinct_names(sides: Sequence[Side], builds: Sequence[Build]) -> list[str]:
    chosen = [side.name for side in sides if side.name]
    if len(set(chosen)) < len(chosen):
        raise InputError("Two builds have the same name.", "Give each its own --base-name or --head-name.")
    roles = role_names(len(sides))
    names = [side.name or _default_name(side.spec, b, role) for side, b, role in zip(sides, builds, roles, strict=True)]
    return [
        f"{name} ({role})" if names.count(name) > 1 and not side.name else name
        for side, name, role in zip(sides, names, roles, strict=True)
    ]


def _default_name(spec: Spec, build: Build, role: str) -> str:
    if spec.kind in ("python", "wheel", "image"):
        return role  # a path is too long for a heading, and is nobody else's business
    if spec.is_edit:
        return PurePath(spec.value).name if spec.kind == "patch" else "worktree"
    if spec.kind == "merge-base" and build.pinned_spec.startswith("nightly"):
        return build.pinned_spec
    if spec.kind == "pr":
        return f"pr:{spec.value}"
    if spec.kind == "sha":
        return spec.value[:10]
    return build.pinned_spec if spec.kind == "release" else spec.text.removeprefix("git:")


def role_names(builds: int) -> list[str]:
    """base, head, head2, …: the names of the pickles and logs."""
    return ["base", "head", *(f"head{number}" for number in range(2, builds))][:builds]
