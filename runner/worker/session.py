"""Carries out the host's requests. Each has the method of its name."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import os
import re
import sys
import time
from typing import TYPE_CHECKING, Any, Generator

import numpy
import torch

from . import facts, once, opinfo, pages, profiles, requests, state, tracing
from .calls import record
from .clock import LONG_CALL_NS, Clock
from .dynamo import DynamoWatch
from .errands import Errand, Handler, Reach, Stop, Survey
from .files import Files
from .footprint import Footprint
from .imports import ImportWatch
from .lines import line_of
from .memory import MemoryWatch
from .metrics import METRICS
from .metrics.call import Call
from .outputs import uninitialised
from .outputs.float64 import in_float64
from .outputs.held import Held
from .outputs.observer import Observer
from .spending import Meter, Spent
from .state import CaseError
from .statement import Statement
from .switches import Settings, changed_modes, read_settings, write_settings
from .throttling import ThrottleWatch

if TYPE_CHECKING:
    from .programs.stage import Stage

_FIRST_CALL_SEED = 1


@dataclasses.dataclass
class _Prepared:
    statement: Statement
    observer: Observer
    settings: Settings
    setup: Spent
    draws: dict[str, str]
    fills_empty: bool
    may_read_unwritten: bool = False
    first_call: Spent = dataclasses.field(default_factory=Spent)
    generators: set[str] = dataclasses.field(default_factory=set)
    memory: MemoryWatch | None = None

    @property
    def compile_seconds(self) -> float | None:
        first = None if self.first_call.compile_seconds is None else self.first_call.seconds
        return sum(filter(None, (self.setup.compile_seconds, first))) or None


class Session:
    def __init__(self, request: requests.Start) -> None:
        torch.set_num_threads(request.threads)
        if request.device == "cuda":
            if not torch.cuda.is_available():
                reason = "it sees no GPU" if torch.version.cuda else "it was built without CUDA"
                raise CaseError(f"torch {torch.__version__} cannot use CUDA: {reason}")
            torch.zeros(1, device="cuda")
        state.pin_to(request.cpus)
        self._device, self._threads, self._cpus = request.device, request.threads, state.current_cpus()
        self._clock = Clock(request.device, request.cold_l2, request.times_kernels)
        self._patience_seconds = request.patience_seconds
        self._throttling = ThrottleWatch() if request.device == "cuda" else None
        self._dynamo, self._held, self.files = DynamoWatch(), Held(), Files()
        self.stage = _stage_for(request, self._dynamo)
        self._footprint = Footprint()
        self._meter = Meter(ImportWatch(self._footprint.importing), self._dynamo, self._clock)
        self._variants: dict[str, _Prepared] = {}
        self._selected: _Prepared | None = None
        self._padding: list[Any] = []
        self._modules_at_freeze = 0

    def describe(self, request: requests.Describe) -> dict[str, Any]:
        return facts.describe(self._device, request)

    def is_healthy(self) -> bool:
        try:
            self._refuse_changed_threads()
            return bool(torch.ones(2, device=self._device).sum().item() == 2)
        except BaseException:
            return False

    def prepare(self, request: requests.Prepare) -> Handler:
        for prepared in self._variants.values():
            prepared.observer.take_back()  # a module's tensors outlive the setup
        if request.new_case:
            self._forget_case()
        self._put_aside()
        is_plain = not (request.seed or request.fills_empty)
        if not (self.stage and request.timing and is_plain and self.stage.can_go_on_to(request.timing["key"])):
            if self.stage:
                yield Stop()
            if request.new_case:
                self._dynamo.reset()
            if not self._footprint.erase() and not request.accepts_leftovers:
                return {"has_leftovers": True}
            if request.follows_attributes:
                code = [*request.setups, request.stmt, ascii(list(request.variables.values()))]
                self._footprint.watch_for([*code, *(self.stage.sources if self.stage else ())])
            state.seed_generators(request.seed)
        self._pad(request.padding)
        generators = None if request.warm_up_calls else state.generator_states()
        filling = uninitialised.filled() if request.fills_empty else contextlib.nullcontext()
        with filling as makers, self._meter.spending() as setup:
            statement = yield from _statement_for(request, request.seed, is_plain)
        if request.timing:
            setup.compile_seconds = None  # it may have gone into earlier timings
        draws = state.draws_since(generators) if generators else {}
        # Not where a compiler would trace the filling too.
        sources = " ".join([*request.setups, statement.stmt])
        is_plain_code = "empty" in sources and not re.search(r"compile|jit|dynamo|export", sources)
        fills_empty = request.fills_empty and (is_plain_code or "empty" in statement.stmt)
        observer = Observer(statement, request.variant, self._held)
        self._selected = self._variants[request.variant] = _Prepared(statement, observer, {}, setup, draws, fills_empty)
        # Quantized weights are packed, and then no longer show whether they were ever written.
        self._selected.may_read_unwritten = any("quantized" in name for name in makers or ())
        calls, warm_up = 0, Spent()
        if request.warm_up_calls:
            mark = self._clock.heap.mark()
            with self._clock.undisturbed(), self._meter.spending() as warm_up:
                statement.repeater(1)()
            calls = self._clock.warm_up(statement, request.warm_up_calls, self._patience_seconds, mark)
        self._finish_turn()
        starting = setup.starting_seconds + warm_up.starting_seconds
        return {"calls": calls, "seconds": setup.seconds, "starting_seconds": starting}

    def scribble(self, request: requests.Scribble) -> dict[str, Any]:
        uninitialised.scribble(request.byte)
        return {}

    def keep_inputs(self, request: requests.KeepInputs) -> dict[str, Any]:
        prepared = self._select(request.variant)
        return {**prepared.observer.inputs(request.copy_stride), "draws": prepared.draws}

    def perturb(self, request: requests.Perturb) -> dict[str, Any]:
        self._select(request.variant).observer.perturb(request)
        return {}

    def checked_call(self, request: requests.CheckedCall) -> dict[str, Any]:
        prepared = self._select(request.variant)
        statement, observer = prepared.statement, prepared.observer
        if is_first := not observer.has_begun:
            prepared.memory = MemoryWatch(self._device) if request.watches_memory else None
            observer.begin(request.draw)
        settings = read_settings() if is_first else {}
        filling = uninitialised.filled() if prepared.fills_empty else contextlib.nullcontext()
        # A program may have compiled it for an earlier timing, and would do so again for float64.
        if request.in_float64 and (statement.has_work_between or (self.stage and self._dynamo.graphs())):
            return {"leaves": [], "error": "it cannot be run in float64"}
        if request.other_values:
            observer.write_other_values(request.other_values, request.are_seen)
        state.seed_generators(_FIRST_CALL_SEED + request.draw)
        try:
            with filling as makers, in_float64() if request.in_float64 else contextlib.nullcontext():
                if request.calls_before:
                    with self._clock.undisturbed(collects=True):
                        statement.repeater(request.calls_before)()
                generators = state.generator_states()
                keeping = prepared.memory.first_call() if is_first and prepared.memory else contextlib.nullcontext()
                with keeping, self._meter.spending() as spent:
                    value = statement.call()
                if request.output:
                    value = statement.evaluate(request.output, f"<output of {request.variant}>")
        except Exception as error:
            if not ((request.other_values or request.in_float64) and self.is_healthy()):
                raise
            return {"leaves": [], "error": f"{type(error).__name__}: {error}"[:300]}
        self._finish_turn()
        draws = state.draws_since(generators)
        prepared.generators.update(draws)
        found = {"draws": draws, "seconds": spent.seconds, "starting_seconds": spent.starting_seconds}
        found.update(observer.observe(value, request.copy_stride))
        if is_first:
            prepared.first_call = spent
            prepared.may_read_unwritten |= bool(makers)
            found.update(self._about_the_first_call(prepared, request, value, settings))
        return found

    def _about_the_first_call(
        self, prepared: _Prepared, request: requests.CheckedCall, value: Any, settings: Settings
    ) -> dict[str, Any]:
        if request.compiled and prepared.compile_seconds is None:
            raise CaseError("the variant is marked `compiled`, but torch.compile compiled nothing")
        return {
            "modes": changed_modes(settings),
            # What a program changes is meant to hold for its later timings.
            "footprint": "" if self.stage else self._footprint.digest(),
            "check_failure": _run_check(prepared.statement, request, value),
            "has_unwritten": prepared.may_read_unwritten,
            "compile_seconds": prepared.compile_seconds,
            "processes": prepared.setup.processes + prepared.first_call.processes,
        }

    def describe_state(self, request: requests.DescribeState) -> dict[str, Any]:
        return self._variants[request.variant].observer.state(request.copy_stride)

    def read_piece(self, request: requests.ReadPiece) -> dict[str, Any]:
        return self._held.read(request)

    def write_piece(self, request: requests.WritePiece) -> dict[str, Any]:
        self._variants[request.variant].observer.write(request)
        return {}

    def forget(self, request: requests.Forget) -> dict[str, Any]:
        self._held.clear()
        for prepared in self._variants.values():
            prepared.observer.let_go()
        for memory in filter(None, (prepared.memory for prepared in self._variants.values())):
            memory.begin()
        return {}

    def measure_memory(self, request: requests.MeasureMemory) -> dict[str, Any]:
        prepared = self._select(request.variant)
        state.seed_generators(_FIRST_CALL_SEED)
        with self._clock.undisturbed(collects=True):
            found = prepared.memory.measure(prepared.statement, request) if prepared.memory else {}
        self._finish_turn()
        return found

    def record_calls(self, request: requests.RecordCalls) -> dict[str, Any]:
        statement = self._select(request.variant).statement
        statement.make_ready()
        return record(statement.call)

    def list_samples(self, request: requests.ListSamples) -> dict[str, Any]:
        return opinfo.samples_of(request.operator)

    def read_source(self, request: requests.ReadSource) -> dict[str, Any]:
        file = tracing.installed(request.path)
        return {"text": file.read_text(encoding="utf-8", errors="replace") if file else ""}

    def start_trace(self, request: requests.StartTrace) -> dict[str, Any]:
        with self._footprint.importing():  # the variables that carry the trace to new interpreters must stay
            trace = tracing.of(*request.paths)
        trace.take()
        return {"lines": trace.lines_with_code() if request.lists_lines else {}}

    def trace_call(self, request: requests.TraceCall) -> dict[str, Any]:
        return tracing.of(*request.paths).follow(self._select(request.variant).statement)

    def trace_operator(self, request: requests.TraceOperator) -> dict[str, Any]:
        return {"lines": opinfo.lines_run_by(request.operator, tracing.of(*request.paths))}

    def watch(self, request: requests.Watch) -> dict[str, Any]:
        prepared = self._select(request.variant)
        generators = state.generator_states()
        batch, times = self._clock.watch(prepared.statement, request)
        prepared.generators.update(state.draws_since(generators))
        self._finish_turn()
        return {"batch": batch, "nanoseconds": times}

    def calibrate(self, request: requests.Calibrate) -> dict[str, Any]:
        prepared = self._select(request.variant)
        statement, first, before, times = prepared.statement, prepared.first_call, state.generator_states(), []

        def run() -> None:
            started = time.perf_counter_ns()
            statement.repeater(1)()
            self._clock.synchronize()
            times.append(float(time.perf_counter_ns() - started))

        call = Call(run, self._device, prepared.compile_seconds)
        if request.once:
            return {"seconds": first.seconds, "metrics": {}, "generators": []}
        with self._clock.undisturbed():
            statement.make_ready()
            metrics = {metric.NAME: metric.measure(call) for metric in METRICS}
            if not times:
                run()
            generators = sorted({*prepared.generators, *state.draws_since(before)})
            is_long = min(first.seconds * 1e9, *times) >= LONG_CALL_NS and not statement.has_work_between
            per_call = min(times) if is_long else self._clock.guess_nanoseconds(statement, generators)
            kernel_share = self._clock.kernel_share(statement, per_call)
        self._finish_turn()
        found = {"metrics": metrics, "generators": generators, "has_work_between": statement.has_work_between}
        return {"seconds": per_call / 1e9, "kernel_share": kernel_share, **found}

    def time_block(self, request: requests.TimeBlock) -> dict[str, Any]:
        statement, clock, generators = self._select(request.variant).statement, self._clock, request.generators
        graphs = self._dynamo.graphs()
        with clock.undisturbed():
            os.sched_yield()  # lets the supervisor go to sleep now, and not in the middle of the block
            mark = clock.heap.mark()
            if request.lead_in:  # the other side has just had the caches
                state.seed_generators(request.seed + request.calls, generators)
                statement.repeater(request.lead_in)()
            nanoseconds = clock.nanoseconds(statement, request.calls, generators, request.seed, request.seeds_each_call)
            has_grown = clock.heap.has_grown(mark)
        self._finish_turn()
        if self._dynamo.graphs() != graphs:
            raise CaseError("torch.compile recompiled while the case was being timed")
        throttling = {"throttled_by": self._throttling.reason()} if self._throttling else {}
        return {"nanoseconds": nanoseconds, "has_grown_heap": has_grown, **throttling}

    def time_once(self, request: requests.TimeOnce) -> Handler:
        with pages.held_in_memory(self._device):
            if once.needs_bare_interpreter(request.setups, request.stmt):
                return {"nanoseconds": once.time_in_bare_interpreter(request.variables, request.setups, request.stmt)}
            self._pad(request.padding)
            state.seed_generators(0)
            statement = yield from _statement_for(request, 0, True)
            with self._clock.undisturbed():
                nanoseconds = self._clock.first_call_nanoseconds(statement, state.GENERATORS, _FIRST_CALL_SEED)
        self._finish_turn()
        return {"nanoseconds": nanoseconds}

    def next_timing(self, request: requests.NextTiming) -> Handler:
        found: dict[str, Any] = yield Survey(request.seconds)
        return found

    def run_profiler(self, request: requests.RunProfiler) -> Any:
        statement = self._select(request.variant).statement
        os.makedirs(os.path.dirname(request.path), exist_ok=True)

        def run() -> None:
            for seed in range(request.calls):
                state.seed_generators(seed, request.generators)
                statement.repeater(1)()
            self._clock.synchronize()

        with self._clock.undisturbed():
            if request.warms_up:
                run()
            if request.profiler == "torch":
                return {"entries": profiles.by_operator(run, self._device, request.path, request.warms_up)}
            return {"entries": profiles.by_function(run, request.path)}

    def _select(self, variant: str) -> _Prepared:
        """Variants can share a process, so each gets back the switches as it left them."""
        prepared = self._variants[variant]
        if prepared is not self._selected:
            if self._put_aside() != prepared.settings:
                write_settings(prepared.settings)
            self._selected = prepared
        return prepared

    def _put_aside(self) -> Settings | None:
        """Returns the switches if it has read them, which takes as long as a short call."""
        prepared, self._selected = self._selected, None
        if prepared:
            prepared.settings = read_settings()
        return prepared.settings if prepared else None

    def _pad(self, sizes: list[int]) -> None:
        """Shifts where the case's buffers land, so that no lucky alignment lasts through a run."""
        self._padding.extend(numpy.empty(size, numpy.uint8) for size in sizes)

    def _finish_turn(self) -> None:
        self._clock.synchronize()
        self._dynamo.refuse_fallback()
        self._refuse_changed_threads()

    def _refuse_changed_threads(self) -> None:
        if (threads := torch.get_num_threads()) != self._threads:
            raise CaseError(f"the case changed the thread count from {self._threads} to {threads}")
        if (cpus := state.current_cpus()) != self._cpus:
            raise CaseError(f"the case changed the CPU set from {self._cpus} to {cpus}")

    def _forget_case(self) -> None:
        for prepared in self._variants.values():
            prepared.statement.close()
        self._variants.clear()
        self._held.keep_only_copies()
        self._selected = None
        self._padding.clear()
        self._clock.forget_case()
        gc.collect()
        if self._device == "cuda":
            torch.cuda.empty_cache()  # the other side needs that memory too
        if len(sys.modules) != self._modules_at_freeze:
            gc.freeze()  # or each collection would walk all that the imports made
            self._modules_at_freeze = len(sys.modules)


def _stage_for(request: requests.Start, dynamo: DynamoWatch) -> Stage | None:
    if not request.program:
        return None
    from .programs.stage import Stage

    return Stage(request.program, request.program_folder, dynamo)


def _statement_for(
    request: requests.Prepare | requests.TimeOnce, seed: int, is_plain: bool
) -> Generator[Errand, Any, Statement]:
    if not request.timing:
        return Statement(request.variant, request.variables, request.setups, request.stmt)
    statement: Statement = yield Reach(request.timing["key"], request.timing["form"], seed, is_plain)
    return statement


def _run_check(statement: Statement, request: requests.CheckedCall, value: Any) -> str:
    if not request.check:
        return ""
    shadowed = {"output": statement.namespace["output"]} if "output" in statement.namespace else {}
    statement.namespace["output"] = value
    try:
        statement.execute(request.check, f"<check of {request.variant}>")
    except Exception as error:
        return f"{type(error).__name__}: {error}".rstrip(": ")[:450] + line_of(error)
    finally:
        statement.namespace.update(shadowed)
    return ""
