"""Takes the place of Python's clocks, and so notices each reading that a script makes, wherever it keeps the clock.

The script's time is make-believe. It moves by what each timing is said to take, so no pause for measuring shows in it.
"""

from __future__ import annotations

import collections
import contextlib
import datetime
import sys
import time
import timeit
import types
from typing import TYPE_CHECKING, Any, Callable, Iterator

from .captured import TIMED_CODE
from .own_files import OwnFiles
from .reading.clocks import TIME_FUNCTIONS
from .readings import Readings
from .stamps import stamped

if TYPE_CHECKING:
    from .stage import Stage

# A loop that waits for the clock must end, so the tick grows with each reading at one line until something is timed.
_TICK, _GROWTH, _MOST_STEPS_OF_GROWTH = 1e-6, 4, 17
_SECONDS_OF_A_DAY = 86_400
# A library's stopwatch is the script's clock too, if the script works it through one of these.
_OF_A_STOPWATCH = ("__enter__", "__exit__", "start", "stop", "tic", "toc", "lap", "timer")
_NO_STOPWATCHES = ("torch.autograd", "torch.profiler", "tqdm", "rich")


class _StandIn:
    """No function, which would turn into a method where a class keeps it."""

    def __init__(self, real: Callable[..., Any], clocks: StandInClocks) -> None:
        self._real, self._clocks, self.__name__ = real, clocks, real.__name__

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        reading = self._real(*arguments, **named)
        return self._clocks.read(reading, sys._getframe(1)) if self._clocks.are_on else reading


class StandInClocks:
    def __init__(self, stage: Stage, files: OwnFiles) -> None:
        self._stage, self._files = stage, files
        self._now = 0.0
        self._readings_at: collections.Counter[Any] = collections.Counter()
        self.has_just_recorded_an_event = False
        self.on_a_librarys_reading: Callable[[types.FrameType], None] = lambda caller: None
        # Only while its timings are being listed.
        self.readings: Readings | None = None
        places = [*((time, name) for name in TIME_FUNCTIONS if hasattr(time, name)), (timeit, "default_timer")]
        self._real = {(module, name): getattr(module, name) for module, name in places}
        self._stand_ins = {place: _StandIn(real, self) for place, real in self._real.items()}

    @property
    def are_on(self) -> bool:
        """Timed code gets the real time, unless it makes timings of its own, which would then be among its results."""
        return not self._stage.is_inside_a_call or self._stage.is_at_an_enclosing_timing

    @property
    def now(self) -> float:
        return self._now

    def move_to(self, seconds: float) -> None:
        self._now = seconds
        self._readings_at.clear()

    def move_by(self, seconds: float) -> None:
        self.move_to(self._now + seconds)

    def install(self) -> None:
        _set_all(self._stand_ins)

    @contextlib.contextmanager
    def taken_out(self) -> Iterator[None]:
        _set_all(self._stand_ins if self._stage.is_at_an_enclosing_timing else self._real)
        try:
            yield
        finally:
            self.install()

    def in_place_of(self, value: Any) -> Any:
        """For `datetime.now`, which cannot be replaced where it is."""
        return _StandIn(value, self) if getattr(value, "__self__", None) is datetime.datetime else value

    def read(self, real: Any, caller: types.FrameType) -> Any:
        if not self._is_the_scripts(caller):
            self.on_a_librarys_reading(caller)
            return real
        self._tick(caller)
        self.has_just_recorded_an_event = False
        value: Any
        # From the start of the day, so that every process has the same values.
        if isinstance(real, datetime.datetime):
            value = real.replace(hour=0, minute=0, second=0, microsecond=0) + datetime.timedelta(seconds=self._now)
        elif isinstance(real, int):
            value = real - real % (_SECONDS_OF_A_DAY * 10**9) + round(self._now * 1e9)
        else:
            value = real - real % _SECONDS_OF_A_DAY + self._now
        return stamped(value, self.readings.mark(), self.readings.meet) if self.readings else value

    def record(self, event: Any, caller: types.FrameType) -> None:
        if self.are_on:
            self._tick(caller)
            self.has_just_recorded_an_event = True
            with contextlib.suppress(AttributeError):
                event._ab_recorded = self._now, self.readings and self.readings.mark(may_pair_by_order=False)

    def milliseconds_between(self, start: Any, end: Any) -> float | None:
        if not (self.are_on and all(hasattr(event, "_ab_recorded") for event in (start, end))):
            return None
        (began, first), (ended, last) = start._ab_recorded, end._ab_recorded
        if self.readings:
            self.readings.meet(first, last)
        return float(ended - began) * 1e3

    def _tick(self, caller: types.FrameType) -> None:
        line = caller.f_code, caller.f_lineno
        self._now += _TICK * _GROWTH ** min(self._readings_at[line], _MOST_STEPS_OF_GROWTH)
        self._readings_at[line] += 1

    def _is_the_scripts(self, caller: types.FrameType) -> bool:
        frame: types.FrameType | None = caller
        if caller.f_back and caller.f_back.f_globals is vars(contextlib):
            frame = caller.f_back
        if frame and frame.f_code.co_name in _OF_A_STOPWATCH and not self._is_own(caller):
            is_a_stopwatch = not str(caller.f_globals.get("__name__")).startswith(_NO_STOPWATCHES)
            return is_a_stopwatch and frame.f_back is not None and self._is_own(frame.f_back)
        return self._is_own(caller)

    def _is_own(self, frame: types.FrameType) -> bool:
        return frame.f_code.co_filename == TIMED_CODE or self._files.holds(frame.f_code.co_filename)


def _set_all(clocks: dict[tuple[Any, str], Any]) -> None:
    for (module, name), clock in clocks.items():
        setattr(module, name, clock)
