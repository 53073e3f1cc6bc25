"""The keys `axes` and `exclude`."""

import keyword
import math
from collections.abc import Callable
from typing import Any

from runner.cases.matrix_file.document import Mapping, Node, Scalar
from runner.cases.matrix_file.fields import items, mapping
from runner.cases.matrix_file.values import value_of
from runner.errors import listing, suggest
from runner.model.matrix import MAX_CASES, Axes, values_by_name
from runner.model.values import canonical, same_value, show


def read_axes(parent: Mapping, thread_counts: int) -> Axes:
    if math.prod(len(items(axis)) for axis in parent.entries.values()) * thread_counts > MAX_CASES:
        raise parent.error(f"these axes give more than the limit of {MAX_CASES:,} cases.", "Split the matrix.")
    axes = {axis: _choices(key, parent.entries[axis]) for axis, key in parent.keys.items()}
    set_by: dict[str, str] = {}
    for axis, key in parent.keys.items():
        for name in axes[axis][0]:
            if set_by.setdefault(name, axis) != axis:
                raise key.error(f"'{name}' is set by two axes, '{set_by[name]}' and '{axis}'.", "Rename one.")
    return axes


def _choices(axis: Scalar, node: Node) -> list[dict[str, Any]]:
    choices: dict[str, dict[str, Any]] = {}
    null_alone = isinstance(node, Scalar) and bool(node.text)
    for item in [node] if null_alone else items(node):
        named = [(item.keys[n], v) for n, v in item.entries.items()] if isinstance(item, Mapping) else [(axis, item)]
        choice = {_variable_name(key): value_of(value) for key, value in named}
        if set(choice) != set(first := next(iter(choices.values()), choice)):
            cause = f"this value of '{axis.text}' sets {listing(choice)}, but the first sets {listing(first)}."
            raise item.error(cause, "Every value of an axis must set the same names.")
        if choices.setdefault(canonical(choice), choice) is not choice:
            raise item.error(f"the axis '{axis.text}' has this value twice.", "Keep one of them.")
    if not choices:
        raise axis.error(f"the axis '{axis.text}' has no values.")
    return list(choices.values())


def _variable_name(key: Scalar) -> str:
    if not key.text.isidentifier() or keyword.iskeyword(key.text):
        raise key.error(f"'{key.text}' cannot be a Python variable.", "Use letters, digits and underscores.")
    if key.text in ("device", "threads"):
        remedy = "Use --device." if key.text == "device" else "Use the top-level key `threads`."
        raise key.error(f"'{key.text}' is set by the runner and cannot be an axis.", remedy)
    return key.text


def read_exclusion(node: Mapping, axes: Axes) -> Callable[[dict[str, Any]], bool]:
    known = {**values_by_name(axes), "device": ["cpu", "cuda"], "threads": []}
    if not mapping(node, "`exclude`", known).entries:
        raise node.error("an empty rule would exclude every case.", "Name an axis and a value, or remove it.")
    rule = {}
    for name, item in node.entries.items():
        value, possible = value_of(item), known[name]
        is_one_value = not isinstance(value, list) or any(same_value(value, other) for other in possible)
        rule[name] = [value] if is_one_value else value
        for one in rule[name]:
            if not (type(one) is int if name == "threads" else any(same_value(one, p) for p in possible)):
                remedy = suggest(show(one), dict.fromkeys(map(show, possible)))
                raise item.error(f"`exclude` names {name}={show(one)}, which no case has.", remedy)
    return lambda variables: all(any(same_value(variables[name], v) for v in values) for name, values in rule.items())
