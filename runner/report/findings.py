"""What a reader wants first, in words that every format shares."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, get_args

from runner.analysis.comparison import Comparison, Row, Time, by_pairing, change_size, geometric_mean
from runner.analysis.patterns import find_rules
from runner.analysis.verdict import CHANGED, Verdict
from runner.model.experiment import Metric
from runner.model.records import OutputCheck
from runner.model.values import show
from runner.text import call_time, count, figure

# In place of the conditions of a rule that has none.
EVERYWHERE = "across the matrix"


class Problem(NamedTuple):
    kind: str
    where: str
    cause: str


class Pattern(NamedTuple):
    verdict: str
    # Which pairing or matrix it is about, where the report has several.
    scope: str
    speedups: str
    conditions: tuple[str, ...]
    hits: int
    total: int

    def __str__(self) -> str:
        scope = f"{self.scope}: " if self.scope else ""
        where = ", ".join(self.conditions) or EVERYWHERE
        return f"{scope}{self.verdict} {self.speedups}: {where} ({self.hits} of {self.total})"


class Namer:
    """Adds to a row's label only what this report needs to tell its rows apart."""

    def __init__(self, comparison: Comparison) -> None:
        times = comparison.times
        self.shows_matrix = len({time.matrix for time in times}) > 1
        self.shows_threads = len({time.threads for time in times}) > 1
        variants = {(time.matrix, time.variant) for time in times if not time.is_reference}
        self.shows_variant = len(variants) > len({matrix for matrix, _ in variants})

    def __call__(self, item: Row | Time, with_matrix: bool = True) -> str:
        is_within = isinstance(item, Row) and item.build is not None
        is_reference = item.is_reference if isinstance(item, Time) else item.verdict == "reference"
        details = [
            *([item.variant] if (self.shows_variant or is_reference) and not is_within else []),
            *([count(item.threads, "thread")] if self.shows_threads else []),
        ]
        prefix = f"{item.matrix}: " if self.shows_matrix and with_matrix else ""
        return prefix + item.label + (f" [{', '.join(details)}]" if details else "")


def ratio(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:.0f}" if value >= 100 else f"{value:.2g}" if value < 0.1 else f"{value:.2f}"


def speedup_text(row: Row) -> str:
    return "–" if row.speedup is None else f"{ratio(row.speedup)}×"


def interval_text(row: Row) -> str:
    return "–" if row.low is None else f"{ratio(row.low)}–{ratio(row.high)}"


def measured(comparison: Comparison, rows: Sequence[Row]) -> list[Metric]:
    return [metric for metric in comparison.metrics if any(any(row.metrics.get(metric.name, ())) for row in rows)]


def metric_text(metric: Metric, row: Row) -> str:
    return " → ".join(dict.fromkeys(figure(value, metric.unit) for value in row.metrics[metric.name]))


def times_table(comparison: Comparison, times: Sequence[Time]) -> list[list[str]]:
    """With its header. It is for the times that are in no ratio."""
    name, metrics = Namer(comparison), [m for m in comparison.metrics if any(t.metrics.get(m.name) for t in times)]
    lines = [["Case", "Time", "Standard deviation", *(metric.title for metric in metrics)]]
    for time in times:
        seconds = "failed" if time.error else call_time(time.seconds), call_time(time.deviation_seconds)
        lines.append([name(time), *seconds, *(figure(time.metrics[m.name], m.unit) for m in metrics)])
    return lines


def changed_rows(rows: list[Row]) -> list[Row]:
    """Regressions first, and in each direction the largest first."""
    return sorted((r for r in rows if r.verdict in CHANGED), key=lambda r: (r.verdict != "slower", -change_size(r)))


def pairing_title(base: str, head: str, build: str | None, comparison: Comparison) -> str:
    return f"{head} against {base}" + (f" in {build}" if build and not comparison.is_one_build else "")


def tally(rows: list[Row]) -> str:
    counts = Counter(row.verdict for row in rows if row.verdict)
    parts = [f"{counts[verdict]:,} {verdict}" for verdict in get_args(Verdict)]
    if counts["failed"]:
        parts.append(f"{counts['failed']:,} failed")
    text = ", ".join(parts) if counts else f"{count(len(rows), 'row')}, no verdicts"
    mean = geometric_mean(rows)
    return text + (f"; geometric mean {ratio(mean)}×" if mean else "")


def outputs_summary(comparison: Comparison) -> str:
    rows = [row for row in comparison.rows or comparison.variant_rows if row.verdict not in (None, "reference")]
    results = [row.outputs for row in rows]
    if not results or (comparison.is_one_build and set(results) == {"unchecked"}):
        return ""
    if set(results) == {"match"}:
        which = "the one row" if len(rows) == 1 else f"all {len(rows):,} rows"
        return f"Outputs match in {which} (values, shape, dtype, memory format)."
    return "Outputs: " + ", ".join(f"{results.count(kind):,} {kind}" for kind in ("match", "differ", "unchecked")) + "."


def problems(comparison: Comparison) -> list[Problem]:
    """Wrong results first, the largest error at the top."""
    name = Namer(comparison)
    several = len(by_pairing(comparison.rows)) > 1

    def where(row: Row) -> str:
        is_plain = row.build is None and not several
        return name(row) + ("" if is_plain else f" ({pairing_title(row.base, row.head, row.build, comparison)})")

    def from_outputs(kind: str, wanted: Callable[[OutputCheck], bool]) -> list[Problem]:
        checked = [(r, r.check) for r in (*comparison.rows, *comparison.variant_rows) if r.check and wanted(r.check)]
        checked.sort(key=lambda pair: -math.inf if pair[1].max_error is None else -pair[1].max_error)
        return [Problem(kind, where(row), check.note) for row, check in checked]

    times = comparison.times
    return [
        *from_outputs("outputs differ", lambda check: check.result == "differ"),
        *(Problem("check failed", name(t), f"{t.build}: {t.check_failure}") for t in times if t.check_failure),
        *(Problem("failed", name(time), f"{time.build}: {time.error}") for time in times if time.error),
        *from_outputs("not comparable", lambda check: check.is_excused),
        *from_outputs("note", lambda check: check.changes_input and check.result != "differ" and not check.is_excused),
    ]


def patterns(comparison: Comparison, rows: list[Row]) -> list[Pattern]:
    groups: dict[str, list[Row]] = {}
    pairings = by_pairing(rows)
    has_matrices = len({row.matrix for row in rows}) > 1
    for pairing, members in pairings.items():
        title = pairing_title(*pairing, comparison) if len(pairings) > 1 or pairing[2] else ""
        for row in members:
            if row.verdict not in (None, "reference", "failed"):
                groups.setdefault(", ".join(filter(None, (row.matrix * has_matrices, title))), []).append(row)
    return [pattern for scope, members in groups.items() for pattern in _patterns_of(scope, members)]


def _patterns_of(scope: str, rows: list[Row]) -> Iterable[Pattern]:
    facts = [axis_values(row) for row in rows]
    verdicts = [row.verdict or "" for row in rows]
    for verdict, opposite in (CHANGED, CHANGED[::-1]):
        for rule in find_rules(facts, verdicts, list(map(change_size, rows)), verdict, opposite):
            speedups = [rows[position].speedup or 1 for position in rule.hits]
            ends = dict.fromkeys((ratio(min(speedups)), ratio(max(speedups))))
            conditions = tuple(f"{name}={value}" for name, value in rule.conditions)
            yield Pattern(verdict, scope, "–".join(ends) + "×", conditions, len(rule.hits), rule.total)


def axis_values(row: Row) -> dict[str, str]:
    return {name: show(value) for name, value in {**row.case, "variant": row.variant, "threads": row.threads}.items()}
