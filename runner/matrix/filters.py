"""`--only` and `--set`: AXIS=VALUE[,VALUE…] from the command line."""

import re
from collections.abc import Iterable
from typing import Any

from runner.errors import InputError
from runner.matrix import document
from runner.matrix.values import plain_value, same_value, show, value_of


def parse_assignments(assignments: Iterable[str], option: str) -> dict[str, list[str]]:
    """From each name to its values as typed. A name given twice gets the values of both."""
    parsed: dict[str, list[str]] = {}
    for assignment in assignments:
        name, _, values = assignment.partition("=")
        texts = split_values(values)
        if not name.strip() or not all(texts):
            raise InputError(
                f"{option} {assignment}: expected AXIS=VALUE[,VALUE…].", f"For instance: {option} dtype=uint8"
            )
        parsed.setdefault(name.strip(), []).extend(texts)
    return parsed


def split_values(text: str) -> list[str]:
    """Splits at the commas that are outside brackets."""
    values, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            values.append("")
        else:
            values[-1] += character
    return [value.strip() for value in values]


def typed_value(text: str) -> Any:
    """`(3, 4)` and `3x4` are lists here, as `[3, 4]` is."""
    if re.fullmatch(r"[1-9][0-9]*(x[0-9]+)+", text):
        text = f"[{text.replace('x', ',')}]"
    elif text.startswith("("):
        text = text.replace("(", "[").replace(")", "]")
    if text.startswith(("[", "{", '"', "'")):
        return value_of(document.parse(text, "the command line"))
    try:
        return plain_value(text)
    except ValueError:
        return text


def matching_values(text: str, candidates: Iterable[Any]) -> list[Any]:
    """The candidates that a typed value means. Failing any other, `256` means [256, 256]."""
    possible = list(candidates)
    if as_typed := [value for value in possible if show(value) == text]:
        return as_typed
    wanted = typed_value(text)
    return [value for value in possible if same_value(value, wanted)] or [
        value for value in possible if isinstance(value, list) and value and value == [wanted] * len(value)
    ]
