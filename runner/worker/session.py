"""The operations that the host can ask for. Each public method is one."""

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

from . import identity, memory, outputs, profiles, state
from .clock import Clock
from .dynamo import DynamoWatch
from .inputs import input_digests
from .state import CaseError
from .statement import Statement

_SETUP_SEED, _FIRST_CALL_SEED = 0, 1
_CALIBRATION_NS = 500_000
_LONG_CALL_NS = 200_000_000
_FILE_PIECE_BYTES = 1 << 20


class Session:
    def __init__(self, device: str, threads: int, cpus: list[int], cold_l2: bool, preload: list[str]) -> None:
        torch.set_num_threads(threads)
        for module in preload:
            with contextlib.suppress(Exception):  # the case that needs it will say what is wrong
                importlib.import_module(module)
        if device == "cuda":
            if not torch.cuda.is_available():
                reason = "it sees no GPU" if torch.version.cuda else "it was built without CUDA"
                raise CaseError(f"torch {torch.__version__} cannot use CUDA: {reason}")
            torch.zeros(1, device="cuda")
        state.pin_to(cpus)
        self._device, self._threads, self._cpus = device, threads, state.current_cpus()
        self._clock = Clock(device, cold_l2)
        self._dynamo = DynamoWatch()
        self._switches_in_force = self._default_switches = state.read_switches()
        self._statements: dict[str, tuple[Statement, list[Any]]] = {}
        self._outputs: dict[str, list[outputs.Leaf]] = {}
        self._graphs_before_setup = 0
        self._padding: list[Any] = []
        self._modules_at_freeze = 0

    def describe(self, hashed_files: list[str], can_change: bool) -> dict[str, Any]:
        return identity.describe(self._device, hashed_files, can_change)

    def is_healthy(self) -> bool:
        try:
            self._refuse_changed_threads()
            return bool(torch.ones(2, device=self._device).sum().item() == 2)
        except BaseException:
            return False

    def prepare(
        self,
        variant: str,
        variables: dict[str, Any],
        setups: list[str],
        stmt: str,
        new_case: bool,
        padding: list[int],
        warm_up_calls: int,
    ) -> dict[str, Any]:
        if new_case:
            self._forget_case()
        # Shifts where the case's buffers land, so that no lucky alignment lasts through a run.
        self._padding.extend(numpy.empty(size, numpy.uint8) for size in padding)
        state.write_switches(self._default_switches)
        self._switches_in_force = []  # unknown, should the setup fail half-way
        state.seed_generators(_SETUP_SEED)
        self._graphs_before_setup = self._dynamo.graphs()
        statement = Statement(variant, variables, setups, stmt)
        self._switches_in_force = state.read_switches()
        self._statements[variant] = statement, self._switches_in_force
        if warm_up_calls:
            self._clock.warm_up(statement, warm_up_calls)
        self._finish_turn()
        return {}

    def first_call(self, variant: str, output: str, check: str, compiled: bool) -> dict[str, Any]:
        """The call whose output is compared. It comes first, while the inputs are as the setup made them."""
        statement = self._select(variant)
        inputs = input_digests(statement)
        state.seed_generators(_FIRST_CALL_SEED)
        started = time.perf_counter_ns()
        value = statement.call()
        self._clock.synchronize()
        nanoseconds = time.perf_counter_ns() - started
        self._finish_turn()
        has_compiled = self._dynamo.graphs() > self._graphs_before_setup
        if compiled and not has_compiled:
            raise CaseError("the variant is marked `compiled`, but torch.compile compiled nothing")
        if output:
            value = statement.evaluate(output, "<output>")
        after = input_digests(statement)
        return {
            "nanoseconds": nanoseconds,
            "compiled": has_compiled,
            "inputs": inputs,
            "changed_inputs": [name for name in inputs if after.get(name) != inputs[name]],
            **self._keep_output(variant, value),
            "check_failure": _run_check(statement, check, value),
        }

    def calibrate(self, variant: str, first_call_ns: int) -> dict[str, Any]:
        statement = self._select(variant)
        before = state.generator_states()
        with self._clock.undisturbed():
            started = time.perf_counter_ns()
            peak = memory.peak_bytes(statement.repeater(1), self._device)
            self._clock.synchronize()
            per_call = float(time.perf_counter_ns() - started)
            generators = [name for name, now in state.generator_states().items() if now != before[name]]
            if min(first_call_ns, per_call) < _LONG_CALL_NS:
                per_call = self._nanoseconds_per_call(statement, generators)
        self._finish_turn()
        return {"seconds": per_call / 1e9, "peak_bytes": peak, "generators": generators}

    def time(self, variant: str, calls: int, lead_in: int, generators: list[str], seed: int) -> dict[str, Any]:
        statement = self._select(variant)
        graphs = self._dynamo.graphs()
        with self._clock.undisturbed():
            os.sched_yield()  # lets the keeper go to sleep now, and not in the middle of the block
            if lead_in:  # the other side has just had the caches
                state.seed_generators(seed + calls, generators)
                statement.repeater(lead_in)()
            nanoseconds = self._clock.block(statement, calls, generators, seed)
        self._finish_turn()
        if self._dynamo.graphs() != graphs:
            raise CaseError("torch.compile recompiled while the case was being timed")
        return {"nanoseconds": nanoseconds}

    def output_piece(self, variant: str, leaf: int, piece: int) -> dict[str, Any]:
        elements = self._outputs[variant][leaf].piece(piece)
        return {"dtype": elements.dtype.name, "data": base64.b64encode(elements.tobytes()).decode()}

    def profile(self, variant: str, profiler: str, calls: int, generators: list[str], path: str) -> Any:
        statement = self._select(variant)
        os.makedirs(os.path.dirname(path), exist_ok=True)

        def run() -> None:
            for seed in range(calls):
                state.seed_generators(seed, generators)
                statement.repeater(1)()
            self._clock.synchronize()

        with self._clock.undisturbed():
            run()
            if profiler == "torch":
                return {"entries": profiles.by_operator(run, self._device, path)}
            return {"entries": profiles.by_function(run, path)}

    def list_files(self, folder: str) -> dict[str, Any]:
        paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
        return {"names": [os.path.relpath(path, folder) for path in itertools.islice(paths, 1000)]}

    def take_file_piece(self, path: str, offset: int) -> dict[str, Any]:
        """The file is removed once its end has been read."""
        with open(path, "rb") as stream:
            stream.seek(offset)
            data = stream.read(_FILE_PIECE_BYTES)
        if not data:
            os.remove(path)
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
    missing = object()
    shadowed = statement.namespace.get("output", missing)
    statement.namespace["output"] = value
    try:
        statement.execute(check, "<check>")
    except Exception as error:
        return f"{type(error).__name__}: {error}".rstrip(": ")[:1000]
    finally:
        if shadowed is not missing:
            statement.namespace["output"] = shadowed
    return ""
