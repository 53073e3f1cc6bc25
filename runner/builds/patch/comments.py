"""Whether two versions of a file differ only in their comments. In any doubt, they differ in more."""

import ast
import itertools
import re
import warnings
from collections.abc import Callable
from pathlib import PurePosixPath

import tomli
import yaml

# Literals come first, since they can hold what looks like a comment. So can a template's ${substitution} hold code.
_CPP_PIECE = re.compile(
    r"""
      (?P<literal> \b(?:u8|[uUL])?R"(?P<delimiter>[^\s()\\]{0,16})\(.*?\)(?P=delimiter)"
                 | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' | \b\d[\w.']* | \#[ \t]*include[ \t]*<[^>\n]*> )
    | (?P<comment> //(?:\\\n|[^\n])* | /\*.*?\*/ )
    | (?P<continuation> \\\n )
    | (?P<space> [ \t]+ )
    """,
    re.VERBOSE | re.DOTALL,
)
_CMAKE_PIECE = re.compile(
    r"""
      (?P<literal> \\. | "(?:\\.|[^"\\])*" | \[(?P<equals>=*)\[.*?\](?P=equals)\] )
    | (?P<comment> \#\[(?P<level>=*)\[.*?\](?P=level)\] | \#[^\n]* )
    | (?P<space> [ \t]+ )
    """,
    re.VERBOSE | re.DOTALL,
)
_CPP_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp")
# Their tables in pyproject.toml are no more to the build than comments are.
_CHECKERS = ("black", "codespell", "isort", "mypy", "pyrefly", "pytest", "ruff", "usort")


def can_have_comments(path: str) -> bool:
    return _reader_of(path) is not None


def differ_only_in_comments(path: str, old: bytes, new: bytes) -> bool:
    code_of = _reader_of(path)
    if code_of is None:
        return False
    try:
        return code_of(old.decode("utf-8-sig")) == code_of(new.decode("utf-8-sig"))
    except (ValueError, TypeError, SyntaxError, RecursionError, yaml.YAMLError):
        return False


def _reader_of(path: str) -> Callable[[str], object] | None:
    file = PurePosixPath(path)
    if file.suffix in _CPP_SUFFIXES:
        return _cpp_code
    if file.suffix == ".cmake" or file.name == "CMakeLists.txt":
        return lambda text: _lines_of_code(text, _CMAKE_PIECE)
    if file.suffix in (".py", ".bzl"):
        return _syntax_tree
    if path == "pyproject.toml":
        return _build_settings
    return _yaml_events if file.suffix == ".yaml" else None


def _lines_of_code(text: str, pieces: re.Pattern[str]) -> tuple[list[str], list[str]]:
    """The lines without their comments, and apart from them the literals, in which all white space counts."""
    literals = []

    def stand_in(piece: re.Match[str]) -> str:
        if piece["literal"] or (piece["comment"] and "${" in piece[0] and pieces is _CPP_PIECE):
            literals.append(piece[0])
            return "#\0" if piece[0].startswith("#") else "\0"  # an include stays a directive
        return " " if piece["comment"] or piece["space"] else ""

    code = pieces.sub(stand_in, text.replace("\r\n", "\n"))
    return [" ".join(line.split()) for line in code.split("\n") if line.strip()], literals


def _cpp_code(text: str) -> tuple[list[str], list[str]]:
    """Only the preprocessor cares where a line ends, and whether a space stands before a bracket."""
    lines, literals = _lines_of_code(text, _CPP_PIECE)
    statements: list[str] = []
    for are_directives, group in itertools.groupby(lines, lambda line: line.startswith("#")):
        own = list(group)
        statements += own if are_directives else [re.sub(r" ?([][(){},;]) ?", r"\1", " ".join(own))]
    return statements, literals


def _build_settings(text: str) -> dict[str, object]:
    settings = tomli.loads(text)
    tools = dict(settings.get("tool", {}))
    return {**settings, "tool": {name: own for name, own in tools.items() if name not in _CHECKERS}}


def _syntax_tree(text: str) -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.dump(ast.parse(text))


def _yaml_events(text: str) -> list[str]:
    """Events, since loading a stranger's file would expand its aliases."""
    return list(map(repr, yaml.parse(text, yaml.BaseLoader)))
