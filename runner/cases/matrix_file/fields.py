"""The types of a matrix's keys. Each reads a node of the YAML tree, so that its errors name the line."""

import ast
import warnings
from collections.abc import Collection
from typing import Annotated, Any, TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, WithJsonSchema

from runner.cases.matrix_file.document import Mapping, Node, Scalar, Sequence
from runner.cases.matrix_file.values import value_of
from runner.errors import suggest

_Item = TypeVar("_Item")
# To YAML, and so to an editor, unquoted text can be a number, a boolean or nothing.
_ANY_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean", "null"]})


def _is_blank(node: Node) -> bool:
    return isinstance(node, Scalar) and not node.style and node.text in ("", "~", "null")


def mapping(node: Node, what: str, keys: Collection[str] | None = None) -> Mapping:
    if _is_blank(node):
        return Mapping(node.file, node.line)
    if not isinstance(node, Mapping):
        raise node.error(f"{what} must be a mapping.", "Write `name: value`, with a space after the colon.")
    for name, key in node.keys.items():
        if keys is not None and name not in keys:
            raise key.error(f"unknown key '{name}' in {what}.", suggest(name, keys))
    return node


def items(node: Node) -> list[Node]:
    """A list, of which a single value is the short form."""
    return node.items if isinstance(node, Sequence) else [] if _is_blank(node) else [node]


def scalar(node: Node, what: str) -> Scalar:
    if not isinstance(node, Scalar):
        raise node.error(f"{what} must be text.", "Quote text that starts with { or [, or holds ': '.")
    return node


def _text(node: Node, info: ValidationInfo) -> Scalar | None:
    return None if _is_blank(node) else scalar(node, f"`{info.field_name}`")


def _flag(node: Node, info: ValidationInfo) -> bool:
    if not isinstance(value := value_of(node), bool):
        raise node.error(f"`{info.field_name}` must be true or false.")
    return value


def _code(node: Node, info: ValidationInfo) -> str:
    """Python source, compiled to find syntax errors but never run."""
    key, source = str(info.field_name), _text(node, info)
    if source is None:
        return ""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(source.text, key, "eval" if key == "output" else "exec", dont_inherit=True)
    except SyntaxError as error:
        if source.style == "|":
            raise node.error(f"syntax error in `{key}`: {error.msg}.", lines_below=error.lineno or 1) from None
        raise node.error(f"syntax error in `{key}`: {error.msg}.", f"Code of several lines needs `{key}: |`.") from None
    except (ValueError, MemoryError, RecursionError):
        raise node.error(f"`{key}` cannot be compiled as Python.") from None
    return source.text if key == "output" or ast.parse(source.text).body else ""


def _requirement(node: Node) -> str:
    try:
        return str(Requirement(text := scalar(node, "an entry of `requires`").text))
    except InvalidRequirement:
        raise node.error(f"'{text}' is not a requirement.", "Write a name, or name==version.") from None


def _bound(node: Node, info: ValidationInfo) -> float:
    if type(value := value_of(node)) not in (int, float) or not value >= 0:
        raise node.error(f"`{info.field_name}` must be a number, 0 or more.")
    return float(value)


def _or_one(schema: dict[str, Any]) -> None:
    schema["anyOf"] = [{"type": schema.pop("type"), "items": schema["items"]}, schema.pop("items"), {"type": "null"}]


Many = Annotated[list[_Item], BeforeValidator(items), Field(json_schema_extra=_or_one)]
Text = Annotated[Scalar | None, PlainValidator(_text), _ANY_SCALAR]
Entry = Annotated[
    Scalar, PlainValidator(lambda node, info: scalar(node, f"an entry of `{info.field_name}`")), _ANY_SCALAR
]
Flag = Annotated[bool, BeforeValidator(_flag)]
Code = Annotated[str, BeforeValidator(_code), _ANY_SCALAR]
Required = Annotated[str, BeforeValidator(_requirement)]
# YAML 1.1 takes 1e-3 for text.
Bound = Annotated[float | None, BeforeValidator(_bound), WithJsonSchema({"type": ["number", "string"], "minimum": 0})]
# Its keys are the user's own, so it is checked once the axes are known.
Names = Annotated[
    Mapping,
    PlainValidator(lambda node, info: mapping(node, f"`{info.field_name}`")),
    WithJsonSchema({"type": ["object", "null"]}),
]
