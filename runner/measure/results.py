"""Comparing what two cells give: the statement's value, and the tensors that it has changed."""

from collections.abc import Sequence
from typing import NamedTuple

from runner.environments.replies import Done, FirstOutput, Leaves, Piece
from runner.measure.outputs import NO_VALUE, Difference, Mismatch, PieceReader, compare_outputs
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
        self._workers, self._case = workers, case

    def call(self, cell: Cell, name: str, is_checked: bool = False) -> Result:
        variant, key = self._case.variant(cell.variant), f"{name} of {cell.variant}"
        rules = (variant.check, variant.compiled) if is_checked else ("", False)
        request = requests.FirstCall(variant.name, key, variant.output, *rules)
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
        if not wanted:
            return value
        paths = [path for path in dict.fromkeys([*base.content.changed, *head.content.changed]) if path in wanted]
        sides = [self._changes(side, paths) for side in (base, head)]
        state, shared = self.compare_shared(*sides), set(_positions(sides[0])) & set(_positions(sides[1]))
        # A small step stays within any tolerance, also if it was never taken.
        skipped = (trained & shared) - (changed[0] & changed[1]) - {mismatch.path for mismatch in state.mismatches}
        not_updated = (Mismatch(path, "only one side has updated it") for path in sorted(skipped))
        mismatches = sorted((*state.mismatches, *not_updated), key=lambda mismatch: mismatch.path not in trained)
        errors = [found.max_error for found in (value, state) if found.obstacle != NO_VALUE]
        return Difference(
            (*value.mismatches, *mismatches),
            "" if value.obstacle == NO_VALUE and shared else value.obstacle,
            None if None in errors else max(filter(None, errors), default=0.0),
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

    def overwrite(self, target: Held, source: Held) -> list[str]:
        """Each leaf that has the same form and other values. Returns their paths."""
        paths, read, positions = [], self._reader(source), _positions(source)
        for position, leaf in enumerate(target.content.leaves):
            given = source.content.leaves[positions[leaf.path]] if leaf.path in positions else leaf
            if given.digest != leaf.digest and (given.shape, given.dtype) == (leaf.shape, leaf.dtype):
                paths.append(leaf.path)
                for number in range(min(leaf.pieces, given.pieces)):
                    piece = read(positions[leaf.path], number)
                    request = requests.WritePiece(target.key, position, number, piece.dtype, piece.data)
                    self._workers.ask(target.cell, request, Done)
        return paths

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
