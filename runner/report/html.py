"""`report.html`: one file that works offline."""

from pathlib import Path
from typing import Any

import jinja2

from runner.report import findings, patches
from runner.report.model import Comparison, Row, by_contest
from runner.text import byte_size, call_time


def render(comparison: Comparison) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    template = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template("report.html")
    name = findings.Namer(comparison)
    contests = by_contest([*comparison.rows, *comparison.variant_rows])
    titles = {contest: findings.contest_title(*contest, comparison) for contest in contests}
    return template.render(
        comparison=comparison,
        title=next(iter(titles.values()), comparison.builds[0].name),
        headlines=[
            (titles[contest], findings.tally(rows)) for contest, rows in by_contest(comparison.main_rows).items()
        ],
        carried=[(b.name, patches.carried_remark(comparison, b.name)) for b in comparison.builds if b.carried_onto],
        recompiled=patches.recompiled_summary(comparison),
        outputs=findings.outputs_summary(comparison),
        problems=findings.problems(comparison),
        patterns=findings.patterns(comparison, comparison.main_rows),
        times=[]
        if contests
        else [(name(time), call_time(time.seconds), byte_size(time.peak_bytes)) for time in comparison.times],
        data={
            "threshold": comparison.threshold_percent or 0,
            "contests": [
                {
                    "title": titles[contest],
                    "base": contest[0],
                    "head": contest[1],
                    "rows": [_row(row, name) for row in rows],
                }
                for contest, rows in contests.items()
            ],
        },
    )


def _row(row: Row, name: findings.Namer) -> dict[str, Any]:
    notes = [row.error, row.outputs_note]
    if row.base_compile_seconds or row.head_compile_seconds:
        notes.append(f"Compile time: {call_time(row.base_compile_seconds)} → {call_time(row.head_compile_seconds)}")
    return {
        "label": name(row),
        "axes": {
            "matrix": row.matrix,
            **findings.axis_values(row),
            **({"machine": row.machine} if row.machine else {}),
        },
        "verdict": row.verdict or "none",
        "differs": row.outputs == "differ",
        "values": [row.base_seconds, row.head_seconds, row.speedup, row.head_peak_bytes],
        "texts": [
            *map(call_time, (row.base_seconds, row.head_seconds)),
            findings.speedup_text(row),
            findings.interval_text(row),
            " → ".join(dict.fromkeys(map(byte_size, (row.base_peak_bytes, row.head_peak_bytes)))),
        ],
        "interval": [row.low, row.high],
        "samples": row.samples,
        "notes": [note for note in notes if note],
    }
