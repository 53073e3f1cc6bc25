"""What a reader wants first, in words that every format shares."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, get_args

from runner.analysis import reach
from runner.analysis.comparison import (
    NOT_MEASURED,
    Comparison,
    Pairing,
    Row,
    Time,
    by_pairing,
    change_size,
    geometric_mean,
)
from runner.analysis.evidence import gaps_of
from runner.analysis.patterns import find_rules
from runner.analysis.verdict import CHANGED, Verdict, tolerated_slowdown_percent
from runner.errors import listing
from runner.model.experiment import Metric
from runner.model.values import show
from runner.report.memory import LESS_MEMORY, MORE_MEMORY, memory_text
from runner.text import call_time, count, figure

# In place of the conditions of a rule that has none.
EVERYWHERE = "across the matrix"
LESS_ACCURATE = "less accurate"
NO_EVIDENCE = "no evidence"
_ROWS_NAMED_FOR_A_CAUSE = 3


class Problem(NamedTuple):
    kind: str
    where: str
    cause: str
    log: str = ""

    @property
    def pointer(self) -> str:
        return f" (see {self.log})" if self.log else ""


class Pattern(NamedTuple):
    verdict: str
    # Which pairing or matrix it is about, where the report has several.
    scope: str
    speedups: str
    conditions: tuple[str, ...]
    hits: int
    total: int
    # Its rows have the verdict only together, and the hits are those that lean that way.
    is_group: bool = False

    @property
    def size(self) -> str:
        return f"as a group, {self.speedups}" if self.is_group else self.speedups

    @property
    def share(self) -> str:
        remark = " lean that way" if self.is_group else ""
        return f"{self.hits} of {self.total}{remark}"

    def __str__(self) -> str:
        scope = f"{self.scope}: " if self.scope else ""
        where = ", ".join(self.conditions) or EVERYWHERE
        return f"{scope}{self.verdict} {self.size}: {where} ({self.share})"


class Namer:
    """Adds to a row's label only what this report needs to tell its rows apart."""

    def __init__(self, comparison: Comparison, shown: Callable[[str], str] = str) -> None:
        times, self._shown = comparison.times, shown
        self.shows_matrix = len({time.matrix for time in times}) > 1
        self.shows_threads = len({time.threads for time in times}) > 1
        variants = {(time.matrix, time.variant) for time in times if not time.is_reference}
        self.shows_variant = len(variants) > len({matrix for matrix, _ in variants})

    def __call__(self, item: Row | Time, with_matrix: bool = True) -> str:
        is_within = isinstance(item, Row) and item.build is not None
        is_reference = item.is_reference if isinstance(item, Time) else item.verdict == "reference"
        details = [
            *([self._shown(item.variant)] if (self.shows_variant or is_reference) and not is_within else []),
            *([count(item.threads, "thread")] if self.shows_threads else []),
        ]
        prefix = (
            f"{self._shown(item.matrix)}: " if self.shows_matrix and with_matrix and not _names_its_matrix(item) else ""
        )
        return prefix + self._shown(item.label) + (f" [{', '.join(details)}]" if details else "")


def _names_its_matrix(item: Row | Time) -> bool:
    """As the label of a matrix without axes does."""
    return item.label == item.matrix or item.label.startswith((f"{item.matrix} ", f"{item.matrix}:"))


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


def time_text(time: Time) -> str:
    return "failed" if time.error else NOT_MEASURED if time.is_unmeasured else call_time(time.seconds)


def times_table(comparison: Comparison, times: Sequence[Time], shown: Callable[[str], str] = str) -> list[list[str]]:
    """With its header. It is for the times that are in no ratio."""
    name = Namer(comparison, shown)
    metrics = [m for m in comparison.metrics if any(t.metrics.get(m.name) for t in times)]
    lines = [["Case", "Time", "Standard deviation", *(metric.title for metric in metrics)]]
    for time in times:
        seconds = time_text(time), call_time(time.deviation_seconds)
        lines.append([name(time), *seconds, *(figure(time.metrics[m.name], m.unit) for m in metrics)])
    return lines


def changed_rows(rows: list[Row]) -> list[Row]:
    """Regressions first, and in each direction the largest first."""
    return sorted((r for r in rows if r.verdict in CHANGED), key=lambda r: (r.verdict != "slower", -change_size(r)))


def pairing_title(base: str, head: str, build: str | None, comparison: Comparison) -> str:
    return f"{head} against {base}" + (f" in {build}" if build and not comparison.is_one_build else "")


def tally(rows: list[Row]) -> str:
    counts = Counter(row.shown_verdict for row in rows if row.verdict)
    parts = [f"{counts[verdict]:,} {verdict}" for verdict in get_args(Verdict)]
    parts += [f"{counts[kind]:,} {kind}" for kind in (NOT_MEASURED, "failed") if counts[kind]]
    text = ", ".join(parts) if counts else f"{count(len(rows), 'row')}, no verdicts"
    mean, low, high = geometric_mean(rows)
    if not mean or sum(row.verdict != "reference" for row in rows) == 1:
        return text
    interval = f" ({ratio(low)}–{ratio(high)})" if low else ""
    remark = ", in which gains and losses offset each other" if counts["faster"] and counts["slower"] else ""
    return f"{text}; geometric mean {ratio(mean)}×{interval}{remark}"


def flaws(row: Row) -> list[str]:
    """What is shown beside its verdict."""
    found = {
        "outputs differ": row.has_other_outputs,
        "check failed": row.check_failure,
        LESS_ACCURATE: row.less_accurate,
        MORE_MEMORY: row.uses_more_memory,
    }
    return [flaw for flaw, holds in found.items() if holds]


def accuracy_text(row: Row) -> str:
    own = row.check and row.check.accuracy
    assert own
    return f"the error against float64 grew from {own.base_error:.2g} to {own.head_error:.2g}"


def outputs_summary(comparison: Comparison) -> str:
    if comparison.search:  # its rows are no sample of the outputs
        return ""
    rows = comparison.rows or [row for row in comparison.variant_rows if row.check]
    rows = [row for row in rows if row.verdict not in (None, "reference")]
    sentences = [_outputs_sentence(rows)] if rows else []
    failed = len({(time.case_key, time.variant) for time in comparison.times if time.check_failure})
    if failed:
        sentences.append(f"The check failed in {count(failed, 'row')}.")
    return " ".join(sentences)


def _outputs_sentence(rows: list[Row]) -> str:
    results = Counter(row.check.result if row.check else "unchecked" for row in rows)
    exact = sum(row.check.is_exact for row in rows if row.check and row.check.result == "match")
    which = "the one row" if len(rows) == 1 else f"all {len(rows):,} rows"
    if exact == len(rows):
        return f"Outputs match bit for bit in {which}."
    if results["match"] == len(rows):
        remark = f", and bit for bit in {exact:,}" if exact else ""
        return f"Outputs match in {which} (values, shape, dtype, memory format){remark}."
    remark = f" ({exact:,} bit for bit)" if exact else ""
    others = f"{results['differ']:,} differ, {results['unchecked']:,} unchecked"
    return f"Outputs: {results['match']:,} match{remark}, {others}."


def problems(comparison: Comparison, shown: Callable[[str], str] = str) -> list[Problem]:
    """Wrong results first, the largest error at the top."""
    name, rows, times = Namer(comparison, shown), [*comparison.rows, *comparison.variant_rows], comparison.times
    several = len(by_pairing(comparison.rows)) > 1

    def where(row: Row) -> str:
        is_plain = row.build is None and not several
        return name(row) + ("" if is_plain else f" ({pairing_title(row.base, row.head, row.build, comparison)})")

    differing = [row for row in rows if row.has_other_outputs]
    differing.sort(key=lambda row: -math.inf if row.max_error is None else -row.max_error)
    notes = [(row, row.check.note if row.check else row.outputs_note) for row in rows if not row.has_other_outputs]
    unchecked = [(r, note) for r, note in notes if (r.check.result if r.check else r.outputs) == "unchecked"]
    remarks = [(where(r), note) for r, note in notes if r.check and r.check.result == "match"]
    in_rows = {(row.case_key, side) for row in comparison.variant_rows for side in (row.base, row.head)}
    alone = [time for time in times if comparison.is_one_build and (time.case_key, time.variant) not in in_rows]
    timing = [*((where(r), r.timing_note) for r in comparison.main_rows), *((name(t), t.timing_note) for t in alone)]
    unmeasured = dict.fromkeys(name(time) for time in times if time.is_unmeasured and not time.is_reference)
    more_memory = [row for row in comparison.main_rows if row.uses_more_memory]
    less_memory = [row for row in comparison.main_rows if row.memory_verdict == "less"]
    return [
        *(Problem("outputs differ", where(row), row.check.note) for row in differing if row.check),
        *(Problem("check failed", name(t), f"{t.build}: {t.check_failure}") for t in times if t.check_failure),
        *(Problem("failed", name(time), f"{time.build}: {time.error}", time.log) for time in times if time.error),
        *(Problem(LESS_ACCURATE, where(row), accuracy_text(row)) for row in rows if row.less_accurate),
        *(Problem(MORE_MEMORY, where(row), memory_text(row)) for row in more_memory),
        *_by_cause(
            NOT_MEASURED,
            [(place, "it did not fit into the budget") for place in unmeasured if not comparison.is_partial],
        ),
        *_by_cause("unchecked", [(where(row), note) for row, note in unchecked]),
        *_by_cause(NO_EVIDENCE, _missing_evidence(comparison, where)),
        *_by_cause(LESS_MEMORY, _memory_savings(less_memory, where)),
        *_by_cause("note", [*timing, *remarks]),
    ]


def _memory_savings(rows: Sequence[Row], where: Callable[[Row], str]) -> list[tuple[str, str]]:
    """Many share one line, since good news must not push the table out of sight."""
    are_many = len(rows) > _ROWS_NAMED_FOR_A_CAUSE
    return [(where(row), "report.json has the figures of each" if are_many else memory_text(row)) for row in rows]


def _missing_evidence(comparison: Comparison, where: Callable[[Row], str]) -> list[tuple[str, str]]:
    """Each place that stands in the way of a pass, with its remedy."""
    gaps = gaps_of(comparison)
    percent = tolerated_slowdown_percent(comparison.threshold_percent or 0)
    undecided = f"a slowdown of over {percent:g}% is not ruled out; measure on with runner resume RUN --budget DURATION"
    unchecked = "nothing answers for the outputs; give the variant a check, or pass --allow-output-changes"
    dropped = "this timing gave no row, as a warning explains; rewrite it or take it out"
    return [
        *((where(row), undecided) for row in gaps.undecided),
        *((where(row), unchecked) for row in gaps.unchecked),
        *((place, dropped) for place in gaps.dropped),
    ]


def _by_cause(kind: str, entries: Iterable[tuple[str, str | None]]) -> list[Problem]:
    """One line for each cause, so that a hundred rows with one of them do not crowd out another."""
    places: dict[str, list[str]] = {}
    for place, cause in entries:
        if cause:
            places.setdefault(cause, []).append(place)
    return [Problem(kind, listing(found, _ROWS_NAMED_FOR_A_CAUSE), cause) for cause, found in places.items()]


def patterns(comparison: Comparison) -> list[Pattern]:
    """The groups come first, since no row of a table shows them."""
    if comparison.search:  # its rows are no grid
        return []
    scope = _scopes(comparison)
    by_scope: dict[str, list[Row]] = {}
    for pairing, members in by_pairing(comparison.main_rows).items():
        for row in members:
            if row.is_judged:
                by_scope.setdefault(scope(row.matrix, pairing), []).append(row)
    rules = [pattern for name, members in by_scope.items() for pattern in _patterns_of(name, members)]
    return [*group_patterns(comparison), *rules]


def group_patterns(comparison: Comparison) -> list[Pattern]:
    scope = _scopes(comparison)
    return [
        Pattern(
            verdict=group.verdict,
            scope=scope(group.matrix, group.pairing),
            speedups=f"{ratio(group.speedup)}× ({ratio(group.low)}–{ratio(group.high)})",
            conditions=tuple(f"{axis}={show(value)}" for axis, value in group.where.items()),
            hits=group.leaning,
            total=group.rows,
            is_group=True,
        )
        for group in comparison.groups
    ]


def _scopes(comparison: Comparison) -> Callable[[str, Pairing], str]:
    """Names the matrix and the pairing, each only where the report has several."""
    has_matrices = len({row.matrix for row in comparison.main_rows}) > 1
    has_pairings = len(by_pairing(comparison.main_rows)) > 1 or comparison.is_one_build

    def scope(matrix: str, pairing: Pairing) -> str:
        names = [matrix if has_matrices else "", pairing_title(*pairing, comparison) if has_pairings else ""]
        return ", ".join(filter(None, names))

    return scope


def _patterns_of(scope: str, rows: list[Row]) -> Iterable[Pattern]:
    facts = [axis_values(row) for row in rows]
    verdicts = [row.verdict or "" for row in rows]
    for verdict, opposite in (CHANGED, CHANGED[::-1]):
        for rule in find_rules(facts, verdicts, list(map(change_size, rows)), verdict, opposite):
            speedups = [rows[position].speedup or 1 for position in rule.hits]
            ends = dict.fromkeys((ratio(min(speedups)), ratio(max(speedups))))
            conditions = tuple(f"{name}={value}" for name, value in rule.conditions)
            yield Pattern(verdict, scope, "–".join(ends) + "×", conditions, len(rule.hits), rule.total)


def references(comparison: Comparison, rows: Sequence[Row]) -> dict[str, list[Time | None]]:
    """The times of the rows' cases that are shown for scale, by the heading of their column."""
    subjects = {row.case_key for row in rows if row.build is None and row.verdict != "reference"}
    columns: dict[str, dict[object, Time]] = {}
    for time in comparison.times:
        if time.is_reference and time.case_key in subjects:
            columns.setdefault(time.column, {}).setdefault(time.case_key, time)
    return {heading: [column.get(row.case_key) for row in rows] for heading, column in columns.items()}


def table_rows(comparison: Comparison) -> list[Row]:
    """A reference is a column of its case's row, where the case has one."""
    subjects = {row.case_key for row in comparison.rows if row.verdict != "reference"}
    rows = [row for row in comparison.rows if row.verdict != "reference" or row.case_key not in subjects]
    return [*rows, *comparison.variant_rows]


def axis_values(row: Row) -> dict[str, str]:
    return {name: show(value) for name, value in row.axes.items()}


def about_the_change(comparison: Comparison) -> list[str]:
    return [*comparison.choice, *reach.sentences(comparison.changed_files, len(comparison.builds) > 2)]
