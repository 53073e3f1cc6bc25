"""Runs a program, and does the worker's errands at the points where it times something.

A timing that is not the wanted one is passed over, or run once if the program depends on it. The program then gets the
same time for it in every build and every round, so that it always takes the same path.
"""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import importlib
import time
import traceback
from typing import Any, Callable, Iterator, Sequence

from .. import state
from ..dynamo import DynamoWatch
from ..errands import Errand, Reach, Survey
from ..state import CaseError
from ..statement import Statement
from ..switches import read_settings
from .captured import Captured
from .confinement import confine
from .folder import Folder
from .ledger import Entry, Ledger, place_in
from .naming import Namer
from .other_data import DataBook
from .passes import Loop, LoopBook, is_slow, passes_of, try_loop
from .spot import Spot
from .stops import StopBook
from .survey import Look
from .threads import Threads

_USUAL_SECONDS = 1e-3
_REPEATS_TO_LOOK_AT = 3
# What a timer counts for inside another timing, where it would run for as long as it likes.
_SECONDS_OF_A_TIMER = 1e6


class Abandoned(BaseException):
    """Unwinds a test that is of no more use."""


@dataclasses.dataclass(eq=False)
class Turn:
    # Whether the timed code is to be run, once.
    is_to_run: bool = False
    statement: Captured | None = None
    # For one call. It is final once the turn has ended.
    seconds: float = _USUAL_SECONDS
    repeats: int = 0
    # Whether its loops are to make all their passes, since the program depends on what they leave.
    is_in_full: bool = False
    loops: list[Loop] = dataclasses.field(default_factory=list)
    # The timings that were made during this one, each with the loops that only it is in.
    inner: list[tuple[Turn, list[Loop]]] = dataclasses.field(default_factory=list)
    is_a_timer: bool = False

    @property
    def encloses(self) -> bool:
        return bool(self.inner)

    @property
    def inner_seconds(self) -> float:
        """What those would take with all their passes."""
        return sum(
            _SECONDS_OF_A_TIMER if own.is_a_timer else own.seconds * passes_of(loops) for own, loops in self.inner
        )


class Stage:
    def __init__(self, program: dict[str, Any], folder: str, dynamo: DynamoWatch, writable: Sequence[str] = ()) -> None:
        """`writable` has the folders that the worker needs, beside the program's own."""
        self.program, self.folder, self._dynamo = program, Folder(folder), dynamo
        confine(self.folder, writable)
        self.namer, self.threads = Namer(self.folder.path), Threads(program["threads"], self.folder.holds)
        self._seconds, self._effects = dict(program["seconds"]), dict(program["effects"])
        self._ledger, self._loops, self._stops = Ledger(self.namer, program["apart"]), LoopBook(), StopBook()
        self._data = DataBook()
        # Of the timing that it has come to last.
        self._line = self._key = ""
        self._open_turns: list[Turn] = []
        self._slow_at_first: dict[str, tuple[dict[str, Any], float]] = {}
        self.errand = Errand()
        self._resume: Callable[[Any], Errand] = lambda outcome: Errand()
        # Inside code that is being timed, timers and clocks are the real ones.
        self.is_inside_a_call = self.is_at_an_enclosing_timing = False
        self._can_go_on = False
        self._player = importlib.import_module(f".{program['kind']}", __package__).Player(self)

    @property
    def is_making_a_timing(self) -> bool:
        return self.is_inside_a_call or bool(self._open_turns)

    def run(self, errand: Errand, resume: Callable[[Any], Errand]) -> None:
        """`resume` reports an errand's outcome, and gives the next errand. This never returns."""
        self.errand, self._resume = errand, resume
        error = self._perform()
        self._can_go_on, self._line = False, ""
        self.report(self._outcome_at_the_end(error))
        while True:
            self.report(CaseError("the program has ended"))

    def report(self, outcome: Any) -> None:
        with self.inside_a_call(), self._player.paused():
            self.errand = self._resume(outcome)

    def can_go_on_to(self, wanted: Reach) -> bool:
        is_there = wanted.may_stay and wanted.key == self._key
        return self._can_go_on and (is_there or self._player.can_go_on_to(wanted.key))

    def has_passed(self, key: str) -> bool:
        return key in self._ledger.times_made

    def try_loop(self, statement: Statement, passes: int, synchronize: Callable[[], None]) -> dict[str, Any]:
        return try_loop(statement, self.namer, passes, synchronize)

    def place_of(self, error: BaseException) -> str:
        """The last line of the program that an error came through, ready to go before its message."""
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if self.folder.holds(frame.filename)]
        line = f"{self.folder.name_of(own[-1].filename)}:{own[-1].lineno}" if own else self._line
        return f"{line}: " if line else ""

    def describe_error(self, error: BaseException) -> str:
        if isinstance(error, CaseError):
            return str(error)
        what = f"it exited with {error.code!r}" if isinstance(error, SystemExit) else f"{type(error).__name__}: {error}"
        return f"{self.place_of(error)}{what}".rstrip(": ").replace(self.folder.path, ".")[:1000]

    @contextlib.contextmanager
    def inside_a_call(self) -> Iterator[None]:
        before, self.is_inside_a_call = self.is_inside_a_call, True
        try:
            yield
        finally:
            self.is_inside_a_call = before

    def time_call(self, spot: Spot, capture: Callable[[], Captured]) -> tuple[float, Any]:
        """For a timer that is given the code. Returns the seconds of one call, and its value if it was run."""
        value = None
        with self.timing(spot, capture) as turn:
            if turn.is_to_run:
                with self.inside_a_call():
                    statement = turn.statement or capture()
                    statement.passes = passes_of(spot.loops) if turn.is_in_full else 1
                    value = statement.call()
        return turn.seconds, value

    @contextlib.contextmanager
    def timing(self, spot: Spot, capture: Callable[[], Captured], key: str = "") -> Iterator[Turn]:
        """`key` is for a suite, whose timings have names of their own."""
        threads = spot.threads or self.threads.count
        entry = Entry(key, 0, key) if key else self._ledger.enter(spot, threads)
        watches_data = isinstance(self.errand, Survey) and not key
        if watches_data:
            self._data.before(entry.key, spot)
        turn = Turn(repeats=entry.repeats, loops=spot.loops, is_a_timer=spot.is_a_timer)
        turn.is_in_full = self._effects.get(entry.key) == "loops" and not entry.repeats
        for outer in self._open_turns:
            outer.inner.append((turn, [loop for loop in spot.loops if loop not in outer.loops]))
        restore_generators, chosen = state.saved_generators(), self.threads.chosen
        self.threads.chosen, self._line, self._key = spot.threads or chosen, spot.line, entry.key
        self._open_turns.append(turn)
        try:
            if isinstance(self.errand, Survey) and not entry.repeats:
                yield from self._survey(spot, capture, entry, turn)
                if not self._effects.get(entry.key):
                    restore_generators()
            elif isinstance(self.errand, Survey) and entry.key in self._slow_at_first:
                yield from self._look_again(entry, turn)
                restore_generators()
            else:
                if isinstance(self.errand, Reach) and self.errand.key == entry.key and not entry.repeats:
                    self._hand_over(spot, capture, self.errand)
                    while isinstance(self.errand, Reach) and self.errand.key == entry.key and self.errand.may_stay:
                        self._hand_over(spot, capture, self.errand)
                    restore_generators()
                effect = self._effects.get(entry.key)
                turn.is_to_run = effect == "encloses" or spot.has_results or bool(effect and not entry.repeats)
                yield turn
        finally:
            self._open_turns.remove(turn)
            if spot.threads:
                self.threads.chosen = chosen
            turn.seconds = self._seconds.get(entry.key, _USUAL_SECONDS)
        if watches_data:
            self._data.after(entry.key, spot)
        if not key:
            self._ledger.leave(spot, threads, entry)

    def _survey(self, spot: Spot, capture: Callable[[], Captured], entry: Entry, turn: Turn) -> Iterator[Turn]:
        look, failure, settings, chosen = None, None, read_settings(), self.threads.chosen
        try:
            with self.inside_a_call():
                turn.is_to_run, turn.statement = True, capture()
                look = Look(spot, turn.statement, self.namer, self._dynamo, self.folder)
                self._loops.before(look.tensors)
            yield turn
        except Exception as error:
            traceback.print_exc()
            failure = error
        with self.inside_a_call():
            found: dict[str, Any] = look.finish(not (failure or turn.encloses)) if look else {"effect": "stays"}
            self._loops.after(entry.key, spot.loops, look.tensors if look else ())
        if turn.encloses:
            found["seconds"] = min(found["seconds"] + turn.inner_seconds, _SECONDS_OF_A_TIMER)
        settings["warning_filters"] = read_settings()["warning_filters"]
        if turn.encloses or settings != read_settings() or (chosen != self.threads.chosen and not spot.threads):
            found["effect"] = "encloses" if turn.encloses else "changes"
        self._effects[entry.key] = found["effect"] = "loops" if turn.is_in_full else found["effect"]
        self._seconds.setdefault(entry.key, found.get("seconds", _USUAL_SECONDS))
        names = {name: getattr(spot, name) for name in ("line", "timed", "values", "labels", "arguments", "warms_up")}
        error_text = self.describe_error(failure) if failure else ""
        if turn.statement:
            found.update(self._stops.add(spot, turn.statement))
        found.update(names, key=entry.key, group=entry.group, threads=self.threads.count, error=error_text)
        if look and look.warm_seconds:
            self._slow_at_first[entry.key] = found, look.warm_seconds
        self.report({"timing": found})
        if failure:
            raise failure

    def _look_again(self, entry: Entry, turn: Turn) -> Iterator[Turn]:
        """If it is slow each time, the script clears a cache for it. Only a first call is like that."""
        found, warm_seconds = self._slow_at_first.pop(entry.key)
        turn.is_to_run, started = True, time.perf_counter()
        yield turn
        is_reset = is_slow(time.perf_counter() - started, warm_seconds)
        if is_reset and entry.repeats < _REPEATS_TO_LOOK_AT:
            self._slow_at_first[entry.key] = found, warm_seconds
        self.report({"timing": {**found, "once": "only" if is_reset else found["once"]}})

    def _hand_over(self, spot: Spot, capture: Callable[[], Captured], wanted: Reach) -> None:
        outcome: Captured | Exception
        try:
            with self.inside_a_call():
                outcome = capture()
            form = self.namer.form(outcome.variables()).tensors
            for path in (path for path, listed in wanted.form.items() if form.get(path, listed) != listed):
                difference = f"{path} is {form[path]} here, and was {wanted.form[path]} when the row was listed"
                raise CaseError(f"{self._line}: this build times something else: {difference}")
            outcome.own_timer, outcome.is_timed_by_events = spot.own_timer, spot.is_timed_by_events
            # The count of a loop around a clock may be known only once that has ended.
            outcome.passes = passes_of(spot.loops) if spot.times_its_loops and wanted.passes > 1 else wanted.passes
        except Exception as error:
            outcome = error
        effect = self._effects.get(wanted.key)
        is_spoilt = isinstance(outcome, Exception) or effect in ("changes", "loops", "encloses")
        self._can_go_on, self.is_at_an_enclosing_timing = wanted.is_plain and not is_spoilt, effect == "encloses"
        self.report(outcome)

    def _perform(self) -> BaseException | None:
        state.seed_generators(self.errand.seed if isinstance(self.errand, Reach) else 0)
        try:
            self._player.play()
        except BaseException as error:
            if not isinstance(error, Abandoned) and not (isinstance(error, SystemExit) and not error.code):
                traceback.print_exc()
                return error
        return None

    def _outcome_at_the_end(self, error: BaseException | None) -> Any:
        cause = self.describe_error(error) if error else ""
        if isinstance(self.errand, Reach):
            return CaseError(cause or "this build does not come to this timing: the program takes another path")
        self._player.close()
        gc.collect()  # closes the files that it has left open
        repeated = [key for key, times in self._ledger.times_made.items() if times > 1]
        ending = {"error": cause, "repeated": repeated, "crowded": list(self._ledger.crowded)}
        ending.update(varied=sorted(set(map(place_in, self._data.varied)))[:1000])
        ending.update(folder=self.folder.path, **self._loops.findings(), **self._player.findings(bool(error)))
        return {"end": {**ending, "written": self.folder.written()[:1000], "notes": self._player.notes[:100]}}
