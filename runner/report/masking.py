"""Labels, values and errors can quote code, so they are scanned for secrets as the code is."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from runner.analysis.comparison import Comparison, Row, Time
from runner.model.search import Search
from runner.redaction import without_secrets

_Item = TypeVar("_Item", Row, Time)
_Scan = Callable[[str], str]
_MESSAGES = ("error", "check_failure", "outputs_note", "timing_note")


def masked(comparison: Comparison) -> Comparison:
    scan: _Scan = functools.cache(without_secrets)
    items: list[Row | Time] = [*comparison.times, *comparison.rows, *comparison.variant_rows]
    labels = _distinct_labels((item.label for item in items), scan)
    return replace(
        comparison,
        rows=[_item(row, labels, scan) for row in comparison.rows],
        variant_rows=[_item(row, labels, scan) for row in comparison.variant_rows],
        times=[_item(time, labels, scan) for time in comparison.times],
        groups=[replace(group, where=_value(group.where, scan)) for group in comparison.groups],
        warnings=list(map(scan, comparison.warnings)),
        search=comparison.search and _search(comparison.search, labels, scan),
    )


def _distinct_labels(labels: Iterable[str], scan: _Scan) -> dict[str, str]:
    """Rows are told apart by them."""
    shown, times_seen = {}, Counter[str]()
    for label in dict.fromkeys(labels):
        text = scan(label)
        times_seen[text] += 1
        shown[label] = text if times_seen[text] == 1 else f"{text} ({times_seen[text]})"
    return shown


def _item(item: _Item, labels: dict[str, str], scan: _Scan) -> _Item:
    fields: dict[str, Any] = {name: scan(text) for name in _MESSAGES if (text := getattr(item, name, None))}
    fields["label"] = labels[item.label]
    fields["case"] = _value(item.case, scan)
    if isinstance(item, Row) and item.check and item.check.note:
        fields["check"] = item.check.model_copy(update={"note": scan(item.check.note)})
    changed = {name: value for name, value in fields.items() if value != getattr(item, name)}
    return replace(item, **changed) if changed else item


def _value(value: Any, scan: _Scan) -> Any:
    if isinstance(value, dict):
        return {name: _value(part, scan) for name, part in value.items()}
    if isinstance(value, list):
        return [_value(part, scan) for part in value]
    return scan(value) if isinstance(value, str) else value


def _search(search: Search, labels: dict[str, str], scan: _Scan) -> Search:
    findings = [own.replace(label=labels.get(own.label, ""), code=scan(own.code)) for own in search.findings]
    undecided, gaps = list(map(scan, search.undecided)), list(map(scan, search.gaps))
    return search.replace(findings=findings, undecided=undecided, gaps=gaps)
