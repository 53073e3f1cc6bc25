"""The project that a program lies in: where its modules are, and which packages it declares."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from runner.errors import InputError
from runner.services.project import read_project

_DESCRIPTIONS = ("pyproject.toml", "setup.py", "setup.cfg")


class EnclosingProject(NamedTuple):
    folders: list[Path]
    # From each package's name to its requirement. That is empty where it does not come from the package index.
    declared: dict[str, str]


def project_around(folder: Path) -> EnclosingProject:
    above = [own for own in (folder, *folder.parents) if own != Path.home()]
    root = next((own for own in above if any(os.path.exists(own / name) for name in (*_DESCRIPTIONS, ".git"))), None)
    folders = above[: above.index(root) + 1] if root else [folder]
    lists = (path for own in folders for path in own.glob("requirements*.txt") if path.is_file())
    texts = [line.partition(" #")[0] for path in lists for line in path.read_text("utf-8-sig", "replace").splitlines()]
    own_name = ""
    if root:
        folders.append(root / "src")
        with contextlib.suppress(InputError):  # its script runs all the same
            project = read_project({name: root / name for name in _DESCRIPTIONS if (root / name).is_file()}, root.name)
            texts += [text for own in (project.requirements, *(project.optional or {}).values()) for text in own]
            folders.append(root / project.package_root)
            own_name = canonicalize_name(project.name)
    declared = _by_name(texts)
    declared.pop(own_name, None)  # an extra may name the project itself, and the index has another copy of that
    return EnclosingProject(folders, declared)


def python_path() -> list[Path]:
    """The shell's, without folders of installed packages, which a copy of their Python files would not replace."""
    folders = (Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry)
    return [folder for folder in folders if not any(folder.glob("*.dist-info"))]


def _by_name(texts: list[str]) -> dict[str, str]:
    declared: dict[str, str] = {}
    for text in texts:
        with contextlib.suppress(InvalidRequirement):
            requirement = Requirement(text)
            name = canonicalize_name(requirement.name)
            if requirement.url:
                declared[name] = ""
            declared.setdefault(name, name if requirement.marker else f"{name}{requirement.specifier}")
    return declared
