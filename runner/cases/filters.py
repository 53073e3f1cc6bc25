"""`--only` and `--set`: AXIS=VALUE[,VALUE…] from the command line."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from runner.cases.long_values import once_per_value, shortened
from runner.cases.matrix_file import document
from runner.cases.matrix_file.values import plain_value, split_values, value_of
from runner.errors import InputError, listing, suggest
from runner.model.experiment import Options
from runner.model.matrix import Axes, Matrix, values_by_name
from runner.model.values import Tuple, canonical, same_value, show


class Filter:
    def __init__(self, only: Iterable[str], matrices: Iterable[Matrix]) -> None:
        known: dict[str, dict[str, Any]] = {}
        for matrix in matrices:
            axes = {"variant": [v.name for v in matrix.variants], "threads": matrix.threads}
            for name, values in {**axes, **values_by_name(matrix.axes)}.items():
                known.setdefault(name, {}).update((canonical(value), value) for value in values)
        self._wanted: dict[str, set[str]] = {}
        self._canonical = once_per_value(canonical)
        for name, texts in assignments(only, "--only").items():
            if name not in known:
                raise InputError(f"--only: there is no axis '{name}'.", suggest(name, known))
            for text in texts:
                if not (matches := _matching_values(text, known[name].values())):
                    possible = listing((shortened(show(value), 200) for value in known[name].values()), 20)
                    raise InputError(f"--only {name}={text} matches no case.", f"Values of {name}: {possible}.")
                self._wanted.setdefault(name, set()).update(map(canonical, matches))

    def keeps(self, values: Mapping[str, Any]) -> bool:
        return all(self._canonical(values[name]) in texts for name, texts in self._wanted.items() if name in values)

    def keeps_wholly(self, values: Mapping[str, Any]) -> bool:
        """For a program's rows, which need not have every axis."""
        return self._wanted.keys() <= values.keys() and self.keeps(values)

    def variants(self, matrix: Matrix, with_optional: bool = False) -> list[str]:
        if "variant" in self._wanted and "variant" not in values_by_name(matrix.axes):
            return [variant.name for variant in matrix.variants if self.keeps({"variant": variant.name})]
        return [variant.name for variant in matrix.variants if with_optional or not variant.optional]


def with_overrides(matrices: list[Matrix], options: Options) -> list[Matrix]:
    plain = [axis for m in matrices for axis, choices in m.axes.items() if list(choices[0]) == [axis]]
    overrides = {}
    for name, texts in assignments(options.overrides, "--set").items():
        if name not in plain:
            raise InputError(f"--set: '{name}' is not an axis that sets one name.", suggest(name, plain))
        overrides[name] = [{name: value} for value in {canonical(v): v for v in map(_typed_value, texts)}.values()]
    return [
        matrix.replace(
            threads=options.threads or matrix.threads,
            axes={axis: _overridden(axis, own, overrides) for axis, own in matrix.axes.items()},
        )
        for matrix in matrices
    ]


def _overridden(axis: str, own: list[dict[str, Any]], overrides: Axes) -> list[dict[str, Any]]:
    if axis not in overrides or [*own[0]] != [axis]:
        return own
    has_tuples = any(isinstance(choice[axis], Tuple) for choice in own)
    return [{axis: Tuple(new[axis])} if has_tuples and isinstance(new[axis], list) else new for new in overrides[axis]]


def assignments(given: Iterable[str], option: str) -> dict[str, list[str]]:
    """From each name to its values as typed. A name given twice gets the values of both."""
    parsed: dict[str, list[str]] = {}
    for assignment in given:
        name, _, values = assignment.partition("=")
        texts = split_values(values)
        if not name.strip() or not all(texts):
            raise InputError(f"{option} {assignment}: expected AXIS=VALUE[,VALUE…].", f"Try {option} dtype=uint8")
        parsed.setdefault(name.strip(), []).extend(texts)
    return parsed


def _typed_value(text: str) -> Any:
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


def _matching_values(text: str, candidates: Iterable[Any]) -> list[Any]:
    """The candidates that a typed value means. Failing any other, `256` means [256, 256]."""
    possible = list(candidates)
    for spelling in (text, f"torch.{text}"):
        if as_typed := [value for value in possible if show(value) == spelling]:
            return as_typed
    wanted = _typed_value(text)
    squares = [value for value in possible if isinstance(value, list) and value and value == [wanted] * len(value)]
    return [value for value in possible if same_value(value, wanted)] or squares
