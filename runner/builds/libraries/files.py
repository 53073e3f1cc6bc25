"""Which files of a folder are the library's source. The folder is only read."""

import contextlib
import os
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath

from runner.builds.libraries.entry import PROJECT_FILES
from runner.services.checkout import UserCheckout
from runner.services.git import GitError
from runner.settings import cache_root

# Left out even if committed: setuptools would take what is in build/lib over the source.
_NEVER_SOURCE = re.compile(r"(^|/)(\.git|__pycache__|[^/]+\.egg-info|build/(lib|temp|bdist)(\.[^/]+)?)(/|$)")
_MADE_FOLDERS = ("build", "dist", "wheelhouse", "target", "_skbuild", ".eggs", ".tox", ".nox", ".venv", ".hypothesis")
# A virtual environment, a tool's cache and CMake's output are known by these, whatever they are called.
_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt", ".ninja_log")
_MADE_FILE = re.compile(r"\.(so(\.\d+)*|dylib|pyd|o|pyc|whl|swp)$|(^|/)\.DS_Store$")
_PINS = re.compile(rb'\{\s*"format": \d+,\s*"device"|\Z')


@dataclass
class SourceFiles:
    # From each name in the library to the file that has its content. Links are followed.
    paths: dict[str, Path] = field(default_factory=dict)
    # Whether git knows the project, and whether it has files that git does not know.
    is_tracked: bool = False
    has_untracked: bool = False


def source_files(root: Path, within: Path | None = None) -> SourceFiles:
    """A stranger's links are followed only `within` their repository."""
    found, is_made = SourceFiles(), cache(_is_made)
    listed = _known_to_git(root)
    # A repository further up may ignore the whole project, or not have it yet.
    found.is_tracked = any(listed.get(name) for name in PROJECT_FILES)

    def add(name: PurePosixPath, is_tracked: bool, above: tuple[Path, ...]) -> None:
        path = Path(os.path.realpath(root / name))
        if _NEVER_SOURCE.search(str(name)) or (within and (not path.is_relative_to(within) or ".git" in path.parts)):
            return
        folders = [*name.parents][:-1] + [name] * path.is_dir()
        if any(is_made(root, folder, is_tracked) for folder in folders):
            return
        above = (*above, (root / name).parent.resolve())
        if path.is_dir() and not any(parent.is_relative_to(path) for parent in above):  # or a link would never end
            inside = _known_to_git(path) if (path / ".git").exists() else {}
            for child, is_known in (inside or dict.fromkeys(os.listdir(path), True)).items():
                add(name / child, is_tracked and is_known, above)
        elif path.is_file() and (is_tracked or not _is_output(name, path)):
            found.paths[str(name)] = path
            found.has_untracked |= not is_tracked

    for name, is_tracked in (listed if found.is_tracked else dict.fromkeys(os.listdir(root), False)).items():
        add(PurePosixPath(name), is_tracked, (root.resolve(),))
    return found


def ask_git(folder: Path, *arguments: str) -> str:
    """Empty where git has no answer, as in a repository without a commit or a tag."""
    with contextlib.suppress(GitError):
        return os.fsdecode(UserCheckout(folder).git_bytes(*arguments)).removesuffix("\n")
    return ""


def _known_to_git(folder: Path) -> dict[str, bool]:
    """From each name that is not ignored to whether it is tracked. A submodule is one name."""
    if not any((parent / ".git").exists() for parent in (folder, *folder.resolve().parents)):
        return {}
    records = ask_git(folder, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard").split("\0")[:-1]
    return {record[2:]: record[0] != "?" for record in records}


def _is_made(root: Path, name: PurePosixPath, is_tracked: bool) -> bool:
    def has(*files: str) -> bool:
        return any(os.path.exists(root / name / file) for file in files)

    if has("__init__.py"):
        return False
    if (has("run.json") and has("samples.jsonl")) or has("bisect.json") or (root / name).resolve() == cache_root():
        return True
    return not is_tracked and (str(name) in _MADE_FOLDERS or has(*_MARKS))


def _is_output(name: PurePosixPath, path: Path) -> bool:
    if name.suffix == ".json" and len(name.parts) == 1:  # as from `runner pin > pins.json`
        with path.open("rb") as stream:
            return bool(_PINS.match(stream.read(60)))
    is_from_cython = name.suffix in (".c", ".cpp") and path.with_suffix(".pyx").exists()
    return is_from_cython or bool(_MADE_FILE.search(str(name)))
