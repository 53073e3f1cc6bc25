"""The first sentence of a report: is the change good or bad? The worst finding gives it its title."""

from typing import NamedTuple

from runner.analysis import reach
from runner.analysis.comparison import NOT_MEASURED, Comparison, Row
from runner.analysis.evidence import Gaps, gaps_of, straddles_threshold
from runner.analysis.verdict import tolerated_slowdown_percent
from runner.report.findings import ratio
from runner.text import count

NOT_RUN_TITLE, NOT_RUN = "Change not run", "no case ran the changed code"
_MOODS = {"Different results": "bad", "Failure": "bad", "Regression": "bad", "Speed-up": "good", "No change": "good"}


class Conclusion(NamedTuple):
    title: str
    findings: str
    # For colours: `bad`, `good` or `open`.
    mood: str


class _Finding(NamedTuple):
    number: int
    # With {} for the number of rows.
    words: str
    # What it gives if it is the worst.
    title: str


def conclude(comparison: Comparison, rows: list[Row]) -> Conclusion:
    """Of the rows of one pairing."""
    if not any(row.verdict for row in rows):
        return Conclusion("No verdict", f"{count(len(rows), 'row')} of unpaired times", "open")
    found = _findings(comparison, rows) or [_Finding(len(rows), "only references in {}", "Nothing compared")]
    total = sum(row.verdict != "reference" for row in rows) or len(rows)
    words = [found[0].words.format(_share(found[0].number, total))]
    words += [finding.words.format(f"{finding.number:,}") for finding in found[1:]]
    title = found[0].title
    is_bad = _MOODS.get(title) == "bad"
    if rows[0].build is None and reach.is_missed(comparison.changed_files, rows[0].head):
        words.insert(len(words) if is_bad else 0, NOT_RUN)
        title = title if is_bad else NOT_RUN_TITLE
    if comparison.is_partial and not is_bad:
        title = "Incomplete"
    return Conclusion(title, ", ".join(words), _MOODS.get(title, "open"))


def _findings(comparison: Comparison, rows: list[Row]) -> list[_Finding]:
    """From the worst down."""
    gaps = gaps_of(comparison, rows)
    failing = _failing_on_the_head(comparison, rows[0])
    slower = _changes(comparison, rows, "slower", "Regression")
    faster = _changes(comparison, rows, "faster", "Speed-up")
    changes = [*slower, *faster]
    inconclusive = len(_having(rows, "inconclusive"))
    untimed = len(_having(rows, NOT_MEASURED))
    worst = [
        *_wrong_results(comparison, rows),
        _Finding(len(failing), "a failure in {}", "Failure"),
        _Finding(sum(row.less_accurate for row in rows), "much less accurate in {}", "Regression"),
        _Finding(sum(row.uses_more_memory for row in rows), "more memory in {}", "Regression"),
        *(finding for finding in slower if finding.title == "Regression"),
    ]
    # Beside a worse verdict, the rows that are the same go without saying.
    has_other_verdicts = changes or inconclusive or untimed or any(finding.number for finding in worst)
    same = 0 if has_other_verdicts else len(_having(rows, "same"))
    across_builds = [row for row in rows if row.build is None]
    unpaired = sum((row.case_key, row.variant) not in failing for row in _having(across_builds, "failed"))
    unchecked = sum(row.outputs == "unchecked" and row.is_judged for row in across_builds)
    found = [
        *worst,
        _Finding(untimed, "no timing for {}", "Incomplete"),
        *_of_gaps(gaps, comparison.threshold_percent or 0),
        *(finding for finding in faster if finding.title == "Speed-up"),
        *(finding for finding in changes if finding.title == "Inconclusive"),
        _Finding(inconclusive - len(_having(gaps.undecided, "inconclusive")), "inconclusive in {}", "Inconclusive"),
        _Finding(same, f"the same within {comparison.threshold_percent:g}% in {{}}", "No change"),
        _Finding(unpaired, "only the base fails in {}", "Nothing compared"),
        _Finding(0 if gaps.unchecked else unchecked, "outputs are unchecked in {}", "Nothing compared"),
        _Finding(sum(row.memory_verdict == "less" for row in rows), "less memory in {}", "Nothing compared"),
    ]
    return [finding for finding in found if finding.number]


def _having(rows: list[Row], verdict: str) -> list[Row]:
    return [row for row in rows if row.shown_verdict == verdict]


def _failing_on_the_head(comparison: Comparison, row: Row) -> set[tuple[object, str]]:
    head = row.build or row.head
    return {(time.case_key, time.variant) for time in comparison.times if time.error and time.build == head}


def _wrong_results(comparison: Comparison, rows: list[Row]) -> list[_Finding]:
    first = rows[0]
    builds = [first.build] if first.build else [first.base, first.head]
    times = [time for time in comparison.times if time.build in builds]
    failed_checks = {(time.case_key, time.variant) for time in times if time.check_failure}
    variants_differ = sum(row.has_other_outputs for row in comparison.rows_within(rows))
    return [
        _Finding(sum(row.has_other_outputs for row in rows), "outputs differ in {}", "Different results"),
        _Finding(variants_differ, "the outputs of variants differ in {}", "Different results"),
        _Finding(len(failed_checks), "the check fails in {}", "Different results"),
    ]


def _of_gaps(gaps: Gaps, threshold_percent: float) -> list[_Finding]:
    percent = tolerated_slowdown_percent(threshold_percent)
    dropped = len(gaps.dropped)
    return [
        _Finding(dropped, f"no row for {count(dropped, 'timing')} of the script", "Incomplete"),
        _Finding(len(gaps.undecided), f"a slowdown of over {percent:g}% is not ruled out in {{}}", "Inconclusive"),
        _Finding(len(gaps.unchecked), "outputs are unchecked in {}", "Inconclusive"),
    ]


def _changes(comparison: Comparison, rows: list[Row], verdict: str, title: str) -> list[_Finding]:
    """The rows that have the verdict by themselves, and those that have it as a group."""
    changed = _having(rows, verdict)
    groups = [group for group in comparison.groups if group.pairing == rows[0].pairing and group.verdict == verdict]
    if len(changed) == 1 and not groups and straddles_threshold(changed[0], comparison.threshold_percent or 0):
        words = f"{verdict} in {{}} ({ratio(changed[0].speedup)}×, perhaps within the threshold)"
        return [_Finding(1, words, "Inconclusive")]
    found = []
    if changed:
        extreme = _extreme([row.speedup or 1 for row in changed], verdict)
        found.append(_Finding(len(changed), f"{verdict} in {{}} ({extreme})", title))
    if groups:
        extreme = _extreme([group.speedup for group in groups], verdict)
        members = {key for group in groups for key in group.members}
        found.append(_Finding(len(members), f"{verdict} as a group in {{}} ({extreme})", title))
    return found


def _extreme(speedups: list[float], verdict: str) -> str:
    if len(speedups) == 1:
        return f"{ratio(speedups[0])}×"
    return f"down to {ratio(min(speedups))}×" if verdict == "slower" else f"up to {ratio(max(speedups))}×"


def _share(number: int, total: int) -> str:
    if number == total:
        return "the one row" if total == 1 else f"all {total:,} rows"
    return f"{number:,} of {count(total, 'row')}" if number < total else count(number, "row")
