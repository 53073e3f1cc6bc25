"""What a report says of a search: its findings, and what it has covered."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, get_args

from runner.analysis import reach
from runner.analysis.comparison import Comparison, Row
from runner.errors import listing
from runner.model.search import RAN, Fate, Finding, Symptom
from runner.report import findings
from runner.report.conclusion import NOT_RUN, NOT_RUN_TITLE, Conclusion
from runner.report.escape import anonymous, code, code_block, prose
from runner.report.markup import folded, table
from runner.text import call_time, count, duration

_UNFOLDED_FINDINGS = 5
_TITLES: dict[Symptom, tuple[str, str]] = {
    "wrong": ("Different results", "outputs differ"),
    "fails": ("Failure", "the head fails"),
    "less accurate": ("Regression", "much less accurate"),
    "slower": ("Regression", "slower"),
}
_LEFT_OUT: dict[Fate, str] = {
    "rejected": "rejected by the base",
    "too large": "past the bounds on memory and time",
}


class Entry(NamedTuple):
    title: str
    label: str
    code: str
    remarks: list[str]


def conclusion(comparison: Comparison) -> Conclusion:
    search = comparison.search
    assert search
    tried, symptoms = count(search.total(*RAN), "variation"), [f.symptom for f in search.findings]
    slower = {finding.label for finding in search.findings if finding.symptom == "slower"}
    slowest = min((row.speedup or 1 for row in comparison.rows if row.label in slower), default=1)
    extremes = {"slower": f" ({'down to ' * (symptoms.count('slower') > 1)}{findings.ratio(slowest)}×)"}
    if found := [symptom for symptom in _TITLES if symptom in symptoms]:
        words = (
            f"{_TITLES[own][1]} in {count(symptoms.count(own), 'finding')}{extremes.get(own, '')}" for own in found
        )
        return Conclusion(_TITLES[found[0]][0], f"{', '.join(words)}, from {tried}", "bad")
    if reach.is_missed(comparison.changed_files, comparison.builds[1].name):
        return Conclusion(NOT_RUN_TITLE, f"{NOT_RUN}, in {tried}", "open")
    if search.undecided:
        return Conclusion("Inconclusive", f"{count(len(search.undecided), 'suspect')} left open among {tried}", "open")
    if not search.is_complete:
        return Conclusion("Incomplete", f"nothing found in {tried}, but not all could be tried", "open")
    unchecked = f", {number:,} of them with unchecked outputs" if (number := search.total("unchecked")) else ""
    return Conclusion(
        "Nothing found",
        f"no slowdown past {comparison.threshold_percent:g}% and no wrong result in {tried}{unchecked}",
        "good",
    )


def entries(comparison: Comparison) -> list[Entry]:
    rows = {row.label: row for row in comparison.rows}
    found = comparison.search.findings if comparison.search else ()
    return [
        Entry(_title(own, rows[own.label]), own.label, own.code, _remarks(own)) for own in found if own.label in rows
    ]


def _title(finding: Finding, row: Row) -> str:
    if finding.symptom == "slower":
        times = f"{call_time(row.base_seconds)} → {call_time(row.head_seconds)}"
        return f"Slower, {findings.speedup_text(row)} ({findings.interval_text(row)}), {times}"
    if finding.symptom == "fails":
        return f"Fails ({row.error})"
    return (
        f"Less accurate ({findings.accuracy_text(row)})"
        if row.less_accurate
        else f"Outputs differ ({row.outputs_note})"
    )


def _remarks(finding: Finding) -> list[str]:
    alike = f" It is alike with: {listing(finding.alike, 6)}." if finding.alike else ""
    seen = [f"The screen saw it in {finding.variations:,} variations.{alike}"] * (finding.variations > 1)
    return [*filter(None, [finding.boundary]), *seen]


def coverage(comparison: Comparison) -> list[str]:
    if not (search := comparison.search):
        return []
    operators = listing((own.operator for own in search.coverage if own.has_run), 8) or "no operator"
    aspects = sum((Counter(own.aspects) for own in search.coverage), Counter[str]())
    lines = [
        f"{count(search.total(*RAN), 'variation')} of {operators} ran in both builds, in "
        f"{duration(search.seconds)} with the seed {search.seed}. They changed: "
        f"{', '.join(f'{aspect} ({number:,})' for aspect, number in aspects.most_common()) or 'nothing'}."
    ]
    if left_out := [f"{number:,} {words}" for fate, words in _LEFT_OUT.items() if (number := search.total(fate))]:
        lines.append(f"Left out: {', '.join(left_out)}.")
    if number := search.total("unchecked"):
        lines.append(f"The outputs of {count(number, 'variation')} are random or absent, and so unchecked.")
    if number := search.total("not reached"):
        lines.append(f"The budget ended before {number:,} of the given calls and single changes. Raise --budget.")
    if search.undecided:
        lines.append(f"Neither confirmed nor ruled out: {'; '.join(search.undecided[:12])}.")
    return [*lines, *search.gaps]


def markdown_parts(comparison: Comparison, with_available_specs: Callable[[str], str]) -> list[str]:
    if not (search := comparison.search):
        return []
    found = [
        f"**{number}. {prose(anonymous(own.title))}**: {code(own.label)}\n\n{code_block(own.code[:3000], 'python')}"
        + "".join(f"\n\n{prose(remark)}" for remark in own.remarks)
        for number, own in enumerate(entries(comparison), 1)
    ]
    rest = [folded(f"{len(found) - _UNFOLDED_FINDINGS} more", *found[_UNFOLDED_FINDINGS:])]
    fates: tuple[Fate, ...] = get_args(Fate)
    lines = ([code(own.operator), *(f"{own.fates.get(fate, 0):,}" for fate in fates)] for own in search.coverage[:100])
    command = with_available_specs(search.command)
    details = table(["Operator", *map(str.capitalize, fates)], "lrrrrr", lines), code_block(command, "sh")
    return [
        *found[:_UNFOLDED_FINDINGS],
        *rest * (len(found) > _UNFOLDED_FINDINGS),
        "### What was covered",
        "\n".join(f"- {prose(anonymous(line), 2000)}" for line in coverage(comparison)),
        folded("By operator, and how to repeat the search", *details),
    ]
