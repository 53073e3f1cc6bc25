"""`speedup.md`, which is also the PR comment."""

import bisect
from collections.abc import Callable
from typing import NamedTuple

from runner.analysis import patches
from runner.analysis.comparison import BuildSummary, Comparison, LibrarySummary, Row, by_pairing, change_size
from runner.analysis.verdict import CHANGED
from runner.environments.backends import BACKENDS
from runner.report import findings, search, subject
from runner.report.conclusion import conclude
from runner.report.escape import Distinct, anonymous, code, code_block, prose
from runner.report.grid import grid_of
from runner.report.markdown_code import CodeSection
from runner.report.markup import folded, table
from runner.text import call_time, count

_SIGNS = {"faster": "▲ faster", "slower": "▼ **slower**", "failed": "✖ **failed**", "same": "= same", None: "–"}
_UNFOLDED_ROWS = 10
_MOST_PATTERNS, _MOST_GRIDS = 12, 4
_MARKS = {"faster": "▲ {}", "slower": "▼ **{}**", "inconclusive": "{}?", "same": "="}
_MOST_CODE_CHARACTERS = 500_000


class _Room(NamedTuple):
    """How much of each part is shown. None is all of it."""

    full_tables: bool = True
    changed: int | None = None
    problems: int | None = None


def render(comparison: Comparison, most_characters: int | None = None) -> str:
    whole = _Page(comparison, _MOST_CODE_CHARACTERS).render(_Room())
    if most_characters is None or _size(whole) <= most_characters:
        return whole
    page = _Page(comparison, most_characters // 2)

    def most_that_fit(total: int, room: Callable[[int], _Room]) -> int:
        """-1 if not even none does."""
        return bisect.bisect_right(range(total + 1), most_characters, key=lambda n: _size(page.render(room(n)))) - 1

    changed = most_that_fit(len(page.changed), lambda number: _Room(False, number))
    if changed >= min(len(page.changed), _UNFOLDED_ROWS):
        return page.render(_Room(False, changed))
    # Thousands of failures must not crowd out the largest changes altogether.
    problems = most_that_fit(len(page.problems), lambda number: _Room(False, _UNFOLDED_ROWS, number))
    if problems >= 0:
        return page.render(_Room(False, _UNFOLDED_ROWS, problems))
    ending = "\n\nThe rest is left out to fit.\n"
    start = page.render(_Room(False, 0, 0)).encode()[: most_characters - len(ending)].decode(errors="ignore")
    # Half of a code span would be markup.
    return start.rpartition("\n")[0] + ending


def _size(text: str) -> int:
    """In UTF-16 units, so that it fits however the characters are counted."""
    return len(text.encode("utf-16-le")) // 2


def _verdict(row: Row) -> str:
    return _SIGNS.get(row.shown_verdict, str(row.shown_verdict)) + "".join(f", **{f}**" for f in findings.flaws(row))


def _mark(row: Row | None) -> str:
    if row is None or row.verdict == "failed":
        return "✖" if row else ""
    speed = _MARKS.get(row.verdict or "", "{}").format(findings.ratio(row.speedup)) if row.speedup else "–"
    return "✖ " * bool(findings.flaws(row)) + speed


def _library(library: LibrarySummary) -> str:
    name = code(f"{library.name} {library.version or ''}")
    return f"- {f'[{name}]({library.commit_url})' if library.commit_url else name} from {prose(library.origin)}"


class _Page:
    def __init__(self, comparison: Comparison, most_code_characters: int) -> None:
        self._comparison = comparison
        names = (name for time in comparison.times for name in (time.label, time.matrix, time.variant, time.build))
        values = (
            value for t in comparison.times for value in t.case.values() if isinstance(value, str) and "/" in value
        )
        self._shown = Distinct(names, values)
        self._name = findings.Namer(comparison, self._shown)
        self.problems = findings.problems(comparison, self._shown)
        self.changed = sorted(findings.changed_rows(comparison.main_rows), key=change_size, reverse=True)
        # These are the same whatever the room, and fitting a comment renders the rest many times.
        self._headline, self._patterns, self._appendix = self._headlines(), self._where(), self._details()
        code_section = CodeSection(comparison, self._shown, most_code_characters)
        self._code = code_section.parts
        self._search = search.markdown_parts(comparison, code_section.with_available_specs)

    def render(self, room: _Room) -> str:
        parts = [self._headline, *self._subject(), *self._search, *self._problems(room.problems)]
        parts += [*self._patterns, *self._code]
        parts += [] if self._search else self._changed(room.changed)
        parts += self._full_tables() if room.full_tables else [self._left_out(room)]
        return "\n\n".join([*parts, self._appendix]) + "\n"

    def _build(self, name: str) -> str:
        build = next(build for build in self._comparison.builds if build.name == name)
        # A build that is named after a library leads to that library's commit.
        named = (library.commit_url for library in build.libraries if name.startswith(f"{library.name}@"))
        url = next(named, None if build.edited else build.commit_url)
        return f"[{self._short(name)}]({url})" if url else self._short(name)

    def _short(self, name: str) -> str:
        return code(self._shown(name), 80)

    def _pairing(self, base: str, head: str, build: str | None) -> str:
        if build is None:
            return f"{self._build(head)} against {self._build(base)}"
        return f"{self._short(head)} against {self._short(base)} in {self._build(build)}"

    def _caveats(self, head: str) -> str:
        remarks = [patches.carried_remark(self._comparison, head)]
        if any(build.left_out_on_request for build in self._comparison.builds if build.name == head):
            remarks.append("with a part of the change left out")
        text = ", and ".join(filter(None, remarks))
        return f" ({prose(text)})" if text else ""

    def _subject(self) -> list[str]:
        warnings = [f"> ⚠ **{text}**" for text in subject.left_out_on_request(self._comparison, code)]
        sentences = subject.sentences(self._comparison, code, "[{}]({})".format)
        return [*warnings, " ".join(sentences)] if sentences else warnings

    def _headlines(self) -> str:
        comparison = self._comparison
        partial = " (partial)" if comparison.is_partial else ""
        if comparison.search:
            (title, found, _), (base, head) = search.conclusion(comparison), (b.name for b in comparison.builds)
            return f"**{title}: {found}** — {self._pairing(base, head, None)}{self._caveats(head)}"
        lines = []
        for pairing, rows in by_pairing(comparison.main_rows).items():
            title, found, _ = conclude(comparison, rows)
            sides = f"{self._pairing(*pairing)}{self._caveats(pairing[1])}{partial}"
            lines += [f"**{title}: {found}** — {sides}", f"{findings.tally(rows)}."]
        times = f"**{self._build(comparison.builds[0].name)}{partial}: {count(len(comparison.times), 'time')}**"
        return "\n\n".join(lines) or times

    def _problems(self, most: int | None) -> list[str]:
        lines = [
            f"- **{p.kind}**: {code(p.where, 1000)}: {code(anonymous(p.cause), 700)}{p.pointer}"
            for p in self.problems[: 0 if self._search else most]
        ]
        parts = [findings.outputs_summary(self._comparison), "\n".join(lines[:_UNFOLDED_ROWS])]
        if rest := lines[_UNFOLDED_ROWS:]:
            parts.append(folded(f"{len(rest):,} more", "\n".join(rest)))
        parts += [prose(line, 3000) for line in findings.about_the_change(self._comparison)]
        parts.append("\n".join(f"- ⚠ {prose(warning)}" for warning in self._comparison.warnings))
        return [part for part in parts if part]

    def _where(self) -> list[str]:
        comparison = self._comparison
        lines = []
        for pattern in findings.patterns(comparison)[:_MOST_PATTERNS]:
            scope = f"{prose(pattern.scope, 200)}: " if pattern.scope else ""
            where = code(self._shown.within(", ".join(pattern.conditions))) or findings.EVERYWHERE
            lines.append(f"- {scope}{_SIGNS[pattern.verdict]} {pattern.size}: {where} ({pattern.share})")
        parts = [*filter(None, ["\n".join(lines)]), *([] if comparison.search else self._grids())]
        return ["### Where it changed", *parts] if parts else []

    def _grids(self) -> list[str]:
        groups: dict[tuple[str, str], list[Row]] = {}
        for pairing, rows in by_pairing(self._comparison.main_rows).items():
            for row in (row for row in rows if row.verdict != "reference"):
                groups.setdefault((row.matrix, self._pairing(*pairing)), []).append(row)
        changed = ((key, rows) for key, rows in groups.items() if any(row.verdict in CHANGED for row in rows))
        grids = [(key, grid) for key, rows in changed if (grid := grid_of(rows))][:_MOST_GRIDS]
        parts = []
        for (matrix, title), grid in grids:
            parts += [f"**{prose(self._shown(matrix), 200)}**: {title}"] * (len(groups) > 1)
            heads = ["<br>".join(map(self._value, map("{}={}".format, grid.across, own))) for own in grid.columns]
            lines = (
                [*map(self._value, line), *(_mark(grid.cells.get((line, c))) for c in grid.columns)]
                for line in grid.lines
            )
            parts.append(table([*map(code, grid.down), *heads], "l" * len(grid.down) + "r" * len(heads), lines))
        legend = "Each cell is one row's speed-up: ▲ faster, ▼ slower, = same, ? inconclusive, ✖ failed or wrong."
        return [*parts, legend] if parts else []

    def _value(self, text: str) -> str:
        return code(self._shown.within(text), 200)

    def _changed(self, most: int | None) -> list[str]:
        comparison, parts = self._comparison, []
        shown = self.changed[:most]
        for verdict in CHANGED:
            if rows := [row for row in shown if row.verdict == verdict]:
                parts += [f"### {verdict.capitalize()}", self._rows(rows[:_UNFOLDED_ROWS])]
                if rest := rows[_UNFOLDED_ROWS:]:
                    parts.append(folded(f"{len(rest):,} more {verdict}", self._rows(rest)))
        if comparison.variant_rows and not comparison.is_one_build:
            pairings = by_pairing(comparison.variant_rows).items()
            lines = [f"- {self._pairing(*pairing)}: {findings.tally(rows)}" for pairing, rows in pairings]
            parts += ["### Within each build", "\n".join(lines)]
        return parts

    def _rows(self, rows: list[Row], with_matrix: bool = True) -> str:
        """A column appears only where some row needs it."""
        comparison, pairings = self._comparison, by_pairing(rows)
        base, head = (self._short(rows[0].base), self._short(rows[0].head)) if len(pairings) == 1 else ("Base", "Head")
        columns = [("Case", "l", [code(self._name(row, with_matrix), 700) for row in rows])]
        if len(pairings) > 1:
            titles = [code(findings.pairing_title(row.base, row.head, row.build, comparison)) for row in rows]
            columns.append(("Compared", "l", titles))
        for heading, times in ({} if with_matrix else findings.references(comparison, rows)).items():
            columns.append((prose(heading, 80), "r", [call_time(time.seconds) if time else "" for time in times]))
        columns.append((base, "r", [call_time(row.base_seconds) for row in rows]))
        columns.append((head, "r", [call_time(row.head_seconds) for row in rows]))
        columns.append(("Speed-up", "r", list(map(findings.speedup_text, rows))))
        if rows[0].verdict:
            columns.append(("95% interval", "r", list(map(findings.interval_text, rows))))
            columns.append(("Verdict", "l", list(map(_verdict, rows))))
        for metric in findings.measured(comparison, rows):
            columns.append((prose(metric.title), "r", [findings.metric_text(metric, row) for row in rows]))
        if any(row.machine for row in rows):
            columns.append(("Machine", "l", [row.machine or "" for row in rows]))
        headings, sides, cells = zip(*columns, strict=True)
        return table(headings, "".join(sides), zip(*cells, strict=True))

    def _full_tables(self) -> list[str]:
        comparison = self._comparison
        tables: dict[tuple[str, str], list[Row]] = {}
        for pairing, rows in by_pairing(findings.table_rows(comparison)).items():
            title = self._pairing(*pairing)
            for row in rows:
                tables.setdefault((row.matrix, title), []).append(row)
        parts = []
        for (matrix, title), rows in tables.items():
            parts += [
                f"**{prose(self._shown(matrix), 200) or 'Results'}**: {title}",
                self._rows(rows, with_matrix=False),
            ]
        plain = self._plain_times()
        if not parts or not comparison.threshold_percent:
            return [*parts, *plain]
        judged = count(sum(row.verdict != "reference" for row in comparison.main_rows), "row")
        within = f", and {len(comparison.variant_rows):,} within the builds" * bool(
            comparison.rows and comparison.variant_rows
        )
        return [*plain, folded(f"All {judged}{within}", *parts)]

    def _plain_times(self) -> list[str]:
        """Of a run with one build: the times that are in no ratio."""
        comparison = self._comparison
        in_ratios = {(r.case_key, side) for r in comparison.variant_rows for side in (r.base, r.head)}
        times = [t for t in comparison.times if (t.case_key, t.variant) not in in_ratios]
        if not times or comparison.rows:
            return []
        header, *lines = findings.times_table(comparison, times, self._shown)
        return [
            table(
                list(map(prose, header)),
                "l".ljust(len(header), "r"),
                ([code(name, 700), *rest] for name, *rest in lines),
            )
        ]

    def _left_out(self, room: _Room) -> str:
        comparison = self._comparison
        unchanged = len(comparison.main_rows) - len(self.changed)
        omitted = [f"the full tables ({count(unchanged, 'row')} with no change)"]
        if room.changed is not None and room.changed < len(self.changed):
            omitted.append(f"the {count(len(self.changed) - room.changed, 'smallest change')}")
        if room.problems is not None and room.problems < len(self.problems):
            omitted.append(count(len(self.problems) - room.problems, "more problem"))
        return f"Left out to fit a comment: {', '.join(omitted)}. The run's `speedup.md` has everything."

    def _details(self) -> str:
        comparison = self._comparison
        parts = [part for build in comparison.builds for part in self._configuration(build)]
        parts += [f"**Patch**: {prose(line, 2000)}" for line in patches.recompiled_summary(comparison)]
        parts += [f"**Packages that differ**: {code(line, 8000)}" for line in comparison.package_differences]
        parts += [f"**Machine**: {prose(machine)}" for machine in comparison.machines[:20]]
        parts += ["**Method**: " + "\n".join(comparison.method)] * bool(comparison.method)
        return folded("Builds, machine and method", *parts)

    def _configuration(self, build: BuildSummary) -> list[str]:
        edits = " with uncommitted edits" if build.edited else ""
        facts = [
            f"torch {build.shown_version}",
            *([f"commit {build.commit[:10]}{edits}"] if build.commit else []),
            *([f"Python {build.python}"] if build.python else []),
            *filter(None, [build.libc]),
            *(f"{name} {version}" for name, version in build.packages.items()),
            *(f"{name}={value}" for name, value in build.env.items()),
        ]
        place = f", {BACKENDS[build.backend].place}" if build.backend in BACKENDS else ""
        line = f"**{self._build(build.name)}**: {prose(build.origin)}{place}. {code(', '.join(facts), 600)}"
        libraries = "\n".join(map(_library, build.libraries))
        return [
            line,
            *filter(None, [libraries]),
            *([code_block(anonymous(build.config).strip()[:4000])] if build.config else []),
        ]
