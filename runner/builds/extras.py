"""What `--with` and a matrix's `requires` ask for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from runner.builds import wheels
from runner.builds.libraries import layout
from runner.builds.libraries.entry import Entry, parse_entry
from runner.builds.libraries.files import source_files
from runner.builds.libraries.needs import asks_for
from runner.builds.spec import check_ref, local_path
from runner.errors import InputError
from runner.model.build import Library
from runner.model.matrix import COMPILER
from runner.services.project import read_project
from runner.text import without_credentials


@dataclass
class Extras:
    requirements: dict[str, Requirement] = field(default_factory=dict)
    vision_ref: str = ""
    compiler: bool = False
    libraries: tuple[Library, ...] = ()

    @classmethod
    def parse(cls, texts: Iterable[str], libraries: tuple[Library, ...] = ()) -> "Extras":
        """A later entry for a package replaces an earlier one, unless it adds nothing. A library replaces all."""
        extras = cls(libraries=libraries)
        for text in map(str.strip, texts):
            if text == COMPILER:
                extras.compiler = True
            elif match := re.fullmatch(r"torchvision\s*@\s*(\S*)", text):
                extras.vision_ref = check_ref(without_credentials(match[1]))
            else:
                requirement = _requirement(text)
                name = canonicalize_name(requirement.name)
                if requirement.specifier or name not in extras.requirements:
                    extras.requirements[name] = requirement
        # The one that goes with this torch, whichever the library would have.
        if any(asks_for(library.requirements, "torchvision") for library in libraries):
            extras.requirements.setdefault("torchvision", Requirement("torchvision"))
        for library in libraries:
            extras.requirements.pop(library.name, None)
            extras.vision_ref = "" if library.name == "torchvision" else extras.vision_ref
        return extras

    @property
    def only_name(self) -> str:
        """The package that a single entry is about."""
        return "torchvision" if self.vision_ref else next(iter(self.requirements), "")

    @property
    def needs_matching_vision(self) -> bool:
        asked = self.requirements.get("torchvision")
        return asked is not None and not self.vision_ref and not is_pinned(asked)


def provided_modules(texts: Iterable[str]) -> set[str]:
    """The top-level import names that these `--with` entries give. It uses no network, and runs none of their code."""
    found: set[str] = set()
    for text in texts:
        entry = parse_entry(text)
        if entry and not entry.is_url:
            found |= _modules_at(entry)
        else:
            name = entry.name or PurePosixPath(entry.subdirectory or entry.place).stem if entry else ""
            found.add(canonicalize_name(name or Extras.parse([text]).only_name).replace("-", "_"))
    return found - {""}


def _modules_at(entry: Entry) -> set[str]:
    if entry.kind == "wheel":
        return layout.modules_of(layout.importable_in_wheel(wheels.member_names(local_path(entry.place))).values())
    paths = source_files(local_path(entry.place)).paths
    project = read_project(paths, entry.public_place)
    return layout.modules_of([*layout.importable_in_source(paths, project).values(), *project.listed_modules])


def _requirement(text: str) -> Requirement:
    remedy = "Write it as in einops==0.8.0 or torchvision@SHA. --with also takes ./FOLDER, a wheel or git+URL@REF."
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise InputError(f"'{without_credentials(text)}' is not a requirement.", remedy) from None
    if requirement.url:
        raise InputError(f"{requirement.name} must come from the package index, not from a URL.", remedy)
    if canonicalize_name(requirement.name) == "torch":
        raise InputError(f"'{text}' would replace the torch that is to be measured.", "Give it as the spec.")
    return requirement


def is_pinned(requirement: Requirement) -> bool:
    return any(clause.operator in ("==", "===") for clause in requirement.specifier)
