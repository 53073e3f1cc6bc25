"""Asking the workers for checked calls, and reading what those have given."""

import base64
import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy

from runner.environments.replies import CallResult, Done, Inputs, Leaf, Piece, State
from runner.measure.processes.pool import WorkerSet
from runner.model.matrix import Case
from runner.model.records import Cell
from runner.worker import requests

# A result with more is compared whole at the first call, and by a sample of this size at the later ones.
_MOST_ELEMENTS = 1 << 22
_MOST_PIECES, _PIECES_TO_KEEP = 1 << 20, 160


class Step(NamedTuple):
    """One checked call."""

    # As in "on the first call".
    name: str
    calls_before: int = 0
    other_values: Literal["", "inputs", "weights"] = ""
    are_seen: bool = False


FIRST = Step("the first call")


@dataclass(frozen=True)
class Result:
    cell: Cell
    step: Step
    content: CallResult
    state: State = field(default_factory=lambda: State(leaves=[]))
    # The tensors as the setup left them, where those were kept.
    starts: Mapping[str, Leaf] = field(default_factory=dict)

    @functools.cached_property
    def leaves(self) -> dict[str, Leaf]:
        return {leaf.path: leaf for leaf in (*self.state.leaves, *self.content.leaves)}

    @property
    def stride(self) -> int:
        """That of a sample. It is odd, since most sizes are even."""
        changed = (leaf for leaf in self.state.leaves if leaf.is_changed)
        return sum(math.prod(leaf.shape) for leaf in (*self.content.leaves, *changed)) // _MOST_ELEMENTS | 1

    @property
    def call_seconds(self) -> float:
        return max(self.content.seconds - self.content.starting_seconds, 1e-6)


class ResultReader:
    def __init__(self, workers: WorkerSet, case: Case) -> None:
        self.workers, self.case = workers, case
        self._piece = functools.lru_cache(_PIECES_TO_KEEP)(self._read_piece)

    def call(self, cell: Cell, step: Step = FIRST, is_checked: bool = False, **options: Any) -> Result:
        """`options` are further fields of the request."""
        variant = self.case.variant(cell.variant)
        options |= {"check": variant.check, "compiled": variant.compiled} if is_checked else {}
        options |= {"other_values": step.other_values, "are_seen": step.are_seen}
        options.setdefault("calls_before", step.calls_before)
        request = requests.CheckedCall(variant.output, **options)
        return Result(cell, step, self.workers.ask(cell, request, CallResult))

    def with_state(self, result: Result, copy_stride: int = 0) -> Result:
        """Only until the cell's next call."""
        if result.content.error:
            return result
        state = self.workers.ask(result.cell, requests.DescribeState(copy_stride), State)
        return replace(result, state=state)

    def inputs(self, cell: Cell, copy_stride: int = 0) -> Inputs:
        return self.workers.ask(cell, requests.KeepInputs(copy_stride), Inputs)

    def overwrite(self, target: Cell, own: Inputs, source: Cell, given: Inputs) -> list[str]:
        """Each input that has the same form and other values. Returns their paths."""
        paths, given_leaves = [], {leaf.path: leaf for leaf in given.leaves}
        for leaf in own.leaves:
            wanted = given_leaves.get(leaf.path, leaf)
            if wanted.digest != leaf.digest and (wanted.shape, wanted.dtype) == (leaf.shape, leaf.dtype):
                paths.append(leaf.path)
                for number, piece in enumerate(self.pieces(source, wanted)):
                    data = base64.b64encode(piece.tobytes()).decode()
                    request = requests.WritePiece(leaf.path, number, piece.dtype.name, data)
                    self.workers.ask(target, request, Done)
        return paths

    def pieces(self, cell: Cell, leaf: Leaf, stride: int = 1) -> Iterator[Any]:
        stride = requests.stride_for(math.prod(leaf.shape), stride)
        for number in range(min(leaf.pieces, _MOST_PIECES)):
            if not (piece := self._piece(cell, leaf.digest, stride, number)).size:
                break
            yield piece

    def elements(self, cell: Cell, leaf: Leaf, stride: int) -> Any:
        return numpy.concatenate(list(self.pieces(cell, leaf, stride)))

    def _read_piece(self, cell: Cell, digest: str, stride: int, number: int) -> Any:
        piece = self.workers.ask(cell, requests.ReadPiece(digest, stride, number), Piece)
        data, dtype = base64.b64decode(piece.data), numpy.dtype(piece.dtype)
        return numpy.frombuffer(data, dtype, count=len(data) // dtype.itemsize)
