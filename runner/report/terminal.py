"""The summary that a run ends with. It fits 100 columns."""

import textwrap
from collections.abc import Sequence

from runner.report import findings, patches
from runner.report.model import CHANGED, Comparison, Row, by_contest, changed_rows
from runner.text import byte_size, call_time, one_line

WIDTH = 100
_ALL_ROWS_UP_TO = 24
_ROWS_PER_DIRECTION = 8
_MOST_PROBLEMS = 8


def render(comparison: Comparison) -> str:
    name = findings.Namer(comparison)
    remarks = {build.name: patches.carried_remark(comparison, build.name) for build in comparison.builds}
    carried = [f"{name}: {remark}." for name, remark in remarks.items() if remark]
    blocks = [wrapped([*carried, *patches.recompiled_summary(comparison)])]
    for contest, rows in by_contest(comparison.main_rows).items():
        blocks.append(_contest_table(contest, [row for row in rows if row.verdict != "reference"] or rows, name))
    if not comparison.main_rows:
        lines = [
            (name(t), "failed" if t.error else call_time(t.seconds), byte_size(t.peak_bytes)) for t in comparison.times
        ]
        blocks.append([*aligned([("", "time", "peak memory"), *lines[:100]]), *_more(len(lines) - 100)])
    problems = findings.problems(comparison)
    listed = [f"{problem.kind}: {problem.where}: {problem.cause}" for problem in problems[:_MOST_PROBLEMS]]
    blocks.append([*wrapped(listed), *_more(len(problems) - _MOST_PROBLEMS)])
    blocks.append(wrapped([f"Warning: {warning}" for warning in comparison.warnings]))
    blocks.append(wrapped([str(pattern) for pattern in findings.patterns(comparison, comparison.main_rows)]))
    contests = by_contest([*comparison.variant_rows, *comparison.rows]).items()
    headlines = [
        f"{findings.contest_title(*contest, comparison)}: {findings.tally(rows)}" for contest, rows in contests
    ]
    blocks.append(wrapped([findings.outputs_summary(comparison), *headlines]))
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def wrapped(paragraphs: Sequence[str]) -> list[str]:
    return [line for text in paragraphs for line in textwrap.wrap(one_line(text, 700), WIDTH, subsequent_indent="  ")]


def aligned(lines: Sequence[Sequence[str]]) -> list[str]:
    """The first column is text, and gets the room that the figures leave."""
    widths = [max(len(line[column]) for line in lines) for column in range(len(lines[0]))]
    room = min(widths[0], WIDTH - sum(widths[1:]) - 2 * len(widths[1:]))
    return [
        "  ".join([_shortened(line[0], room).ljust(room), *map(str.rjust, line[1:], widths[1:])]).rstrip()
        for line in lines
    ]


def _shortened(text: str, room: int) -> str:
    text = one_line(text, 1000)
    return text if len(text) <= room else f"{text[: room // 3]}…{text[room // 3 + 1 - room :]}"


def _contest_table(contest: tuple[str, str, str | None], rows: list[Row], name: findings.Namer) -> list[str]:
    shown = rows
    if len(rows) > _ALL_ROWS_UP_TO:
        changed = changed_rows(rows)
        shown = [
            row for verdict in CHANGED for row in [r for r in changed if r.verdict == verdict][:_ROWS_PER_DIRECTION]
        ]
    if not shown:
        return []
    labels = _without_common_words([name(row) for row in shown])
    header = ("", one_line(contest[0], 14), one_line(contest[1], 14), "speed-up", "interval", "")
    lines = [
        (
            label,
            call_time(r.base_seconds),
            call_time(r.head_seconds),
            findings.speedup_text(r),
            findings.interval_text(r),
            r.verdict or "",
        )
        for label, r in zip(labels, shown, strict=True)
    ]
    return [*aligned([header, *lines]), *_more(len(rows) - len(shown))]


def _without_common_words(labels: list[str]) -> list[str]:
    """Long labels give up first what all of them say."""
    if len(labels) < 2 or max(map(len, labels)) < WIDTH // 2:
        return labels
    common = set.intersection(*({word for word in label.split() if word[0].isalpha()} for label in labels))
    return [" ".join(word for word in label.split() if word not in common) for label in labels]


def _more(number: int) -> list[str]:
    return [f"… and {number:,} more in the report"] if number > 0 else []
