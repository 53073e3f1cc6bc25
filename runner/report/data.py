"""The `json` and `csv` formats."""

import csv
import dataclasses
import io
import json
from typing import Any

from runner.matrix.values import strict_json
from runner.report.model import REPORT_FORMAT, UNPUBLISHED_FIELDS, BuildSummary, Comparison, Row, Time
from runner.text import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _field_names(kind: type[Row | Time | BuildSummary]) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.name not in UNPUBLISHED_FIELDS]


def _published(items: list[Row] | list[Time] | list[BuildSummary]) -> list[dict[str, Any]]:
    names = _field_names(type(items[0])) if items else []
    return [{name: strict_json(getattr(item, name)) for name in names} for item in items]


def render_json(comparison: Comparison) -> str:
    head = {
        "format": REPORT_FORMAT,
        "partial": comparison.is_partial,
        "measure_seconds": comparison.measure_seconds,
        "timed_seconds": comparison.timed_seconds,
        "threshold_percent": comparison.threshold_percent,
        "allocator": comparison.allocator,
        "warnings": comparison.warnings,
        "machines": comparison.machines,
        "command": comparison.command,
    }
    lists = {
        "builds": _published(comparison.builds),
        "rows": _published(comparison.rows),
        "variant_rows": _published(comparison.variant_rows),
        "times": _published([] if comparison.rows else comparison.times),
    }
    # A row to a line: it greps and diffs well, and is ten times faster to write than an indented tree.
    entries = [f' "{name}": {json.dumps(value)}' for name, value in head.items()]
    for name, items in lists.items():
        entries.append(
            f' "{name}": [' + ",".join(f"\n  {json.dumps(item)}" for item in items) + ("\n ]" if items else "]")
        )
    return "{\n" + ",\n".join(entries) + "\n}\n"


def render_csv(comparison: Comparison) -> str:
    rows = [*comparison.rows, *comparison.variant_rows]
    records = _published(rows or comparison.times)
    writer = csv.DictWriter(stream := io.StringIO(), _field_names(Row if rows else Time), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _csv_cell(value) for name, value in record.items()} for record in records)
    return stream.getvalue()


def _csv_cell(value: Any) -> Any:
    if isinstance(value, dict | tuple):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if text.lstrip(" \n").startswith(_FORMULA_STARTS) else text  # or a spreadsheet runs it
    return value
