"""The files of PyTorch's `operator_benchmark`. They only register their cases, so each is built by itself."""

from __future__ import annotations

import contextlib
import copy
import importlib
import os
import runpy
import sys
import traceback
from typing import TYPE_CHECKING, Any, Iterator, NamedTuple

import torch

from .. import state
from ..errands import Reach, Survey
from ..switches import read_settings, write_settings
from .captured import Captured
from .ledger import digest
from .player import BasePlayer
from .spot import Spot

if TYPE_CHECKING:
    from .stage import Stage

_FORWARD, _ALL_INPUTS = -1, 0


class _Config(NamedTuple):
    key: str
    file: str
    kind: Any
    is_backward: bool
    operator: dict[str, Any]
    tag: str
    values: dict[str, Any]
    # Among those of its file.
    number: int


class Player(BasePlayer):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._file = ""
        sys.path.insert(0, stage.folder.path)
        self._registered = importlib.import_module("benchmark_core").BENCHMARK_TESTER
        importlib.import_module("operator_benchmark")

    def play(self) -> None:
        if isinstance(wanted := self.stage.errand, Reach):
            self._file = wanted.key.partition(" ")[0]
            self._offer_the_wanted({config.key: config for config in self._configs(self._file)})
            return
        tags = set()
        for file in self.program["entries"]:
            for config in self._configs_or_failure(file):
                tags.add(config.tag)
                if config.tag in self.program["tags"] and self._is_for_this_device(config):
                    self._list(config)
        if not tags & set(self.program["tags"]):
            self.notes = [f"Choose with --only tag=NAME among: {', '.join(sorted(tags))}."]

    def can_go_on_to(self, key: str) -> bool:
        """A file may choose a backend as it is imported."""
        return key.partition(" ")[0] == self._file

    def _offer_the_wanted(self, configs: dict[str, _Config]) -> None:
        settings = read_settings()
        while isinstance(wanted := self.stage.errand, Reach):
            key, _, inputs = wanted.key.rpartition(" ")
            if key not in configs:
                return
            write_settings(settings)
            self._offer(configs[key], int(inputs), wanted.seed)

    def _configs(self, file: str) -> list[_Config]:
        self._registered.clear()
        state.seed_generators(0)  # some files draw their shapes
        runpy.run_path(os.path.join(self.stage.folder.path, file), run_name=os.path.basename(file)[:-3])
        found: dict[str, _Config] = {}
        for configs, kind, _, is_backward, *operator in self._registered:
            for config in configs:
                values, own = (
                    {name: value for part in config for name, value in part.items()},
                    (*operator, None)[0] or {},
                )
                tag, shown = values.pop("tags", ""), [self.stage.namer.value(value) for value in values.values()]
                key = f"{file} {digest(kind.__name__, is_backward, own.get('op_name'), tag, list(values), shown)}"
                while key in found:
                    key += "+"
                found[key] = _Config(key, file, kind, is_backward, own, tag, values, len(found))
        return list(found.values())

    def _configs_or_failure(self, file: str) -> list[_Config]:
        """A file that cannot be imported is a row of its own, so that the others still run."""
        try:
            return self._configs(file)
        except Exception as error:
            traceback.print_exc()
            found = {"key": f"{file} import 0", "line": file, "timed": "", "values": {"file": _stem(file)}}
            self.stage.report({"timing": {**found, "error": self.stage.describe_error(error), "threads": 1}})
            return []

    def _is_for_this_device(self, config: _Config) -> bool:
        names_gpu = any(isinstance(value, str) and value == "cuda" for value in config.values.values())
        return names_gpu is (self.program["device"] == "cuda")

    def _list(self, config: _Config) -> None:
        inputs = _ALL_INPUTS if config.is_backward else _FORWARD
        separate = self._offer(config, inputs, 0)
        for number in range(1, separate + 1 if separate > 1 else 0):
            self._offer(config, number, 0)

    def _offer(self, config: _Config, inputs: int, seed: int) -> int:
        """`inputs` says which input gets a gradient. Returns how many can be chosen in that way."""
        namer, benchmark = self.stage.namer, config.kind()
        state.seed_generators(seed)
        failure = None
        try:
            statement = _built(benchmark, config, inputs)
        except Exception as error:
            failure = error

        def capture() -> Captured:
            if failure:
                raise failure
            return statement

        direction = {"pass": "backward" if config.is_backward else "forward"}
        values = {"file": _stem(config.file), "op": benchmark.module_name(), **direction, "tag": config.tag}
        values.update({name: namer.value(value) for name, value in config.values.items() if name != "device"})
        if getattr(benchmark, "_num_inputs_require_grads", 0) > 1:
            values["bwd"] = inputs or "all"
        place = {"number": str(config.number), "inputs": str(inputs)}
        spot = Spot(config.file, "", [], values, timer="operator", stack=[config.file], texts=place)
        spot.loop_variables = list(place)
        with self._alone(), self.stage.timing(spot, capture, f"{config.key} {inputs}"):
            pass  # calling it tells nothing that its row will not
        return int(getattr(benchmark, "_num_inputs_require_grads", 0)) if config.is_backward else 0

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """One case's failure has been reported, and does not end the list."""
        try:
            yield
        except Exception:
            if not isinstance(self.stage.errand, Survey):
                raise


def _stem(file: str) -> str:
    return os.path.basename(file)[:-3]


def _built(benchmark: Any, config: _Config, inputs: int) -> Captured:
    """By the suite's rules: `auto_set` is true for all inputs in pass 0, and for the n-th one in pass n."""
    arguments = copy.deepcopy(config.values)
    if config.operator:
        arguments["op_func"] = config.operator["op_func"]
        benchmark.set_module_name(config.operator["op_name"])
    benchmark._set_backward_test(config.is_backward)
    benchmark.init(**arguments)
    if inputs > _ALL_INPUTS:
        benchmark._pass_count, benchmark._auto_set_counter = inputs, 0
        benchmark.init(**arguments)
    scope = {"op": benchmark, "inputs": tuple(benchmark.inputs.values())}
    if not config.is_backward:
        for module in (part for part in vars(benchmark).values() if isinstance(part, torch.nn.Module)):
            module.requires_grad_(False)
        return Captured(scope, "op.forward(*inputs)")
    mean = benchmark.forward(*scope["inputs"]).mean()
    return Captured({"mean": mean}, "mean.backward(retain_graph=True)")
