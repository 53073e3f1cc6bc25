"""Taking a step with a case, and who is blamed if it fails."""

import contextlib
import re
from collections.abc import Callable

from runner.analysis.samples import Samples
from runner.measure.processes.launcher import Restarted
from runner.measure.processes.pool import CellFailure
from runner.model.matrix import Case
from runner.model.records import Cell, FailureRecord, ProbeRecord

# No crash gets a second chance, or one that comes only now and then would be lost.
_CRASH = re.compile(r"crashed with|the process exited")


class RetryAlone(Exception):
    """The case has gone wrong beside another, which may have taken its memory or written to its files."""


def probe_skipping_failed_cells(
    probe: Callable[[Case, list[Cell]], ProbeRecord],
    case: Case,
    cells: list[Cell],
    samples: Samples,
    is_alone: bool = True,
) -> ProbeRecord:
    for cell in cells:
        timing = case.behind(cell.variant).timing
        causes = timing.failures if timing else ()  # those that the listing of a program has met
        if causes and causes[cell.build] and cell not in samples[case].failures:
            samples.add(FailureRecord(case=case.position, case_id=case.id, cell=cell, cause=causes[cell.build]))
    records = [ProbeRecord(case=case.position, case_id=case.id, cells=())]
    run_skipping_failed_cells(lambda working: records.append(probe(case, working)), case, cells, samples, is_alone)
    record = records[-1]
    has_doubts = any(own.result != "match" for own in record.outputs) or any(own.check_failure for own in record.cells)
    if has_doubts and not is_alone:
        raise RetryAlone
    return record


def run_skipping_failed_cells(
    step: Callable[[list[Cell]], None], case: Case, cells: list[Cell], samples: Samples, is_alone: bool = True
) -> None:
    """Leaves out each cell that fails, until the rest get through."""
    while working := [cell for cell in cells if cell not in samples[case].failures]:
        try:
            with contextlib.suppress(Restarted):
                step(working)
                return
        except CellFailure as failure:
            if not is_alone and not _CRASH.match(failure.cause):
                raise RetryAlone from None
            samples.add(FailureRecord(case=case.position, case_id=case.id, cell=failure.cell, cause=failure.cause))
