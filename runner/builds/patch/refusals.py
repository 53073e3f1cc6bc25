"""What earlier compiles have shown about patching, so that no later run or dry run promises the same again."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.builds.patch.tree import SourceTree
from runner.model.build import Package
from runner.model.frozen import content_key
from runner.scratch import cache_dir, write_atomically


@dataclass(frozen=True)
class Refusals:
    # A later version of the patching tool may succeed.
    tool_version: str

    def of_wheel(self, wheel: Package | None) -> str:
        """Why no file can be patched into it. Empty if nothing is known against it."""
        return "".join(self._read("wheel", wheel))

    def note_wheel(self, wheel: Package | None, reason: str) -> None:
        self._write([reason], "wheel", wheel)

    def of_files(self, wheel_commit: str, files: Sequence[str], tree: SourceTree) -> str:
        """Why these files cannot be patched in as they are in `tree`. Another edit to them gets another try."""
        return "".join(self._read("files", wheel_commit, _contents(files, tree)))

    def note_files(self, wheel_commit: str, files: Sequence[str], tree: SourceTree, reason: str) -> None:
        self._write([reason], "files", wheel_commit, _contents(files, tree))

    def companions(self, wheel_commit: str, file: str) -> list[str]:
        """The files that share a hidden variable with this one, and so must be recompiled with it."""
        return self._read("companions", wheel_commit, file)

    def note_companions(self, wheel_commit: str, file: str, others: Iterable[str]) -> None:
        known = self.companions(wheel_commit, file)
        self._write(sorted({*known, *others}), "companions", wheel_commit, file)

    def _memo(self, subject: tuple[object, ...]) -> Path:
        return cache_dir("indexes") / f"{content_key(self.tool_version, *subject)}.refusal"

    def _read(self, *subject: object) -> list[str]:
        memo = self._memo(subject)
        return list(json.loads(memo.read_bytes())) if memo.exists() else []

    def _write(self, texts: list[str], *subject: object) -> None:
        write_atomically(self._memo(subject), json.dumps(texts).encode())


def _contents(files: Sequence[str], tree: SourceTree) -> list[object]:
    inputs = set().union(*map(tree.included_by, files))
    return [sorted(files), {path: tree.entries[path].id for path in inputs if path in tree.entries}]
