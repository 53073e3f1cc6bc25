"""What a typed value means. Anything that YAML 1.1 and 1.2 read differently is refused."""

import itertools
import re
from typing import Any

from runner.cases.matrix_file.document import MAX_DEPTH, Mapping, Node, Scalar, Sequence
from runner.model.values import Tuple

_WORDS: dict[str, Any] = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", "None"), None),
}
_INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9])*|0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+)")
_FLOAT = re.compile(r"[-+]?([0-9](_?[0-9])*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)
_LONGEST_NUMBER = 400


def plain_value(text: str) -> Any:
    """The value of unquoted text. Raises ValueError(cause, remedy) where it could be misread."""
    if text in _WORDS:
        return _WORDS[text]
    if not text:
        raise ValueError("a value is missing.", "Write one; `null` gives None.")
    if text.lower() in ("yes", "no", "on", "off"):
        meant = "true" if text.lower() in ("yes", "on") else "false"
        raise ValueError(f"`{text}` could be a boolean or text.", f'Write {meant}, or "{text}" in quotes.')
    if re.fullmatch(r"[-+]?0[0-9_]+", text):
        raise ValueError(f"`{text}` could be octal, decimal or text.", "Drop the leading zero, or quote it.")
    if (found := _tuple(text)) is not None:
        return found
    if text.startswith("(") or text.count("(") != text.count(")"):
        remedy = "Write a tuple such as (256, 256) or (256,), or quote the whole text."
        raise ValueError(f"`{text}` has a parenthesis, but is no tuple.", remedy)
    if re.fullmatch(r"[-+]?[0-9.]+(\s*,\s*[-+]?[0-9.]+)+", text):
        raise ValueError(f"`{text}` would be one piece of text.", f"Write [{text}], or quote it.")
    if len(text) <= _LONGEST_NUMBER:
        if _INTEGER.fullmatch(text):
            return int(text, 0)
        if _FLOAT.fullmatch(text):
            return float(text)
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return text


def split_values(text: str) -> list[str]:
    """Splits at the commas that are outside brackets."""
    values, start, depth = [], 0, 0
    for position, character in enumerate(text):
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            values.append(text[start:position])
            start = position + 1
    return [value.strip() for value in (*values, text[start:])]


def _tuple(text: str) -> Tuple | None:
    depths = list(itertools.accumulate((character == "(") - (character == ")") for character in text))
    if not text.startswith("(") or depths[-1] or 0 in depths[:-1] or max(depths) > MAX_DEPTH:
        return None
    *items, last = split_values(text[1:-1])
    if last and not items:
        return None
    if any(item.startswith(("[", "{", '"', "'")) for item in (*items, last)):
        raise ValueError(f"`{text}` has a list or a quoted text in a tuple.", "Make the whole value a list.")
    return Tuple(map(plain_value, [*items, *filter(None, [last])]))


def value_of(node: Node) -> Any:
    if isinstance(node, Sequence):
        return [value_of(item) for item in node.items]
    if isinstance(node, Mapping):
        return {name: value_of(item) for name, item in node.entries.items()}
    assert isinstance(node, Scalar)
    try:
        return node.text if node.style else plain_value(node.text)
    except ValueError as error:
        raise node.error(*error.args) from None
