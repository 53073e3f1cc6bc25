"""The places of a file that a run has seen to read a clock, and the calls that are no work."""

from __future__ import annotations

import ast
import re
from typing import Iterable

from .source import last_name, own_nodes

_OF_TIME = ("time", "perf_counter", "monotonic", "process_time", "thread_time", "clock_gettime")
TIME_FUNCTIONS = tuple(name + unit for name in _OF_TIME for unit in ("", "_ns"))
DATETIME_METHODS = ("now", "utcnow")
USUAL_CLOCKS = (*TIME_FUNCTIONS, *DATETIME_METHODS, "default_timer")
# These are given a function, and wait for the GPU.
TRITON_TIMERS = ("do_bench", "do_bench_cudagraph", "do_bench_proton", "do_bench_cudagraph_proton")
INDUCTOR_TIMERS = ("do_bench_using_profiling", "fp8_bench")
BENCHMARKER_METHODS = ("benchmark", "benchmark_cpu", "benchmark_gpu", "benchmark_gpu_with_cuda_graph")
# Code without any of these words is unlikely to read a clock. That only ever saves time.
HINT_OF_A_CLOCK = re.compile(r"(?i)time|clock|counter|monotonic|\bnow\b|\btic\b|record|watch|bench|warm")
SYNCHRONIZING = re.compile(r"(?i)(?<!a)sync|barrier")
# With an argument, a name such as `sync_batch_norm` is work.
_WAITING = re.compile(r"(?i)(sync(hroni[sz]e)?|barrier)$|cuda|gpu|device|stream")
# Calls that compute nothing worth timing.
_IDLE = re.compile(
    r"print|len|str|repr|format|[lr]just|append|write|writerow|flush|info|debug|warning"
    r"|set_description|set_postfix|is_available|is_initialized|total_seconds|Event|record|elapsed_time|current_stream"
)


class Clocks:
    def __init__(self, readings: Iterable[ast.AST] = ()) -> None:
        """Each is a call, a property or a `with` statement."""
        self._readings = set(readings)

    def is_reading(self, node: ast.AST) -> bool:
        return node in self._readings

    def are_read_in(self, statement: ast.stmt) -> bool:
        return not self._readings.isdisjoint([statement, *own_nodes(statement)])

    def is_timing_context(self, statement: ast.AST) -> bool:
        return isinstance(statement, ast.With) and statement in self._readings

    def is_idle(self, call: ast.Call) -> bool:
        name, owner = last_name(call), getattr(call.func, "value", None)
        if call in self._readings or (name in USUAL_CLOCKS and not call.args):
            return True
        if SYNCHRONIZING.search(name) and (not call.args or _WAITING.search(name)):
            return True
        has_text = any(isinstance(getattr(node, "value", None), str) for node in ast.walk(call))
        owners_name = last_name(owner) if owner else ""
        # Tensors, threads and torch have methods of these names too.
        if name in ("int", "float", "round", "range"):
            return owner is None
        if name in ("log", "join"):
            return has_text or owners_name == "path"
        return bool(_IDLE.fullmatch(name)) and owners_name not in ("np", "numpy")
