"""Runs that are written down record by record, for tests that need exact figures."""

import math

from runner.analysis.compare import compare
from runner.analysis.samples import Samples
from runner.model.records import Blocks, Cell, CellProbe, EndRecord, OutputCheck, ProbeRecord, VisitRecord

BASE, HEAD = Cell(0, "torch"), Cell(1, "torch")


def rounds_of(speedup, wobble=0.001, count=8):
    """One speed-up for each round."""
    return [speedup * math.exp(wobble * (-1) ** number) for number in range(count)]


def records_of(experiment, speedups, check=None):
    """`speedups` has the rounds of each case, and `check` sets fields of every case's OutputCheck."""
    outputs = [OutputCheck(**{"base": BASE, "head": HEAD, "result": "match", **(check or {})})]
    cells = [CellProbe(cell=cell, seconds=1e-3, setup_seconds=0) for cell in (BASE, HEAD)]
    for case, rounds in zip(experiment.cases, speedups, strict=True):
        place = {"case": case.position, "case_id": case.id}
        yield ProbeRecord(**place, cells=cells, outputs=outputs)
        for number, speedup in enumerate(rounds, 1):
            times = {BASE: round(1e6 * speedup), HEAD: 10**6}
            blocks = [Blocks(cell=cell, calls=1, nanoseconds=[time] * 4) for cell, time in times.items()]
            yield VisitRecord(**place, round=number, at=number, seed=0, blocks=blocks)
    yield EndRecord(reason="settled", budget_seconds=10)


def compared(experiment, speedups, check=None, more_records=()):
    return compare(experiment, Samples([*records_of(experiment, speedups, check), *more_records]))


def words_of(text):
    """Without the terminal's line breaks."""
    return " ".join(text.split())
