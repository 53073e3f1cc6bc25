"""Finds the calls that are slow by design: every n-th one, a few soon after the setup, or all from some call on.

The machine's stalls look the same in one series of calls. But they fall elsewhere when the series is run again from
a new setup, and the statement's own slow calls do not.
"""

import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from runner.environments.replies import Watched
from runner.worker.requests import SINGLE_CALLS

_NEIGHBOURS = 24
_SLOW_FACTOR = 1.4
# Slow calls that take less of the time than this cannot move a verdict.
_LEAST_SHARE = 0.015
_MOST_REPLAYS = 2
# One replay is enough if so many slow calls, with this share of their time, have come again.
_SURE_COUNT, _SURE_SHARE = 5, 0.9
_LEAST_STRAY_SHARE, _STRAYS_PER_VISIT = 0.05, 4
_GROWTH_FACTOR = 2
_EXTENSION, _LONGER_REPLAY = 2.5, 1.5
# Untimed work between two calls empties the caches, and filling them takes a share of its time that comes and goes.
_REFILL_SHARE, _LONGEST_REFILL_SECONDS = 0.05, 50e-6

# Runs the series again from a new setup, with this batch size and at least this many calls.
Replay = Callable[[int, int], Watched]


class Rhythm(NamedTuple):
    period: int = 0
    settling_calls: int = 0
    # The average time of a call, where there is a period.
    seconds: float | None = None
    # Later calls are far slower or faster than earlier ones.
    has_trend: bool = False
    # So many calls hold a few slow ones that are never in the same place. The rounds must find out whose they are.
    span: int = 0


class _Series(NamedTuple):
    """One entry for each batch."""

    # How many calls there have been at its end.
    ends: list[int]
    # Nanoseconds per call, as its neighbours have them.
    usual: list[float]
    # The nanoseconds by which it is slower than that. 0 unless it is much slower.
    excess: list[float]

    @classmethod
    def of(cls, watched: Watched) -> "_Series":
        times, sizes = watched.nanoseconds, _sizes(watched)
        per_call, usual = [time / size for time, size in zip(times, sizes, strict=True)], list[float]()
        for start in range(0, len(times), _NEIGHBOURS):
            near = per_call[max(0, min(start, len(times) - _NEIGHBOURS)) : start + _NEIGHBOURS]
            usual += [_low(near)] * min(_NEIGHBOURS, len(times) - start)
        excess = [0.0] * len(times)
        for at, (own, size) in enumerate(zip(per_call, sizes, strict=True)):
            if (own - usual[at]) * size > (least := (_SLOW_FACTOR - 1) * watched.batch * usual[at]):
                # Against both its sides, or the upper end of a slope would pass for slow calls.
                sides = per_call[max(0, at - _NEIGHBOURS // 2) : at], per_call[at + 1 : at + 1 + _NEIGHBOURS // 2]
                level = max([usual[at], *(_low(side) for side in sides if len(side) >= _NEIGHBOURS // 3)])
                excess[at] = (own - level) * size if (own - level) * size > least * level / usual[at] else 0
        return cls(list(itertools.accumulate(sizes)), usual, excess)

    def shared_with(self, other: "_Series") -> "_Series":
        usual, excess = list(map(min, self.usual, other.usual)), list(map(min, self.excess, other.excess))
        return _Series(self.ends[: len(usual)], usual, excess)

    @property
    def usual_nanoseconds(self) -> float:
        return statistics.fmean(self.usual) * self.ends[-1]

    @property
    def has_trend(self) -> bool:
        early, late = self.usual[len(self.usual) // 8], self.usual[-1]
        return len(self.usual) > 2 * _NEIGHBOURS and max(early, late) > _GROWTH_FACTOR * min(early, late)

    @property
    def calls_before_a_step(self) -> int:
        """After these the usual time has another level for good, as when layers are unfrozen. 0 if it has none."""
        # A call that is timed by itself takes longer than one in a batch.
        first = _NEIGHBOURS * (self.ends[-1] > len(self.ends))
        levels = self.usual[first::_NEIGHBOURS]
        for at in reversed(range(len(levels) - 1)):
            later = levels[min(at + 2, len(levels) - 1) :]  # the next level may hold the step itself
            if min(later) > _GROWTH_FACTOR * levels[at] or levels[at] > _GROWTH_FACTOR * max(later):
                return 1 + self.ends[min(first + (at + 2) * _NEIGHBOURS, len(self.ends)) - 1]
        return 0

    @property
    def is_even(self) -> bool:
        if not self.ends:
            return True
        has_slow_calls = sum(self.excess) >= _LEAST_SHARE * self.usual_nanoseconds
        return not (has_slow_calls or self.has_trend or self.calls_before_a_step)


def _sizes(watched: Watched) -> list[int]:
    return [1 if position < SINGLE_CALLS else watched.batch for position in range(len(watched.nanoseconds))]


def _low(values: Sequence[float]) -> float:
    """The lower quartile, which holds also where every second call is slow."""
    return sorted(values)[len(values) // 4]


def find_rhythm(first: Watched, replay: Replay) -> Rhythm:
    shared, all_series = _confirmed(first, replay)
    rhythm = Rhythm() if shared.is_even else _read(shared)
    if rhythm.settling_calls and (rhythm.settling_calls - 1) * _EXTENSION > shared.ends[-1] + 1:  # it may yet come back
        shared, all_series = _confirmed(replay(first.batch, round(_EXTENSION * rhythm.settling_calls)), replay)
        rhythm = Rhythm() if shared.is_even else _read(shared)
    return rhythm if rhythm.period else rhythm._replace(span=_span(all_series, shared))


def find_rhythm_amid_work(first: Watched, replay: Replay, seconds_with_work: float) -> Rhythm:
    """For calls with untimed work between them. None counts as shorter than a refill, which then makes none slow."""
    refill = round(min(_REFILL_SHARE * seconds_with_work, _LONGEST_REFILL_SECONDS) * 1e9)

    def levelled(watched: Watched) -> Watched:
        times = [max(time, refill * size) for time, size in zip(watched.nanoseconds, _sizes(watched), strict=True)]
        return watched.model_copy(update={"nanoseconds": times})

    return find_rhythm(levelled(first), lambda batch, calls: levelled(replay(batch, calls)))._replace(seconds=None)


def _confirmed(first: Watched, replay: Replay) -> tuple[_Series, list[_Series]]:
    """What all runs of the series have in common, and each of them."""
    all_series = [shared := _Series.of(first)]
    # A cost that comes by the clock may have ended the watch, and would fall just outside a replay of equal length.
    length = _LONGER_REPLAY if shared.ends and max(shared.excess) > shared.usual_nanoseconds / 4 else 1
    while len(all_series) <= _MOST_REPLAYS and not shared.is_even:
        all_series.append(_Series.of(replay(first.batch, round(length * shared.ends[-1]))))
        before, shared = shared, shared.shared_with(all_series[-1])
        if sum(map(bool, shared.excess)) >= _SURE_COUNT and sum(shared.excess) >= _SURE_SHARE * sum(before.excess):
            break
    return shared, all_series


def _span(all_series: list[_Series], shared: _Series) -> int:
    if not shared.ends:
        return 0
    strays = [[a - b for a, b in itertools.zip_longest(s.excess, shared.excess, fillvalue=0.0)] for s in all_series]
    if len(strays) < 2 or min(map(sum, strays)) < _LEAST_STRAY_SHARE * shared.usual_nanoseconds:
        return 0
    least = min(map(max, strays)) / 3
    large = sum(excess >= least for own in strays for excess in own) / len(strays)
    return min(round(_STRAYS_PER_VISIT * shared.ends[-1] / large), max(series.ends[-1] for series in all_series))


def _read(series: _Series) -> Rhythm:
    """From the slowest calls down, since a large cost that is paid once can stand beside a small one that recurs."""
    slow = sorted(
        ((excess, end) for excess, end in zip(series.excess, series.ends, strict=True) if excess), reverse=True
    )
    least, calls, settling = _LEAST_SHARE * series.usual_nanoseconds, series.ends[-1], series.calls_before_a_step
    while sum(excess for excess, _ in slow) >= least:
        tier = [entry for entry in slow if entry[0] >= slow[0][0] / 3]
        slow, cost = slow[len(tier) :], sum(excess for excess, _ in tier)
        if cost >= least / 2 and (period := _period(sorted(end for _, end in tier), calls)):
            recurring = cost + sum(excess for excess, _ in slow)
            return Rhythm(period, settling, (series.usual_nanoseconds + recurring) / calls / 1e9, series.has_trend)
        if cost >= least:
            settling = max(settling, 1 + max(end for _, end in tier))  # the series begins with the second call
    return Rhythm(0, settling, None, series.has_trend)


def _period(positions: Sequence[int], calls: int) -> int:
    """0 if these slow calls do not go on to the end of the series."""
    gaps = sorted(later - earlier for earlier, later in itertools.pairwise(positions))
    if not gaps or calls - positions[-1] > max(2 * gaps[-1], calls // 4):
        return 0
    usual = statistics.median_low(gaps)
    regular = [gap for gap in gaps if abs(gap - usual) <= usual / 4]
    return round(statistics.fmean(regular)) if len(regular) >= 0.6 * len(gaps) else gaps[-1]
