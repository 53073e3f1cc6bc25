"""What `runner profile` sets side by side: builds, variants, or the values of one axis."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runner.errors import InputError, suggest
from runner.model.matrix import Case, values_by_name
from runner.model.records import Cell
from runner.model.values import canonical, show

MOST_CASES = 32


class Subject(NamedTuple):
    name: str
    case: Case
    cell: Cell


class ProfileTable(NamedTuple):
    title: str
    # The first is the one that the others are set against.
    subjects: tuple[Subject, ...]


def profile_tables(cases: Sequence[Case], build_names: Sequence[str], axis: str | None) -> list[ProfileTable]:
    if len(cases) > MOST_CASES:
        raise InputError(f"{len(cases)} cases are too many to profile.", f"Choose at most {MOST_CASES} with --only.")
    if len(build_names) > 1:
        if axis:
            raise InputError("--by is for one build.", "Use --build in place of --base and --head.")
        return list(_across_builds(cases, build_names))
    axis = axis or _the_varying_axis(cases)
    return list(_across_values(cases, axis) if axis and axis != "variant" else _across_variants(cases))


def _title(case: Case, detail: str = "") -> str:
    details = [*filter(None, [detail]), *([f"{case.threads} threads"] if len(case.matrix.threads) > 1 else [])]
    return case.label + (f" [{', '.join(details)}]" if details else "")


def _across_builds(cases: Sequence[Case], names: Sequence[str]) -> Iterator[ProfileTable]:
    for case in cases:
        for variant in [variant for variant in case.variants if not variant.reference] or case.variants:
            subjects = tuple(Subject(name, case, Cell(build, variant.name)) for build, name in enumerate(names))
            yield ProfileTable(_title(case, variant.name if len(case.matrix.variants) > 1 else ""), subjects)


def _across_variants(cases: Sequence[Case]) -> Iterator[ProfileTable]:
    for case in cases:
        yield ProfileTable(_title(case), tuple(Subject(v.name, case, Cell(0, v.name)) for v in case.variants))


def _the_varying_axis(cases: Sequence[Case]) -> str | None:
    """Where --only has left just one thing that differs, that is what is to be compared."""
    if len({case.matrix.name for case in cases}) > 1 or all(len(case.variants) > 1 for case in cases):
        return None
    varying = [name for name in cases[0].values if len({canonical(case.values.get(name)) for case in cases}) > 1]
    return varying[0] if len(varying) == 1 and all(varying[0] in case.values for case in cases) else None


def _across_values(cases: Sequence[Case], axis: str) -> Iterator[ProfileTable]:
    known = [name for case in cases for name in values_by_name(case.matrix.axes)]
    if not all(axis in case.values for case in cases):
        raise InputError(f"--by: there is no axis '{axis}'.", suggest(axis, dict.fromkeys([*known, "variant"])))
    groups: dict[tuple[str, int, str, str], list[Subject]] = {}
    for case in cases:
        # Names that one axis sets together change together.
        tied = next(choices[0] for choices in case.matrix.axes.values() if axis in choices[0])
        rest = " ".join(f"{name}={show(value)}" for name, value in case.values.items() if name not in tied)
        for variant in case.variants:
            subject = Subject(f"{axis}={show(case.values[axis])}", case, Cell(0, variant.name))
            groups.setdefault((case.matrix.name, case.threads, rest, variant.name), []).append(subject)
    comparable = {key: subjects for key, subjects in groups.items() if len(subjects) > 1} or groups
    for (matrix, _, rest, variant_name), subjects in comparable.items():
        yield ProfileTable(f"{rest or matrix} [{variant_name}]", tuple(subjects))
