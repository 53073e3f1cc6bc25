"""The two ways to time the cells of a case: in turns, or at the same time."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace

from runner.environments.replies import Timing, TurnsTaken
from runner.measure.processes.pool import WorkerSet
from runner.model.records import Cell
from runner.worker.requests import TakeTurns, TimeBlock

# For each cell its blocks, all equally many. The cells take their turns in this order.
Blocks = Mapping[Cell, Sequence[TimeBlock]]
Timings = dict[Cell, list[Timing]]
_MOST_FAILED_RINGS = 3


class TurnTaker:
    def __init__(self, workers: WorkerSet) -> None:
        self._workers = workers
        # The series in a row in which no turn got from one worker to the next.
        self._failed_rings = 0

    def take_turns(self, blocks: Blocks, are_alone: bool) -> Timings:
        """Workers that `are_alone` need not be stopped between their turns, and so can pass those on by themselves."""
        timings: Timings = {cell: [] for cell in blocks}
        has_pipes = all(map(self._workers.pipe_of, blocks)) and self._failed_rings < _MOST_FAILED_RINGS
        if are_alone and has_pipes:
            timings = self._in_a_ring(blocks)
            self._failed_rings = 0 if any(timings.values()) else self._failed_rings + 1
        for position, cycle in enumerate(zip(*blocks.values(), strict=True)):
            for cell, block in zip(blocks, cycle, strict=True):
                if len(timings[cell]) <= position:
                    timings[cell].append(self._workers.ask(cell, block, Timing))
        return timings

    def time_at_once(self, blocks: Blocks, groups: Sequence[Sequence[Cell]]) -> Timings:
        timings: Timings = {cell: [] for cell in blocks}
        for position in range(len(next(iter(blocks.values())))):
            for group in groups:
                is_shared = len(group) > 1
                asked = {
                    cell: replace(blocks[cell][position], shares_cpu=is_shared) for cell in blocks if cell in group
                }
                for cell, timing in self._workers.ask_all(asked, Timing, factor=len(group)).items():
                    timings[cell].append(timing)
        return timings

    def _in_a_ring(self, blocks: Blocks) -> Timings:
        """As far as it gets: the workers give up where one is kept waiting."""
        cells = list(blocks)
        series = secrets.randbits(62)
        asked = {}
        for cell, following in zip(cells, [*cells[1:], cells[0]], strict=True):
            pipe = self._workers.pipe_of(following)
            asked[cell] = TakeTurns(series, cell == cells[0], pipe, list(map(vars, blocks[cell])))
        replies = self._workers.ask_all(asked, TurnsTaken)
        return {cell: replies[cell].timings[: len(blocks[cell])] for cell in cells}
