"""The verdicts on memory: on the peak of a call, and on what each call keeps for good."""

import contextlib
import operator
import statistics
from collections.abc import Mapping
from typing import NamedTuple

from runner.environments.replies import Calibration, Done, Memory
from runner.measure.checks.results import Result, ResultReader
from runner.measure.processes.pool import CellFailure
from runner.model.experiment import Pair
from runner.model.records import Cell, MemoryFigure, MemoryVerdict
from runner.worker import requests
from runner.worker.metrics import peak_memory

_PEAK_FACTOR, _FACTOR_OF_OTHER_DRAWS, _LEAST_PEAK_BYTES = 1.1, 10, 64 << 10
# The kernel counts a process's pages in batches, and small blocks may or may not find room in the heap.
_DOUBT_OF_RESIDENT_BYTES = 2 << 20
_DOUBT_OF_GARBAGE = 4
_GROWTH_FACTOR, _LEAST_GROWTH_BYTES, _LEAST_BYTES_IN_A_WINDOW = 1.25, 16, 2048
# At the first look, and from a new setup.
_SECONDS_FOR_A_WINDOW, _MOST_CALLS_IN_A_WINDOW = (0.02, 0.1), 1000
_LUMP_BYTES = 256 << 10
_SECONDS_OF_A_SMALL_IMPORT = 0.01


class _Range(NamedTuple):
    # What it surely is, and what it probably is.
    least: float
    likely: float


class _Use(NamedTuple):
    peak: _Range | None
    growth: _Range | None
    # By the first call, for good. None where that call imported or compiled, since what those keep is not the case's.
    kept: _Range | None
    # torch's own count, which a repeat would not change.
    is_counted: bool
    grown: int


_Figures = tuple[MemoryFigure | None, MemoryFigure | None]


class MemoryCheck:
    """Given cells that are prepared and have made their calls."""

    def __init__(self, reader: ResultReader, first: Mapping[Cell, Result], found: Mapping[Cell, Calibration]) -> None:
        self._reader, self._first = reader, first
        seconds = max((own.seconds for own in found.values()), default=1)
        self._calls, self._more_calls = (
            min(max(round(window / seconds), 1), _MOST_CALLS_IN_A_WINDOW) for window in _SECONDS_FOR_A_WINDOW
        )
        self._uses = {
            cell: self._use(first[cell], self._measure(cell, False), own, self._calls) for cell, own in found.items()
        }

    def figures(self, pair: Pair) -> _Figures:
        """Of the peak and the growth. A change must show twice, and the second time in new processes."""
        if not set(pair) <= self._uses.keys():
            return None, None
        found = self._judged(pair, *(self._uses[cell] for cell in pair))
        if not self._is_in_doubt(pair, found):
            return found
        with contextlib.suppress(CellFailure):
            uses = [self._in_a_new_process(cell) for cell in pair]
            seen_before = _changes(found)
            found = self._judged(pair, *uses)
            if _changes(found) - seen_before:
                uses = [_spanning(use, self._in_a_new_process(cell)) for use, cell in zip(uses, pair, strict=True)]
                found = self._judged(pair, *uses)
        return found

    def _is_in_doubt(self, pair: Pair, found: _Figures) -> bool:
        base, head = (self._uses[cell] for cell in pair)
        peak, growth = found
        has_state = any(self._first[cell].content.draws or self._first[cell].content.changed_inputs for cell in pair)
        is_certain = base.is_counted and head.is_counted and not (has_state or _keep_unequally(base, head))
        # A leak in every hundredth call may have missed a short window.
        is_lumpy = abs(base.grown - head.grown) > _LUMP_BYTES and not (growth and growth.base and growth.head)
        return (_is_changed(peak) and not is_certain) or _is_changed(growth) or is_lumpy

    def _judged(self, pair: Pair, base: _Use, head: _Use) -> _Figures:
        # Other draws can be other work.
        drew_alike = self._first[pair[0]].content.draws == self._first[pair[1]].content.draws
        factor = _PEAK_FACTOR if drew_alike else _FACTOR_OF_OTHER_DRAWS
        peak = _figure(base.peak, head.peak, factor, _LEAST_PEAK_BYTES)
        # Two variants may differ in what a library takes once, which says nothing about them.
        if pair[0].variant == pair[1].variant and _keep_unequally(base, head) and not _is_changed(peak):
            whole = _figure(_with_what_is_kept(base), _with_what_is_kept(head), factor, _LEAST_PEAK_BYTES)
            peak = whole if _is_changed(whole) else peak
        return peak, _figure(base.growth, head.growth, _GROWTH_FACTOR, 2 * _LEAST_GROWTH_BYTES)

    def _in_a_new_process(self, cell: Cell) -> _Use:
        """Only there does the first call take a workspace that a process takes once."""
        workers = self._reader.workers
        workers.restart(cell)
        workers.prepare(self._reader.case, cell)
        first = self._reader.call(cell, watches_memory=True)
        workers.ask(cell, requests.Forget(), Done)
        memory = self._measure(cell, True)
        calibration = workers.ask(cell, requests.Calibrate(is_for_memory=True), Calibration)
        return self._use(first, memory, calibration, self._more_calls)

    def _measure(self, cell: Cell, insists: bool) -> Memory:
        request = requests.MeasureMemory(self._more_calls if insists else self._calls, insists)
        return self._reader.workers.ask(cell, request, Memory)

    def _use(self, first: Result, memory: Memory, calibration: Calibration, calls: int) -> _Use:
        counted, resident = calibration.metrics.get(peak_memory.NAME), memory.resident_peak
        least = max(counted or 0, (resident or 0) - _DOUBT_OF_RESIDENT_BYTES)
        peak = None if counted is None and resident is None else _Range(least, max(counted or 0, resident or 0))
        if peak and memory.piled_up:  # when the collector comes is a matter of luck, so only a large change is sure
            peak = _Range(peak.least + memory.piled_up / _DOUBT_OF_GARBAGE, peak.likely + memory.piled_up)
        least_growth = max(_LEAST_GROWTH_BYTES, _LEAST_BYTES_IN_A_WINDOW / calls)
        windows = [growth * (growth > least_growth) for growth in memory.growth or ()]
        growth = _Range(min(windows), statistics.median(windows)) if windows else None
        kept = _Range(max(memory.kept - _DOUBT_OF_RESIDENT_BYTES, 0), max(memory.kept, 0))
        is_counted = least == (counted or 0) and not memory.piled_up
        is_starting = first.content.starting_seconds > _SECONDS_OF_A_SMALL_IMPORT
        return _Use(peak, growth, None if is_starting else kept, is_counted, memory.grown)


def _spanning(one: _Use, other: _Use) -> _Use:
    """Two measurements as one, which is sure only of what both have seen."""
    peak, growth, kept = (
        _Range(min(a.least, b.least), max(a.likely, b.likely)) if a and b else None
        for a, b in ((one.peak, other.peak), (one.growth, other.growth), (one.kept, other.kept))
    )
    return other._replace(peak=peak, growth=growth, kept=kept)


def _keep_unequally(base: _Use, head: _Use) -> bool:
    return bool(base.kept and head.kept and abs(base.kept.likely - head.kept.likely) >= _DOUBT_OF_RESIDENT_BYTES)


def _with_what_is_kept(use: _Use) -> _Range | None:
    """The peak above a workspace or a state that the first call has made."""
    return _Range(*map(operator.add, use.peak, use.kept)) if use.peak and use.kept else None


def _figure(base: _Range | None, head: _Range | None, factor: float, least_bytes: int) -> MemoryFigure | None:
    if not (base and head):
        return None
    verdict: MemoryVerdict = "same"
    if head.least > factor * base.likely + least_bytes:
        verdict = "more"
    elif base.least > factor * head.likely + least_bytes:
        verdict = "less"
    return MemoryFigure(base=_shown(base), head=_shown(head), verdict=verdict)


def _shown(own: _Range) -> int:
    return round(own.likely if own.likely - own.least >= _DOUBT_OF_RESIDENT_BYTES else own.least)


def _is_changed(figure: MemoryFigure | None) -> bool:
    return figure is not None and figure.verdict != "same"


def _changes(figures: _Figures) -> set[tuple[int, MemoryVerdict]]:
    return {(position, figure.verdict) for position, figure in enumerate(figures) if figure and _is_changed(figure)}
