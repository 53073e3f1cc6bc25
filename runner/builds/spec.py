"""The syntax of build specs. Nothing here touches the network."""

import datetime
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from runner.errors import InputError
from runner.settings import cache_root, setting
from runner.text import without_credentials

Kind = Literal["release", "nightly", "sha", "ref", "pr", "merge-base", "worktree", "patch", "wheel", "image", "python"]
_FORMS = (
    "A spec is 2.1.0, stable, nightly, nightly:2026-12-01, a commit SHA, git:REF, pr:N, a PR's URL, "
    "merge-base, worktree:PATH, patch:FILE, wheel:PATH-OR-URL, image:NAME or python:PATH."
)
_RELEASE = re.compile(r"(?:v|torch==)?([0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3})")
_PR_URL = re.compile(r"https?://[^/\s]+/([\w.-]+/[\w.-]+)/pull/([1-9][0-9]{0,8})(?:[/?#]\S*)?")
# No leading dash, which git would take for an option, and none of a refspec's signs.
_REF = re.compile(r"\w[\w./+@-]*(?:[~^][0-9]*)*")
_IMAGE = re.compile(r"[A-Za-z0-9][\w./:@-]*")


@dataclass(frozen=True)
class Spec:
    text: str
    kind: Kind
    # The version, date, ref, number, path or name. Empty for the newest release or nightly.
    value: str = ""
    # OWNER/NAME, from a PR's URL.
    github: str = ""

    @property
    def is_commit(self) -> bool:
        return self.kind in ("sha", "ref", "pr", "merge-base") or self.is_edit

    @property
    def is_edit(self) -> bool:
        return self.kind in ("worktree", "patch")


def parse_spec(typed: str) -> Spec:
    raw = typed.strip()
    text = without_credentials(raw)
    prefix, colon, rest = raw.partition(":")
    if raw in ("stable", "nightly", "merge-base"):
        return Spec(text, "release" if raw == "stable" else "nightly" if raw == "nightly" else "merge-base")
    if raw == "worktree":
        configured = os.path.expanduser(setting("TORCH_REPO").removeprefix("file://"))
        return _prefixed(text, "worktree", configured if os.path.exists(Path(configured, ".git")) else ".")
    if match := _RELEASE.fullmatch(raw):
        return Spec(text, "release", match[1])
    if re.fullmatch(r"[0-9a-fA-F]{7,40}", raw):
        return Spec(text, "sha", raw.lower())
    if match := _PR_URL.fullmatch(raw):
        return Spec(text, "pr", match[2], match[1])
    if colon and prefix in ("nightly", "git", "pr", "worktree", "patch", "wheel", "image", "python"):
        return _prefixed(text, prefix, rest)
    if raw.endswith(".whl"):
        return _prefixed(text, "wheel", raw)
    remedy = _FORMS
    if re.fullmatch(r"v?[0-9]+\.[0-9]+", raw):
        remedy = f"A release has three parts, as in {raw}.0."
    elif raw.lstrip("#").isdecimal():
        remedy = f"For a pull request, write pr:{raw.lstrip('#')}."
    elif raw.endswith((".patch", ".diff")):
        remedy = f"For a diff, write patch:{text}."
    elif raw.startswith(("/", "~", ".")):
        remedy = f"For a checkout, write worktree:{text}. {_FORMS}"
    elif _REF.fullmatch(raw):
        remedy = f"For a branch or a tag, write git:{raw}. {_FORMS}"
    raise InputError(f"'{text}' is not a build spec.", remedy)


def check_ref(ref: str) -> str:
    if not _REF.fullmatch(ref) or ".." in ref:
        raise InputError(f"'{ref}' is not a git ref.", "Give a branch, a tag or a commit SHA.")
    return ref


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def _prefixed(text: str, prefix: str, rest: str) -> Spec:
    if not rest or "\0" in rest:
        raise InputError(f"'{text}' needs a value after the colon.", _FORMS)
    if prefix == "nightly":
        return Spec(text, "nightly", _date(text, rest))
    if prefix == "git":
        return Spec(text, "ref", check_ref(rest))
    if prefix == "pr":
        if not re.fullmatch(r"#?[1-9][0-9]{0,8}", rest):
            raise InputError(f"'{text}' has no PR number.", "Write it as in pr:96848.")
        return Spec(text, "pr", rest.lstrip("#"))
    if prefix == "image":
        if not _IMAGE.fullmatch(rest):
            raise InputError(f"'{rest}' is not an image name.", "Write it as in image:pytorch/pytorch:latest.")
        return Spec(text, "image", rest)
    if prefix == "python":
        return Spec(text, "python", _interpreter(rest))
    path = os.path.abspath(os.path.expanduser(rest.removeprefix("file://")))
    if prefix == "worktree":
        if not os.path.isdir(path):
            raise InputError(f"There is no folder {rest}.", "Give your PyTorch checkout.")
        return Spec(text, "worktree", path)
    if prefix == "patch":
        return Spec(text, "patch", _diff_file(rest, Path(path)))
    if not is_url(rest) and not os.path.isfile(path):
        raise InputError(f"The wheel {text.removeprefix('wheel:')} does not exist.", "Give a file or an http(s) URL.")
    return Spec(text, "wheel", rest if is_url(rest) else path)


def _diff_file(typed: str, path: Path) -> str:
    places = [path]
    # A report names its change without a path, since it is published.
    if re.fullmatch(r"change-[0-9a-f]+\.patch", typed):
        places += [cache_root() / "changes" / typed, *Path.cwd().glob(f"*/{typed}"), *Path.cwd().glob(f"*/*/{typed}")]
    found = next((place for place in places if place.is_file()), None)
    if found is None:
        remedy = "Make one with `git diff > FILE`. A run's own change is in its folder."
        raise InputError(f"There is no file {without_credentials(typed)}.", remedy)
    return str(found)


def _date(text: str, typed: str) -> str:
    for layout in ("%Y-%m-%d", "%Y%m%d"):
        try:
            return datetime.datetime.strptime(typed, layout).date().isoformat()
        except ValueError:
            continue
    raise InputError(f"'{text}' has no valid date.", "Write it as in nightly:2026-12-01.")


def _interpreter(typed: str) -> str:
    path = os.path.expanduser(typed)
    found = shutil.which(str(Path(path, "bin", "python")) if os.path.isdir(path) else path)
    if found is None:
        raise InputError(f"{typed} is not an executable file.", "Give a Python interpreter that has torch.")
    # Not resolved: a virtual environment is known by the link's own place.
    return os.path.abspath(found)
