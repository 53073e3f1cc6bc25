"""The names of a call's arguments, and the flags that it has left at their defaults."""

from __future__ import annotations

import contextlib
import inspect
import re
from typing import Any, NamedTuple

import torch

_NO_DEFAULT = inspect.Parameter.empty
_QUOTED_WORD = re.compile(r"""``['"]([a-z][\w-]{1,30})['"]``""")
_MOST_CHOICES = 12


class _Parameter(NamedTuple):
    name: str
    # As its signature spells it.
    type: str
    default: Any


def named_arguments(name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> list[dict[str, Any]]:
    """One that the call leaves out has no `value`."""
    overloads = [own for own in _signatures(name, function) if _can_take(own, args, kwargs)]
    # Backwards, so that the first overload with a name decides.
    known = {parameter.name: parameter for own in reversed(overloads) for parameter in own}
    positional = [parameter.name for parameter in overloads[0]] if overloads else ["_"] * len(args)
    found = [{"name": own, "value": value} for own, value in zip(positional, args)]
    for own in dict.fromkeys((*kwargs, *known)):
        if own in kwargs and not (own in known and _is_default(kwargs[own], known[own].default)):
            found.append({"name": own, "is_keyword": True, "value": kwargs[own]})
        elif own not in positional[: len(args)]:
            found.append({"name": own, "is_keyword": True})
    for argument in (argument for argument in found if argument["name"] in known):
        parameter = known[argument["name"]]
        argument["choices"] = _choices(parameter, function) or ([] if "value" in argument else _near(parameter.default))
    return found


def _near(default: Any) -> list[Any]:
    """A Python function hands on all its arguments, so a default cannot be told from a number that was given."""
    numbers = [0.5, 2.0, 3.0] if type(default) is float else [default + 1, default + 2] if type(default) is int else []
    return [number for number in numbers if number != default]


def _is_default(value: Any, default: Any) -> bool:
    return isinstance(value, (bool, int, float, str, type(None))) and type(value) is type(default) and value == default


def _signatures(name: str, function: Any) -> list[list[_Parameter]]:
    """That of a Python function, or else those of the operator with its name."""
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters.values()
        if not any(own.kind in (own.VAR_POSITIONAL, own.VAR_KEYWORD) for own in parameters):
            return [[_Parameter(own.name, f"{own.annotation} {type(own.default)}", own.default) for own in parameters]]
    parts = name.split(".")
    operator = (
        parts[3] if parts[1] == "ops" else "_".join(parts[1 if parts[1] in ("linalg", "fft", "special") else -1 :])
    )
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{operator}")
    # A schema's default is not always the Python binding's, so a value that was given stays.
    return [
        [_Parameter(own.name, str(own.type), _NO_DEFAULT) for own in schema.arguments if not own.is_out]
        for schema in schemas
    ]


def _can_take(parameters: list[_Parameter], args: Any, kwargs: dict[str, Any]) -> bool:
    has_the_names = len(args) <= len(parameters) and set(kwargs) <= {own.name for own in parameters[len(args) :]}
    tensors = (own for own, value in zip(parameters, args) if isinstance(value, torch.Tensor))
    return has_the_names and not any(
        re.fullmatch(r"int|float|number|bool|str|List\[\w+\]", own.type) for own in tensors
    )


def _choices(parameter: _Parameter, function: Any) -> list[Any]:
    if re.search(r"\bbool\b", parameter.type):
        return [value for value in (False, True) if value is not parameter.default]
    if not re.search(r"\bstr\b", parameter.type):
        return []
    # From its entry in the list of arguments up to the next one.
    entry = re.search(rf"(?ms)^( +){parameter.name}\b[^\n:]*:(.*?)(?=^\1\w|^ ?\w|\Z)", function.__doc__ or "")
    words = dict.fromkeys(_QUOTED_WORD.findall(entry[2] if entry else ""))
    return [word for word in words if word != parameter.default][:_MOST_CHOICES]
