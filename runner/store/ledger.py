"""The journal in memory, arranged by case. The scheduler and the reports read the same one."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from runner.matrix.model import Case
from runner.stats.verdict import Turns, round_value
from runner.store.records import (
    BuildRecord,
    Cell,
    CellProbe,
    EndRecord,
    FailureRecord,
    OutputCheck,
    ProbeRecord,
    Record,
    VisitRecord,
)

Pair = tuple[Cell, Cell]


def cells_of(case: Case, builds: int) -> list[Cell]:
    return [Cell(build, variant.name) for variant in case.variants for build in range(builds)]


def pairs_across_builds(case: Case, builds: int, references: bool = False) -> list[Pair]:
    variants = [variant.name for variant in case.variants if references or not variant.reference]
    return [(Cell(0, variant), Cell(head, variant)) for variant in variants for head in range(1, builds)]


def pairs_within_builds(case: Case, builds: int) -> list[Pair]:
    return [(Cell(build, pair.base), Cell(build, pair.head)) for pair in case.pairs for build in range(builds)]


def judged_pairs(case: Case, builds: int) -> list[Pair]:
    return pairs_across_builds(case, builds) + pairs_within_builds(case, builds)


@dataclass(slots=True)
class CaseLedger:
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


class Ledger:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.cases: dict[int, CaseLedger] = defaultdict(CaseLedger)
        self.builds: list[BuildRecord] = []
        self.end: EndRecord | None = None
        self.last_round = 0
        self.seconds = 0.0
        self.timed_seconds = 0.0
        self._cells: dict[Cell, Cell] = {}
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        if isinstance(record, VisitRecord):
            blocks = {}
            for entry in record.blocks:
                scale = 1e-9 / entry.calls
                cell = self._cells.setdefault(entry.cell, entry.cell)  # one copy, not one a visit
                blocks[cell] = array("d", [value * scale for value in entry.nanoseconds])
                self.timed_seconds += sum(entry.nanoseconds) * 1e-9
            self.cases[record.case].visits.append((record.round, blocks))
            self.cases[record.case].known_values.clear()
            self.last_round = max(self.last_round, record.round)
            self.seconds = max(self.seconds, record.at)
        elif isinstance(record, ProbeRecord):
            self.cases[record.case].probes = {probe.cell: probe for probe in record.cells}
            self.cases[record.case].outputs = {(check.base, check.head): check for check in record.outputs}
            self.seconds = max(self.seconds, record.at)
        elif isinstance(record, FailureRecord):
            self.cases[record.case].failures.setdefault(record.cell, record.cause)
        elif isinstance(record, BuildRecord):
            self.builds.append(record)
        else:
            self.end = record

    def judged_values(self, cases: Iterable[Case], builds: int) -> list[list[float]]:
        return [self.cases[case.index].round_values(*pair) for case in cases for pair in judged_pairs(case, builds)]

    def build_record(self, build: int, shard: int | None = None) -> BuildRecord | None:
        return next((r for r in self.builds if r.build == build and shard in (None, r.shard)), None)
