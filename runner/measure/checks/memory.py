"""The verdicts on memory: on the peak of a call, and on what each call keeps for good."""

import operator
import statistics
from collections.abc import Callable, Mapping
from typing import NamedTuple

from runner.environments.replies import Calibration, Done, Memory
from runner.measure.checks.results import Result, ResultReader
from runner.measure.workers import CellFailure
from runner.model.experiment import Pair
from runner.model.records import Cell, MemoryFigure, MemoryVerdict
from runner.worker import requests
from runner.worker.metrics import peak_memory

_PEAK_FACTOR, _FACTOR_OF_OTHER_DRAWS, _LEAST_PEAK_BYTES = 1.1, 10, 64 << 10
# The kernel counts a process's pages in batches, and small blocks may or may not find room in the heap.
_DOUBT_OF_RESIDENT_BYTES = 2 << 20
_GROWTH_FACTOR, _LEAST_GROWTH_BYTES, _LEAST_BYTES_IN_A_WINDOW = 1.25, 16, 2048
# At the first look, and from a new setup.
_SECONDS_FOR_A_WINDOW, _MOST_CALLS_IN_A_WINDOW = (0.02, 0.1), 1000
_LUMP_BYTES = 256 << 10


class _Range(NamedTuple):
    # What it surely is, and what it probably is.
    least: float
    likely: float


class _Use(NamedTuple):
    peak: _Range | None
    growth: _Range | None
    # torch's own count, which a repeat would not change.
    is_counted: bool
    grown: int
    # By the first call, for good.
    kept: _Range


class MemoryCheck:
    """Given cells that are prepared and have made their calls."""

    def __init__(self, reader: ResultReader, first: Mapping[Cell, Result], found: Mapping[Cell, Calibration]) -> None:
        self._reader, self._first = reader, first
        seconds = max((own.seconds for own in found.values()), default=1)
        self._calls, self._more_calls = (
            min(max(round(window / seconds), 2), _MOST_CALLS_IN_A_WINDOW) for window in _SECONDS_FOR_A_WINDOW
        )
        self._uses = {cell: self._use(self._measure(cell, False), own, self._calls) for cell, own in found.items()}

    def figures(self, pair: Pair) -> tuple[MemoryFigure | None, MemoryFigure | None]:
        """Of the peak and the growth. A change must show again after equal calls from a new setup."""
        if not set(pair) <= self._uses.keys():
            return None, None
        uses, first = [self._uses[cell] for cell in pair], [self._first[cell].content for cell in pair]
        # Other draws can be other work.
        factor = _PEAK_FACTOR if first[0].draws == first[1].draws else _FACTOR_OF_OTHER_DRAWS
        peak, growth = _judged(uses[0], uses[1], factor)
        is_plain = all(use.is_counted for use in uses) and not any(own.draws or own.changed_inputs for own in first)
        # A leak in every hundredth call may have missed a short window.
        is_lumpy = abs(uses[0].grown - uses[1].grown) > _LUMP_BYTES and not (growth and growth.base and growth.head)
        # What a compiler keeps is its own affair, and variants in one process cannot be told apart yet.
        is_comparable = pair[0].variant == pair[1].variant and not any(own.compile_seconds for own in first)
        keeps_more = is_comparable and _is_changed(_with_what_is_kept(uses[0], uses[1], factor))
        if not ((_is_changed(peak) and not is_plain) or _is_changed(growth) or is_lumpy or keeps_more):
            return peak, growth
        try:
            base, head = map(self._from_a_new_setup, pair)
        except CellFailure:
            return _confirmed(peak, None), _confirmed(growth, None)
        peak_again, growth_again = _judged(base, head, factor)
        peak = _confirmed(peak, peak_again)
        if keeps_more and not _is_changed(peak) and _is_changed(whole := _with_what_is_kept(base, head, factor)):
            peak = whole
        return peak, growth_again if is_lumpy else _confirmed(growth, growth_again)

    def _from_a_new_setup(self, cell: Cell) -> _Use:
        workers = self._reader.workers
        workers.prepare_again(self._reader.case, cell, or_anew=True)
        self._reader.call(cell, watches_memory=True)
        workers.ask(cell, requests.Forget(), Done)
        memory = self._measure(cell, True)
        return self._use(memory, workers.ask(cell, requests.Calibrate(cell.variant), Calibration), self._more_calls)

    def _measure(self, cell: Cell, insists: bool) -> Memory:
        request = requests.MeasureMemory(cell.variant, self._more_calls if insists else self._calls, insists)
        return self._reader.workers.ask(cell, request, Memory)

    def _use(self, memory: Memory, calibration: Calibration, calls: int) -> _Use:
        counted, resident = calibration.metrics.get(peak_memory.NAME), memory.resident_peak
        least = max(counted or 0, (resident or 0) - _DOUBT_OF_RESIDENT_BYTES)
        peak = None if counted is None and resident is None else _Range(least, max(counted or 0, resident or 0))
        least_growth = max(_LEAST_GROWTH_BYTES, _LEAST_BYTES_IN_A_WINDOW / calls)
        windows = [growth * (growth > least_growth) for growth in memory.growth or ()]
        growth = _Range(min(windows), statistics.median(windows)) if windows else None
        kept = _Range(max(memory.kept - _DOUBT_OF_RESIDENT_BYTES, 0), max(memory.kept, 0))
        return _Use(peak, growth, least == (counted or 0), memory.grown, kept)


def _judged(base: _Use, head: _Use, peak_factor: float) -> tuple[MemoryFigure | None, MemoryFigure | None]:
    return (
        _figure(base.peak, head.peak, lambda own: peak_factor * own + _LEAST_PEAK_BYTES),
        _figure(base.growth, head.growth, lambda own: _GROWTH_FACTOR * own + 2 * _LEAST_GROWTH_BYTES),
    )


def _with_what_is_kept(base: _Use, head: _Use, factor: float) -> MemoryFigure | None:
    """The peak above a workspace or a state that the first call has made. None if those are alike."""
    if not (base.peak and head.peak) or abs(base.kept.likely - head.kept.likely) < _DOUBT_OF_RESIDENT_BYTES:
        return None
    one, other = (_Range(*map(operator.add, *own)) for own in ((base.peak, base.kept), (head.peak, head.kept)))
    return _figure(one, other, lambda own: factor * own + _LEAST_PEAK_BYTES)


def _figure(base: _Range | None, head: _Range | None, limit: Callable[[float], float]) -> MemoryFigure | None:
    if not (base and head):
        return None
    verdict: MemoryVerdict = "same"
    if head.least > limit(base.likely):
        verdict = "more"
    elif base.least > limit(head.likely):
        verdict = "less"
    return MemoryFigure(base=_shown(base), head=_shown(head), verdict=verdict)


def _shown(own: _Range) -> int:
    return round(own.likely if own.likely - own.least >= _DOUBT_OF_RESIDENT_BYTES else own.least)


def _is_changed(figure: MemoryFigure | None) -> bool:
    return figure is not None and figure.verdict != "same"


def _confirmed(first: MemoryFigure | None, second: MemoryFigure | None) -> MemoryFigure | None:
    """None if the two contradict each other."""
    if not (first and _is_changed(first)):
        return first
    return second if second and second.verdict in (first.verdict, "same") else None
