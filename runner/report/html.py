"""`report.html`: one file that works offline."""

from pathlib import Path
from typing import Any

import jinja2

from runner.analysis import patches
from runner.analysis.comparison import Comparison, Row, by_pairing
from runner.model.experiment import Metric
from runner.report import findings, search, subject
from runner.report.conclusion import conclude
from runner.report.grid import most_telling_pair
from runner.report.memory import memory_text
from runner.text import call_time


def render(comparison: Comparison) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {}  # unsorted, so that the axes keep their order
    template = environment.get_template("report.html")
    name, threshold = findings.Namer(comparison), comparison.threshold_percent or 0
    pairings = by_pairing(findings.table_rows(comparison))
    titles = {pairing: findings.pairing_title(*pairing, comparison) for pairing in pairings}
    metrics = findings.measured(comparison, [*comparison.rows, *comparison.variant_rows])
    tables = [
        {"title": titles[key], "base": key[0], "head": key[1], **_table(comparison, rows, name, metrics)}
        for key, rows in pairings.items()
    ]
    main = by_pairing(comparison.main_rows).items()
    headlines = [(titles[key], conclude(comparison, rows), findings.tally(rows)) for key, rows in main]
    return template.render(
        comparison=comparison,
        title=next(iter(titles.values()), " against ".join(build.name for build in reversed(comparison.builds))),
        headlines=[("", search.conclusion(comparison), "")] if comparison.search else headlines,
        found=search.entries(comparison),
        coverage=search.coverage(comparison),
        left_out=subject.left_out_on_request(comparison),
        subject=" ".join(subject.sentences(comparison)),
        command=subject.for_readers(comparison.command, comparison),
        search_command=comparison.search and subject.for_readers(comparison.search.command, comparison),
        other_files=subject.about_other_files(comparison),
        diffs=[(b.name, b.diff, subject.about_the_diff(b.diff)) for b in comparison.builds if b.diff],
        carried=[(b.name, patches.carried_remark(comparison, b.name)) for b in comparison.builds if b.carried_onto],
        change=findings.about_the_change(comparison),
        proof=patches.recompiled_summary(comparison),
        outputs=findings.outputs_summary(comparison),
        problems=findings.problems(comparison),
        patterns=findings.patterns(comparison),
        times=[] if pairings else findings.times_table(comparison, comparison.times),
        data={"threshold": threshold, "metrics": [metric.title for metric in metrics], "pairings": tables},
    )


def _table(comparison: Comparison, rows: list[Row], name: findings.Namer, metrics: list[Metric]) -> dict[str, Any]:
    references, entries = findings.references(comparison, rows), [_row(row, name, metrics) for row in rows]
    for times in references.values():
        for entry, time in zip(entries, times, strict=True):
            entry["texts"].append(call_time(time.seconds) if time else "")
    matrices = dict.fromkeys(row.matrix for row in rows)
    map_axes = [(matrix, most_telling_pair([row for row in rows if row.matrix == matrix])) for matrix in matrices]
    return {"references": [*references], "mapAxes": map_axes, "rows": entries}


def _row(row: Row, name: findings.Namer, metrics: list[Metric]) -> dict[str, Any]:
    times, machine = (row.base_seconds, row.head_seconds), {"machine": row.machine} if row.machine else {}
    ratios = findings.speedup_text(row), findings.interval_text(row)
    memory = memory_text(row) if row.memory_verdict else ""
    return {
        "label": name(row),
        "axes": {"matrix": row.matrix, **findings.axis_values(row), **machine},
        "verdict": row.shown_verdict or "none",
        "flaws": findings.flaws(row),
        "values": [*times, row.speedup, *(row.metrics[metric.name][1] for metric in metrics)],
        "texts": [*map(call_time, times), *ratios, *(findings.metric_text(metric, row) for metric in metrics)],
        "interval": [row.low, row.high],
        "samples": row.samples,
        "notes": [note for note in (row.error, row.outputs_note, memory, row.timing_note) if note],
    }
