"""All that is known of one file: its timed regions, its loops, and what the user should be told about it."""

from __future__ import annotations

import ast
import re

from .clocks import SYNCHRONIZING, Clocks
from .hoisting import hoist_timed_calls
from .loops import Sweep, is_repeat, is_warm_up, sweeps_of, timed_gists, work_between
from .regions import LOOPS, Region, regions_of
from .scope import Scope
from .source import FUNCTIONS, Source, last_name, own_nodes, statements_in
from .spans import Span, find_spans

_TIMERS = re.compile(r"timeit|blocked_autorange|adaptive_autorange|autorange|do_bench(_cudagraph)?")
_SIMPLE = (ast.Expr, ast.Assign, ast.AugAssign, ast.AnnAssign)
MAGIC_METHODS = ("magic", "run_line_magic", "run_cell_magic")


class Outline:
    def __init__(self, source: Source, clocks: Clocks) -> None:
        self.source, self.clocks = source, clocks
        hoist_timed_calls(source, clocks)
        self.regions: list[Region] = []
        self.sweeps: list[Sweep] = []
        self.repeats: dict[ast.For | ast.While, Scope] = {}
        self.warm_ups: list[ast.For] = []
        # From the line that stops a clock to why its timing gives no row.
        self.lost: dict[int, str] = {}
        owners = [node for node in ast.walk(source.tree) if isinstance(node, (*FUNCTIONS, ast.Module))]
        scopes = [Scope(source, owner, clocks) for owner in owners]
        for scope in scopes:
            spans = sorted(find_spans(scope), key=lambda span: (span.stop.end_lineno or 0) - span.start.lineno)
            for span in (span for span in spans if span.parts):
                self._take_in(scope, span)
            if not clocks.is_helper(scope.node):
                self._name_the_unused(scope, spans)
        timed = timed_gists(source, self.regions)
        for scope in scopes:
            self._sort_loops(scope, timed)
        self.sweeps.sort(key=lambda sweep: sweep.lines.start)
        self.regions.sort(key=lambda region: region.lines.start)
        self.lambdas = [
            (node.lineno, {last_name(part) for part in ast.walk(node.body)}, source.text_of(node.body))
            for node in ast.walk(source.tree)
            if isinstance(node, ast.Lambda)
        ]

    def timer_calls(self) -> list[ast.Call]:
        calls = [node for node in ast.walk(self.source.tree) if isinstance(node, ast.Call)]
        return sorted((call for call in calls if self._is_timer(call)), key=lambda call: call.lineno)

    def unsynchronized_lines(self) -> list[int]:
        """Those that stop a clock while the GPU may still be working. torch's Timer and `do_bench` wait for it."""
        lines = {region.span.stop.lineno for region in self.regions if not region.waits_for_the_gpu}
        text = "\n".join(self.source.lines)
        if not SYNCHRONIZING.search(text) and "utils" not in text:
            lines |= {call.lineno for call in self.timer_calls() if "do_bench" not in last_name(call)}
        return sorted(lines)

    def _is_timer(self, call: ast.Call) -> bool:
        name = last_name(call)
        if name in MAGIC_METHODS:
            return any("time" in self.source.text_of(argument)[:12] for argument in call.args[:1])
        is_own = any(getattr(node, "name", "") == name for node in self.source.tree.body)
        of_timeit = name == "repeat" and last_name(getattr(call.func, "value", call)) == "timeit"
        return of_timeit or bool(_TIMERS.fullmatch(name) and not (is_own and isinstance(call.func, ast.Name)))

    def _take_in(self, scope: Scope, span: Span) -> None:
        inside = {statement for part in span.parts for statement in statements_in(part)}
        found, known = regions_of(scope, span), [r.statements for r in self.regions if r.statements[0] in inside]
        if any(isinstance(node, (ast.Yield, ast.YieldFrom)) for statement in inside for node in ast.walk(statement)):
            return
        if known:
            covered = {statement for statements in known for statement in statements_in(statements)}
            if any(scope.is_work(s) and s not in covered and isinstance(s, _SIMPLE) for s in inside):
                self.lost[span.stop.lineno] = "it encloses other timings, and only those are measured"
        elif not found:
            self.lost[span.stop.lineno] = "it is started in another block than the code that it times"
        elif not all(region.is_repeatable for region in found):
            self.lost[span.stop.lineno] = "what it times cannot be run by itself"
        else:
            self.regions += found

    def _name_the_unused(self, scope: Scope, spans: list[Span]) -> None:
        """A difference of two readings that has led to no row must not pass in silence."""
        used = {end for span in spans if span.parts for end in (span.start, span.stop)}
        for statement in (statement for statement in scope.statements if statement not in used):
            subtracts = any(isinstance(node, ast.Sub) for node in own_nodes(statement))
            is_a_stop = any(span.stop is statement for span in spans) or (subtracts and self.clocks.roles_in(statement))
            if is_a_stop and not (isinstance(statement, ast.While) and not scope.is_work(statement)):
                self.lost.setdefault(statement.lineno, "the runner does not see which code it times")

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
                region.is_in_a_repeat, region.between = True, work_between(region)
