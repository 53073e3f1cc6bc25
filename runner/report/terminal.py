"""The summary that a run ends with. It fits 100 columns."""

import itertools
import textwrap
from collections.abc import Sequence

from runner.analysis import patches
from runner.analysis.comparison import Comparison, Row, by_pairing
from runner.analysis.verdict import CHANGED
from runner.report import findings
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
    for pairing, rows in by_pairing(comparison.main_rows).items():
        blocks.append(_pairing_table(pairing, [row for row in rows if row.verdict != "reference"] or rows, name))
    if not comparison.main_rows:
        lines = findings.times_table(comparison, comparison.times)
        blocks.append([*_fitted(lines[:101]), *_more(len(lines) - 101)])
    remarks_on_rows: list[str] = []
    # So many of each kind, or failures would hide why other rows are unchecked.
    for _, alike in itertools.groupby(findings.problems(comparison), lambda problem: problem.kind):
        listed = [f"{problem.kind}: {problem.where}: {problem.cause}" for problem in alike]
        remarks_on_rows += [*_wrapped(listed[:_MOST_PROBLEMS]), *_more(len(listed) - _MOST_PROBLEMS)]
    blocks.append(remarks_on_rows)
    blocks.append(_wrapped([f"Warning: {warning}" for warning in comparison.warnings]))
    blocks.append(_wrapped([str(pattern) for pattern in findings.patterns(comparison, comparison.main_rows)]))
    pairings = by_pairing([*comparison.variant_rows, *comparison.rows]).items()
    headlines = [f"{findings.pairing_title(*key, comparison)}: {findings.tally(rows)}" for key, rows in pairings]
    blocks.append(_wrapped([findings.outputs_summary(comparison), *headlines]))
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _wrapped(paragraphs: Sequence[str]) -> list[str]:
    return [line for text in paragraphs for line in textwrap.wrap(one_line(text, 700), WIDTH, subsequent_indent="  ")]


def _fitted(lines: Sequence[Sequence[str]]) -> list[str]:
    """The first column is text, and gets the room that the figures leave."""
    room = WIDTH - len(aligned([["", *line[1:]] for line in lines], ">")[0])
    return [line.rstrip() for line in aligned([[_shortened(line[0], room), *line[1:]] for line in lines], "<>")]


def _shortened(text: str, room: int) -> str:
    text = one_line(text, 1000)
    return text if len(text) <= room else f"{text[: room // 3]}…{text[room // 3 + 1 - room :]}"


def _pairing_table(pairing: tuple[str, str, str | None], rows: list[Row], name: findings.Namer) -> list[str]:
    shown = rows
    if len(rows) > _ALL_ROWS_UP_TO:
        changed = ([row for row in findings.changed_rows(rows) if row.verdict == verdict] for verdict in CHANGED)
        shown = [row for direction in changed for row in direction[:_ROWS_PER_DIRECTION]]
    if not shown:
        return []
    labels = _without_common_words([name(row) for row in shown])
    header = ("", one_line(pairing[0], 14), one_line(pairing[1], 14), "speed-up", "interval", "")
    lines = [header]
    for label, row in zip(labels, shown, strict=True):
        times = call_time(row.base_seconds), call_time(row.head_seconds)
        lines.append((label, *times, findings.speedup_text(row), findings.interval_text(row), row.shown_verdict or ""))
    return [*_fitted(lines), *_more(len(rows) - len(shown))]


def _without_common_words(labels: list[str]) -> list[str]:
    """Long labels give up first what all of them say."""
    if len(labels) < 2 or max(map(len, labels)) < WIDTH // 2:
        return labels
    common = set.intersection(*({word for word in label.split() if word[0].isalpha()} for label in labels))
    return [" ".join(word for word in label.split() if word not in common) for label in labels]


def _more(number: int) -> list[str]:
    return [f"… and {number:,} more in the report"] if number > 0 else []
