"""Takes the place of `timeit` and torch's `Timer`, which then bring their code to the stage."""

from __future__ import annotations

import ast
import functools
import importlib
import math
import re
import textwrap
import timeit
from typing import TYPE_CHECKING, Any, Callable

from ..statement import global_names
from .captured import Captured
from .passes import Loop
from .stand_in_clocks import StandInClocks
from .whereabouts import Whereabouts, frames

if TYPE_CHECKING:
    from .stage import Stage

_LABELS = ("label", "sub_label", "description", "env")
# A compiler times its candidates with the same functions.
_TUNING = re.compile(
    r"torch\._dynamo\.(?!eval_frame)|torch\._inductor\.(?!utils|runtime\.(bench|runtime_u))|triton\.runtime"
)
TIMES_IN_A_SERIES, _USUAL_NUMBER = 9, 1_000_000
_Code = Any  # text, or a function


class Timers:
    def __init__(self, stage: Stage, whereabouts: Whereabouts, clocks: StandInClocks, source: bytes) -> None:
        self._stage, self._whereabouts, self._clocks = stage, whereabouts, clocks
        self._patch_timeit()
        if b"benchmark" in source:  # it takes long to import
            self._patch_torch()

    def title(self, code: _Code, scope: dict[str, Any]) -> str:
        """Without the name that takes the result, and with a function's own name in place of a variable's."""
        namer = self._stage.namer
        if not isinstance(code, str):
            return str(namer.value(code))
        text = code.strip() if "\n" in code.strip() else re.sub(r"^[\w, ]+=(?!=)\s*", "", code.strip())
        call = re.fullmatch(r"(\w+)(\([\w\s,*=]*\))", text)
        if call and callable(given := scope.get(call[1])) and not isinstance(given, type):
            name = str(namer.value(given))
            text = name if "*" in call[2] or not name.replace(" ", "_").isidentifier() else name + call[2]
        return namer.text("; ".join(line.strip() for line in text.splitlines()).replace(":;", ":"))

    def time_code(self, stmt: _Code, setup: _Code, scope: dict[str, Any], **details: Any) -> float:
        """The seconds of one call. With `sets_up_each_call`, the setup is the work between two."""
        each_call, made_at = details.pop("sets_up_each_call", False), details.pop("made_at", None)
        stmt, setup = (textwrap.dedent(code).strip() if isinstance(code, str) else code for code in (stmt, setup))
        spot = self._whereabouts.spot(self.title(stmt, scope), made_at)
        for role, code in {"fn": stmt, "setup": setup}.items():
            named = global_names(compile(code, "<timed code>", "exec")) if isinstance(code, str) else ()
            spot.roots.update({name: scope[name] for name in named if name in scope})
            spot.roots.update({} if isinstance(code, str) else {role: code})
        spot.place += [stmt] * isinstance(stmt, str)
        spot.marks += [setup] * isinstance(setup, str)
        spot.setup = setup if isinstance(setup, str) and setup != "pass" else ""
        spot.timer, has_work_between = "timeit", each_call and setup not in ("", "pass")
        spot.between = (spot.setup or "setup()") if has_work_between else ""
        vars(spot).update(details)

        def capture() -> Captured:
            own = dict(scope)
            set_up = (
                functools.partial(exec, compile(setup, "<setup>", "exec"), own) if isinstance(setup, str) else setup
            )
            set_up()
            between = set_up if has_work_between else None
            return (
                Captured(own, stmt or "pass", between)
                if isinstance(stmt, str)
                else Captured.of_call(stmt, between=between)
            )

        seconds = self._stage.time_call(spot, capture)[0]
        self._clocks.move_by(seconds)
        return seconds

    def time_expression(self, function: Callable[[], Any]) -> Any:
        """One that stands between two readings of a clock."""
        spot = self._whereabouts.spot(self.title(function, {}))
        spot.roots, spot.has_results, spot.is_single, spot.is_a_timer = {"fn": function}, True, True, False
        seconds, value = self._stage.time_call(spot, lambda: Captured.of_call(function))
        self._clocks.move_by(seconds)
        return value

    def time_in_place(self, code: str, scope: dict[str, Any]) -> Any:
        spot = self._whereabouts.spot(self.title(code, scope))
        spot.place.append(code)
        spot.timer = "magic"
        spot.roots, spot.has_results, spot.is_single = Captured(scope, code).variables(), True, True
        spot.imports = any(isinstance(node, (ast.Import, ast.ImportFrom)) for node in ast.walk(ast.parse(code)))
        return self._stage.time_call(spot, lambda: Captured(scope, code))[1]

    def _is_the_scripts(self) -> bool:
        if self._stage.is_inside_a_call:
            return False
        return not any(_TUNING.match(str(frame.f_globals.get("__name__"))) for frame in frames())

    def replace(self, owner: Any, name: str, stand_in: Callable[..., Any]) -> None:
        real = getattr(owner, name)

        @functools.wraps(real)
        def either(*args: Any, **kwargs: Any) -> Any:
            return (stand_in if self._is_the_scripts() else real)(*args, **kwargs)

        setattr(owner, name, either)

    def _patch_timeit(self) -> None:
        real_init = timeit.Timer.__init__

        def init(own: Any, stmt: _Code = "pass", setup: _Code = "pass", timer: Any = None, globals: Any = None) -> None:
            real_init(own, stmt, setup, timer or timeit.default_timer, globals)
            own._ab_made = stmt, setup, globals, self._whereabouts.spot("")

        def total(own: Any, number: int = _USUAL_NUMBER, is_alone: bool = True) -> float:
            stmt, setup, scope, spot = own._ab_made
            is_single = is_alone and number == 1 and setup in ("", "pass")
            details = {"made_at": spot, "sets_up_each_call": number == 1, "is_single": is_single}
            seconds = self.time_code(stmt, setup, scope or {}, **details, **looping(number, is_alone))
            self._clocks.move_by(seconds * (number - 1))
            return seconds * number

        def series(own: Any, repeat: int = 5, number: int = _USUAL_NUMBER) -> list[float]:
            return series_of(total(own, number, False), repeat)

        def autorange(own: Any, callback: Any = None) -> tuple[int, float]:
            stmt, setup, scope, spot = own._ab_made
            seconds = self.time_code(stmt, setup, scope or {}, made_at=spot)
            number = math.ceil(0.2 / seconds)
            return number, number * seconds

        stand_ins: dict[str, Any] = {"__init__": init, "timeit": total, "repeat": series, "autorange": autorange}
        for name, stand_in in stand_ins.items():
            self.replace(timeit.Timer, name, stand_in)

    def _patch_torch(self) -> None:
        benchmark = importlib.import_module("torch.utils.benchmark")

        def measurement(own: Any, number: int, times: int) -> Any:
            task, text = own._task_spec, self._stage.namer.text
            if not hasattr(own._timer, "_ab_made"):
                raise NotImplementedError("the runner cannot measure a Timer whose language is C++")
            stmt, setup, scope, spot = own._timer._ab_made
            labels = {name: text(str(getattr(task, name))) for name in _LABELS if getattr(task, name) is not None}
            details = {"made_at": spot, "labels": labels, "threads": task.num_threads}
            seconds = self.time_code(stmt, setup, scope, **details, **looping(number, is_cold=False))
            self._clocks.move_by(seconds * number * times)
            raw_times = series_of(seconds * number, times)
            return benchmark.Measurement(number_per_run=number, raw_times=raw_times, task_spec=task)

        self.replace(benchmark.Timer, "timeit", lambda own, number=_USUAL_NUMBER: measurement(own, number, 1))
        for name in ("blocked_autorange", "adaptive_autorange"):
            self.replace(benchmark.Timer, name, lambda own, *args, **kwargs: measurement(own, 1, TIMES_IN_A_SERIES))


def looping(number: int, is_cold: bool) -> dict[str, Any]:
    """Fields of a spot. `is_cold` if the first call counts: no warm-up comes before it, and no other series after."""
    return {"loops": [Loop(int(number))], "times_its_loops": is_cold} if number > 1 else {}


def series_of(seconds: float, length: int) -> list[float]:
    """Not all equal, since a script may divide by their spread."""
    return [seconds * (1 + position % 10 / 1000) for position in range(length)]
