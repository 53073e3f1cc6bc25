"""Which files a commit's difference from a wheel comes to, or why it cannot be patched in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from runner.builds.patch import paths
from runner.builds.patch.tree import REGULAR_MODES, SourceTree
from runner.errors import listing
from runner.services.git import GitError
from runner.services.repository import Repository

# A full build has some 2,000 files. A patch compiles each of its own twice, and a kernel six times.
MOST_RECOMPILED = 30
_ABSENT, _SUBMODULE = "000000", "160000"
_REGISTRATION = re.compile(r"^\s*(TORCH_LIBRARY\w*|C10_REGISTER_\w+|C10_DEFINE_\w+)\(", re.MULTILINE)


class Unpatchable(Exception):
    """Its text is the reason, and names the file."""


@dataclass(frozen=True)
class Scope:
    laid_over: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    recompiled: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Limits:
    device: str
    # Why no C++ can be patched in this run, if it cannot.
    no_cpp: str = ""
    # From each file that a compile has ruled out to the reason.
    refused: Mapping[str, str] = field(default_factory=dict)


def relevant_changes(repository: Repository, old: str, new: str, device: str = "cpu") -> dict[str, str]:
    """From each changed path that can matter to its new mode."""
    try:
        fields = repository.git("diff-tree", "-r", "-z", "--no-renames", old, new).split("\0")
    except GitError:
        raise Unpatchable(f"the repository does not have the wheel's commit {old[:10]}") from None
    modes = {path: header[1:].split()[:2] for header, path in zip(fields[::2], fields[1::2], strict=False)}
    also = paths.TRITON_FILES if device == "cuda" else ()
    return {p: now for p, (was, now) in modes.items() if p in also or not paths.is_irrelevant(p, was == _ABSENT)}


def check_paths(changes: dict[str, str], limits: Limits) -> None:
    """What the names alone rule out."""
    obstacles = []
    for path, mode in changes.items():
        obstacle = paths.obstacle(path, limits.device)
        if mode == _SUBMODULE:
            obstacle = "is a submodule"
        elif mode not in (*REGULAR_MODES, _ABSENT) or ".." in path.split("/"):
            obstacle = "is not a regular file"
        elif not obstacle and limits.no_cpp and path.startswith(paths.NATIVE):
            obstacle = f"is C++, and {limits.no_cpp}"
        obstacles += [f"{path} {obstacle}"] if obstacle else []
    if obstacles:
        more = f" (the first of {len(obstacles):,} such files)" if len(obstacles) > 1 else ""
        raise Unpatchable(obstacles[0] + more)


def scope_of(repository: Repository, wheel_commit: str, commit: str, limits: Limits) -> Scope:
    changes = relevant_changes(repository, wheel_commit, commit, limits.device)
    check_paths(changes, limits)
    python = [path for path in changes if paths.is_laid_over(path)]
    recompiled: set[str] = set()
    notes = []
    if native := [path for path in changes if path not in python]:
        old = SourceTree(repository, wheel_commit)
        new = SourceTree(repository, commit, old)
        reached = {path: _files_to_recompile(path, (old, new), limits.device) for path in native}
        recompiled = set().union(*reached.values())
        _check_recompiled(reached, sorted(recompiled), (old, new), limits)
        if unused := [path for path, files in reached.items() if not files]:
            notes.append(f"No file that runs on the CPU includes {listing(unused, 3)}, so that change is not measured.")
    return Scope(
        laid_over=tuple(path for path in python if changes[path] != _ABSENT),
        removed=tuple(path for path in python if changes[path] == _ABSENT),
        recompiled=tuple(sorted(recompiled)),
        notes=tuple(notes),
    )


def _files_to_recompile(path: str, trees: tuple[SourceTree, ...], device: str) -> set[str]:
    """Every user of a header, or some would keep its old layouts, inline functions and templates."""
    includers = set().union(*(tree.includers_of(path) for tree in trees))
    running = {p for p in includers if not paths.is_irrelevant(p) and (device == "cuda" or not paths.is_cuda(p))}
    for includer in sorted(running):
        if not includer.startswith(paths.NATIVE):
            raise Unpatchable(f"{path} is included by {includer}, which is outside {paths.NATIVE}")
        if obstacle := paths.obstacle(includer, device):
            raise Unpatchable(f"{path} is included by {includer}, which {obstacle}")
    return set(filter(paths.is_compiled, (path, *running)))


def _check_recompiled(
    reached: dict[str, set[str]], files: list[str], trees: tuple[SourceTree, ...], limits: Limits
) -> None:
    if len(files) > MOST_RECOMPILED:
        widest = max(reached, key=lambda path: len(reached[path]))
        share = f", {len(reached[widest])} of them through {widest}" if len(reached[widest]) > 1 else ""
        raise Unpatchable(f"it reaches {len(files)} C++ files{share}, and a patch takes at most {MOST_RECOMPILED}")
    for file in files:
        if file in limits.refused:
            raise Unpatchable(limits.refused[file])
    # The compiled code is searched for these too. Finding the usual ones here spares that compile.
    for tree in trees:
        for file, content in tree.read(files).items():
            if macro := _REGISTRATION.search(content.decode(errors="replace")):
                raise Unpatchable(f"{file} has a {macro[1]}, which would be registered twice")
