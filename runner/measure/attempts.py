"""Taking a step with a case, and who is blamed if it fails."""

import contextlib
import re
from collections.abc import Callable

from runner.analysis.samples import Samples
from runner.measure.launcher import SandboxRestarted
from runner.measure.workers import CellFailure
from runner.model.matrix import Case
from runner.model.records import Cell, FailureRecord, Record

# No other failure gets a second chance, or a crash that comes only now and then would be lost.
_A_NEIGHBOURS_DOING = re.compile(r"out of memory|allocate memory|Unable to allocate|bad_alloc|\[Errno |was lost")


class NeedsTheMachine(Exception):
    """The case has failed beside another, which may have taken its memory or its files. It is to be tried alone."""


def note_known_failures(case: Case, cells: list[Cell], samples: Samples) -> None:
    """Those that the listing of a program has met."""
    causes = case.timing.failures if case.timing else ()
    for cell in cells:
        if causes and causes[cell.build]:
            samples.add(FailureRecord(case=case.position, case_id=case.id, cell=cell, cause=causes[cell.build]))


def despite_failures(
    step: Callable[[Case, list[Cell]], Record], case: Case, cells: list[Cell], samples: Samples, is_alone: bool
) -> Record | None:
    """Leaves out each cell that fails, until the rest get through."""
    while working := [cell for cell in cells if cell not in samples[case].failures]:
        try:
            with contextlib.suppress(SandboxRestarted):
                return step(case, working)
        except CellFailure as failure:
            if not is_alone and _A_NEIGHBOURS_DOING.search(failure.cause):
                raise NeedsTheMachine from None
            samples.add(FailureRecord(case=case.position, case_id=case.id, cell=failure.cell, cause=failure.cause))
    return None
