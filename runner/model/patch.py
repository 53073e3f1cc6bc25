"""What a build with a change in it stores, so that it can be made again."""

import base64
from typing import Annotated

from pydantic import Field, StringConstraints

from runner.frozen import Frozen

_Text = Annotated[str, StringConstraints(max_length=400)]


class Recompiled(Frozen):
    """C++ files that are compiled again and take over from the wheel's own."""

    repository: str
    # Where this side's files come from, and where the wheel's came from. On a base they are the same.
    commit: str
    wheel_commit: str
    # The same for all sides of a comparison.
    files: tuple[str, ...]
    # Set once the wheel's own GCC has proved to be out of reach.
    with_system_compiler: bool = False


class Change(Frozen):
    """A diff that gives a commit which exists nowhere else: uncommitted edits, or a PR on top of a nightly."""

    parent: str
    commit: str
    diff_base64: str

    @property
    def file_name(self) -> str:
        return f"change-{self.commit[:12]}.patch"

    @property
    def file_content(self) -> bytes:
        """For `patch:FILE`. The first line is as `git format-patch --base` writes it."""
        return f"base-commit: {self.parent}\n\n".encode() + base64.b64decode(self.diff_base64)


class PatchProof(Frozen):
    """What a live worker says of the recompiled code in it."""

    commit: _Text
    files: Annotated[list[_Text], Field(max_length=1000)]
    compiler: _Text
    wheel_compiler: _Text
    # Of the unchanged files' functions, how many came out as large as the wheel's.
    functions: int
    functions_of_equal_size: int
    # The wheel's references and entry points that were seen to lead to the new code.
    replaced: int
    notes: Annotated[list[_Text], Field(max_length=20)]
