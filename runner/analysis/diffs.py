"""The part of a change's diff that may be published: PyTorch's source files, without secrets."""

import base64
import codecs
import re
from pathlib import PurePosixPath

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
# The build compiles any other new source file just because it is there.
_NEEDS_A_USER = re.compile(r".*\.(pyi?|h|hpp|cuh|inc|inl|jinja|cmake|bzl)|(torch|functorch)/(?!csrc/).*")
# Of these, PyTorch's own are inputs of its build or tables that its code reads.
_SOURCE_IF_EDITED = re.compile(rf"{_CODE}|.*\.(pyi?|yaml|json|txt|toml|thrift|fbs|proto|sh|in|tpl)|\.gitmodules")


def public_change(change: Change, is_on_public_source: bool = False) -> Change:
    """A file that is not source keeps only its first line, by which it can still be named."""
    parts = [text or _first_line(part) for part, text in _public_texts(change, is_on_public_source).items()]
    return change.replace(diff_base64=base64.b64encode("".join(parts).encode()).decode())


def public_diff(change: Change, name: str, is_on_public_source: bool = False) -> Diff:
    texts = [(_path_of(part), text) for part, text in _public_texts(change, is_on_public_source).items()]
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


def withheld_paths(change: Change) -> set[str]:
    """The files whose change the public diff omits, or may mask a part of."""
    texts = _public_texts(change, is_on_public_source=False)
    return {_path_of(part) for part, text in texts.items() if not text or DIFF_MASK in text}


def _public_texts(change: Change, is_on_public_source: bool) -> dict[bytes, str]:
    """A new module or header is part of the change only if the rest uses it. Otherwise it may be a private draft."""
    texts = {part: _public_text(part, is_on_public_source) for part in _parts(change)}
    unused = {part for part, text in texts.items() if _is_new(text) and _NEEDS_A_USER.fullmatch(_path_of(part))}
    while True:
        code = "\n".join(text for part, text in texts.items() if part not in unused)
        added = "\n".join(re.findall(r"(?m)^\+(?!\+\+ )(.*)", code))
        used = {part for part in unused if _is_used(PurePosixPath(_path_of(part)), added)}
        if not used:
            return {part: "" if part in unused else text for part, text in texts.items()}
        unused -= used


def _is_used(file: PurePosixPath, code: str) -> bool:
    if file.suffix not in (".py", ".pyi"):
        return file.name in code
    module = re.escape(file.parent.name if file.stem == "__init__" else file.stem)
    # The second form is one line of an import in brackets.
    return bool(re.search(rf"(?m)^\s*(from|import) .*\b{module}\b|^\s*{module}( as \w+)?,$", code))


def _is_new(text: str) -> bool:
    return "\nnew file mode " in text.partition("\n@@ ")[0]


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


def _public_text(part: bytes, is_on_public_source: bool) -> str:
    """Empty for data, and for what would not survive being copied from a page."""
    text, path = part.decode(errors="replace"), _path_of(part)
    header, start, hunks = text.partition("\n@@ ")
    sources = _SOURCE_IF_NEW if _is_new(text) else _SOURCE_IF_EDITED
    is_source = _IN_THE_BUILD.fullmatch(path) and sources.fullmatch(path)
    is_a_submodule = re.search(r"(?m)^(new|deleted|index) .*160000$", header)
    is_plain = text.encode() == part and printable(text) == text and "\nGIT binary patch\n" not in header
    is_a_link = re.search(r"(?m)^(new|deleted|index) .*120000$", header)
    if not ((is_source or is_a_submodule) and is_plain) or is_a_link or text == _first_line(part):
        return ""
    # Without the signs in front, since a plus is part of base64.
    lines = hunks.split("\n")
    scanned = without_secrets("\n".join(line[1:] for line in lines), DIFF_MASK).split("\n")
    # PyTorch's own lines hold links that look random, and the diff would no longer apply without them.
    shown = (
        line if is_on_public_source and not line.startswith("+") else line[:1] + rest
        for line, rest in zip(lines, scanned, strict=True)
    )
    return header + start + "\n".join(shown)
