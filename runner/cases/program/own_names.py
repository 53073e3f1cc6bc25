"""The arguments of a program that only name a part of it, and so say nothing that its reports would not."""

import ast
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from runner.cases.program.bundle import Bundle
from runner.model.harmless import split_arguments
from runner.model.program import Program

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_USES = (ast.Name, ast.Attribute)


def own_names(program: Program, bundle: Bundle) -> list[str]:
    """Those that are its files, names in its code or its `choices`, or that select among its tests."""
    if not (arguments := program.arguments):
        return []
    nodes = [node for source in bundle.sources.values() for node in ast.walk(source.tree)]
    defined = {node.name for node in nodes if isinstance(node, _DEFINITIONS)}
    files = {name for name in bundle.files if not name.endswith(".keep")}
    folders = {str(folder) for name in files for folder in PurePosixPath(name).parents}
    used = {node.id if isinstance(node, ast.Name) else node.attr for node in nodes if isinstance(node, _USES)}
    known = {*defined, *used, *files, *folders, *_choices(nodes), *keys_of_code(nodes)}
    values = [word.partition("=")[2] if word.startswith("-") else word for word in arguments]
    selections = [word for before, word in itertools.pairwise(arguments) if before == "-k"]
    named = [value for value in values if value.removeprefix("./").removesuffix("/") in known]
    named += [value for value in values if "," in value and known.issuperset(value.split(","))]
    named += [text for text in selections if _selects_among(text, defined)]
    # A password stays one, also if a function has the same name.
    withheld = {value for _, value in split_arguments(program.replace(own_names=named))}
    return [value for value in named if value not in withheld]


def _choices(nodes: Sequence[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.keyword) and node.arg == "choices":
            yield from (str(part.value) for part in ast.walk(node) if isinstance(part, ast.Constant))


def keys_of_code(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The keys of a table of functions or models, as against one of data."""
    for node in nodes:
        for key, value in zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ():
            if isinstance(key, ast.Constant) and isinstance(value, (*_USES, ast.Lambda, ast.Call)):
                yield str(key.value)


def _selects_among(expression: str, names: set[str]) -> bool:
    words = set(re.findall(r"[^\s()]+", expression)) - {"and", "or", "not"}
    return all(any(word in name for name in names) for word in words)
