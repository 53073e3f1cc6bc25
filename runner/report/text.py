"""The `text` format: the layout of `torch.utils.benchmark.Compare`, with a last column of speed-ups."""

from textwrap import indent

from runner.analysis.comparison import Comparison, Row, Time
from runner.report import findings, search, subject
from runner.text import aligned, one_line, printable

_UNITS = (("nanoseconds", "ns", 1e-9), ("microseconds", "us", 1e-6), ("milliseconds", "ms", 1e-3), ("seconds", "s", 1))
_INDENT = " " * 6


def render(comparison: Comparison) -> str:
    lines = ["Description:"]
    for build in comparison.builds:
        lines += [f"- {build.name}", f"Torch version: {build.torch_version}"]
        lines += [one_line(f"Library: {own.name} {own.version or ''} from {own.origin}") for own in build.libraries]
        lines += [f"Torch config: {build.config}", ""]
    for matrix in dict.fromkeys(time.matrix for time in comparison.times):
        rows = [row for row in (*comparison.rows, *comparison.variant_rows) if row.matrix == matrix]
        lines += _table(comparison, matrix, [time for time in comparison.times if time.matrix == matrix], rows)
    lines += [f"{p.kind}: {one_line(p.where)}: {p.cause}{p.pointer}" for p in findings.problems(comparison)]
    lines += [one_line(str(pattern)) for pattern in findings.group_patterns(comparison)]
    lines += [*subject.left_out_on_request(comparison), *subject.sentences(comparison)]
    lines += [*search.coverage(comparison), *findings.about_the_change(comparison), *comparison.warnings]
    for own in comparison.code:
        parts = {"Setup": own.setups_text(), "Timed": own.statements_text()}
        parts |= {f"The file {one_line(name)}": text for name, text in own.files.items() if text}
        lines += [
            f"\n{name} in {one_line(own.matrix)}:\n{indent(text, _INDENT)}" for name, text in parts.items() if text
        ]
    lines += [f"\n{one_line(text, 2000)}" for text in subject.about_other_files(comparison)]
    return printable("\n".join(lines).rstrip() + "\n")


def _table(comparison: Comparison, title: str, times: list[Time], rows: list[Row]) -> list[str]:
    fastest = min((time.seconds for time in times if time.seconds), default=1.0)
    unit, symbol, scale = next((unit for unit in reversed(_UNITS) if fastest >= unit[2]), _UNITS[0])
    cells: dict[tuple[int, str], dict[str, str]] = {}
    for time in times:
        text = _figure(time.seconds, time.deviation_seconds, scale) or findings.time_text(time)
        cells.setdefault((time.threads, time.label), {}).setdefault(time.column, text)
    headings = list(dict.fromkeys(time.column for time in sorted(times, key=lambda time: not time.is_reference)))
    rows = [row for row in rows if row.verdict != "reference"]
    has_variants = len({row.variant for row in rows if row.build is None}) > 1
    for row in rows:
        detail = f" in {row.build}" if row.build else f", {row.variant}" if has_variants else ""
        heading = comparison.ratio_heading or f"Speed-up: {row.head} vs {row.base}{detail}"
        cells[row.threads, row.label][heading] = _figure(row.speedup, row.spread, 1)
        if heading not in headings:
            headings.append(heading)
    table = [[_INDENT + one_line(label), *(own.get(h, "") for h in headings)] for (_, label), own in cells.items()]
    header, *body = aligned([["", *map(one_line, headings)], *table], "<^", "  |  ")
    lines = ["[" + f" {one_line(title)} ".center(len(header) - 2, "-") + "]", header]
    for threads in sorted({threads for threads, _ in cells}):
        lines.append(f"{threads} threads: ".ljust(len(header), "-"))
        lines += [line for (own, _), line in zip(cells, body, strict=True) if own == threads]
    return [*lines, "", f"Times are in {unit} ({symbol}).", ""]


def _figure(value: float | None, spread: float | None, scale: float) -> str:
    if value is None:
        return ""
    return f"{value / scale:.3f}" + ("" if spread is None else f" (+-{spread / scale:.3f})")
