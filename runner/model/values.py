"""The values of axes: telling them apart, and writing them down."""

import json
import math
from collections.abc import Callable
from typing import Any

_compact = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


class Tuple(list[Any]):
    """A tuple as a matrix spells it. For filters, ids and reports it is a list like any other."""

    def __repr__(self) -> str:
        return repr(tuple(self))


def python_literal(value: Any, texts_are_code: bool = False) -> str:
    if isinstance(value, list):
        items = ", ".join(python_literal(item, texts_are_code) for item in value)
        return f"({items}{',' * (len(value) == 1)})" if isinstance(value, Tuple) else f"[{items}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name!r}: {python_literal(v, texts_are_code)}" for name, v in value.items()) + "}"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return value if texts_are_code and isinstance(value, str) else repr(value)


def canonical(value: Any) -> str:
    """Tells 1, 1.0 and true apart, which `==` does not."""
    return json.dumps(value, sort_keys=True)


def same_value(one: Any, other: Any) -> bool:
    """For filters: 1 is 1.0, but not true."""
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other or (one != one and other != other))


def show(value: Any) -> str:
    """A value as `--only` takes it."""
    return value if isinstance(value, str) else _compact(value)


def strict_json(value: Any, stand_in: Callable[[float], object] = str) -> Any:
    """JSON has no infinity or NaN, so something else must stand in for them."""
    if isinstance(value, dict):
        return {name: strict_json(item, stand_in) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item, stand_in) for item in value]
    return stand_in(value) if isinstance(value, float) and not math.isfinite(value) else value
