"""The first sentence of a report: is the change good or bad? The worst finding gives it its title."""

from typing import NamedTuple

from runner.analysis import reach
from runner.analysis.comparison import NOT_MEASURED, Comparison, Row
from runner.report.findings import ratio
from runner.text import count

NOT_RUN_TITLE, NOT_RUN = "Change not run", "no case ran the changed code"


class Conclusion(NamedTuple):
    title: str
    findings: str
    # For colours: `bad`, `good` or `open`.
    mood: str


def conclude(comparison: Comparison, rows: list[Row]) -> Conclusion:
    """Of the rows of one pairing."""
    first = rows[0]
    head_build, judged = first.build or first.head, [row for row in rows if row.verdict != "reference"]
    if not any(row.verdict for row in rows):
        return Conclusion("No verdict", f"{count(len(rows), 'row')} of unpaired times", "open")
    within = [row for row in comparison.variant_rows if first.build is None and row.build in (first.base, first.head)]
    times = [time for time in comparison.times if time.build in (head_build, first.build or first.base)]
    failing = {(time.case_key, time.variant) for time in times if time.error and time.build == head_build}
    failed_checks = {(time.case_key, time.variant) for time in times if time.check_failure}
    differing = sum(row.has_other_outputs for row in rows)
    variants_differ = sum(row.has_other_outputs for row in within)

    def having(verdict: str) -> list[Row]:
        return [row for row in judged if row.shown_verdict == verdict]

    slower, faster = ([row.speedup or 1 for row in having(verdict)] for verdict in ("slower", "faster"))
    unpaired = sum((row.case_key, row.variant) not in failing for row in having("failed")) if not first.build else 0
    unchecked = sum(row.outputs == "unchecked" and row.verdict != "failed" for row in judged if not row.build)
    # From the worst down: how many rows, their words, and the title and mood that they give.
    kinds = [
        (differing, "outputs differ in {}", "Different results", "bad"),
        (variants_differ, "the outputs of variants differ in {}", "Different results", "bad"),
        (len(failed_checks), "the check fails in {}", "Different results", "bad"),
        (len(failing), "a failure in {}", "Failure", "bad"),
        (sum(row.less_accurate for row in rows), "much less accurate in {}", "Regression", "bad"),
        (len(slower), "slower in {}" + _extreme(slower, "down to", min(slower, default=1)), "Regression", "bad"),
        (len(having(NOT_MEASURED)), "no timing for {}", "Incomplete", "open"),
        (len(faster), "faster in {}" + _extreme(faster, "up to", max(faster, default=1)), "Speed-up", "good"),
        (len(having("inconclusive")), "inconclusive in {}", "Inconclusive", "open"),
        (len(having("same")), f"the same within {comparison.threshold_percent:g}% in {{}}", "No change", "good"),
        (unpaired, "only the base fails in {}", "Nothing compared", "open"),
        (unchecked, "outputs are unchecked in {}", "Nothing compared", "open"),
    ]
    found = [kind for kind in kinds if kind[0]] or [(len(rows), "only references in {}", "Nothing compared", "open")]
    # Beside any other verdict, the rows that are the same go without saying.
    told = [kind for kind in found if kind[2] != "No change" or kind is found[0]]
    total = len(judged) or len(rows)
    words = [
        template.format(f"{number:,}" if position else _share(number, total))
        for position, (number, template, _, _) in enumerate(told)
    ]
    _, _, title, mood = found[0]
    if first.build is None and reach.is_missed(comparison.changed_files, first.head):
        words.insert(len(words) if mood == "bad" else 0, NOT_RUN)
        title, mood = (title, mood) if mood == "bad" else (NOT_RUN_TITLE, "open")
    if comparison.is_partial and mood != "bad":
        title, mood = "Incomplete", "open"
    return Conclusion(title, ", ".join(words), mood)


def _extreme(speedups: list[float], words: str, extreme: float) -> str:
    return f" ({words} {ratio(extreme)}×)" if len(speedups) > 1 else f" ({ratio(extreme)}×)"


def _share(number: int, total: int) -> str:
    if number == total:
        return "the one row" if total == 1 else f"all {total:,} rows"
    return f"{number:,} of {count(total, 'row')}" if number < total else count(number, "row")
