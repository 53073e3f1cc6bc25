"""Which files a commit's difference from a wheel comes to, or why it cannot be patched in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from runner.builds.patch import paths
from runner.builds.patch.refusals import Refusals
from runner.builds.patch.selection import ABSENT, SUBMODULE, Hardware, Unpatchable, select_changes
from runner.builds.patch.tree import REGULAR_MODES, SourceTree
from runner.errors import listing
from runner.services.repository import Repository

# A full build has some 2,000 files. A patch compiles each of its own twice, and a kernel six times.
MOST_RECOMPILED = 30
_REGISTRATION = re.compile(r"^\s*(TORCH_LIBRARY\w*|C10_REGISTER_\w+|C10_DEFINE_\w+)\(", re.MULTILINE)
# Every x86-64 wheel is built with these headers, and does not bring them.
_NOT_INSTALLED = {
    "oneDNN's header": re.compile(r"ideep(\.hpp|/.*)"),
    "QNNPACK's dependency": re.compile(r"fp16/.*"),
    "the generated header": re.compile(r"ATen/FunctionalInverses\.h"),
}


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
    # From each file that a compile of this run has ruled out to the reason.
    refused: Mapping[str, str] = field(default_factory=dict)
    architecture: str = ""
    earlier: Refusals | None = None

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.device, self.architecture)


def check_paths(changes: dict[str, str], limits: Limits) -> None:
    """What the names alone rule out."""
    obstacles = []
    for path, mode in changes.items():
        obstacle = paths.obstacle(path, limits.device)
        if mode == SUBMODULE:
            obstacle = "is a submodule"
        elif mode not in (*REGULAR_MODES, ABSENT) or ".." in path.split("/"):
            obstacle = "is not a regular file"
        elif not obstacle and limits.no_cpp and paths.is_compiled(path):
            obstacle = f"is C++, and {limits.no_cpp}"
        obstacles += [f"{path} {obstacle}"] if obstacle else []
    if obstacles:
        more = f" (the first of {len(obstacles):,} such files)" if len(obstacles) > 1 else ""
        raise Unpatchable(obstacles[0] + more)


def scope_of(repository: Repository, wheel_commit: str, commit: str, limits: Limits) -> Scope:
    changes = select_changes(repository, wheel_commit, commit, limits.hardware).measured
    check_paths(changes, limits)
    recompiled: list[str] = []
    notes = []
    if cpp := [path for path in changes if not paths.is_package_file(path)]:
        old = SourceTree(repository, wheel_commit)
        new = SourceTree(repository, commit, old)
        users = {path: users_of(path, (old, new), limits.hardware) for path in cpp}
        reached = {path: _files_to_recompile(path, users[path], (old, new), limits) for path in cpp}
        recompiled = _with_companions(set().union(*reached.values()), wheel_commit, limits)
        _check_recompiled(reached, recompiled, old, new, limits)
        if unused := [path for path in cpp if not reached[path] and not any(map(paths.is_package_file, users[path]))]:
            notes.append(
                f"No code that this run can execute is compiled from {listing(unused, 3)}, so only an extension that "
                "the cases compile would show that change."
            )
    copied = [path for path in changes if paths.places_in_wheel(path)]
    return Scope(
        laid_over=tuple(path for path in copied if changes[path] != ABSENT),
        removed=tuple(path for path in copied if changes[path] == ABSENT),
        recompiled=tuple(recompiled),
        notes=tuple(notes),
    )


def users_of(header: str, trees: tuple[SourceTree, ...], hardware: Hardware) -> set[str]:
    """All that includes it, directly or not, except through tests and through code for another device."""
    found, waiting = set[str](), [header]
    while waiting:
        file = waiting.pop()
        includers = set().union(*(tree.direct_includers_of(file) for tree in trees)) - found
        running = {path for path in includers if not (paths.is_irrelevant(path) or hardware.never_runs(path))}
        found |= running
        waiting += running
    return found - {header}


def _files_to_recompile(path: str, users: set[str], trees: tuple[SourceTree, ...], limits: Limits) -> set[str]:
    """Every user of a header, or some would keep its old layouts, inline functions and templates."""
    built = _built_from(users)
    for user in built:
        if not user.startswith(paths.NATIVE):
            raise Unpatchable(f"{path} is included by {user}, which is outside {paths.NATIVE}")
        if obstacle := paths.obstacle(user, limits.device):
            raise Unpatchable(f"{path} is included by {user}, which {obstacle}")
    # The checks of the compiled code rely on it that all names from outside native/ keep their meaning.
    for header in filter(paths.is_header, (path, *sorted(users))):
        if not header.startswith(paths.NATIVE) and (own := _built_from(users_of(header, trees, limits.hardware))):
            subject = path if header == path else f"{path} is included by {header}, which"
            raise Unpatchable(f"{subject} is outside {paths.NATIVE}, and {own[0]} is compiled from it")
    files = set(filter(paths.is_compiled, (path, *built)))
    if files and limits.no_cpp:
        raise Unpatchable(f"{path} is C++, and {limits.no_cpp}")
    return files


def _built_from(users: set[str]) -> list[str]:
    """What a package's file includes is compiled only when it runs, from the wheel's copy of the header."""
    return sorted(path for path in users if not paths.places_in_wheel(path))


def _with_companions(files: set[str], wheel_commit: str, limits: Limits) -> list[str]:
    while limits.earlier:
        more = {other for file in files for other in limits.earlier.companions(wheel_commit, file)} - files
        if not more:
            break
        files = files | more
    return sorted(files)


def _check_recompiled(
    reached: dict[str, set[str]], files: list[str], old: SourceTree, new: SourceTree, limits: Limits
) -> None:
    if len(files) > MOST_RECOMPILED:
        widest = max(reached, key=lambda path: len(reached[path]))
        share = f", {len(reached[widest])} of them through {widest}" if len(reached[widest]) > 1 else ""
        raise Unpatchable(f"it reaches {len(files)} C++ files{share}, and a patch takes at most {MOST_RECOMPILED}")
    for file in files:
        if file in limits.refused:
            raise Unpatchable(limits.refused[file])
    # The compile finds these too. Finding the usual ones here spares it, and lets a dry run know.
    for tree in (old, new):
        if files and limits.earlier and (reason := limits.earlier.of_files(old.commit, files, tree)):
            raise Unpatchable(reason)
        for file, content in tree.read(files).items():
            if macro := _REGISTRATION.search(content.decode(errors="replace")):
                raise Unpatchable(f"{file} has a {macro[1]}, which would be registered twice")
            included = tree.included_by(file)
            for kind, pattern in _NOT_INSTALLED.items():
                if missing := sorted(filter(pattern.fullmatch, included)):
                    raise Unpatchable(f"{file} needs {kind} {missing[0]}, which the wheel lacks")
