"""From what a source gives, and the user's selection, to matrices with their cases listed."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from runner.cases.filters import Filter, assignments, with_overrides
from runner.cases.ids import CaseIds
from runner.cases.labels import Labeller, Pieces
from runner.cases.matrix_file.objects import Preludes
from runner.cases.sources import SOURCES
from runner.errors import InputError
from runner.model.experiment import Options
from runner.model.matrix import MAX_CASES, ListedCase, Matrix

Amounts = Mapping[str, Callable[[dict[str, Any]], float]]


@dataclass(frozen=True)
class Grid:
    """A matrix whose cases are yet to be listed. Each function gets a case's values, with `device` and `threads`."""

    matrix: Matrix
    is_excluded: Callable[[dict[str, Any]], bool] = lambda variables: False
    label: Callable[[dict[str, Any]], Pieces] | None = None
    # From a variant's name to whether a case has it. The other variants are in every case.
    conditions: Mapping[str, Callable[[dict[str, Any]], bool]] = field(default_factory=dict)
    # From a variant's name to the bytes and operations of one call.
    amounts: Mapping[str, Amounts] = field(default_factory=dict)


@dataclass(frozen=True)
class Surroundings:
    """The rest of the command, for a source whose `load` has a parameter of this name."""

    options: Options
    # What follows `--`.
    arguments: tuple[str, ...] = ()
    # The modules that `--with` brings.
    provided_modules: frozenset[str] = frozenset()


def load_matrices(
    values: Mapping[str, Any], options: Options, surroundings: Surroundings | None = None
) -> list[Matrix]:
    """`values` has what the user gave for the sources' options."""
    values, surroundings = _with_scripts_apart(values), surroundings or Surroundings(options)
    chosen = {module: {o.name: values[o.name] for o in own if o.name in values} for module, own in SOURCES.items()}
    chosen = {module: arguments for module, arguments in chosen.items() if arguments}
    if not chosen:
        raise InputError("There is nothing to measure.", "Give --script, --stmt or --matrix, as in --matrix interp.")
    if len(chosen) > 1:
        flags = " and ".join(f"--{next(iter(arguments))}" for arguments in chosen.values())
        raise InputError(f"{flags} each say what to measure.", "Give one of them, not both.")
    ((module, arguments),) = chosen.items()
    if "surroundings" in inspect.signature(load := import_module(module).load).parameters:
        arguments["surroundings"] = surroundings
    elif surroundings.arguments:
        remedy = "Only --script and --pytest take arguments, after --."
        raise InputError(f"Got the unexpected argument '{surroundings.arguments[0]}'.", remedy)
    return expand(load(**arguments), options)


def _with_scripts_apart(values: Mapping[str, Any]) -> dict[str, Any]:
    """`--matrix bench.py` means `--script bench.py`."""
    given = values.get("matrix", ())
    if not (scripts := [name for name in given if name.lower().endswith((".py", ".ipynb"))]):
        return dict(values)
    if len(scripts) < len(given):
        raise InputError("A script and a matrix cannot be in one run.", "Give each a run of its own.")
    return {**{n: v for n, v in values.items() if n != "matrix"}, "script": (*values.get("script", ()), *scripts)}


def expand(grids: Sequence[Grid], options: Options) -> list[Matrix]:
    """The journals of format 1 refer to cases by their positions in this order, so it must never change."""
    if any(grid.matrix.operators for grid in grids):
        if options.overrides or options.only:
            raise InputError("--set and --only cannot choose among an operator's cases.", "Write the call with --stmt.")
        return [grid.matrix for grid in grids]
    if any(grid.matrix.program for grid in grids):
        if options.overrides:
            raise InputError("--set cannot change a program's loops.", "Edit it, or choose among its rows with --only.")
        assignments(options.only, "--only")  # the rest has to wait for its rows
        return _with_distinct_names(grid.matrix for grid in grids)
    matrices = with_overrides(_with_distinct_names(grid.matrix for grid in grids), options)
    if sum(math.prod(map(len, matrix.axes.values())) * len(matrix.threads) for matrix in matrices) > MAX_CASES:
        raise InputError(f"This run has more than the limit of {MAX_CASES:,} cases.", "Split it.")
    wanted = Filter(options.only, matrices)
    matrices = [m.replace(cases=_cases(m, g, options.device, wanted)) for m, g in zip(matrices, grids, strict=True)]
    if not any(matrix.cases for matrix in matrices):
        filters = "".join(f" with --only {text}" for text in options.only)
        remedy = "`runner matrix` lists the cases; check --only, `exclude` and `when`."
        raise InputError(f"No case is left on {options.device}{filters}.", remedy)
    return matrices


def _with_distinct_names(matrices: Iterable[Matrix]) -> list[Matrix]:
    """Rows are told apart by their matrix's name, so two matrices cannot share one."""
    named: dict[str, Matrix] = {}
    for matrix in matrices:
        if any((m.file, m.text, m.files) == (matrix.file, matrix.text, matrix.files) for m in named.values()):
            raise InputError(f"The matrix {matrix.file} is given twice.", "Give it once.")
        name = matrix.name
        while name in named:
            name += f" ({matrix.file})"
        named[name] = matrix.replace(name=name)
    return list(named.values())


def _cases(matrix: Matrix, grid: Grid, device: str, wanted: Filter) -> list[ListedCase]:
    offered, preludes = wanted.variants(matrix), Preludes(matrix)
    combinations = [
        {name: value for choice in choices for name, value in choice.items()}
        for choices in itertools.product(*matrix.axes.values())
    ]
    cases, ids, labeller = [], CaseIds(matrix.name), Labeller(len(combinations) * len(matrix.threads))
    for threads in (threads for threads in matrix.threads if wanted.keeps({"threads": threads})):
        fixed = {"device": device, "threads": threads}
        kept = [values for values in combinations if not grid.is_excluded(values | fixed)]
        # Labels are settled before filtering, so that --only never renames a row.
        labels = [
            labeller.joined(grid.label(values | fixed)) if grid.label else labeller.default(values) or matrix.name
            for values in kept
        ]
        for values, label in zip(kept, labeller.distinct(labels, kept), strict=True):
            holding = (v for v in offered if v not in grid.conditions or grid.conditions[v](values | fixed))
            if wanted.keeps(values) and (variants := tuple(holding)):
                known = ((name, grid.amounts[name].items()) for name in variants if grid.amounts.get(name))
                amounts = {name: {key: amount(values | fixed) for key, amount in own} for name, own in known}
                place: dict[str, Any] = {
                    "id": ids.of(values, threads),
                    "values": values,
                    "threads": threads,
                    "label": label,
                }
                cases.append(ListedCase(**place, variants=variants, prelude=preludes.of(values), amounts=amounts))
    return cases
