"""Running a cell again from its setup, on the base's inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from runner.environments.replies import Done, Inputs
from runner.measure.checks.results import FIRST, Result, ResultReader, Step
from runner.model.records import Cell
from runner.worker import requests


class Reruns:
    """The base's inputs and results are copied, so that later runs can be held against them."""

    def __init__(self, reader: ResultReader, base: Cell, steps: Sequence[Step], stride: int) -> None:
        self._reader, self.base, self.stride = reader, base, stride
        reader.workers.prepare(reader.case, base, fills_empty=True)
        self.given = reader.inputs(base, copy_stride=1)
        self._starts = {leaf.path: leaf for leaf in self.given.leaves}
        self.reference: dict[Step, Result] = {}
        for step in steps:
            result = self._call(base, step, self.stride_at(step), summarises=True)
            if not result.content.error:  # the base need not accept other values
                self.reference[step] = replace(result, starts=self._starts)

    def stride_at(self, step: Step) -> int:
        return 1 if step == FIRST else self.stride

    def set_up(self, cell: Cell, seed: int = 0) -> Inputs:
        """Gives the inputs that its own setup has made."""
        self._reader.workers.prepare(self._reader.case, cell, seed=seed, fills_empty=True)
        return self._reader.inputs(cell)

    def give_inputs(self, cell: Cell, own: Inputs) -> list[str]:
        return self._reader.overwrite(cell, own, self.base, self.given)

    def results(self, cell: Cell, last: Step | None = None, copy_stride: int = 0, **options: Any) -> Iterator[Result]:
        """Each can be read only until the next is asked for, but for a copied first one."""
        for step in self.reference:
            yield (result := self._call(cell, step, copy_stride * (step == FIRST), **options))
            if step == last or result.content.error:
                break

    def rerun(self, cell: Cell, last: Step, seed: int = 0, draw: int = 0) -> Iterator[Result]:
        self.give_inputs(cell, self.set_up(cell, seed))
        return self.results(cell, last, draw=draw)

    def in_float64(self, last: Step, cell: Cell | None = None) -> Iterator[Result]:
        """The base's, unless another is given."""
        cell = cell or self.base
        self._perturb(cell, requests.Perturb(to_float64=True))
        return self.results(cell, last, in_float64=True, copy_stride=self.stride)

    def jittered(self, last: Step, steps: float) -> Iterator[Result]:
        self._perturb(self.base, requests.Perturb(steps))
        changed = {leaf.path for result in self.reference.values() for leaf in result.state.leaves if leaf.is_changed}
        moved = self._reader.inputs(self.base, self.stride).leaves if changed else []
        starts = {leaf.path: leaf for leaf in moved}
        return (replace(result, starts=starts) for result in self.results(self.base, last))

    def _perturb(self, cell: Cell, request: requests.Perturb) -> None:
        self.give_inputs(cell, self.set_up(cell))
        self._reader.workers.ask(cell, request, Done)

    def _call(self, cell: Cell, step: Step, copy_stride: int, **options: Any) -> Result:
        result = self._reader.call(cell, step, False, copy_stride=copy_stride, **options)
        return self._reader.with_state(result, copy_stride)
