"""What a library needs installed beside it."""

import email.parser
import re
from collections.abc import Collection, Iterable

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from runner.builds.libraries.entry import refuse_torch
from runner.builds.wheels import plain_requirements, requirements
from runner.console import notice
from runner.errors import InputError, listing, suggest
from runner.model.build import Library, Recipe
from runner.services.project import Project, checked_name

_EXTRA = re.compile(r'extra == "([^"]+)"')


def project_of_wheel(metadata: bytes) -> Project:
    headers, always = email.parser.BytesHeaderParser().parsebytes(metadata), list[str]()
    optional: dict[str, list[str]] = {canonicalize_name(str(e)): [] for e in headers.get_all("Provides-Extra", [])}
    for requirement in requirements(metadata):
        if extras := _EXTRA.findall(str(requirement.marker)):
            # The rest of the marker is left for the build's own Python.
            requirement.marker = Marker(_EXTRA.sub('os_name != ""', str(requirement.marker)))
        for group in [optional.setdefault(canonicalize_name(extra), []) for extra in extras] or [always]:
            group.append(str(requirement))
    name, version, python = (str(headers.get(key, "")) for key in ("Name", "Version", "Requires-Python"))
    return Project(checked_name(name), version, python, always, optional, [], [], "")


def needs_of(project: Project, extras: Iterable[str]) -> tuple[str, ...]:
    """Without torch, whose version the spec chooses. An extra may ask for other extras of its own project."""
    texts, pending, seen = list(project.requirements), list(extras), set()
    while pending:
        seen.add(extra := pending.pop())
        texts += (group := (project.optional or {}).get(extra, []))
        own = (wanted for wanted in plain_requirements(group) if name_of(wanted) == project.name)
        pending += sorted({canonicalize_name(other) for wanted in own for other in wanted.extras} - seen)
    return without(texts, ("torch", project.name))


def check_wheel(library: Library, metadata: bytes, recipe: Recipe) -> None:
    """For what the library's files did not say before it was built."""
    project, given = project_of_wheel(metadata), {own.name for own in recipe.libraries}
    refuse_torch(project.name, library.place)
    check_extras(project, library.extras)
    left_out = set(re.findall(r"^Requires-Dist: ([\w.-]+)[^;\n]*@[^;\n]*$", metadata.decode(errors="replace"), re.M))
    if asks_for(needs_of(project, library.extras), "torchvision") and not recipe.torchvision:
        left_out.add("torchvision")
    if names := sorted({canonicalize_name(name) for name in left_out} - given - {"torch"}):
        notice(f"{library.name} asks for {listing(names)}, which is installed only if you give it with --with.")


def check_extras(project: Project, extras: Iterable[str]) -> None:
    for extra in extras:
        if project.optional is not None and extra not in project.optional:
            raise InputError(
                f"{project.name or 'The library'} has no extra '{extra}'.", suggest(extra, project.optional)
            )


def without(texts: Iterable[str], names: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted({str(wanted) for wanted in plain_requirements(texts) if name_of(wanted) not in names}))


def asks_for(texts: Iterable[str], name: str) -> bool:
    return any(name_of(wanted) == name for wanted in plain_requirements(texts))


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)
