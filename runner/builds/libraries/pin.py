"""From an entry to a pinned library, whose source or wheel is then in the cache."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runner.builds import wheels
from runner.builds.libraries import layout
from runner.builds.libraries.entry import Entry, is_project, refuse_torch
from runner.builds.libraries.files import SourceFiles, ask_git, source_files
from runner.builds.libraries.needs import asks_for, check_extras, needs_of, project_of_wheel, without
from runner.builds.libraries.snapshot import cached_snapshot, take_snapshot
from runner.builds.spec import local_path
from runner.console import notice
from runner.errors import BuildError, InputError, ServiceError
from runner.leases import hold
from runner.model.build import ELSEWHERE, Library
from runner.services.checkout import github_project
from runner.services.git import GitError
from runner.services.project import Project, checked_name, read_project
from runner.services.repository import Repository
from runner.text import byte_size, slug

_LARGE_BYTES = 500 << 20
_VERSION_TAG = re.compile(r"v?(\d+(\.\d+)+)")


def pin_library(entry: Entry) -> Library:
    try:
        return {"folder": _folder, "git": _git, "wheel": _wheel}[entry.kind](entry)
    except PermissionError as error:
        raise InputError(
            f"{error.filename} cannot be read.", "Change its permissions, or have git ignore it."
        ) from None


def stored_file(library: Library) -> Path:
    """Its wheel, or the tar file of its source. Another machine, or a pruned cache, takes it from its place again."""

    def look() -> Path | None:
        hold(library.content)
        return wheels.cached_wheel(library.content) if library.wheel else cached_snapshot(library.content)

    if path := look():
        return path
    place = library.place
    if "://" in place or (not place.startswith(ELSEWHERE) and local_path(place).exists()):
        pin_library(Entry(library.kind, place, ref=library.commit, subdirectory=library.subdirectory))
    if path := look():
        return path
    cause = f"The cache lacks {library.name} as it was pinned, and {place} does not hold the same files."
    raise BuildError(cause, "Put them back there, or start a new run.")


def _folder(entry: Entry) -> Library:
    files = source_files(root := local_path(entry.place))
    commit = ask_git(root, "rev-parse", "--verify", "HEAD") if files.is_tracked else ""
    if not commit:
        return _source(entry, files, root.name, list)
    changes = ask_git(root, "status", "--porcelain", "--untracked-files=no", "--ignore-submodules=untracked", ".")
    remote = ask_git(root, "remote", "get-url", "origin")
    known = {"commit": commit, "is_edited": bool(changes) or files.has_untracked, "github": github_project(remote)}
    return _source(entry, files, root.name, lambda: [ask_git(root, "describe", "--tags", "--abbrev=0")], **known)


def _git(entry: Entry) -> Library:
    repository = Repository(entry.place if entry.place.startswith("http") else entry.public_place)

    def tags() -> list[str]:
        named = {at: ref.removeprefix("refs/tags/") for ref, at in repository.list_refs("tags").items()}
        return [named[at] for at in repository.git("rev-list", commit).split() if at in named]

    try:
        if (commit := repository.find(entry.ref) or "") == "":
            raise InputError(f"'{entry.ref}' does not exist in {entry.public_place}.", "Give a branch, a tag or a SHA.")
        with repository.checked_out(commit, is_the_users_choice=False) as tree:
            root = (tree / entry.subdirectory).resolve()
            if not (root.is_relative_to(tree) and is_project(root)):
                cause = f"{entry.public_place} has no pyproject.toml or setup.py at {commit[:10]}."
                raise InputError(cause, "If the project is in a folder of the repository, add #subdirectory=FOLDER.")
            name = Path(entry.subdirectory or entry.place).stem
            known = {"commit": commit, "ref": entry.ref, "github": repository.github}
            return _source(entry, source_files(root, tree), name, tags, **known)
    except GitError as error:
        remedy = "Check the URL and the network. A private repository needs ~/.netrc, a credential helper or ssh."
        raise ServiceError(f"Cannot get {entry.public_place}: {error.cause}", remedy) from None


def _source(entry: Entry, files: SourceFiles, folder: str, tags: Callable[[], list[str]], **known: Any) -> Library:
    project = read_project(files.paths, entry.public_place)
    if entry.name and project.name not in ("", entry.name):
        raise InputError(f"{entry.public_place} is the project {project.name}, not {entry.name}.", "Correct the name.")
    importable = layout.importable_in_source(files.paths, project)
    modules = layout.modules_of(importable.values())
    guess = "torch" if "torch" in modules else min(modules) if len(modules) == 1 else folder
    name = project.name or checked_name(entry.name or slug(guess).strip("_") or "library")
    refuse_torch(name, entry.public_place)
    _mention_size(name, files)
    snapshot = take_snapshot(files.paths, slug(name))
    takes_version_from_git = any(asks_for(project.build_requirements, tool) for tool in ("setuptools-scm", "hatch-vcs"))
    return Library(
        **_described(entry, project, name),
        **known,
        content=snapshot.key,
        code=layout.code_key(snapshot.digests, importable),
        is_native=layout.is_native(files.paths),
        build_requirements=without(project.build_requirements, ("torch",)),
        tagged_version=_tagged_version(tags()) if takes_version_from_git else "",
    )


def _wheel(entry: Entry) -> Library:
    wheel = wheels.adopt(entry.place if entry.is_url else str(local_path(entry.place)))
    project = project_of_wheel(wheels.metadata(path := wheels.fetch(wheel), InputError))
    importable = layout.importable_in_wheel(wheels.member_names(path))
    code = layout.code_key(wheels.member_digests(path, importable), importable)
    return Library(**_described(entry, project, entry.name or project.name), wheel=wheel, content=wheel.key, code=code)


def _described(entry: Entry, project: Project, name: str) -> dict[str, Any]:
    check_extras(project, entry.extras)
    return {
        "name": name,
        "kind": entry.kind,
        "place": entry.public_place,
        "subdirectory": entry.subdirectory,
        "version": project.version,
        "python": project.python,
        "extras": entry.extras,
        "requirements": needs_of(project, entry.extras),
    }


def _tagged_version(tags: list[str]) -> str:
    return next((match[1] for tag in tags if (match := _VERSION_TAG.search(tag))), "0.0.0")


def _mention_size(name: str, files: SourceFiles) -> None:
    sizes = {file: path.stat().st_size for file, path in files.paths.items()}
    if (total := sum(sizes.values())) > _LARGE_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        notice(f"{name} has {byte_size(total)} to copy, with {largest} the largest. What git ignores is left out.")
