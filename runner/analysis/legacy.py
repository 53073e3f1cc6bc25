"""A comparison from pickles in the older layout. They are unpaired, so they get no verdicts."""

import itertools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from runner.analysis.comparison import BuildSummary, Comparison, Row, Time
from runner.analysis.scatter import standard_deviation
from runner.analysis.warnings import differing, stated_in
from runner.errors import InputError
from runner.model.experiment import FORMAT_1_METRICS
from runner.model.measurements import Results
from runner.text import count, one_line

_UNPAIRED = (
    "These times are unpaired, and each comes from one process. "
    "Noise cannot be told from change, so there are no verdicts."
)
_METHOD = (
    "Speed-up is the ratio of the medians. Its spread follows from the two standard deviations, and is no interval."
)

# A table, a thread count and a row.
_Place = tuple[str, int, str]
# A file's position and one of its columns.
_Column = tuple[int, str]


def compare_pickles(
    loaded: Sequence[tuple[Path, Results]], head_column: str | None, base_column: str | None, heading: str | None
) -> Comparison:
    paths, files = [path for path, _ in loaded], [file for _, file in loaded]
    stems = [path.stem for path in paths]
    names = [stem if stems.count(stem) == 1 else f"{stem} #{number}" for number, stem in enumerate(stems, 1)]
    columns = [list(dict.fromkeys(m.column for m in file.measurements)) for file in files]
    pairs = _chosen_pair(columns, head_column, base_column) if head_column or base_column else _obvious_pairs(columns)
    times, rows = _paired(files, names, pairs, {})
    method = [_METHOD]
    if not any(row.speedup for row in rows) and (builds := _builds_in_env(files, pairs)):
        times, rows = _paired(files, names, pairs, builds)
        method.append(f"`env` names the build: {', '.join(f'{env} in {names[n]}' for n, env in builds.items())}.")
    if not any(row.speedup for row in rows):
        raise _nothing_is_paired(rows)
    (head_file, _), (base_file, _) = pairs[0]
    differences = ", ".join(differing(*(stated_in(files[file].torch_config) for file in (base_file, head_file))))
    return Comparison(
        builds=[
            BuildSummary(name, path.name, None, file.torch_version, config=file.torch_config, origin="a pickle")
            for name, path, file in zip(names, paths, files, strict=True)
        ],
        rows=rows,
        variant_rows=[],
        times=times,
        metrics=FORMAT_1_METRICS,
        warnings=[_UNPAIRED, *([f"The builds also differ in: {differences}."] if differences else [])],
        method=method,
        ratio_heading=(heading or "") if len(pairs) == 1 else "",
    )


def _paired(
    files: list[Results], names: list[str], pairs: list[tuple[_Column, _Column]], builds: dict[int, str]
) -> tuple[list[Time], list[Row]]:
    """`builds` has the `env` that names a file's build. Any other sets a row apart, as in Compare."""
    # Two builds can have one version string, and must not fall into one column for that.
    ambiguous = {head[1] for head, base in pairs if head[1] == base[1]}
    holders: dict[str, set[int]] = defaultdict(set)
    for position, file in enumerate(files):
        for m in file.measurements:
            holders[m.column].add(position)
    ambiguous |= {m.column for n in builds for m in files[n].measurements if m.env and len(holders[m.column]) > 1}

    def heading_of(file: int, column: str) -> str:
        return f"{column} [{names[file]}]" if column in ambiguous else column

    pooled: dict[tuple[_Place, str], list[float]] = defaultdict(list)
    owner: dict[str, str] = {}
    for position, file in enumerate(files):
        for m in file.measurements:
            label = m.row if m.env in ("", builds.get(position)) else f"{m.row} ({m.env})"
            pooled[(m.table, m.threads, label), heading_of(position, m.column)] += m.seconds
            owner.setdefault(heading_of(position, m.column), names[position])
    compared = {heading_of(*side) for pair in pairs for side in pair}
    times = {key: _time(*key, seconds, owner[key[1]], key[1] not in compared) for key, seconds in pooled.items()}
    rows = []
    for place, (head, base) in itertools.product(dict.fromkeys(place for place, _ in times), pairs):
        if any(sides := [times.get((place, heading_of(*side))) for side in (base, head)]):
            rows.append(_row(sides[0], sides[1], names[base[0]], names[head[0]]))
    return list(times.values()), rows


def _builds_in_env(files: list[Results], pairs: list[tuple[_Column, _Column]]) -> dict[int, str]:
    """From a file's position to the one `env` of all that it has to compare. Empty if a file has several."""
    compared = {side for pair in pairs for side in pair}
    envs = {n: {m.env for m in file.measurements if (n, m.column) in compared} for n, file in enumerate(files)}
    if any(len(own) > 1 for own in envs.values()):
        return {}
    return {position: env for position, own in envs.items() for env in own if env}


def _nothing_is_paired(rows: list[Row]) -> InputError:
    def example(row: Row, build: str) -> str:
        where = f"'{one_line(row.label, 80)}' in the table '{one_line(row.matrix, 80)}'"
        return f"{build} has {where} with {count(row.threads, 'thread')}"

    head, base = next(row for row in rows if row.head_seconds), next(row for row in rows if row.base_seconds)
    cause = f"No row is on both sides, so nothing is compared: {example(head, head.head)}; {example(base, base.base)}."
    remedy = "Give both sides the same `label`, `sub_label` and `num_threads`, and the same `env` or one for each file."
    return InputError(cause, remedy)


def _real_columns(columns: list[list[str]]) -> str:
    return "The columns:" + "".join(f"\n  {name!r}" for name in dict.fromkeys(c for file in columns for c in file))


def _chosen_pair(columns: list[list[str]], head: str | None, base: str | None) -> list[tuple[_Column, _Column]]:
    if not head or not base:
        raise InputError("--col1 and --col2 go together.", _real_columns(columns))
    holders = [[position for position, file in enumerate(columns) if name in file] for name in (head, base)]
    for name, found in zip((head, base), holders, strict=True):
        if not found:
            raise InputError(f"There is no column {name!r}.", _real_columns(columns))
    if head == base and len(holders[0]) < 2:
        raise InputError("--col1 and --col2 are the same column.", _real_columns(columns))
    return [((holders[0][0], head), (holders[1][-1], base))]


def _obvious_pairs(columns: list[list[str]]) -> list[tuple[_Column, _Column]]:
    """The first file is the head."""
    if len(columns) == 2:
        own = [[name for name in columns[side] if name not in columns[1 - side]] for side in (0, 1)]
        if not any(own):
            own = [[name for name in file if not name.startswith("Pillow")] for file in columns]
        if len(own[0]) == len(own[1]) == 1:
            return [((0, own[0][0]), (1, own[1][0]))]
        by_variant = [{_variant(name): name for name in file} for file in own]
        shared = [variant for variant in by_variant[0] if variant in by_variant[1] and not variant.startswith("Pillow")]
        if shared and all(len(named) == len(file) for named, file in zip(by_variant, own, strict=True)):
            return [((0, by_variant[0][variant]), (1, by_variant[1][variant])) for variant in shared]
    cause = "It is not obvious which columns to compare: give --col1 (the head) and --col2."
    raise InputError(cause, _real_columns(columns))


def _variant(column: str) -> str:
    return re.sub(r" \(.*", "", column)


def _time(place: _Place, column: str, seconds: list[float], build: str, is_reference: bool) -> Time:
    (table, threads, label), deviation = place, standard_deviation(seconds, statistics.fmean(seconds))
    where = table, dict[str, object](), label, _variant(column), threads
    return Time(*where, build, column, statistics.median(seconds), deviation, is_reference=is_reference)


def _row(base: Time | None, head: Time | None, base_name: str, head_name: str) -> Row:
    speedup, spread, present = None, None, head or base
    assert present
    if base and head and base.seconds and head.seconds:
        speedup = base.seconds / head.seconds
        spread = speedup * math.hypot(*((side.deviation_seconds or 0) / (side.seconds or 1) for side in (base, head)))
    where = present.matrix, present.case, present.label, present.variant, present.threads
    seconds = base.seconds if base else None, head.seconds if head else None
    return Row(*where, base_name, head_name, *seconds, speedup, low=None, high=None, verdict=None, spread=spread)
