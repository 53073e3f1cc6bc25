"""Running git: never through a shell, never asking for input."""

import contextlib
import os
import re
import select
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from runner.console import Progress
from runner.errors import InputError, ServiceError
from runner.text import one_line, without_credentials

_Values = dict[str, str]
_BROKEN_OFF = re.compile(
    r"early EOF|unexpected disconnect|remote end hung up|Connection reset|Empty reply|RPC failed; curl (?!22)"
    r"|transfer closed|bytes missing|Operation too slow|returned error: (408|429|5\d\d)"
)
_REFUSED = re.compile(r"returned error: 40[134]|No space left|not supported|not allowed")
_NOT_INSTALLED = ("git is not installed.", "Install git to use commits and nightlies.")


class GitError(ServiceError):
    def __init__(self, command: str, stderr: str) -> None:
        lines = [line for line in stderr.splitlines() if line.startswith(("fatal:", "error:"))]
        reason = one_line(without_credentials(lines[0] if lines else stderr))
        remedy = "Check the network, TORCH_AB_TORCH_REPO and TORCH_AB_VISION_REPO."
        if "No space left" in stderr:
            reason, remedy = "the disk is full", "Free some space, for instance with `runner cache prune`."
        super().__init__(f"git {command} failed: {reason}", remedy)
        self.stderr = stderr
        self.is_from_a_fetch = command == "fetch"

    @property
    def is_missing_ref(self) -> bool:
        return any(sign in self.stderr for sign in ("couldn't find remote ref", "not our ref", "unadvertised"))

    @property
    def is_unreachable(self) -> bool:
        signs = ("unable to access", "Could not read from remote", "no answer in")
        return any(sign in self.stderr for sign in signs) and not self.is_missing_ref

    @property
    def is_ambiguous(self) -> bool:
        return "is ambiguous" in self.stderr


def why_fetch_again(error: Exception) -> str:
    """For `retried`: a server that was reached and then failed."""
    if not isinstance(error, GitError) or error.is_missing_ref or _REFUSED.search(error.stderr):
        return ""
    return f"{error.cause.rstrip('.')}." if _BROKEN_OFF.search(error.stderr) else ""


def commit_named(ref: str, run_git: Callable[..., str]) -> str:
    """Raises GitError where there is none."""
    try:
        return run_git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except GitError as error:
        if error.is_ambiguous:
            raise InputError(f"The short SHA {ref} fits several commits.", "Give more of its digits.") from None
        raise


def as_lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def git_bytes(
    folder: Path,
    *arguments: str,
    config: _Values | None = None,
    stdin: bytes = b"",
    env: _Values | None = None,
    inherited: Mapping[str, str] = os.environ,
) -> bytes:
    environment = _environment(config, env, inherited)
    try:
        result = subprocess.run(["git", "-C", folder, *arguments], env=environment, capture_output=True, input=stdin)
    except FileNotFoundError:
        raise ServiceError(*_NOT_INSTALLED) from None
    if result.returncode:
        raise GitError(arguments[0], result.stderr.decode(errors="replace"))
    return result.stdout


def git(folder: Path, *arguments: str, config: _Values | None = None) -> str:
    return git_bytes(folder, *arguments, config=config).decode(errors="replace").strip()


def git_fetch(
    folder: Path,
    remote: str,
    wanted: Iterable[str],
    options: Iterable[str],
    *,
    config: _Values,
    env: _Values,
    title: str,
    quiet_seconds: float = 0,
    patience: float | None = None,
) -> None:
    """Shows git's progress once `quiet_seconds` have passed. Gives up on a server that is silent for `patience`."""
    command = ["git", "-C", str(folder), "fetch", "--progress", "--no-tags", "--no-recurse-submodules", *options]
    started, said, progress = time.monotonic(), b"", None
    with contextlib.ExitStack() as stack:
        stdin = stack.enter_context(tempfile.TemporaryFile())
        stdin.write(as_lines(wanted))
        stdin.seek(0)
        process = subprocess.Popen(
            [*command, "--stdin", remote],
            env=_environment(config, env, os.environ),
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        stack.enter_context(process)
        stack.callback(process.terminate)
        assert process.stderr
        while True:
            seconds = time.monotonic() - started
            if progress is None and seconds >= quiet_seconds:
                progress = stack.enter_context(Progress(title))
            if patience and seconds > patience and not said:
                raise GitError("fetch", f"no answer in {patience:.0f} s")
            if select.select([process.stderr], [], [], 0.2)[0]:
                if not (chunk := os.read(process.stderr.fileno(), 1 << 16)):
                    break
                said += chunk
            elif process.poll() is not None:  # a shared ssh connection may keep the pipe open
                break
            if progress and said.strip():
                progress.update(said[-400:].strip().splitlines()[-1].decode(errors="replace"))
        if process.wait():
            raise GitError("fetch", said.decode(errors="replace"))


def _environment(config: _Values | None, env: _Values | None, inherited: Mapping[str, str]) -> _Values:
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
    return environment


def allow_filters(folder: Path, are_allowed: bool) -> None:
    """Such as Git LFS, which would take the user's login to any server that a commit names."""
    (info := folder / ".git/info").mkdir(exist_ok=True)
    (info / "attributes").write_text("" if are_allowed else "* -filter\n")
