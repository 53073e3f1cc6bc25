"""Reading one typed field from the YAML tree, with errors that name the line."""

import ast
import keyword
import warnings
from collections.abc import Collection

from runner.errors import suggest
from runner.matrix.document import Mapping, Node, Scalar, Sequence
from runner.matrix.values import value_of


def is_blank(node: Node | None) -> bool:
    return node is None or (isinstance(node, Scalar) and not node.style and node.text in ("", "~", "null"))


def mapping(node: Node | None, what: str, keys: Collection[str] | None = None) -> Mapping:
    if node is None or is_blank(node):
        return Mapping(node.file, node.line) if node else Mapping("", 0)
    if not isinstance(node, Mapping):
        raise node.error(f"{what} must be a mapping.", "Write `name: value`, with a space after the colon.")
    for name, key in node.keys.items():
        if keys is not None and name not in keys:
            raise key.error(f"unknown key '{name}' in {what}.", suggest(name, keys))
    return node


def items(node: Node | None) -> list[Node]:
    """A list, of which a single value is the short form."""
    if node is None or is_blank(node):
        return []
    return node.items if isinstance(node, Sequence) else [node]


def scalar(node: Node, what: str) -> Scalar:
    if not isinstance(node, Scalar):
        raise node.error(f"{what} must be text.", "Quote text that starts with { or [, or holds ': '.")
    return node


def optional_scalar(parent: Mapping, key: str) -> Scalar | None:
    node = parent.entries.get(key)
    return None if node is None or is_blank(node) else scalar(node, f"`{key}`")


def flag(parent: Mapping, key: str) -> bool:
    node = parent.entries.get(key)
    if node is None:
        return False
    value = value_of(node)
    if not isinstance(value, bool):
        raise node.error(f"`{key}` must be true or false.")
    return value


def variable_name(key: Scalar) -> str:
    if not key.text.isidentifier() or keyword.iskeyword(key.text):
        raise key.error(f"'{key.text}' cannot be a Python variable.", "Use letters, digits and underscores.")
    if key.text in ("device", "threads"):
        remedy = "Use --device." if key.text == "device" else "Use the top-level key `threads`."
        raise key.error(f"'{key.text}' is set by the runner and cannot be an axis.", remedy)
    return key.text


def code(parent: Mapping, key: str, mode: str = "exec") -> str:
    """Python source, compiled to find syntax errors but never run."""
    node = optional_scalar(parent, key)
    if node is None:
        return ""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(node.text, key, mode, dont_inherit=True)
    except SyntaxError as error:
        if node.style == "|":
            raise node.error(f"syntax error in `{key}`: {error.msg}.", lines_below=error.lineno or 1) from None
        remedy = f"Code of several lines needs `{key}: |`."
        raise node.error(f"syntax error in `{key}`: {error.msg}.", remedy) from None
    except (ValueError, MemoryError, RecursionError):
        raise node.error(f"`{key}` cannot be compiled as Python.") from None
    return node.text if mode == "eval" or ast.parse(node.text).body else ""
