"""What a report says of a search: its findings, and what it has covered."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, get_args

from runner.analysis import reach
from runner.analysis.comparison import Comparison, Row
from runner.cases.calls.code import tensor_name
from runner.errors import listing
from runner.model.matrix import SOLE_VARIANT
from runner.model.search import RAN, Fate, Finding, Search, Symptom, WorstSize
from runner.report import findings
from runner.report.conclusion import NOT_RUN, NOT_RUN_TITLE, Conclusion
from runner.report.escape import anonymous, code, code_block, prose
from runner.report.markup import folded, table
from runner.report.memory import memory_text
from runner.text import call_time, count, duration

_UNFOLDED_FINDINGS = 5
_TITLES: dict[Symptom, tuple[str, str]] = {
    "wrong": ("Different results", "outputs differ"),
    "fails": ("Failure", "the head fails"),
    "less accurate": ("Regression", "much less accurate"),
    "more memory": ("Regression", "more memory"),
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
    slowest = min((row.speedup or 1 for own, row in _with_rows(comparison) if own.symptom == "slower"), default=1)
    extremes = {"slower": f" ({'down to ' * (symptoms.count('slower') > 1)}{findings.ratio(slowest)}×)"}
    if any(finding.is_given for finding in search.findings):
        tried = f"{count(_given_that_ran(search), 'given case')} and {tried}"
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
    return Conclusion("Nothing found", _ruled_out(search, comparison.threshold_percent or 0), "good")


def _ruled_out(search: Search, threshold_percent: float) -> str:
    """The given cases have had an ordinary run, and the variations only the screen."""
    parts = []
    given = _given_that_ran(search)
    if given and search.has_judged_the_given:
        cases = count(given, "given case") + _unchecked_among(search.given.get("unchecked", 0))
        parts.append(f"no wrong result, no more memory and no slowdown past {threshold_percent:g}% in {cases}")
    variations = count(search.total(*RAN), "variation") + _unchecked_among(search.total("unchecked"))
    if search.visible_slowdown_percent is None:
        seen = "it is not known what size of slowdown the screen would have seen"
    else:
        seen = f"the screen would have seen a slowdown of about {search.visible_slowdown_percent:,}% or more"
    parts.append(f"no wrong result in {variations}, where {seen}")
    return "; ".join(parts)


def _unchecked_among(number: int) -> str:
    return f" ({number:,} with unchecked outputs)" if number else ""


def entries(comparison: Comparison) -> list[Entry]:
    return [Entry(_title(own, row), _label(own, row), own.code, _remarks(own)) for own, row in _with_rows(comparison)]


def _with_rows(comparison: Comparison) -> list[tuple[Finding, Row]]:
    found = comparison.search.findings if comparison.search else ()
    return [(own, comparison.rows[own.row]) for own in found if own.row is not None]


def _label(finding: Finding, row: Row) -> str:
    """Given cases can share a label."""
    label = row.label
    if finding.is_given and row.variant != SOLE_VARIANT:
        label += f" [{row.variant}]"
    if finding.is_given and row.threads > 1:
        label += f", threads={row.threads}"
    return label


def _title(finding: Finding, row: Row) -> str:
    if finding.symptom == "slower":
        times = f"{call_time(row.base_seconds)} → {call_time(row.head_seconds)}"
        return f"Slower, {findings.speedup_text(row)} ({findings.interval_text(row)}), {times}"
    if finding.symptom == "fails":
        return f"Fails ({row.error})"
    if finding.symptom == "more memory":
        return f"More memory ({memory_text(row)})"
    return (
        f"Less accurate ({findings.accuracy_text(row)})"
        if row.less_accurate
        else f"Outputs differ ({row.outputs_note})"
    )


def _remarks(finding: Finding) -> list[str]:
    if finding.is_given:
        return ["This is a given case, on its own inputs."]
    alike = f" It is alike with: {listing(finding.alike, 6)}." if finding.alike else ""
    seen = [f"The screen saw it in {finding.variations:,} variations.{alike}"] * (finding.variations > 1)
    worst = [_worst_in_words(finding.worst)] if finding.worst else []
    return [*worst, *filter(None, [finding.boundary]), *seen]


def _worst_in_words(worst: WorstSize) -> str:
    sizes = {tensor_name(at): "×".join(map(str, shape)) for at, shape in enumerate(worst.shapes) if shape}
    shapes = listing((f"{name} of {size}" for name, size in sizes.items()), 4)
    factor = 1 / worst.speedup
    figure = f"{factor:,.0f}" if factor >= 10 else f"{factor:.1f}"
    times = f"{call_time(worst.base_seconds)} → {call_time(worst.base_seconds * factor)}"
    return f"At its worst size, with {shapes}, the screen saw it take {figure} times as long ({times})."


def _given_that_ran(search: Search) -> int:
    return sum(search.given.get(fate, 0) for fate in RAN)


def _given_coverage(search: Search) -> list[str]:
    lines = []
    if ran := _given_that_ran(search):
        lines.append(f"{count(ran, 'given case')} ran unchanged in both builds.")
    if unchecked := search.given.get("unchecked"):
        lines.append(f"The outputs of {count(unchecked, 'given case')} are unchecked.")
    if unreached := search.given.get("not reached"):
        lines.append(f"The budget ended before {unreached:,} of the given cases. Raise --budget.")
    return lines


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
    if not search.coverage:
        lines = ["No call was varied."]
    elif not search.has_judged_the_given:
        lines.append("This search did not measure the memory of variations.")
    if left_out := [f"{number:,} {words}" for fate, words in _LEFT_OUT.items() if (number := search.total(fate))]:
        lines.append(f"Left out: {', '.join(left_out)}.")
    if number := search.total("unchecked"):
        lines.append(f"The outputs of {count(number, 'variation')} are random or absent, and so unchecked.")
    if number := search.total("not reached"):
        lines.append(f"The budget ended before {number:,} of the given calls and single changes. Raise --budget.")
    if search.undecided:
        lines.append(f"Neither confirmed nor ruled out: {'; '.join(search.undecided[:12])}.")
    return [*_given_coverage(search), *lines, *search.gaps]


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
