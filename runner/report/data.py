"""The `json` and `csv` formats."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from runner.analysis.comparison import REPORT_FORMAT, UNPUBLISHED_FIELDS, BuildSummary, Comparison, Row, RowGroup, Time
from runner.model.experiment import Metric
from runner.model.values import strict_json
from runner.text import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def json_fields(item: Row | RowGroup | Time | BuildSummary, metrics: Sequence[Metric] = ()) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name in item.__dataclass_fields__:
        if name == "metrics" and isinstance(item, Time):
            fields |= {metric.name: item.metrics.get(metric.name) for metric in metrics}
        elif name == "metrics" and isinstance(item, Row):
            for own in (metric.name for metric in metrics):
                fields[f"base_{own}"], fields[f"head_{own}"] = item.metrics.get(own, (None, None))
        elif name == "libraries" and isinstance(item, BuildSummary):
            fields[name] = list(map(asdict, item.libraries))
        elif name == "diff" and isinstance(item, BuildSummary):
            fields[name] = item.diff and {key: value for key, value in asdict(item.diff).items() if key != "name"}
        elif name not in UNPUBLISHED_FIELDS:
            fields[name] = strict_json(getattr(item, name)) if name in ("case", "where") else getattr(item, name)
    return fields


def render_json(comparison: Comparison) -> str:
    head: dict[str, Any] = {
        "format": REPORT_FORMAT,
        "partial": comparison.is_partial,
        "measure_seconds": comparison.measure_seconds,
        "timed_seconds": comparison.timed_seconds,
        "threshold_percent": comparison.threshold_percent,
        "allocator": comparison.allocator,
        "warnings": comparison.warnings,
        "machines": comparison.machines,
        "command": comparison.command,
        "code": list(map(asdict, comparison.code)),
    }
    head |= {"search": comparison.search.model_dump()} if comparison.search else {}
    head |= {"changed_files": list(map(asdict, comparison.changed_files)), "choice": comparison.choice}
    lists: dict[str, Sequence[Row | RowGroup | Time | BuildSummary]] = {
        "builds": comparison.builds,
        "rows": comparison.rows,
        "variant_rows": comparison.variant_rows,
        "groups": comparison.groups,
        "times": [] if comparison.rows else comparison.times,
    }
    # A row to a line: it greps and diffs well, and is ten times faster to write than an indented tree.
    entries = [f' "{name}": {json.dumps(value)}' for name, value in head.items()]
    for name, items in lists.items():
        lines = ",".join(f"\n  {json.dumps(json_fields(item, comparison.metrics))}" for item in items)
        entries.append(f' "{name}": [{lines}' + ("\n ]" if items else "]"))
    return "{\n" + ",\n".join(entries) + "\n}\n"


def render_csv(comparison: Comparison) -> str:
    items: Sequence[Row | Time] = [*comparison.rows, *comparison.variant_rows] or comparison.times
    records = [json_fields(item, comparison.metrics) for item in items]
    writer = csv.DictWriter(stream := io.StringIO(), list(records[0] if records else ()), lineterminator="\n")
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
