"""Values that are too long to be repeated in each of a matrix's cases."""

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar

from runner.model.matrix import Matrix, values_by_name
from runner.model.values import show

_Result = TypeVar("_Result")
# For the values of all of a matrix's cases together, and again for their labels.
_MOST_CHARACTERS = 64 << 20
_LEAST_ROOM = 1000
_KEPT_CHARACTERS, _HASH_DIGITS = 60, 12


def room_for_each(cases: int) -> int:
    return max(_LEAST_ROOM, _MOST_CHARACTERS // max(cases, 1))


def shortened(text: str, kept: int = _KEPT_CHARACTERS) -> str:
    """The hash keeps texts apart that start alike."""
    if len(text) <= kept + 1 + _HASH_DIGITS:
        return text
    return f"{text[:kept]}…{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:_HASH_DIGITS]}"


def once_per_value(function: Callable[[Any], _Result]) -> Callable[[Any], _Result]:
    """Cases share the very objects of their axes, so each is worked on once, however many cases have it."""
    known: dict[int, tuple[Any, _Result]] = {}

    def remembering(value: Any) -> _Result:
        if id(value) not in known:
            known[id(value)] = value, function(value)  # the value stays alive, so no other gets its id
        return known[id(value)][1]

    return remembering


def has_long_values(matrix: Matrix) -> bool:
    longest = (max(len(show(value)) for value in values) for values in values_by_name(matrix.axes).values())
    return sum(longest) > room_for_each(len(matrix.cases))


def with_short_values(matrix: Matrix) -> Matrix:
    """Only for showing its cases. It is the same object if all its values fit."""
    if not has_long_values(matrix):
        return matrix
    short = once_per_value(lambda value: value if shortened(text := show(value)) == text else shortened(text))
    cases = [case.replace(values={name: short(v) for name, v in case.values.items()}) for case in matrix.cases]
    return matrix.replace(cases=cases)


def shortening_note(matrix: Matrix) -> str:
    return f"The long values of {matrix.name} are cut short here, and end in a hash. The cases get them whole."
