"""The part of a change's diff that may be published: PyTorch's source files, without secrets."""

import base64
import codecs
import re

from runner.analysis.comparison import Diff
from runner.model.build import Change
from runner.redaction import without_secrets
from runner.text import printable

# Source files have rows of stars of their own.
DIFF_MASK = "***masked***"
_CODE = r".*\.(c|cc|cpp|cu|cuh|h|hpp|inc|inl|hip|m|mm|metal|glsl|S|cmake|bzl|jinja)|(.*/)?CMakeLists\.txt"
_IN_THE_BUILD = re.compile(
    r"(aten|c10|caffe2|cmake|functorch|third_party|tools|torch|torchgen|\.ci/docker)/.*"
    r"|setup\.py|pyproject\.toml|version\.txt|requirements(-build)?\.txt|CMakeLists\.txt|[^/]*\.bzl|MANIFEST\.in"
    r"|\.gitmodules"
)
# A new file can be anything that lay in the checkout, such as the user's script or their data.
_SOURCE_IF_NEW = re.compile(rf"{_CODE}|(torch|functorch|torchgen|tools/autograd)/.*\.pyi?")
# Of these, PyTorch's own are inputs of its build or tables that its code reads.
_SOURCE_IF_EDITED = re.compile(rf"{_CODE}|.*\.(pyi?|yaml|json|txt|toml|thrift|fbs|proto|sh|in|tpl)|\.gitmodules")


def public_change(change: Change) -> Change:
    """A file that is not source keeps only its first line, by which it can still be named."""
    parts = [_public_text(part) or _first_line(part) for part in _parts(change)]
    return change.replace(diff_base64=base64.b64encode("".join(parts).encode()).decode())


def public_diff(change: Change, name: str) -> Diff:
    texts = [(_path_of(part), _public_text(part)) for part in _parts(change)]
    body = "".join(text for _, text in texts)
    return Diff(
        file=change.file_name,
        name=name,
        parent=change.parent,
        text=f"base-commit: {change.parent}\n\n{body}" if body else "",
        files=tuple(dict.fromkeys(path for path, text in texts if text)),
        omitted=tuple(dict.fromkeys(path for path, text in texts if not text)),
        masked=DIFF_MASK in body,
    )


def _parts(change: Change) -> list[bytes]:
    """One for each file."""
    parts = re.split(rb"(?m)^(?=diff --git )", base64.b64decode(change.diff_base64))
    return [part for part in parts if part.startswith(b"diff --git ")]


def _first_line(part: bytes) -> str:
    return part.partition(b"\n")[0].decode(errors="replace") + "\n"


def _path_of(part: bytes) -> str:
    """The diff is made without renames, so both its names are the same. git quotes an unusual one as C does."""
    names = part.partition(b"\n")[0].removeprefix(b"diff --git ")
    name = names[: len(names) // 2]
    if quoted := re.fullmatch(rb'"((?:[^\\]|\\[0-3][0-7]{2}|\\[abtnvfr"\\])*)"', name):
        name = codecs.decode(quoted[1], "unicode_escape").encode("latin-1")
    return name.removeprefix(b"a/").decode(errors="replace")


def _public_text(part: bytes) -> str:
    """Empty for data, and for what would not survive being copied from a page."""
    text, path = part.decode(errors="replace"), _path_of(part)
    header, start, hunks = text.partition("\n@@ ")
    is_new = "\nnew file mode " in header
    is_source = _IN_THE_BUILD.fullmatch(path) and (_SOURCE_IF_NEW if is_new else _SOURCE_IF_EDITED).fullmatch(path)
    is_a_submodule = re.search(r"(?m)^(new|deleted|index) .*160000$", header)
    is_plain = text.encode() == part and printable(text) == text and "\nGIT binary patch\n" not in header
    is_a_link = re.search(r"(?m)^(new|deleted|index) .*120000$", header)
    if not ((is_source or is_a_submodule) and is_plain) or is_a_link or text == _first_line(part):
        return ""
    # Without the signs in front, since a plus is part of base64.
    lines = hunks.split("\n")
    scanned = without_secrets("\n".join(line[1:] for line in lines), DIFF_MASK).split("\n")
    return header + start + "\n".join(line[:1] + rest for line, rest in zip(lines, scanned, strict=True))
