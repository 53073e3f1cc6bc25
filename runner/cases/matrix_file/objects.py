"""Axis values that plain data cannot hold: tuples, and the objects that the key `objects` asks for."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any

from runner.cases.matrix_file.document import Scalar
from runner.errors import InputError, suggest
from runner.model.matrix import Axes, Matrix, values_by_name
from runner.model.values import Tuple, python_literal

_OF_TORCH = re.compile(r"torch\.[\w.]+")


def read_objects(entries: Iterable[Scalar], axes: Axes) -> tuple[str, ...]:
    known = values_by_name(axes)
    for entry in (entries := list(entries)):
        if entry.text not in known:
            raise entry.error(f"`objects` names '{entry.text}', which no axis sets.", suggest(entry.text, known))
    return tuple(entry.text for entry in entries)


class Preludes:
    """The code that gives such names their values, before a case's setup."""

    def __init__(self, matrix: Matrix) -> None:
        self._objects, known = matrix.objects, values_by_name(matrix.axes)
        self._names = [name for name, values in known.items() if name in self._objects or _has_a_tuple(values)]
        for name, value in ((own, value) for own in self._objects for value in known[own]):
            try:
                ast.parse(python_literal(value, texts_are_code=True), mode="eval")
            except (SyntaxError, ValueError):
                cause = f"{matrix.file}: `objects` names {name}, but {value!r} is not a Python expression."
                raise InputError(cause, "Write it as in torch.float32.") from None

    def of(self, values: dict[str, Any]) -> str:
        return "\n".join(f"{name} = {python_literal(values[name], name in self._objects)}" for name in self._names)


def hints(matrix: Matrix) -> Iterator[str]:
    """A text that looks like an object would fail only in the run."""
    code = "\n".join([matrix.setup, *(variant.setup + "\n" + variant.stmt for variant in matrix.variants)])
    for name, values in values_by_name(matrix.axes).items():
        example = next((value for value in values if isinstance(value, str) and _OF_TORCH.fullmatch(value)), None)
        is_converted = re.search(
            rf"\b(eval|getattr|attrgetter)\b.*\b{name}\b|\b{name}(\.(split|r?part|re)|\[|\s*==)|\[{name}\]|\{{{name}\}}",
            code,
        )
        if example and name not in matrix.objects and not is_converted and re.search(rf"\b{name}\b", code):
            yield f'Warning: {name} is the text "{example}" in {matrix.file}. For the object, add `objects: [{name}]`.'


def _has_a_tuple(value: Any) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, Tuple) or any(map(_has_a_tuple, parts))
