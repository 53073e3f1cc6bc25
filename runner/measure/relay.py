"""A series of turns that the workers pass on by themselves. A turn through the host costs more than a short block."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from runner.environments.replies import Timing, TurnsTaken
from runner.environments.worker import Worker, WorkerFailure
from runner.worker.requests import TakeTurns, TimeBlock
from runner.worker.supervisor import PATIENCE_SECONDS


class Turn(NamedTuple):
    worker: Worker
    block: TimeBlock


def relay(turns: Sequence[Turn], timeout: float, blame: Callable[[int, WorkerFailure], Exception]) -> list[Timing]:
    """The timings of the first so many turns: the workers give up where one is kept waiting.

    `blame` makes the error for the turn at a position.
    """
    series, steps = secrets.randbits(62), _steps(turns)
    for worker, own in steps.items():
        worker.send(TakeTurns(series, own))
    taken: dict[Worker, TurnsTaken | WorkerFailure] = {}
    for worker in steps:
        try:
            taken[worker] = worker.receive(TurnsTaken, timeout + PATIENCE_SECONDS * len(turns))
        except WorkerFailure as failure:  # the others' replies must still be read
            taken[worker] = failure
    timings: dict[int, Timing] = {}
    failures = []
    for worker, reply in taken.items():
        positions = [at for at, turn in enumerate(turns) if turn.worker is worker]
        done = 0 if isinstance(reply, WorkerFailure) else len(reply.timings)
        try:
            if isinstance(reply, WorkerFailure):
                raise reply
            last = [worker.receive(Timing, timeout)] if reply.is_busy else []
            timings.update(zip(positions, [*reply.timings, *last], strict=False))
        except WorkerFailure as failure:
            failures.append(blame(positions[min(done, len(positions) - 1)], failure))
    if failures:
        raise failures[0]
    return [timings[at] for at in range(next(at for at in range(len(turns) + 1) if at not in timings))]


def _steps(turns: Sequence[Turn]) -> dict[Worker, list[tuple[int, bool, dict[str, Any] | None, str]]]:
    """Empty steps at both ends keep each worker's own messages with the host out of the others' blocks."""
    workers = list(dict.fromkeys(turn.worker for turn in turns))
    opening = [(worker, None) for worker in workers if worker is not turns[0].worker]
    closing = [(worker, None) for worker in workers if worker is not turns[-1].worker]
    order = [*opening, *((worker, vars(block)) for worker, block in turns), *closing]
    steps: dict[Worker, list[tuple[int, bool, dict[str, Any] | None, str]]] = {worker: [] for worker in workers}
    for number, (worker, block) in enumerate(order):
        before, after = order[max(number - 1, 0)][0], order[min(number + 1, len(order) - 1)][0]
        steps[worker].append((number, before is not worker, block, "" if after is worker else after.pipe))
    return steps
