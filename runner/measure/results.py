"""Comparing what two cells give: the statement's value, and the tensors that it has changed."""

import base64
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy

from runner.environments.replies import Done, FirstOutput, Leaves, Piece
from runner.measure.outputs import NO_VALUE, Difference, Mismatch, PieceReader, compare_outputs, elements_of
from runner.measure.workers import WorkerSet
from runner.model.matrix import Case
from runner.model.records import Cell
from runner.worker import requests


class Held(NamedTuple):
    """Leaves that a cell's worker keeps under a key."""

    cell: Cell
    key: str
    content: Leaves


class Result(NamedTuple):
    cell: Cell
    key: str
    content: FirstOutput


class ResultReader:
    def __init__(self, workers: WorkerSet, case: Case) -> None:
        self._workers, self._case, self._chance = workers, case, numpy.random.default_rng(0)

    def call(self, cell: Cell, name: str, is_checked: bool = False, draw: int = 0) -> Result:
        variant, key = self._case.variant(cell.variant), f"{name} of {cell.variant}"
        rules = (variant.check, variant.compiled) if is_checked else ("", False)
        request = requests.FirstCall(variant.name, key, variant.output, *rules, draw)
        return Result(cell, key, self._workers.ask(cell, request, FirstOutput))

    def inputs(self, cell: Cell, name: str) -> Held:
        key = f"{name} of {cell.variant}"
        return Held(cell, key, self._workers.ask(cell, requests.KeepInputs(cell.variant, key), Leaves))

    def compare(self, base: Result, head: Result) -> Difference:
        readers = self._reader(Held(*base)), self._reader(Held(*head))
        value = compare_outputs(base.content, head.content, readers, self._case.matrix.tolerance)
        changed = [set(side.content.changed) for side in (base, head)]
        trained = {*base.content.trained, *head.content.trained}
        # One of two variants may well work in place where the other does not.
        is_one_variant = base.cell.variant == head.cell.variant
        wanted = changed[0] | changed[1] if is_one_variant else (changed[0] & changed[1]) | trained
        if unread := value.obstacle == NO_VALUE and base.content.unread_name:
            value = Difference(
                obstacle=f"the statement has no value, so {unread} is not compared; end it with {unread}"
            )
        if not wanted:
            return value
        paths = [path for path in dict.fromkeys([*base.content.changed, *head.content.changed]) if path in wanted]
        one, other = (self._changes(side, paths) for side in (base, head))
        state, leaves = self.compare_shared(one, other), [{e.path: e for e in s.content.leaves} for s in (one, other)]
        mismatches, known = list(state.mismatches), {mismatch.path for mismatch in state.mismatches}
        for path in (path for path in paths if path not in known):
            found = [side[path] for side in leaves if path in side]
            if (
                len(found) == 1 and math.prod(found[0].shape) > 1
            ):  # one release keeps a count where another has a tensor
                is_missing = is_one_variant and one.content.is_whole and other.content.is_whole
                mismatches += [Mismatch(path, "only one side has it")] * is_missing
            # A small step stays within any tolerance, also if it was never taken.
            elif len({leaf.digest for leaf in found}) == 2 and (path in changed[0]) != (path in changed[1]):
                mismatches.append(Mismatch(path, "only one side has updated it"))
        mismatches.sort(key=lambda mismatch: mismatch.path not in trained)
        errors = [found.max_error for found in (value, state) if found.obstacle != NO_VALUE]
        return Difference(
            (*value.mismatches, *mismatches),
            "" if value.obstacle == NO_VALUE != state.obstacle else value.obstacle,
            None if None in errors else max(filter(None, errors), default=0.0),
            (*value.errors, *state.errors),
        )

    def compare_shared(self, one: Held, other: Held) -> Difference:
        """Only the paths that both have: the rest is each library's own way of keeping things."""
        positions = _positions(one), _positions(other)
        shared = [path for path in positions[0] if path in positions[1]]
        order = [[side[path] for path in shared] for side in positions]
        base, head = (
            Leaves(leaves=[s.content.leaves[at] for at in own]) for s, own in zip((one, other), order, strict=True)
        )
        readers = self._reader(one, order[0]), self._reader(other, order[1])
        return compare_outputs(base, head, readers, self._case.matrix.tolerance)

    def overwrite(self, target: Held, source: Held, jitters: bool = False) -> list[str]:
        """Each leaf that has the same form and other values. Returns their paths.

        With `jitters`, every floating-point value is also moved by a rounding error.
        """
        paths, read, positions = [], self._reader(source), _positions(source)
        for position, leaf in enumerate(target.content.leaves):
            given = source.content.leaves[positions[leaf.path]] if leaf.path in positions else None
            if (
                given
                and (jitters or given.digest != leaf.digest)
                and (given.shape, given.dtype) == (leaf.shape, leaf.dtype)
            ):
                paths.append(leaf.path)
                for number in range(min(leaf.pieces, given.pieces)):
                    piece = read(positions[leaf.path], number)
                    data = self._jittered(piece) if jitters and piece.dtype.startswith("float") else piece.data
                    request = requests.WritePiece(target.key, position, number, piece.dtype, data)
                    self._workers.ask(target.cell, request, Done)
        return paths

    def _jittered(self, piece: Piece) -> str:
        values = elements_of(piece)
        factors = 1 + numpy.finfo(values.dtype).eps * self._chance.integers(-1, 2, values.size)
        moved = numpy.where(values == numpy.round(values), values, values * factors)  # a count stays what it is
        return base64.b64encode(moved.astype(values.dtype).tobytes()).decode()

    def _changes(self, result: Result, paths: list[str]) -> Held:
        request = requests.DescribeChanges(result.key, paths, f"changes in {result.key}")
        return Held(result.cell, request.keep_as, self._workers.ask(result.cell, request, Leaves))

    def _reader(self, held: Held, order: Sequence[int] | None = None) -> PieceReader:
        def read(leaf: int, piece: int) -> Piece:
            request = requests.ReadPiece(held.key, order[leaf] if order else leaf, piece)
            return self._workers.ask(held.cell, request, Piece)

        return read


def _positions(held: Held) -> dict[str, int]:
    return {leaf.path: position for position, leaf in enumerate(held.content.leaves)}
