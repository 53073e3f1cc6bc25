"""The journal in memory, arranged by case. The scheduler and the reports read the same one."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from runner.analysis.verdict import Turns, comparisons_in_doubt, round_value
from runner.model.experiment import Experiment, Pair
from runner.model.facts import BuildFacts
from runner.model.matrix import Case
from runner.model.records import BuildRecord, Cell, CellProbe, EndRecord, OutputCheck, Record


@dataclass(slots=True)
class CaseSamples:
    probes: dict[Cell, CellProbe] | None = None
    outputs: dict[Pair, OutputCheck] = field(default_factory=dict)
    failures: dict[Cell, str] = field(default_factory=dict)
    # For each visit its round, and each cell's seconds per call, block by block.
    visits: list[tuple[int, dict[Cell, "array[float]"]]] = field(default_factory=list)
    known_values: dict[Pair, list[float]] = field(default_factory=dict)

    def is_random(self, *cells: Cell) -> bool:
        return any(probe.generators for cell, probe in (self.probes or {}).items() if cell in cells)

    def seconds(self, cell: Cell) -> list[float]:
        return list(itertools.chain.from_iterable(blocks.get(cell, ()) for _, blocks in self.visits))

    def rounds(self, cell: Cell) -> int:
        return len({number for number, blocks in self.visits if cell in blocks})

    def round_values(self, base: Cell, head: Cell) -> list[float]:
        """One log speed-up a round, and none if a side has failed."""
        if base in self.failures or head in self.failures:
            return []
        if (base, head) not in self.known_values:
            self.known_values[base, head] = self._round_values(base, head)
        return self.known_values[base, head]

    def _round_values(self, base: Cell, head: Cell) -> list[float]:
        rounds: dict[int, list[Turns]] = {}
        for number, blocks in self.visits:
            if base in blocks and head in blocks and len(blocks[base]) == len(blocks[head]):
                base_went_first = next(cell for cell in blocks if cell in (base, head)) == base
                rounds.setdefault(number, []).append(Turns(blocks[base], blocks[head], base_went_first))
        is_random = self.is_random(base, head)
        return [round_value(visits, is_random) for visits in rounds.values()]


class Samples:
    def __init__(self, records: Iterable[Record] = (), store: Callable[[Record], None] = lambda record: None) -> None:
        """`store` gets the records that are added later."""
        self._cases: dict[str, CaseSamples] = defaultdict(CaseSamples)
        self._cells: dict[Cell, Cell] = {}
        self._store = store
        self.builds: list[BuildRecord] = []
        self.end: EndRecord | None = None
        self.last_round, self.seconds, self.timed_seconds = 0, 0.0, 0.0
        for record in records:
            self._take_in(record)

    def __getitem__(self, case: Case) -> CaseSamples:
        return self._cases[case.id]

    def add(self, record: Record) -> None:
        self._store(record)
        self._take_in(record)

    def _take_in(self, record: Record) -> None:
        if record.type == "visit":
            blocks = {}
            for entry in record.blocks:
                scale = 1e-9 / entry.calls
                cell = self._cells.setdefault(entry.cell, entry.cell)  # one copy, not one a visit
                blocks[cell] = array("d", [value * scale for value in entry.nanoseconds])
                self.timed_seconds += sum(entry.nanoseconds) * 1e-9
            self._cases[record.case_id].visits.append((record.round, blocks))
            self._cases[record.case_id].known_values.clear()
            self.last_round, self.seconds = max(self.last_round, record.round), max(self.seconds, record.at)
        elif record.type == "probe":
            self._cases[record.case_id].probes = {probe.cell: probe for probe in record.cells}
            self._cases[record.case_id].outputs = {(check.base, check.head): check for check in record.outputs}
            self.seconds = max(self.seconds, record.at)
        elif record.type == "failure":
            self._cases[record.case_id].failures.setdefault(record.cell, record.cause)
        elif record.type == "build":
            self.builds.append(record)
        else:
            self.end = record

    def comparisons_in_doubt(self, experiment: Experiment) -> int:
        values = [self[case].round_values(*pair) for case in experiment.cases for pair in experiment.judged_pairs(case)]
        return comparisons_in_doubt(values, experiment.options.threshold_percent, experiment.comparisons)

    def facts(self, build: int) -> BuildFacts | None:
        return next((record.facts for record in self.builds if record.build == build), None)
