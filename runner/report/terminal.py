"""The summary that a run ends with. It fits 100 columns."""

import itertools
import textwrap
from collections.abc import Sequence

from runner.analysis import patches
from runner.analysis.comparison import Comparison, Row, by_pairing
from runner.analysis.evidence import gaps_of
from runner.analysis.gate import exit_code
from runner.analysis.verdict import CHANGED
from runner.errors import ExitCode
from runner.report import findings, search, subject
from runner.report.conclusion import conclude
from runner.text import aligned, call_time, one_line

WIDTH = 100
_ALL_ROWS_UP_TO = 24
_ROWS_PER_DIRECTION = 8
_MOST_PROBLEMS = 8


def render(comparison: Comparison) -> str:
    name = findings.Namer(comparison)
    remarks = {build.name: patches.carried_remark(comparison, build.name) for build in comparison.builds}
    carried = [f"{name}: {remark}." for name, remark in remarks.items() if remark]
    blocks = [_wrapped([*carried, *patches.recompiled_summary(comparison)])]
    if comparison.search:
        return _joined([*blocks, *_search(comparison)])
    for pairing, rows in by_pairing(comparison.main_rows).items():
        judged = [row for row in rows if row.verdict != "reference"] or rows
        blocks.append(_pairing_table(comparison, pairing, judged, name))
    if not comparison.main_rows:
        lines = findings.times_table(comparison, comparison.times)
        blocks.append([*_fitted(lines[:101]), *_more(len(lines) - 101)])
    remarks_on_rows: list[str] = []
    # So many of each kind, or failures would hide why other rows are unchecked.
    for _, alike in itertools.groupby(findings.problems(comparison), lambda problem: problem.kind):
        listed = [f"{problem.kind}: {problem.where}: {problem.cause}{problem.pointer}" for problem in alike]
        remarks_on_rows += [*_wrapped(listed[:_MOST_PROBLEMS]), *_more(len(listed) - _MOST_PROBLEMS)]
    blocks += [remarks_on_rows, _wrapped(_about_the_change(comparison))]
    blocks.append(_wrapped(_warnings(comparison)))
    blocks.append(_wrapped([str(pattern) for pattern in findings.patterns(comparison)]))
    pairings = by_pairing([*comparison.variant_rows, *comparison.rows]).items()
    headlines = [f"{findings.pairing_title(*key, comparison)}: {findings.tally(rows)}" for key, rows in pairings]
    blocks.append(_wrapped([findings.outputs_summary(comparison), *headlines]))
    blocks.append(_wrapped(_about_the_gate(comparison)))
    # Last, where the eye rests in a terminal.
    main = by_pairing(comparison.main_rows)
    for pairing, rows in main.items():
        title, found, _ = conclude(comparison, rows)
        sides = f" ({findings.pairing_title(*pairing, comparison)})" * (len(main) > 1)
        blocks.append(_wrapped([f"{title}{sides}: {found}"]))
    return _joined(blocks)


def _about_the_change(comparison: Comparison) -> list[str]:
    return [*subject.sentences(comparison), *findings.about_the_change(comparison)]


def _about_the_gate(comparison: Comparison) -> list[str]:
    if not comparison.fail_on_regression or comparison.is_partial:
        return []
    if exit_code(comparison) != ExitCode.NOT_MEASURED or not gaps_of(comparison).are_open:
        return []
    return [f'--fail-on regression exits 6, since a pass needs evidence. See "{findings.NO_EVIDENCE}" above.']


def _warnings(comparison: Comparison) -> list[str]:
    return [f"Warning: {text}" for text in (*subject.left_out_on_request(comparison), *comparison.warnings)]


def _joined(blocks: Sequence[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _search(comparison: Comparison) -> list[list[str]]:
    blocks = []
    for number, entry in enumerate(search.entries(comparison), 1):
        code = [f"     {one_line(line, 1200)}" for line in entry.code.splitlines()]
        blocks.append([*_wrapped([f"{number}. {entry.title}: {entry.label}", *entry.remarks]), *code])
    title, found, _ = search.conclusion(comparison)
    warnings = _warnings(comparison)
    covered = [*search.coverage(comparison), *_about_the_change(comparison)]
    return [*blocks, _wrapped(covered), _wrapped(warnings), _wrapped([f"{title}: {found}"])]


def _wrapped(paragraphs: Sequence[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(WIDTH, subsequent_indent="  ", break_on_hyphens=False)  # paths stay whole
    return [line for text in paragraphs for line in wrapper.wrap(one_line(text, 1200))]


def _fitted(lines: Sequence[Sequence[str]], remarks: Sequence[str] = ()) -> list[str]:
    """The first column is text, and gets the room that the figures leave. A longer one stands above them."""
    room = WIDTH - len(aligned([["", *line[1:]] for line in lines], ">")[0])
    labels = [one_line(line[0], 3 * WIDTH) for line in lines]
    beside = [label if len(label) <= room else " " * room for label in labels]
    figures = aligned([[label, *line[1:]] for label, line in zip(beside, lines, strict=True)], "<>")
    shown = []
    for label, line, remark in itertools.zip_longest(labels, figures, remarks, fillvalue=""):
        shown += [*_wrapped([label] * (len(label) > room)), line.rstrip()]
        shown += textwrap.wrap(remark, WIDTH, initial_indent="    ", subsequent_indent="    ")
    return shown


def _pairing_table(
    comparison: Comparison, pairing: tuple[str, str, str | None], rows: list[Row], name: findings.Namer
) -> list[str]:
    shown = rows
    if len(rows) > _ALL_ROWS_UP_TO:
        changed = ([row for row in findings.changed_rows(rows) if row.verdict == verdict] for verdict in CHANGED)
        shown = [row for direction in changed for row in direction[:_ROWS_PER_DIRECTION]]
    if not shown:
        return []
    common = _common_words([name(row) for row in rows])
    lines, remarks = [("", one_line(pairing[0], 14), one_line(pairing[1], 14), "speed-up", "interval", "")], [""]
    for row in shown:
        label = " ".join(word for word in name(row).split() if word not in common) or name(row)
        times = call_time(row.base_seconds), call_time(row.head_seconds)
        lines.append((label, *times, findings.speedup_text(row), findings.interval_text(row), row.shown_verdict or ""))
        metrics = (metric for metric in findings.measured(comparison, [row]) if metric.unit != "bytes")
        remarks.append(", ".join(f"{metric.title}: {findings.metric_text(metric, row)}" for metric in metrics))
    in_all = _wrapped([f"Every label also has: {' '.join(common)}"] * bool(common))
    return [*_fitted(lines, remarks), *_more(len(rows) - len(shown)), *in_all]


def _common_words(labels: list[str]) -> list[str]:
    """Long labels give up what all of them say once, those that are not shown included."""
    if len(labels) < 2 or max(map(len, labels)) < WIDTH // 2:
        return []
    words = [label.split() for label in labels]
    return [word for word in words[0] if word[0].isalpha() and all(own.count(word) == 1 for own in words)]


def _more(number: int) -> list[str]:
    return [f"… and {number:,} more in the report"] if number > 0 else []
