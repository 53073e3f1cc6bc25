"""The axes and labels of a program's rows. Loop variables come first, and other things only where rows need them."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from runner.model.program import Sighting
from runner.model.values import canonical, show
from runner.text import one_line

_LONGEST_TITLE = 80
# For each kind of suite: the values that make a row's title, and those that its label can do without.
_TITLES = {"operators": (("op", "pass"), ("file", "tag")), "pytest_suite": (("test",), ("file",))}


@dataclass
class Row:
    sighting: Sighting
    values: dict[str, Any]
    label: str = ""


def named_rows(sightings: Sequence[Sighting], kind: str) -> list[Row]:
    rows = [Row(sighting, dict(sighting.values)) for sighting in sightings]
    _take_out_thread_counts(rows)
    if len({row.sighting.timed for row in rows if not row.sighting.labels}) > 1:
        for row in (row for row in rows if not row.sighting.labels and not _names_its_function(row)):
            row.values.setdefault("timed", one_line(row.sighting.timed, _LONGEST_TITLE))
    further: list[Callable[[Sighting], dict[str, Any]]] = [
        lambda sighting: sighting.labels,
        lambda sighting: sighting.arguments,
        lambda sighting: {"timed": sighting.timed},
        lambda sighting: {_short(path): text for path, text in sighting.form.items()},
        lambda sighting: {_short(path): text for path, text in sighting.others.items()},
        lambda sighting: {"line": sighting.line},
    ]
    for candidates in further:
        for alike in _alike(rows, _identity):
            _tell_apart(alike, [candidates(row.sighting) for row in alike])
    for alike in _alike(rows, _identity):
        _tell_apart(alike, [{"number": number} for number in range(1, len(alike) + 1)])
    for row in rows:
        row.values = {f"{n}_" if n in ("threads", "variant") else n: value for n, value in row.values.items()}
        row.label = _label(row, kind, is_brief=True)
    for row in (row for alike in _alike(rows, lambda row: (row.label, row.sighting.threads)) for row in alike):
        row.label = _label(row, kind, is_brief=False)
    for alike in _alike(rows, lambda row: (row.label, row.sighting.threads)):  # 1 and "1" print alike
        for number, row in enumerate(alike, 1):
            row.label += f" ({number})"
    if kind == "script":
        _give_every_row_every_axis(rows, further)
    return rows


def _give_every_row_every_axis(rows: list[Row], further: Sequence[Callable[[Sighting], dict[str, Any]]]) -> None:
    """Or a filter or a chart on that axis would lose rows. A Timer's label is an axis wherever it varies."""
    labels = dict.fromkeys(name for row in rows for name in row.sighting.labels)
    varying = [name for name in labels if len({row.sighting.labels.get(name) for row in rows}) > 1]
    names = dict.fromkeys([*(name for row in rows for name in row.values), *varying])
    for row in rows:
        offered = {name: value for more in reversed(further) for name, value in more(row.sighting).items()}
        row.values = {name: row.values.get(name, offered.get(name)) for name in names}


def _identity(row: Row) -> Hashable:
    return canonical(row.values), row.sighting.threads


def _alike(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return [group for group in groups.values() if len(group) > 1]


def _take_out_thread_counts(rows: list[Row]) -> None:
    """A loop over thread counts is the `threads` of its rows, so that --threads can replace it."""
    for name in {name for row in rows for name in row.values}:
        having = [row for row in rows if name in row.values]
        is_the_count = all(row.values[name] == row.sighting.threads for row in having)
        if is_the_count and ("thread" in name.lower() or len({row.sighting.threads for row in having}) > 1):
            for row in having:
                del row.values[name]


def _names_its_function(row: Row) -> bool:
    return row.sighting.timed in row.values.values()


def _tell_apart(rows: list[Row], offered: list[dict[str, Any]]) -> None:
    names = dict.fromkeys(name for own in offered for name in own)
    varying = [name for name in names if len({canonical(own.get(name)) for own in offered}) > 1][:8]
    for row, own in zip(rows, offered, strict=True):
        row.values.update({name: own[name] for name in varying if name in own and name not in row.values})


def _short(path: str) -> str:
    return path.removeprefix("fn.")


def _label(row: Row, kind: str, is_brief: bool) -> str:
    heading, spare = _TITLES.get(kind, ((), ()))
    labels, values = row.sighting.labels, row.values
    title = " ".join(show(values[name]) for name in heading if name in values)
    title = title or " | ".join(filter(None, labels.values())) or one_line(row.sighting.timed, _LONGEST_TITLE)

    def is_said(name: str, value: Any) -> bool:
        if name in (*heading, *labels) or (name, value) == ("timed", title) or (title and name in spare and is_brief):
            return True
        spelt = (show(value), str(value), str(tuple(value)) if isinstance(value, list) else show(value))
        is_in_the_title = any(re.search(rf"(?<![\w.]){re.escape(text)}(?![\w.])", title) for text in spelt)
        return is_brief and is_in_the_title and (bool(labels) or value == title)

    rest = [f"{name}={show(value)}" for name, value in values.items() if not is_said(name, value)]
    return " ".join(filter(None, [title, *rest])) or row.sighting.line
