"""`--leave-out`: a head without its changes to some files. Every route then starts from that commit."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner.builds.patch import changes
from runner.builds.patch.selection import changed_modes
from runner.builds.refs import branch_point
from runner.builds.spec import Resolution, Revision, Spec, local_path
from runner.errors import InputError, listing
from runner.model.build import LEFT_OUT_ON_REQUEST


class LeavingOut:
    def __init__(self, run: Resolution, typed: Sequence[str]) -> None:
        self._run, self._typed = run, typed
        # From each revision that lacks something to the one that was given, and the paths that it lacks.
        self._given: dict[Revision, tuple[Revision, list[str]]] = {}

    def revisions(self, heads: Sequence[Spec], base_source: str, is_a_nightly: bool) -> list[Revision]:
        """`base_source` is empty where the base's commit is not known."""
        given = [self._run.revision(head, base_source or None) for head in heads]
        if not self._typed:
            return given
        repository, made, used, all_changed = self._run.catalog.torch_repository, [], set[str](), set[str]()
        for head in given:
            has_branched = head.spec.kind.has_history and (is_a_nightly or not base_source)
            start = branch_point(head, repository, base_source) if has_branched else base_source or head.checked_out
            if start == head.commit and not head.checked_out:
                start = base_source or start  # all of a commit of main is its change
            changed = list(changed_modes(repository, start, head.commit))
            paths = {typed: path for typed in self._typed if (path := self._meant_by(typed, changed))}
            made.append(self._without(head, start, list(dict.fromkeys(paths.values()))))
            used |= paths.keys()
            all_changed |= set(changed)
        if unused := [typed for typed in self._typed if typed not in used]:
            names = listing(sorted(all_changed), 6) or "nothing"
            remedy = f"Give a file or folder as PyTorch's repository has it. Changed: {names}."
            raise InputError(f"--leave-out {unused[0]} is no part of the change.", remedy)
        return made

    def as_given(self, revision: Revision) -> tuple[Revision, dict[str, str]]:
        """The revision that the user named, and what was taken from it."""
        given, paths = self._given.get(revision, (revision, []))
        return given, dict.fromkeys(paths, LEFT_OUT_ON_REQUEST)

    def _meant_by(self, typed: str, changed: Sequence[str]) -> str:
        """From the current folder if that is in the checkout, as git takes it, or else from the repository's top."""
        if not typed.strip():  # as from a variable that is not set
            raise InputError("--leave-out has an empty path.", "Give a file or a folder.")
        readings = [posixpath.normpath(typed.strip().replace("\\", "/"))]
        top = Path(self._run.catalog.checkout or self._run.catalog.torch_repository.location)
        if (full := Path(os.path.realpath(local_path(typed.strip())))).is_relative_to(top):
            readings.insert(0, full.relative_to(top).as_posix())
        return next((path for path in readings if any(f"{file}/".startswith(f"{path}/") for file in changed)), "")

    def _without(self, head: Revision, start: str, paths: list[str]) -> Revision:
        if not paths:
            return head
        repository = self._run.catalog.torch_repository
        commit = changes.apply(repository, head.commit, changes.diff(repository, head.commit, start, paths))
        reduced = replace(head, commit=commit, checked_out=head.checked_out or head.commit)
        self._given[reduced] = head, paths
        return reduced
