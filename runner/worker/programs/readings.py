"""Where a run has read its clocks, and from that the pairs of places that start and stop a timing."""

from __future__ import annotations

import ast
import functools
import itertools
import re
import types
from typing import Any, NamedTuple, Sequence, Tuple

from .own_files import OwnFiles
from .reading.clocks import HINT_OF_A_CLOCK, Clocks
from .reading.outline import UNSEEN
from .reading.source import FUNCTIONS, Source, last_name, own_nodes, statements_in
from .whereabouts import frames

_ENTER, _EXIT = "__enter__", "__exit__"
# What a stopwatch does beside reading its clock.
_KEEPING = re.compile(
    r"get|pop|setdefault|update|add|clear|reset|copy|keys|values|items|isinstance|[gs]etattr|hasattr|super|__init__"
    r"|list|dict|defaultdict|deque|min|max|sum|timestamp|collect|enable|disable|empty_cache|\w*memory\w*|range_p\w+"
)


class _Place(NamedTuple):
    """Where one of the script's own frames stood."""

    code: types.CodeType
    line: int
    # The line and the column at which its instruction's node ends. Python knows them from 3.11 on.
    end: tuple[int | None, int | None] | None
    # The method of a context manager that it was calling, if any.
    calling: str


# From the outermost frame on.
_Stack = Tuple[_Place, ...]


class Mark(NamedTuple):
    serial: int
    stack: _Stack


class _Pair(NamedTuple):
    source: Source
    start: ast.AST
    stop: ast.AST

    @property
    def span(self) -> tuple[str, int, int]:
        return self.source.name, self.source.sites.index(self.start), self.source.sites.index(self.stop)


class Readings:
    def __init__(self, files: OwnFiles) -> None:
        self._files, self._serials = files, itertools.count()
        self._stacks: dict[_Stack, None] = {}
        self._met: dict[tuple[_Stack, _Stack], None] = {}

    def mark(self, may_pair_by_order: bool = True) -> Mark:
        places, calling = [], ""
        for frame in frames():
            code = frame.f_code
            if self._files.holds(code.co_filename):
                places.append(_Place(code, frame.f_lineno, _end_of(code, frame.f_lasti), calling))
            calling = code.co_name if code.co_name in (_ENTER, _EXIT) else ""
        stack = tuple(reversed(places))
        if may_pair_by_order:
            self._stacks[stack] = None
        return Mark(next(self._serials), stack)

    def meet(self, one: Mark, other: Mark) -> None:
        if one.serial != other.serial:
            start, stop = sorted((one, other), key=lambda mark: mark.serial)
            self._met[start.stack, stop.stack] = None

    def findings(self, is_complete: bool) -> dict[str, Any]:
        """The spans, and the lines that stop a clock but have none. Unless `is_complete`, more readings would meet."""
        found = {stacks: self._pair_of(*stacks) for stacks in self._met}
        spans = {pair.span for pair in found.values() if isinstance(pair, _Pair)}
        served = {stop for (_, stop), pair in found.items() if isinstance(pair, _Pair)}
        lost = {self._line_of(stop): why for (_, stop), why in found.items() if stop and stop not in served}
        if is_complete:
            spans |= self._paired_by_order(spans)
        return {"spans": sorted(spans)[:1000], "lost": lost}

    def _paired_by_order(self, spans: set[tuple[str, int, int]]) -> set[tuple[str, int, int]]:
        """Readings that are subtracted where that cannot be seen, as by numpy, if they follow each other in a block."""
        met = {stack for pair in self._met for stack in pair}
        alone = [stack for stack in self._stacks if stack not in met]
        taken = {(name, end) for name, *ends in (*spans, *self._files.spans) for end in ends}
        found = set()
        for pair in map(self._pair_of, alone, alone[1:]):
            if isinstance(pair, _Pair) and _keeps_both_in_one_block(pair):
                name, start, stop = pair.span
                is_free = taken.isdisjoint([(name, start), (name, stop)])
                if is_free and start < stop and self._files.would_time_something(name, start, stop):
                    found.add(pair.span)
        return found

    def _pair_of(self, start: _Stack, stop: _Stack) -> _Pair | str:
        """In the frame that has led to both readings. A text says why there is none."""
        depth = next((at for at, (one, other) in enumerate(zip(start, stop)) if one != other), None)
        if depth is None or start[depth].code is not stop[depth].code:
            return UNSEEN
        if not self._files.is_entry(stop[0].code.co_filename) or stop[0].code.co_name != "<module>":
            return "it is read in another thread"
        helpers = [(place, True) for place in start[depth + 1 :]] + [(place, False) for place in stop[depth + 1 :]]
        if any(self._works_under_the_clock(place, is_start) for place, is_start in helpers):
            return "the code that it times is spread over several functions"
        source = self._files.source(start[depth].code.co_filename)
        first, last = _site_of(source, start[depth], True), _site_of(source, stop[depth], False)
        if first and stop[depth].calling == _EXIT and isinstance(opening := source.statement_of(first), ast.With):
            first = last = opening
        return _Pair(source, first, last) if first and last else UNSEEN

    def _works_under_the_clock(self, place: _Place, is_start: bool) -> bool:
        """Whether a helper that reads the clock has more to do after a start, or before a stop."""
        source = self._files.source(place.code.co_filename)
        site = _site_of(source, place, is_start)
        if not site or place.code.co_name.startswith("<") or not isinstance(own := source.scope_of(site), FUNCTIONS):
            return False
        statements = list(statements_in(own.body))[:: 1 if is_start else -1]
        later = statements[statements.index(source.statement_of(site)) + 1 :]
        timed = itertools.takewhile(lambda s: not any(isinstance(node, ast.Yield) for node in own_nodes(s)), later)
        nodes = (node for s in timed if not isinstance(s, (ast.Raise, ast.Assert)) for node in own_nodes(s))
        return any(isinstance(node, ast.Call) and _is_work(node) for node in nodes)

    def _line_of(self, stack: _Stack) -> str:
        return f"{self._files.source(stack[-1].code.co_filename).name}:{stack[-1].line}"


@functools.lru_cache(maxsize=None)
def _end_of(code: Any, offset: int) -> tuple[int | None, int | None] | None:
    if not hasattr(code, "co_positions"):
        return None
    _, line, _, column = next(itertools.islice(code.co_positions(), offset // 2, None))
    return line, column


def _site_of(source: Source, place: _Place, is_start: bool) -> ast.AST | None:
    sites: Sequence[Any] = source.sites
    near = [node for node in sites if node.lineno <= place.line <= node.end_lineno]
    if place.calling:
        return next((node for node in reversed(near) if isinstance(node, ast.With)), None)
    near = [node for node in near if not isinstance(node, ast.With)]
    if exact := [node for node in near if (node.end_lineno, node.end_col_offset) == place.end]:
        found: ast.AST = exact[0]
        return found
    calls = [node for node in near if isinstance(node, ast.Call)]
    likely = [call for call in calls if HINT_OF_A_CLOCK.search(last_name(call))] or calls or near
    return likely[0 if is_start else -1] if likely else None


def _is_work(call: ast.Call) -> bool:
    name = last_name(call)
    return not (Clocks().is_idle(call) or _KEEPING.fullmatch(name) or HINT_OF_A_CLOCK.search(name))


def _keeps_both_in_one_block(pair: _Pair) -> bool:
    """Unlike two calls of a function that logs with the time of day."""
    source, start, stop = pair
    is_kept = not any(isinstance(source.parents[node], ast.Expr) for node in (start, stop))
    return is_kept and source.statement_of(stop) in source.block_of(source.statement_of(start))
