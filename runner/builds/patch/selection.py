"""Which of the files that differ between two commits a run measures, and which it leaves out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runner.builds.patch import comments, paths
from runner.builds.patch.tree import REGULAR_MODES, SourceTree
from runner.model.build import FOR_ANOTHER_DEVICE, ONLY_COMMENTS
from runner.services.git import GitError
from runner.services.repository import Repository

ABSENT, SUBMODULE = "000000", "160000"
_READ_AT_ONCE = 50


class Unpatchable(Exception):
    """Its text is the reason, and names the file."""


class Selection(NamedTuple):
    # From each path to its new mode.
    measured: dict[str, str]
    # From each path to the reason.
    left_out: dict[str, str]


@dataclass(frozen=True)
class Hardware:
    device: str
    architecture: str

    def never_runs(self, path: str) -> bool:
        return paths.is_for_another_device(path, self.device, self.architecture)


def changed_modes(repository: Repository, old: str, new: str) -> dict[str, tuple[str, str]]:
    """From each changed path to its old and its new mode."""
    try:
        fields = repository.git("diff-tree", "-r", "-z", "--no-renames", old, new).split("\0")
    except GitError:
        raise Unpatchable(f"the repository does not have the wheel's commit {old[:10]}") from None
    modes = {}
    for header, path in zip(fields[::2], fields[1::2], strict=False):
        old_mode, new_mode, old_id, new_id, _ = header.removeprefix(":").split()
        is_only_the_execute_bit = old_id == new_id and {old_mode, new_mode} == set(REGULAR_MODES)
        if not is_only_the_execute_bit:
            modes[path] = old_mode, new_mode
    return modes


def relevant_changes(repository: Repository, old: str, new: str, device: str = "cpu") -> dict[str, str]:
    """From each changed path that can matter to some wheel to its new mode. This reads no file."""
    also = paths.TRITON_FILES if device == "cuda" else ()
    relevant = {}
    for path, (old_mode, mode) in changed_modes(repository, old, new).items():
        is_new = old_mode == ABSENT
        is_inert = is_new and mode != SUBMODULE and paths.is_inert(path)
        if path in also or not (is_inert or paths.is_irrelevant(path, is_new)):
            relevant[path] = mode
    return relevant


def select_changes(repository: Repository, old: str, new: str, hardware: Hardware) -> Selection:
    changes = relevant_changes(repository, old, new, hardware.device)
    left_out = {path: FOR_ANOTHER_DEVICE for path in changes if hardware.never_runs(path)}
    # A package's files are simply laid over, and TorchScript reads their comments.
    compiled = [path for path in changes if path not in left_out and not paths.is_package_file(path)]
    for path in _with_only_comments_edited(repository, old, new, compiled, hardware.device):
        left_out[path] = ONLY_COMMENTS
    return Selection({path: mode for path, mode in changes.items() if path not in left_out}, left_out)


def _with_only_comments_edited(
    repository: Repository, old: str, new: str, changed: Sequence[str], device: str
) -> list[str]:
    """It stops at a real change that rules a patch out, since two far commits differ in thousands of files."""
    candidates = [path for path in changed if comments.can_have_comments(path)]
    if not candidates:
        return []
    candidates.sort(key=lambda path: not paths.obstacle(path, device))
    trees = SourceTree(repository, old), SourceTree(repository, new)
    found: list[str] = []
    for start in range(0, len(candidates), _READ_AT_ONCE):
        batch = candidates[start : start + _READ_AT_ONCE]
        before, after = (tree.read(batch) for tree in trees)
        in_both = [path for path in batch if path in before and path in after]
        found += [path for path in in_both if comments.differ_only_in_comments(path, before[path], after[path])]
        if any(paths.obstacle(path, device) for path in batch if path not in found):
            break
    return found
