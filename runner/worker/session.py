"""Carries out the host's requests. Each has the method of its name."""

from __future__ import annotations

import base64
import contextlib
import gc
import importlib
import itertools
import os
import sys
import time
from typing import Any

import numpy
import torch

from . import facts, outputs, profiles, requests, state
from .clock import Clock
from .dynamo import DynamoWatch
from .inputs import input_digests
from .metrics import METRICS
from .metrics.call import Call
from .state import CaseError
from .statement import Statement

_SETUP_SEED, _FIRST_CALL_SEED = 0, 1
_CALIBRATION_NS = 500_000
_LONG_CALL_NS = 200_000_000
_FILE_PIECE_BYTES = 1 << 20


class Session:
    def __init__(self, request: requests.Start) -> None:
        torch.set_num_threads(request.threads)
        for module in request.preload:
            with contextlib.suppress(Exception):  # the case that needs it will say what is wrong
                importlib.import_module(module)
        if request.device == "cuda":
            if not torch.cuda.is_available():
                reason = "it sees no GPU" if torch.version.cuda else "it was built without CUDA"
                raise CaseError(f"torch {torch.__version__} cannot use CUDA: {reason}")
            torch.zeros(1, device="cuda")
        state.pin_to(request.cpus)
        self._device, self._threads, self._cpus = request.device, request.threads, state.current_cpus()
        self._clock = Clock(request.device, request.cold_l2)
        self._dynamo = DynamoWatch()
        self._switches_in_force = self._default_switches = state.read_switches()
        self._statements: dict[str, tuple[Statement, list[Any]]] = {}
        self._outputs: dict[str, list[outputs.Leaf]] = {}
        self._first_calls: dict[str, tuple[int, bool]] = {}
        self._graphs_before_setup = 0
        self._padding: list[Any] = []
        self._modules_at_freeze = 0

    def describe(self, request: requests.Describe) -> dict[str, Any]:
        return facts.describe(self._device, request.hashed_files, request.can_change)

    def is_healthy(self) -> bool:
        try:
            self._refuse_changed_threads()
            return bool(torch.ones(2, device=self._device).sum().item() == 2)
        except BaseException:
            return False

    def prepare(self, request: requests.Prepare) -> dict[str, Any]:
        if request.new_case:
            self._forget_case()
        # Shifts where the case's buffers land, so that no lucky alignment lasts through a run.
        self._padding.extend(numpy.empty(size, numpy.uint8) for size in request.padding)
        state.write_switches(self._default_switches)
        self._switches_in_force = []  # unknown, should the setup fail half-way
        state.seed_generators(_SETUP_SEED)
        self._graphs_before_setup = self._dynamo.graphs()
        statement = Statement(request.variant, request.variables, request.setups, request.stmt)
        self._switches_in_force = state.read_switches()
        self._statements[request.variant] = statement, self._switches_in_force
        if request.warm_up_calls:
            self._clock.warm_up(statement, request.warm_up_calls)
        self._finish_turn()
        return {}

    def first_call(self, request: requests.FirstCall) -> dict[str, Any]:
        """The call whose output is compared. It comes first, while the inputs are as the setup made them."""
        statement = self._select(request.variant)
        inputs = input_digests(statement)
        state.seed_generators(_FIRST_CALL_SEED)
        started = time.perf_counter_ns()
        value = statement.call()
        self._clock.synchronize()
        nanoseconds = time.perf_counter_ns() - started
        self._finish_turn()
        has_compiled = self._dynamo.graphs() > self._graphs_before_setup
        self._first_calls[request.variant] = nanoseconds, has_compiled
        if request.compiled and not has_compiled:
            raise CaseError("the variant is marked `compiled`, but torch.compile compiled nothing")
        if request.output:
            value = statement.evaluate(request.output, "<output>")
        after = input_digests(statement)
        return {
            "inputs": inputs,
            "changed_inputs": [name for name in inputs if after.get(name) != inputs[name]],
            **self._keep_output(request.variant, value),
            "check_failure": _run_check(statement, request.check, value),
        }

    def calibrate(self, request: requests.Calibrate) -> dict[str, Any]:
        statement = self._select(request.variant)
        first_ns, has_compiled = self._first_calls[request.variant]
        before, times = state.generator_states(), []

        def run() -> None:
            started = time.perf_counter_ns()
            statement.repeater(1)()
            self._clock.synchronize()
            times.append(float(time.perf_counter_ns() - started))

        with self._clock.undisturbed():
            metrics = {m.NAME: m.measure(Call(run, self._device, first_ns / 1e9, has_compiled)) for m in METRICS}
            if not times:
                run()
            generators = [name for name, now in state.generator_states().items() if now != before[name]]
            is_long = min(first_ns, *times) >= _LONG_CALL_NS
            per_call = min(times) if is_long else self._nanoseconds_per_call(statement, generators)
        self._finish_turn()
        return {"seconds": per_call / 1e9, "metrics": metrics, "generators": generators}

    def time_block(self, request: requests.TimeBlock) -> dict[str, Any]:
        statement = self._select(request.variant)
        graphs = self._dynamo.graphs()
        with self._clock.undisturbed():
            os.sched_yield()  # lets the supervisor go to sleep now, and not in the middle of the block
            if request.lead_in:  # the other side has just had the caches
                state.seed_generators(request.seed + request.calls, request.generators)
                statement.repeater(request.lead_in)()
            nanoseconds = self._clock.block(statement, request.calls, request.generators, request.seed)
        self._finish_turn()
        if self._dynamo.graphs() != graphs:
            raise CaseError("torch.compile recompiled while the case was being timed")
        return {"nanoseconds": nanoseconds}

    def output_piece(self, request: requests.OutputPiece) -> dict[str, Any]:
        elements = self._outputs[request.variant][request.leaf].piece(request.piece)
        return {"dtype": elements.dtype.name, "data": base64.b64encode(elements.tobytes()).decode()}

    def run_profiler(self, request: requests.RunProfiler) -> Any:
        statement = self._select(request.variant)
        os.makedirs(os.path.dirname(request.path), exist_ok=True)

        def run() -> None:
            for seed in range(request.calls):
                state.seed_generators(seed, request.generators)
                statement.repeater(1)()
            self._clock.synchronize()

        with self._clock.undisturbed():
            run()
            if request.profiler == "torch":
                return {"entries": profiles.by_operator(run, self._device, request.path)}
            return {"entries": profiles.by_function(run, request.path)}

    def list_files(self, request: requests.ListFiles) -> dict[str, Any]:
        paths = (os.path.join(parent, name) for parent, _, names in os.walk(request.folder) for name in names)
        return {"names": [os.path.relpath(path, request.folder) for path in itertools.islice(paths, 1000)]}

    def take_file_piece(self, request: requests.TakeFilePiece) -> dict[str, Any]:
        """The file is removed once its end has been read."""
        with open(request.path, "rb") as stream:
            stream.seek(request.offset)
            data = stream.read(_FILE_PIECE_BYTES)
        if not data:
            os.remove(request.path)
        return {"dtype": "uint8", "data": base64.b64encode(data).decode()}

    def _select(self, variant: str) -> Statement:
        statement, switches = self._statements[variant]
        if switches != self._switches_in_force:
            state.write_switches(switches)
            self._switches_in_force = switches
        return statement

    def _nanoseconds_per_call(self, statement: Statement, generators: list[str]) -> float:
        """By the wall clock, since seeding and flushing take time too."""

        def elapsed(calls: int) -> int:
            started = time.perf_counter_ns()
            self._clock.nanoseconds(statement, calls, generators, calls)
            return time.perf_counter_ns() - started

        calls = 1
        while (nanoseconds := elapsed(calls)) < _CALIBRATION_NS * (40 if generators else 1):
            calls *= 3
        # The first calls grow the heap, and are several times slower for it.
        again = () if generators or nanoseconds > _LONG_CALL_NS / 10 else (elapsed(calls) for _ in range(4))
        return min([nanoseconds, *again]) / calls

    def _keep_output(self, variant: str, value: Any) -> dict[str, Any]:
        try:
            found = [] if value is None else outputs.leaves(value, "output")
            kept = self._outputs[variant] = list(itertools.islice(found, outputs.MAX_LEAVES + 1))
            if len(kept) > outputs.MAX_LEAVES:
                return {"leaves": [], "unreadable": f"it has over {outputs.MAX_LEAVES:,} parts"}
            return {"leaves": [leaf.describe() for leaf in kept], "unreadable": ""}
        except Exception as error:
            return {"leaves": [], "unreadable": f"{type(error).__name__}: {error}"[:300]}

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
        self._dynamo.reset()
        for statement, _ in self._statements.values():
            statement.close()
        self._statements.clear()
        self._outputs.clear()
        self._padding.clear()
        gc.collect()
        if len(sys.modules) != self._modules_at_freeze:
            gc.freeze()  # or each collection would walk all that the imports made
            self._modules_at_freeze = len(sys.modules)


def _run_check(statement: Statement, check: str, value: Any) -> str:
    if not check:
        return ""
    shadowed = {"output": statement.namespace["output"]} if "output" in statement.namespace else {}
    statement.namespace["output"] = value
    try:
        statement.execute(check, "<check>")
    except Exception as error:
        return f"{type(error).__name__}: {error}".rstrip(": ")[:1000]
    finally:
        statement.namespace.update(shadowed)
    return ""
