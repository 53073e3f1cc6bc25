"""Carries out the host's requests. Each has the method of its name."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import os
import re
import shutil
import threading
from typing import TYPE_CHECKING, Any, Generator, Iterator

import numpy
import torch

from . import facts, memory, opinfo, profiles, requests, state, tracing
from .calls import record
from .dynamo import DynamoWatch
from .errands import Errand, Handler, Reach, Rehearse, Survey
from .files import Files
from .lines import line_of
from .memory import MemoryWatch
from .outputs import uninitialised
from .outputs.float64 import in_float64
from .outputs.held import Held
from .outputs.observer import Observer
from .outputs.summary import summary_of
from .process import pages
from .process.children import adopt_orphans, has_children
from .process.global_state import GlobalState
from .process.imports import ImportWatch
from .spending import Meter, Spent
from .state import CaseError
from .statement import Statement
from .switches import Settings, changed_modes, read_settings
from .timing import once
from .timing.calibration import calibrate
from .timing.clock import Clock
from .timing.prefetch import Company, calls_ahead
from .timing.slices import long_slices
from .timing.throttling import ThrottleWatch
from .timing.turn_pipe import TurnPipe
from .timing.usage import MOST_IDLE_SHARE

if TYPE_CHECKING:
    from .programs.stage import Stage

_FIRST_CALL_SEED = 1
_MOST_BYTES_LEFT = 32 << 20


@dataclasses.dataclass
class _Prepared:
    statement: Statement
    request: requests.Prepare
    observer: Observer
    setup: Spent
    draws: dict[str, str]
    fills_empty: bool
    may_read_unwritten: bool = False
    first_call: Spent = dataclasses.field(default_factory=Spent)
    generators: set[str] = dataclasses.field(default_factory=set)
    memory: MemoryWatch | None = None
    company: Company = dataclasses.field(default_factory=Company)

    @property
    def compile_seconds(self) -> float | None:
        first = None if self.first_call.compile_seconds is None else self.first_call.seconds
        return sum(filter(None, (self.setup.compile_seconds, first))) or None


class Session:
    def __init__(self, request: requests.Start) -> None:
        state.pin_to(request.cpus)
        adopt_orphans()
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")  # when memory runs out, this is the process to end
        os.environ.update(request.variables)
        memory.set_thresholds(request.variables)
        if request.cold_folder:
            shutil.rmtree(request.cold_folder, ignore_errors=True)
        torch.set_num_threads(request.threads)
        if request.device == "cuda":
            _start_cuda()
        self._device, self._threads, self._cpus = request.device, request.threads, state.current_cpus()
        # A first call cannot be made again, as the device's clock may have to.
        self._clock = Clock(request.device, request.cold_l2, request.times_kernels and not request.cold_folder)
        self._turn_pipe = TurnPipe(request.pipe)
        self._throttling = ThrottleWatch() if request.device == "cuda" else None
        self._dynamo = DynamoWatch()
        self._held = Held(request.copies_folder)
        self.files = Files()
        self.imports = ImportWatch()
        self._meter = Meter(self.imports, self._dynamo, self._clock)
        with self.imports.watching():
            self.stage = _stage_for(request, self._dynamo)
        self._untouched: GlobalState | None = None
        self._size_at_first = memory.data_bytes()
        self._last_setup: requests.Prepare | None = None
        self._case: _Prepared | None = None
        # Memory that is only to be kept.
        self._ballast: list[Any] = []

    @property
    def _prepared(self) -> _Prepared:
        assert self._case, "no case is prepared"
        return self._case

    def describe(self, request: requests.Describe) -> dict[str, Any]:
        return facts.describe(self._device, request)

    def is_healthy(self) -> bool:
        try:
            self._refuse_changed_threads()
            return bool(torch.ones(2, device=self._device).sum().item() == 2)
        except BaseException:
            return False

    def prepare(self, request: requests.Prepare) -> Handler:
        if self._last_setup and self.stage and request.timing:
            if not (_is_plain(request) and self.stage.can_go_on_to(_errand_of(request))):
                return {"needs_new_process": True}
        else:
            state.seed_generators(request.seed)
        if request.changes_process is None and not (self.stage or request.once):
            self._untouched = self._untouched or GlobalState()
            self._untouched.watch("\n".join([*request.setups, request.stmt, ascii(list(request.variables.values()))]))
        self._last_setup = request
        # This shifts where the case's buffers land, so that no lucky alignment lasts through a run.
        self._ballast = [numpy.empty(size, numpy.uint8) for size in request.padding]
        is_timed = request.once or request.warm_up_calls
        generators = None if is_timed else state.generator_states()
        filling = uninitialised.filled() if request.fills_empty else contextlib.nullcontext()
        with filling as makers, self._meter.spending() as setup:
            statement = yield from _statement_for(request)
        if request.timing:
            setup.compile_seconds = None  # it may have gone into earlier timings
        draws = state.draws_since(generators) if generators else {}
        # Not where a compiler would trace the filling too.
        sources = " ".join([*request.setups, statement.stmt])
        is_plain_code = "empty" in sources and not re.search(r"compile|jit|dynamo|export", sources)
        fills_empty = request.fills_empty and (is_plain_code or "empty" in statement.stmt)
        self._case = _Prepared(statement, request, Observer(statement, self._held), setup, draws, fills_empty)
        # Quantized weights are packed, and then no longer show whether they were ever written.
        self._case.may_read_unwritten = any("quantized" in name for name in makers or ())
        if is_timed:
            self._warm_up(statement, request)
        self._finish_turn()
        return {
            "seconds": setup.seconds,
            "starting_seconds": setup.starting_seconds,
            "is_alone": self._clock.is_alone(),
        }

    def _warm_up(self, statement: Statement, request: requests.Prepare) -> None:
        gc.unfreeze()  # a full collection walks all that the imports have made, as in any process
        if request.once:
            self._ballast += pages.hold_in_memory(self._device)
        with self._clock.silenced():
            with self._meter.spending() as warm_up:
                statement.repeater(request.warm_up_calls)()
            if request.settles:
                self._clock.settle(statement, warm_up.seconds - warm_up.starting_seconds)
        self._clock.begin()

    def end_case(self, request: requests.EndCase) -> dict[str, Any]:
        if self._case:
            self._case.observer.let_go()  # a module's tensors outlive the setup
            self._case.statement.close()
        self._case = None
        self._ballast.clear()
        self._held.keep_only_copies()
        if self._device == "cuda":
            gc.collect()
            torch.cuda.empty_cache()  # the other side needs that memory too
        else:
            gc.collect(1)  # a full collection takes as long as several forks
        setup = self._last_setup
        if not setup:
            return {"has_changed_process": False}
        if setup.warm_up_calls:
            gc.freeze()  # as before its warm-up, or each collection of a later check would walk all the imports
        has_changed_globals = bool(setup.changes_process is None and self._untouched and self._untouched.has_changed)
        return {
            "has_changed_process": has_changed_globals or self._has_changed_process(setup),
            "has_changed_globals": has_changed_globals,
        }

    def scribble(self, request: requests.Scribble) -> dict[str, Any]:
        uninitialised.scribble(request.byte)
        return {}

    def keep_inputs(self, request: requests.KeepInputs) -> dict[str, Any]:
        prepared = self._prepared
        return {**prepared.observer.inputs(request.copy_stride), "draws": prepared.draws}

    def perturb(self, request: requests.Perturb) -> dict[str, Any]:
        self._prepared.observer.perturb(request)
        return {}

    def checked_call(self, request: requests.CheckedCall) -> dict[str, Any]:
        prepared = self._prepared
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
                summaries = self._make_calls_before(statement, request)
                generators = state.generator_states()
                keeping = prepared.memory.first_call() if is_first and prepared.memory else contextlib.nullcontext()
                with keeping, self._meter.spending() as spent:
                    value = observer.call()
                value = self._output(value, request)
        except Exception as error:
            if not ((request.other_values or request.in_float64) and self.is_healthy()):
                raise
            return {"leaves": [], "error": f"{type(error).__name__}: {error}"[:300]}
        self._finish_turn()
        draws = state.draws_since(generators)
        prepared.generators.update(draws)
        found = {"draws": draws, "seconds": spent.seconds, "starting_seconds": spent.starting_seconds}
        found.update(observer.observe(value, request.copy_stride), summaries=summaries)
        if is_first:
            prepared.first_call = spent
            prepared.may_read_unwritten |= bool(makers)
            found.update(self._about_the_first_call(prepared, request, value, settings))
        return found

    def _output(self, value: Any, request: requests.CheckedCall) -> Any:
        name = f"<output of {self._prepared.request.variant}>"
        return self._prepared.statement.evaluate(request.output, name) if request.output else value

    def _make_calls_before(self, statement: Statement, request: requests.CheckedCall) -> list[float]:
        with self._clock.silenced():
            if request.summarises:
                return [summary_of(self._output(statement.call(), request)) for _ in range(request.calls_before)]
            if request.calls_before:
                statement.repeater(request.calls_before)()
        return []

    def _about_the_first_call(
        self, prepared: _Prepared, request: requests.CheckedCall, value: Any, settings: Settings
    ) -> dict[str, Any]:
        if request.compiled and prepared.compile_seconds is None:
            raise CaseError("the variant is marked `compiled`, but torch.compile compiled nothing")
        has_seeded = torch.initial_seed() != _FIRST_CALL_SEED + request.draw
        return {
            "modes": {**changed_modes(settings), "seed": "changed" * has_seeded},
            "check_failure": _run_check(prepared.statement, request.check, prepared.request.variant, value),
            "has_unwritten": prepared.may_read_unwritten,
            "compile_seconds": prepared.compile_seconds,
            "processes": prepared.setup.processes + prepared.first_call.processes,
        }

    def describe_state(self, request: requests.DescribeState) -> dict[str, Any]:
        return self._prepared.observer.state(request.copy_stride)

    def read_piece(self, request: requests.ReadPiece) -> dict[str, Any]:
        return self._held.read(request)

    def write_piece(self, request: requests.WritePiece) -> dict[str, Any]:
        self._prepared.observer.write(request)
        return {}

    def forget(self, request: requests.Forget) -> dict[str, Any]:
        self._held.clear()
        if self._case:
            self._case.observer.let_go()
            if self._case.memory:
                self._case.memory.begin()
        return {}

    def measure_memory(self, request: requests.MeasureMemory) -> dict[str, Any]:
        prepared = self._prepared
        state.seed_generators(_FIRST_CALL_SEED)
        with self._clock.silenced():
            found = prepared.memory.measure(prepared.statement, request) if prepared.memory else {}
        self._finish_turn()
        return found

    def record_calls(self, request: requests.RecordCalls) -> dict[str, Any]:
        statement = self._prepared.statement
        statement.make_ready()
        return record(statement.call)

    def list_samples(self, request: requests.ListSamples) -> dict[str, Any]:
        return opinfo.samples_of(request.operator)

    def read_source(self, request: requests.ReadSource) -> dict[str, Any]:
        file = tracing.installed(request.path)
        return {"text": file.read_text(encoding="utf-8", errors="replace") if file else ""}

    def start_trace(self, request: requests.StartTrace) -> dict[str, Any]:
        with self.imports.accepting_variables():  # the variables that carry the trace to new interpreters must stay
            trace = tracing.of(*request.paths)
        trace.take()
        return {"lines": trace.lines_with_code() if request.lists_lines else {}}

    def trace_call(self, request: requests.TraceCall) -> dict[str, Any]:
        return tracing.of(*request.paths).follow(self._prepared.statement)

    def trace_operator(self, request: requests.TraceOperator) -> dict[str, Any]:
        return {"lines": opinfo.lines_run_by(request.operator, tracing.of(*request.paths))}

    def repeat(self, request: requests.Repeat) -> dict[str, Any]:
        prepared = self._prepared
        generators = state.generator_states()
        with self._clock.silenced():
            found = memory.repeat(prepared.statement, request)
        prepared.generators.update(state.draws_since(generators))
        self._finish_turn()
        return found

    def calibrate(self, request: requests.Calibrate) -> dict[str, Any]:
        prepared = self._prepared
        first = prepared.first_call
        if request.once:
            seconds, is_busy = first.seconds, first.was_busy
            if once.needs_bare_interpreter(prepared.request):
                seconds, cpu = once.time_in_bare_interpreter(prepared.request)
                is_busy = cpu >= (1 - MOST_IDLE_SHARE) * seconds
            return {"seconds": seconds, "can_share_cpu": is_busy and self._clock.can_share_cpu()}
        with self._clock.silenced():
            found = calibrate(prepared.statement, self._clock, first, prepared.generators, prepared.compile_seconds)
            if not request.is_for_memory:
                found["calls_ahead"] = calls_ahead(prepared.statement, found["seconds"])
        self._finish_turn()
        return found

    def time_block(self, request: requests.TimeBlock) -> dict[str, Any]:
        with self._timing(), long_slices() if request.shares_cpu else contextlib.nullcontext():
            os.sched_yield()  # lets the supervisor go to sleep now, and not in the middle of the block
            return self._timed(request)

    def take_turns(self, request: requests.TakeTurns) -> dict[str, Any]:
        blocks = [requests.TimeBlock(**fields) for fields in request.blocks]
        with self._timing():
            return {"timings": [self._timed(blocks[position]) for position in self._turn_pipe.turns(request)]}

    @contextlib.contextmanager
    def _timing(self) -> Iterator[None]:
        graphs = self._dynamo.graphs()
        with self._clock.silenced():
            yield
        self._finish_turn()
        if self._dynamo.graphs() != graphs and not self._prepared.request.once:
            raise CaseError("torch.compile recompiled while the case was being timed")

    def _timed(self, block: requests.TimeBlock) -> dict[str, Any]:
        prepared = self._prepared.request
        if prepared.once and once.needs_bare_interpreter(prepared):
            elapsed, cpu = once.time_in_bare_interpreter(prepared)
            return {"nanoseconds": round(1e9 * (cpu if block.shares_cpu else elapsed))}
        nanoseconds = self._clock.time_block(self._prepared.statement, block)
        throttling = {"throttled_by": self._throttling.reason()} if self._throttling else {}
        company = {"has_company": self._prepared.company.has_run()} if block.watches_company else {}
        return {"nanoseconds": nanoseconds, **throttling, **company}

    def next_timing(self, request: requests.NextTiming) -> Handler:
        found: dict[str, Any] = yield Survey()
        return found

    def find_clocks(self, request: requests.FindClocks) -> Handler:
        found: dict[str, Any] = yield Rehearse()
        return found

    def try_loop(self, request: requests.TryLoop) -> dict[str, Any]:
        assert self.stage
        with self._clock.silenced():
            return self.stage.try_loop(self._prepared.statement, request.passes, self._clock.synchronize)

    def run_profiler(self, request: requests.RunProfiler) -> Any:
        statement = self._prepared.statement
        os.makedirs(os.path.dirname(request.path), exist_ok=True)

        def run() -> None:
            for seed in range(request.calls):
                state.seed_generators(seed, request.generators)
                statement.repeater(statement.passes)()
            self._clock.synchronize()

        with self._clock.silenced():
            if request.warms_up:
                run()
            if request.profiler == "torch":
                return {"entries": profiles.by_operator(run, self._device, request.path, request.warms_up)}
            return {"entries": profiles.by_function(run, request.path)}

    def _finish_turn(self) -> None:
        self._clock.synchronize()
        self._dynamo.refuse_fallback()
        self._refuse_changed_threads()

    def _refuse_changed_threads(self) -> None:
        if (threads := torch.get_num_threads()) != self._threads:
            raise CaseError(f"the case changed the thread count from {self._threads} to {threads}")
        if (cpus := state.current_cpus()) != self._cpus:
            raise CaseError(f"the case changed the CPU set from {self._cpus} to {cpus}")

    def _has_changed_process(self, setup: requests.Prepare) -> bool:
        """What a program changes is meant to hold for its later timings."""
        if self.stage or setup.once:
            return setup.once
        # Room in the heap would spare a later case's large blocks their fresh pages.
        has_grown = self._device == "cpu" and memory.data_bytes() - self._size_at_first > _MOST_BYTES_LEFT
        if has_grown or setup.changes_process or self.imports.has_imported or self._dynamo.graphs():
            return True
        return has_children() or threading.active_count() > 1


def _start_cuda() -> None:
    if not torch.cuda.is_available():
        reason = "it sees no GPU" if torch.version.cuda else "it was built without CUDA"
        raise CaseError(f"torch {torch.__version__} cannot use CUDA: {reason}")
    torch.zeros(1, device="cuda")


def _stage_for(request: requests.Start, dynamo: DynamoWatch) -> Stage | None:
    if not request.program:
        return None
    from .programs.stage import Stage

    writable = [os.path.dirname(path) for path in (request.program_folder, request.pipe)]
    return Stage(request.program, request.program_folder, dynamo, writable)


def _is_plain(request: requests.Prepare) -> bool:
    return not (request.seed or request.fills_empty)


def _statement_for(request: requests.Prepare) -> Generator[Errand, Any, Statement]:
    if request.once and once.needs_bare_interpreter(request):
        return Statement(request.variant, {}, [], request.stmt)
    if not request.timing:
        return Statement(request.variant, request.variables, request.setups, request.stmt)
    statement: Statement = yield _errand_of(request)
    return statement


def _errand_of(request: requests.Prepare) -> Reach:
    assert request.timing
    return Reach(seed=request.seed, is_plain=_is_plain(request), **request.timing)


def _run_check(statement: Statement, check: str, variant: str, value: Any) -> str:
    if not check:
        return ""
    shadowed = {"output": statement.namespace["output"]} if "output" in statement.namespace else {}
    statement.namespace["output"] = value
    try:
        statement.execute(check, f"<check of {variant}>")
    except Exception as error:
        return f"{type(error).__name__}: {error}".rstrip(": ")[:450] + line_of(error)
    finally:
        statement.namespace.update(shadowed)
    return ""
