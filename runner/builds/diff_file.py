"""`patch:FILE`: a diff, applied to the base's source."""

import re
from pathlib import Path

from runner.builds.patch.changes import DoesNotApply, apply
from runner.builds.refs import Revision
from runner.builds.repository import Repository
from runner.builds.spec import Spec
from runner.errors import InputError

_MAKE_ONE = "Make one in the checkout's top folder with `git diff > FILE`."


def applied(spec: Spec, base: str | None, repository: Repository) -> Revision:
    """Where the base has no known source, the diff's own `base-commit:` line stands in."""
    text = Path(spec.value).read_bytes().removeprefix(b"\xef\xbb\xbf")
    stated = re.search(rb"^base-commit: ([0-9a-f]{40})\s*$", text, re.MULTILINE)
    if not (stated or re.search(rb"^(diff --git|\+\+\+) ", text, re.MULTILINE)):
        problem = "is not a diff in plain UTF-8 text" if text.strip() else "is empty"
        raise InputError(f"{spec.value} {problem}.", _MAKE_ONE)
    if base is None and stated is None:
        raise InputError(
            f"{spec.text} is applied to the base's source, which is not known here.",
            "Use it as a --head, with a nightly, a commit, or a release whose tag the repository has.",
        )
    parent = repository.resolve(base or (stated[1].decode() if stated else ""))
    has_prefixes = not re.search(rb"^diff --git (.+) \1\r?$", text, re.MULTILINE)  # git's diff.noprefix
    try:
        return Revision(spec, apply(repository, parent, _as_git_wrote_it(text), has_prefixes), checked_out=parent)
    except DoesNotApply as reason:
        raise InputError(
            f"{spec.value} does not apply to {parent[:10]}, the base's source: {reason}.",
            "Rebase the change, or give the commit that it was made from as --base. " + _MAKE_ONE,
        ) from None


def _as_git_wrote_it(text: bytes) -> bytes:
    """Saved from a browser or an editor, a diff may get CRLF on every line, or lose its last newline."""
    if re.search(rb"^(diff --git|@@ ).*\r$", text, re.MULTILINE):
        text = text.replace(b"\r\n", b"\n")
    start = re.search(rb"^(diff --git|---) ", text, re.MULTILINE)
    return text.removesuffix(b"\n") + b"\n" if start else b""
