"""Takes the place of triton's and Inductor's timers, which are given a function and tell the time of one call.

They differ in what they flush, hold or capture on a GPU. So there the script's own timer also times the blocks.
"""

from __future__ import annotations

import functools
import importlib.util
import inspect
import sys
import types
from typing import Any, Callable

import torch

from ..process.imports import after_import
from .reading.clocks import BENCHMARKER_METHODS, INDUCTOR_TIMERS, TRITON_TIMERS
from .timers import TIMES_IN_A_SERIES, Timers, looping, series_of

# In milliseconds. Many short runs on both sides in turn pair better than one long one.
_SHORT_RUN = {"warmup": 1, "rep": 3}


def install(timers: Timers, source: bytes) -> None:
    """Only those that the script names, since a library may tune its kernels with the others."""
    stand_ins = _StandIns(timers)
    if b"do_bench" in source and b"triton" in source:
        _provide_triton()
        after_import("triton.testing", functools.partial(stand_ins.replace, names=TRITON_TIMERS))
    if b"_inductor" in source:
        after_import("torch._inductor.utils", stand_ins.replace_inductors_functions)
        after_import("torch._inductor.runtime.benchmarking", stand_ins.replace_benchmarkers)


class _StandIns:
    def __init__(self, timers: Timers) -> None:
        self._timers = timers

    def replace(self, owner: Any, names: tuple[str, ...]) -> None:
        for name in filter(vars(owner).__contains__, names):
            self._timers.replace(owner, name, functools.partial(self._time, getattr(owner, name)))

    def replace_inductors_functions(self, module: types.ModuleType) -> None:
        self.replace(module, INDUCTOR_TIMERS)
        if hasattr(module, "timed"):  # which `print_performance` calls
            self._timers.replace(module, "timed", self._time_a_loop)

    def replace_benchmarkers(self, module: types.ModuleType) -> None:
        for kind in vars(module).values():
            if isinstance(kind, type) and issubclass(kind, module.Benchmarker):
                self.replace(kind, BENCHMARKER_METHODS)

    def _time_a_loop(self, model: Any, example_inputs: Any = (), times: int = 1, device: str = "") -> float:
        call = functools.partial(model, *example_inputs) if example_inputs else model
        return times * self._timers.time_code(call, "", {}, timer="", **looping(times, is_cold=False))

    def _time(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(real).bind(*args, **kwargs)
        given = {**call.arguments, **kwargs}
        is_a_method = given.pop("self", None) is not None
        function = next(iter(given.values()))
        if given.get("fn_args") or given.get("fn_kwargs"):
            function = functools.partial(function, *given.get("fn_args") or (), **given.get("fn_kwargs") or {})

        def forget_gradients() -> None:
            for tensor in given["grad_to_none"]:
                tensor.grad = None

        # A repro script knows only triton's, and only by the wall clock. For the others it runs the whole script.
        is_plain = real.__name__ in TRITON_TIMERS and not torch.cuda.is_initialized()
        details = {"timer": "do_bench" * is_plain, "own_timer": functools.partial(_briefly, real, call)}
        setup = forget_gradients if given.get("grad_to_none") else ""
        milliseconds = 1e3 * self._timers.time_code(function, setup, {}, sets_up_each_call=True, **details)
        quantiles = given.get("quantiles") or ()
        if len(quantiles) > 1 and not is_a_method:
            return [milliseconds * (1 + (quantile - 0.5) / 100) for quantile in quantiles]
        return series_of(milliseconds, TIMES_IN_A_SERIES) if given.get("return_mode") == "all" else milliseconds


def _briefly(real: Callable[..., Any], call: inspect.BoundArguments) -> float:
    """The seconds of one call, by the statistic that the script has asked for. Of several, by the middle one."""
    parameters = call.signature.parameters
    rest = next((name for name, own in parameters.items() if own.kind is own.VAR_KEYWORD), None)
    for name, milliseconds in _SHORT_RUN.items():
        if name in parameters:
            call.arguments[name] = milliseconds
        elif rest:
            call.arguments.setdefault(rest, {})[name] = milliseconds
    times = torch.as_tensor(real(*call.args, **call.kwargs), dtype=torch.float64, device="cpu")
    return float(times.median()) / 1e3


def _provide_triton() -> None:
    """A CPU build has none, and its timers are all that the script needs of it."""
    if importlib.util.find_spec("triton"):
        return

    def do_bench(
        fn: Any, warmup: int = 0, rep: int = 0, grad_to_none: Any = None, quantiles: Any = None, *rest: Any, **more: Any
    ) -> Any:
        raise ModuleNotFoundError("No module named 'triton'")

    def do_bench_cudagraph(
        fn: Any, rep: int = 0, grad_to_none: Any = None, quantiles: Any = None, *rest: Any, **more: Any
    ) -> Any:
        return do_bench(fn)

    testing = sys.modules["triton.testing"] = types.ModuleType("triton.testing")
    vars(testing).update(do_bench=do_bench, do_bench_cudagraph=do_bench_cudagraph)
    sys.modules["triton"] = types.ModuleType("triton")
    vars(sys.modules["triton"]).update(testing=testing, __path__=[])
