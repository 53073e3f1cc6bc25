"""Whether a difference between two results can be laid on the code under test.

An excuse has to be shown by experiment, and it covers values alone: never structure, shape, dtype or finiteness.
"""

import math
from typing import NamedTuple

from runner.errors import listing
from runner.measure.outputs import Difference
from runner.measure.results import Held, Result, ResultReader
from runner.measure.workers import WorkerSet
from runner.model.matrix import Case
from runner.model.records import Cell

_MOST_REPEATS, _EXACT_REPEATS = 4, 2
# The head may be this much further from the base than the base was ever seen to be from itself.
_FACTOR_OF_OWN_ERROR = 30
_SAME_INPUTS = "make them with numpy.random.RandomState(0), which draws alike in every build"


class Explained(NamedTuple):
    difference: Difference
    # Why the values cannot be compared.
    excuse: str = ""
    remark: str = ""


def explain(workers: WorkerSet, case: Case, cells: tuple[Cell, Cell]) -> Explained:
    """Runs both cells again from their setups, the head on the base's inputs."""
    reader = ResultReader(workers, case)

    def run_on(given: Held, cell: Cell, name: str, seed: int = 0) -> tuple[Result, Held, Difference, list[str]]:
        workers.prepare_again(case, cell, seed)
        own = reader.inputs(cell, f"inputs for {name}")
        unlike, replaced = reader.compare_shared(given, own), reader.overwrite(own, given)
        return reader.call(cell, name), own, unlike, replaced

    workers.prepare_again(case, cells[0])
    given = reader.inputs(cells[0], "the given inputs")  # never called on, so they stay as they are
    base, _, unrepeated, _ = run_on(given, cells[0], "the base's result")
    head, head_inputs, unlike, replaced = run_on(given, cells[1], "the head's result")
    found = reader.compare(base, head)
    # What the statement writes to may start out as anything.
    read = set(given.content.reachable) - {*base.content.changed, *head.content.changed}
    others = [mismatch.path for mismatch in unlike.mismatches if mismatch.path in read]
    different = f"the two sides were given different inputs ({listing(others, 4)})"
    is_drawn = bool(
        given.content.draws or head_inputs.content.draws or any(m.path in read for m in unrepeated.mismatches)
    )
    if not found.mismatches and replaced:
        if others and not is_drawn:
            return Explained(
                found, f"{different}, although the setup draws nothing: the builds compute them differently"
            )
        return Explained(found, remark=f"the head was given the base's inputs ({listing(replaced, 4)}) for this check")
    if any(mismatch.error is None for mismatch in found.mismatches):
        return Explained(found)
    if base.content.draws != head.content.draws:
        return Explained(found, "the statement is random, and the two sides drew differently from one seed")
    # The setups may have drawn more than could be replaced. Then the base fails to repeat itself from another seed.
    varies_seed = is_drawn and (bool(others) or given.content.draws != head_inputs.content.draws)
    own_errors: dict[str, float] = {}
    for number in range(1, _MOST_REPEATS + 1):
        repeat = reader.compare(base, run_on(given, cells[0], "a repeat", number * varies_seed)[0])
        for path, _, error in repeat.mismatches:
            own_errors[path] = max(own_errors.get(path, 0), math.inf if error is None else error)
        left = [m for m in found.mismatches if (m.error or 0) > _FACTOR_OF_OWN_ERROR * own_errors.get(m.path, 0)]
        if own_errors and not left:
            if varies_seed:
                cause = different if others else "the two setups drew differently from one seed"
                return Explained(found, f"{cause}, and not all inputs could be made the same; {_SAME_INPUTS}")
            return Explained(found, "the statement is random: the base does not repeat its own output")
        if number >= _EXACT_REPEATS and not own_errors and repeat.max_error == 0:
            break
    return Explained(found._replace(mismatches=tuple(left)))
