"""Matrices and the user's selection to the list of cases."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from runner.errors import InputError, listing, suggest
from runner.matrix.filters import matching_values, parse_assignments, typed_value
from runner.matrix.labels import default_label, make_distinct
from runner.matrix.model import MAX_CASES, Case, Matrix, Variant, values_by_name
from runner.matrix.values import identity, same_value, show

# From a name to the identities of its wanted values.
_Wanted = dict[str, set[str]]


@dataclass(frozen=True)
class Selection:
    device: str = "cpu"
    threads: tuple[int, ...] = ()
    only: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()


def expand(matrices: Sequence[Matrix], selection: Selection, with_optional: bool = False) -> list[Case]:
    """Stored runs refer to cases by position, so the order must never change."""
    matrices = _with_overrides(matrices, selection)
    sizes = (math.prod(map(len, matrix.axes.values())) * len(matrix.threads) for matrix in matrices)
    if sum(sizes) > MAX_CASES:
        raise InputError(f"This run has more than the limit of {MAX_CASES:,} cases.", "Split it.")
    wanted = _wanted_values(matrices, selection)
    cases: list[Case] = []
    for matrix in matrices:
        for values, threads, label, variants in _expand_one(matrix, selection.device, wanted, with_optional):
            cases.append(Case(len(cases), matrix, values, threads, label, variants))
    if not cases:
        filters = "".join(f" with --only {text}" for text in selection.only)
        raise InputError(
            f"No case is left on {selection.device}{filters}.",
            "`runner matrix` lists the cases; check --only, `exclude` and `when`.",
        )
    return cases


def _with_overrides(matrices: Sequence[Matrix], selection: Selection) -> list[Matrix]:
    overrides = {
        name: [{name: value} for value in {identity(v): v for v in map(typed_value, texts)}.values()]
        for name, texts in parse_assignments(selection.overrides, "--set").items()
    }
    plain = [axis for m in matrices for axis, choices in m.axes.items() if list(choices[0]) == [axis]]
    for name in overrides:
        if name not in plain:
            raise InputError(f"--set: '{name}' is not an axis that sets one name.", suggest(name, plain))
    return [
        replace(
            matrix,
            threads=selection.threads or matrix.threads,
            axes={
                axis: overrides.get(axis, choices) if list(choices[0]) == [axis] else choices
                for axis, choices in matrix.axes.items()
            },
        )
        for matrix in matrices
    ]


def _filterable(matrix: Matrix) -> dict[str, list[Any]]:
    variants = [variant.name for variant in matrix.variants]
    return {"variant": variants, "threads": list(matrix.threads), **values_by_name(matrix.axes)}


def _wanted_values(matrices: Sequence[Matrix], selection: Selection) -> _Wanted:
    known: dict[str, dict[str, Any]] = {}
    for matrix in matrices:
        for name, values in _filterable(matrix).items():
            known.setdefault(name, {}).update((identity(value), value) for value in values)
    wanted: _Wanted = {}
    for name, texts in parse_assignments(selection.only, "--only").items():
        if name not in known:
            raise InputError(f"--only: there is no axis '{name}'.", suggest(name, known))
        for text in texts:
            matches = matching_values(text, known[name].values())
            if not matches:
                possible = listing(map(show, known[name].values()), 20)
                raise InputError(f"--only {name}={text} matches no case.", f"Values of {name}: {possible}.")
            wanted.setdefault(name, set()).update(map(identity, matches))
    return wanted


def _expand_one(
    matrix: Matrix, device: str, wanted: _Wanted, with_optional: bool
) -> Iterator[tuple[dict[str, Any], int, str, tuple[Variant, ...]]]:
    def is_wanted(values: dict[str, Any]) -> bool:
        return all(identity(values[name]) in wanted[name] for name in wanted if name in values)

    if "variant" in wanted and "variant" not in values_by_name(matrix.axes):
        offered = [variant for variant in matrix.variants if is_wanted({"variant": variant.name})]
    else:
        offered = [variant for variant in matrix.variants if with_optional or not variant.optional]
    combinations = [
        {name: value for choice in choices for name, value in choice.items()}
        for choices in itertools.product(*matrix.axes.values())
    ]
    for threads in matrix.threads:
        if not is_wanted({"threads": threads}):
            continue
        fixed = {"device": device, "threads": threads}
        kept = [values for values in combinations if not _is_excluded(matrix, values | fixed)]
        # Labels are settled before filtering, so that --only never renames a row.
        labels = [
            matrix.label.render(values | fixed) if matrix.label else default_label(values) or matrix.name
            for values in kept
        ]
        for values, label in zip(kept, make_distinct(labels, kept), strict=True):
            if is_wanted(values):
                variants = tuple(v for v in offered if v.when is None or v.when.holds(values | fixed))
                if variants:
                    yield values, threads, label, variants


def _is_excluded(matrix: Matrix, variables: dict[str, Any]) -> bool:
    return any(
        all(any(same_value(variables[name], value) for value in values) for name, values in rule.items())
        for rule in matrix.exclude
    )
