"""A pytest-benchmark suite. Each test runs by itself with fresh fixtures, so that their order cannot matter."""

from __future__ import annotations

import os
import sys
import types
from typing import TYPE_CHECKING, Any, Callable, Generator

from .. import state
from ..errands import Reach
from ..state import CaseError
from ..switches import read_settings, write_settings
from .captured import Captured
from .naming import fields_of
from .player import BasePlayer
from .spot import Spot
from .stage import Abandoned

if TYPE_CHECKING:
    from .stage import Stage

# The project's own `addopts` may ask for plugins that the builds lack, or for several processes.
_OPTIONS = ("-o", "addopts=", "-p", "no:cacheprovider", "--capture=no", "--quiet", "--tb=short", "--rootdir=.")
_FIGURES = ("min", "max", "mean", "median", "total", "q1", "q3")


class Player(BasePlayer):
    """Also the plugin that pytest gets."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._item: Any = None
        self._error = self._fatal_error = ""
        self._has_timed = self._has_run_tests = False

    def play(self) -> None:
        try:
            import pytest
            from pytest_benchmark.fixture import BenchmarkFixture  # type: ignore[import-not-found]
        except ImportError as error:
            raise CaseError(f"this build lacks {error.name}; install pytest and pytest-benchmark there") from None
        BenchmarkFixture.__call__ = lambda fixture, function, /, *a, **k: self._time(fixture, function, a, k)
        BenchmarkFixture.pedantic = lambda fixture, *args, **kwargs: self._pedantic(fixture, *args, **kwargs)
        pytest.hookimpl(hookwrapper=True)(Player.pytest_load_initial_conftests)
        self._error, self._fatal_error, self._has_run_tests = "", "", False
        sys.path.insert(0, self.stage.folder.path)  # as `python -m pytest` does
        words = [*_OPTIONS, *self.program["arguments"], *self.program["entries"]]
        if pytest.main(words, plugins=[self]) and not self._has_run_tests:
            raise CaseError(self._fatal_error or "pytest did not start: it exited with an error")
        if self._fatal_error:
            raise CaseError(self._fatal_error)

    def can_go_on_to(self, key: str) -> bool:
        return True

    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo:
            error = outcome.excinfo[1]
            self._fatal_error = self.stage.describe_error(error.__cause__ or error)

    def pytest_exception_interact(self, node: Any, call: Any, report: Any) -> None:
        error = call.excinfo.value
        cause = self.stage.describe_error(error.__cause__ or error if report.when == "collect" else error)
        if report.when == "collect":
            self._fatal_error = self._fatal_error or cause
        elif not isinstance(error, Abandoned):
            self._error = self._error or cause

    def pytest_runtestloop(self, session: Any) -> bool:
        self._has_run_tests, settings, threads = True, read_settings(), self.stage.threads.chosen
        items = {_key_of(item): item for item in session.items if _has_the_fixture(item) or _is_marked(item)}
        waiting = list(items)
        while True:
            errand = self.stage.errand
            key = errand.key if isinstance(errand, Reach) else waiting.pop(0) if waiting else None
            if key not in items:
                break
            write_settings(settings)
            self.stage.threads.chosen = threads
            self._run(items[key], errand.seed if isinstance(errand, Reach) else 0)
            if isinstance(errand, Reach) and self.stage.errand is errand:
                self._fatal_error = self._error or "this build skips the test, or it times nothing"
                break
        return True

    def pytest_pyfunc_call(self, pyfuncitem: Any) -> bool | None:
        """CodSpeed times the whole of a test that has only the marker."""
        if _has_the_fixture(pyfuncitem):
            return None
        arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
        self._time(types.SimpleNamespace(), pyfuncitem.obj, (), arguments)
        return True

    def _run(self, item: Any, seed: int) -> None:
        self._item, self._error, self._has_timed = item, "", False
        was_surveying = not isinstance(self.stage.errand, Reach)
        state.seed_generators(seed)
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        if was_surveying and self._error:  # also after its timing, as when it asserts on the result
            spot = self._spot()
            found = {"key": _key_of(item), "line": spot.line, "timed": "", "values": spot.values}
            self.stage.report({"timing": {**found, "error": self._error, "threads": self.stage.threads.count}})

    def _spot(self) -> Spot:
        item, namer = self._item, self.stage.namer
        file, line, _ = item.location
        names = [name for name in (item.cls and item.cls.__name__, item.originalname) if name]
        values = {"file": os.path.basename(file), "test": ".".join(names)}
        for name, value in (item.callspec.params if hasattr(item, "callspec") else {}).items():
            values.update({own: namer.value(part) for own, part in (fields_of(value) or {name: value}).items()})
        identifier = {"id": item.callspec.id} if hasattr(item, "callspec") else {}
        return Spot(f"{file}:{(line or 0) + 1}", "", [], values, arguments=identifier, has_results=True)

    def _time(self, fixture: Any, function: Any, args: Any, kwargs: Any, setup: Callable[[], Any] | None = None) -> Any:
        if self._has_timed:
            raise RuntimeError("a test can use the benchmark fixture only once")
        self._has_timed, fixture._mode, errand = True, "benchmark(...)", self.stage.errand

        def capture() -> Captured:
            def set_up() -> None:
                if setup and (given := setup()):
                    statement.namespace["args"], statement.namespace["kwargs"] = given

            if not setup:
                return Captured.of_call(function, args, kwargs)
            statement = Captured({"fn": function, "args": args, "kwargs": kwargs}, "fn(*args, **kwargs)", set_up)
            set_up()
            return statement

        spot = self._spot()
        spot.timer, spot.stack, spot.between = "fixture", [spot.line], "args, kwargs = set_up()" * bool(setup)
        spot.texts, spot.loop_variables = {"test": _key_of(self._item)}, ["test"]
        with self.stage.timing(spot, capture, _key_of(self._item)) as turn:
            if isinstance(errand, Reach):
                raise Abandoned  # the rest of the test has been run when it was listed
            with self.stage.inside_a_call():
                value = (turn.statement or capture()).call()
        figures = {
            **dict.fromkeys(_FIGURES, turn.seconds),
            "stddev": 0.0,
            "iqr": 0.0,
            "rounds": 1,
            "ops": 1 / turn.seconds,
        }
        fixture.stats = _Figures(figures, stats=types.SimpleNamespace(**figures, data=[turn.seconds]))
        return value

    def _pedantic(self, fixture: Any, target: Any, args: Any = (), kwargs: Any = None, *more: Any, **named: Any) -> Any:
        setup, teardown = more[0] if more else named.get("setup"), named.get("teardown")
        last: list[Any] = []

        def between() -> Any:
            if teardown and last:
                teardown(*last[0], **last[1])
            given = setup() if setup else None
            last[:] = given or (args, kwargs or {})
            return given

        return self._time(fixture, target, args, kwargs or {}, between if setup or teardown else None)


class _Figures(dict):  # type: ignore[type-arg]
    """`benchmark.stats`, which is read by key or through its own `stats`."""

    @property
    def stats(self) -> Any:
        return self["stats"]


def _has_the_fixture(item: Any) -> bool:
    return "benchmark" in getattr(item, "fixturenames", ())


def _is_marked(item: Any) -> bool:
    return item.get_closest_marker("benchmark") is not None


def _key_of(item: Any) -> str:
    return str(item.nodeid)[-400:]
