"""Running git: never through a shell, never asking for input."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from runner.errors import ServiceError
from runner.text import one_line, without_credentials

_Values = dict[str, str]


class GitError(ServiceError):
    def __init__(self, command: str, stderr: str) -> None:
        lines = [line for line in stderr.splitlines() if line.startswith(("fatal:", "error:"))]
        reason = one_line(without_credentials(lines[0] if lines else stderr))
        remedy = "Check the network, TORCH_AB_TORCH_REPO and TORCH_AB_VISION_REPO."
        if "No space left" in stderr:
            reason, remedy = "the disk is full", "Free some space, for instance with `runner cache prune`."
        super().__init__(f"git {command} failed: {reason}", remedy)
        self.stderr = stderr

    @property
    def is_missing_ref(self) -> bool:
        return any(sign in self.stderr for sign in ("couldn't find remote ref", "not our ref", "unadvertised"))

    @property
    def is_ambiguous(self) -> bool:
        return "is ambiguous" in self.stderr


def git_bytes(
    folder: Path,
    *arguments: str,
    config: _Values | None = None,
    stdin: bytes = b"",
    env: _Values | None = None,
    inherited: Mapping[str, str] = os.environ,
) -> bytes:
    # A hook or an alias may have pointed git at another repository.
    pointers = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
    environment = {name: value for name, value in inherited.items() if name not in pointers}
    environment.update(GIT_TERMINAL_PROMPT="0", GIT_OPTIONAL_LOCKS="0", LC_ALL="C", **(env or {}))
    # Through the environment, since the values may hold credentials that `ps` would show.
    position = int(environment.get("GIT_CONFIG_COUNT") or 0)
    for key, value in {"core.hooksPath": os.devnull, "core.autocrlf": "false", **(config or {})}.items():
        environment.update({f"GIT_CONFIG_KEY_{position}": key, f"GIT_CONFIG_VALUE_{position}": value})
        position += 1
    environment["GIT_CONFIG_COUNT"] = str(position)
    try:
        result = subprocess.run(["git", "-C", folder, *arguments], env=environment, capture_output=True, input=stdin)
    except FileNotFoundError:
        raise ServiceError("git is not installed.", "Install git to use commits and nightlies.") from None
    if result.returncode:
        raise GitError(arguments[0], result.stderr.decode(errors="replace"))
    return result.stdout


def git(folder: Path, *arguments: str, config: _Values | None = None) -> str:
    return git_bytes(folder, *arguments, config=config).decode(errors="replace").strip()


def allow_filters(folder: Path, are_allowed: bool) -> None:
    """Such as Git LFS, which would take the user's login to any server that a commit names."""
    (info := folder / ".git/info").mkdir(exist_ok=True)
    (info / "attributes").write_text("" if are_allowed else "* -filter\n")
