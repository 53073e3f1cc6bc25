"""`--only` and `--set`: AXIS=VALUE[,VALUE…] from the command line."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from runner.cases.long_values import once_per_value, shortened
from runner.cases.matrix_file import document
from runner.cases.matrix_file.values import plain_value, value_of
from runner.errors import InputError, listing, suggest
from runner.model.experiment import Options
from runner.model.matrix import Matrix, values_by_name
from runner.model.values import canonical, same_value, show


class Filter:
    def __init__(self, only: Iterable[str], matrices: Iterable[Matrix]) -> None:
        known: dict[str, dict[str, Any]] = {}
        for matrix in matrices:
            axes = {"variant": [v.name for v in matrix.variants], "threads": matrix.threads}
            for name, values in {**axes, **values_by_name(matrix.axes)}.items():
                known.setdefault(name, {}).update((canonical(value), value) for value in values)
        self._wanted: dict[str, set[str]] = {}
        self._canonical = once_per_value(canonical)
        for name, texts in _assignments(only, "--only").items():
            if name not in known:
                raise InputError(f"--only: there is no axis '{name}'.", suggest(name, known))
            for text in texts:
                if not (matches := _matching_values(text, known[name].values())):
                    possible = listing((shortened(show(value), 200) for value in known[name].values()), 20)
                    raise InputError(f"--only {name}={text} matches no case.", f"Values of {name}: {possible}.")
                self._wanted.setdefault(name, set()).update(map(canonical, matches))

    def keeps(self, values: Mapping[str, Any]) -> bool:
        return all(self._canonical(values[name]) in texts for name, texts in self._wanted.items() if name in values)

    def variants(self, matrix: Matrix, with_optional: bool = False) -> list[str]:
        if "variant" in self._wanted and "variant" not in values_by_name(matrix.axes):
            return [variant.name for variant in matrix.variants if self.keeps({"variant": variant.name})]
        return [variant.name for variant in matrix.variants if with_optional or not variant.optional]


def with_overrides(matrices: list[Matrix], options: Options) -> list[Matrix]:
    plain = [axis for m in matrices for axis, choices in m.axes.items() if list(choices[0]) == [axis]]
    overrides = {}
    for name, texts in _assignments(options.overrides, "--set").items():
        if name not in plain:
            raise InputError(f"--set: '{name}' is not an axis that sets one name.", suggest(name, plain))
        overrides[name] = [{name: value} for value in {canonical(v): v for v in map(_typed_value, texts)}.values()]
    return [
        matrix.replace(
            threads=options.threads or matrix.threads,
            axes={axis: overrides.get(axis, own) if [*own[0]] == [axis] else own for axis, own in matrix.axes.items()},
        )
        for matrix in matrices
    ]


def _assignments(assignments: Iterable[str], option: str) -> dict[str, list[str]]:
    """From each name to its values as typed. A name given twice gets the values of both."""
    parsed: dict[str, list[str]] = {}
    for assignment in assignments:
        name, _, values = assignment.partition("=")
        texts = _split_values(values)
        if not name.strip() or not all(texts):
            raise InputError(f"{option} {assignment}: expected AXIS=VALUE[,VALUE…].", f"Try {option} dtype=uint8")
        parsed.setdefault(name.strip(), []).extend(texts)
    return parsed


def _split_values(text: str) -> list[str]:
    """Splits at the commas that are outside brackets."""
    values, start, depth = [], 0, 0
    for position, character in enumerate(text):
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            values.append(text[start:position])
            start = position + 1
    return [value.strip() for value in (*values, text[start:])]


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
    if as_typed := [value for value in possible if show(value) == text]:
        return as_typed
    wanted = _typed_value(text)
    squares = [value for value in possible if isinstance(value, list) and value and value == [wanted] * len(value)]
    return [value for value in possible if same_value(value, wanted)] or squares
