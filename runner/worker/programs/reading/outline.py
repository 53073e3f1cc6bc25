"""All that follows for one file from the clocks that a run has read: its timed regions, its loops, and what is lost."""

from __future__ import annotations

import ast
import dataclasses
from typing import Iterable

from .clocks import BENCHMARKER_METHODS, INDUCTOR_TIMERS, SYNCHRONIZING, TRITON_TIMERS, Clocks
from .hoisting import hoist_timed_calls
from .loops import Sweep, is_repeat, is_warm_up, sweeps_of, timed_gists, work_between
from .regions import LOOPS, Region, regions_of
from .scope import Scope
from .source import FUNCTIONS, Source, last_name, statements_in
from .spans import Span, expressions_between, spans_of

# Many a function is called `benchmark`.
_WAITING_TIMERS = {*TRITON_TIMERS, *INDUCTOR_TIMERS, *BENCHMARKER_METHODS, "print_performance"} - {"benchmark"}
_TIMERS = {"timeit", "blocked_autorange", "adaptive_autorange", "autorange", *_WAITING_TIMERS}
_SIMPLE = (ast.Expr, ast.Assign, ast.AugAssign, ast.AnnAssign)
MAGIC_METHODS = ("magic", "run_line_magic", "run_cell_magic")
UNSEEN = "the runner does not see which code it times"
_NOT_BY_ITSELF = "what it times cannot be run by itself"


class Outline:
    def __init__(self, source: Source, pairs: Iterable[tuple[int, int]]) -> None:
        """Each pair has the positions of a start and a stop among the source's sites."""
        ends = [(source.sites[a], source.sites[b]) for a, b in sorted(pairs) if max(a, b) < len(source.sites)]
        self.source, self.clocks = source, Clocks(node for pair in ends for node in pair)
        hoist_timed_calls(source, self.clocks)
        self.regions: list[Region] = []
        self.expressions: list[ast.expr] = []
        self.sweeps: list[Sweep] = []
        self.repeats: dict[ast.For | ast.While, Scope] = {}
        self.warm_ups: list[ast.For] = []
        # From the line that stops a clock to why its timing gives no row.
        self.lost: dict[int, str] = {}
        self._around_others: list[Region] = []
        owners = [node for node in ast.walk(source.tree) if isinstance(node, (*FUNCTIONS, ast.Module))]
        scopes = [Scope(source, owner, self.clocks) for owner in owners]
        for scope in scopes:
            self._take_in_all(scope, [pair for pair in ends if source.scope_of(pair[1]) is scope.node])
        timed = timed_gists(source, self.regions)
        for scope in scopes:
            self._sort_loops(scope, timed)
        for region in map(self._enclosing, self._around_others):
            if region.is_repeatable:
                self.regions.append(region)
            else:
                self.lost[region.span.stop.lineno] = _NOT_BY_ITSELF
        self.warm_up_lines = [range(loop.lineno, (loop.end_lineno or 0) + 1) for loop in self.warm_ups]
        self.sweeps.sort(key=lambda sweep: sweep.lines.start)
        self.regions.sort(key=lambda region: (region.lines.start, -region.lines.stop))
        bodies = [(node.lineno, node.body) for node in ast.walk(source.tree) if isinstance(node, ast.Lambda)]
        self.lambdas = [
            (line, {last_name(part) for part in ast.walk(body)}, source.text_of(body))
            for line, body in (*bodies, *((node.lineno, node) for node in self.expressions))
        ]

    def timer_calls(self) -> list[ast.Call]:
        calls = [node for node in ast.walk(self.source.tree) if isinstance(node, ast.Call)]
        return sorted((call for call in calls if self._is_timer(call)), key=lambda call: call.lineno)

    def unsynchronized_lines(self) -> list[int]:
        """Those that stop a clock while the GPU may still be working. torch's Timer and `do_bench` wait for it."""
        lines = {region.span.stop.lineno for region in self.regions if not region.waits_for_the_gpu}
        text = "\n".join(self.source.lines)
        if not SYNCHRONIZING.search(text) and "utils" not in text:
            lines |= {call.lineno for call in self.timer_calls() if last_name(call) not in _WAITING_TIMERS}
        return sorted(lines)

    def _is_timer(self, call: ast.Call) -> bool:
        name = last_name(call)
        if name in MAGIC_METHODS:
            return any("time" in self.source.text_of(argument)[:12] for argument in call.args[:1])
        is_own = any(getattr(node, "name", "") == name for node in self.source.tree.body)
        of_timeit = name == "repeat" and last_name(getattr(call.func, "value", call)) == "timeit"
        return of_timeit or (name in _TIMERS and not (is_own and isinstance(call.func, ast.Name)))

    def _take_in_all(self, scope: Scope, ends: list[tuple[ast.AST, ast.AST]]) -> None:
        statement_of = self.source.statement_of
        spans = spans_of(scope, [(statement_of(start), statement_of(stop)) for start, stop in ends])
        with_work = [span for span in spans if span.parts]
        for span in sorted(with_work, key=lambda span: (span.stop.end_lineno or 0) - span.start.lineno):
            self._take_in(scope, span)
        used = {span.stop for span in with_work}
        for start, stop in (pair for pair in ends if statement_of(pair[1]) not in used):
            statement, found = statement_of(stop), expressions_between(scope, start, stop)
            only_waits = isinstance(statement, ast.While) and not scope.is_work(statement)
            if len(found) == 1:
                self.expressions += found * (found[0] not in self.expressions)
            elif not only_waits:
                self.lost.setdefault(statement.lineno, UNSEEN)

    def _take_in(self, scope: Scope, span: Span) -> None:
        inside = {statement for part in span.parts for statement in statements_in(part)}
        others = [set(statements_in(region.statements)) for region in (*self.regions, *self._around_others)]
        known = [statements for statements in others if statements & inside]
        work = {statement for statement in inside if scope.is_work(statement) and isinstance(statement, _SIMPLE)}
        found = regions_of(scope, span)
        if known and work <= set().union(*known):
            return  # other rows have all of it
        if any(not statements <= inside for statements in known):
            self.lost[span.stop.lineno] = "it overlaps another timing"
        elif not found:
            self.lost[span.stop.lineno] = "it is started in another block than the code that it times"
        elif not all(region.is_repeatable for region in found):
            self.lost[span.stop.lineno] = _NOT_BY_ITSELF
        else:
            (self._around_others if known else self.regions).extend(found)

    def _enclosing(self, region: Region) -> Region:
        """Its loops stay as the clocks inside them need them."""
        shared = [loop for loop in region.repeats if loop in self.repeats]
        if shared and len(shared) == len(region.repeats):
            return dataclasses.replace(region, repeats=[], loops_around=len(shared), encloses=True)
        return dataclasses.replace(region, statements=region.span.parts[0], repeats=[], encloses=True)

    def _sort_loops(self, scope: Scope, timed: set[str]) -> None:
        regions = [region for region in self.regions if region.scope is scope]
        inside = {statement for region in regions for statement in statements_in(region.statements)}
        cut = {loop for region in regions for loop in region.repeats}
        self.sweeps += sweeps_of(scope, regions)
        for loop in (s for s in scope.statements if isinstance(s, LOOPS) and s not in inside and s not in cut):
            if not any(loop in self.source.ancestors(region.statements[0]) for region in regions):
                self.warm_ups += [loop] if isinstance(loop, ast.For) and is_warm_up(scope, loop, timed) else []
            elif is_repeat(scope, loop, regions):
                self.repeats[loop] = scope
        for region in regions:
            around = (outer for outer in self.source.ancestors(region.statements[0]) if outer in scope.statements)
            if next((outer for outer in around if isinstance(outer, LOOPS)), None) in self.repeats:
                region.loops_around, region.between = 1, work_between(region)
