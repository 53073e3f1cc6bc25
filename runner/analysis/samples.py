"""The journal in memory, arranged by case. The scheduler and the reports read the same one."""

import itertools
import threading
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from runner.analysis.rounds import Round, is_uneven, read_rounds, read_unbroken
from runner.analysis.verdict import Judgement, Rounds, Turns, comparisons_in_doubt, judge
from runner.model.experiment import Experiment, Pair
from runner.model.facts import BuildFacts
from runner.model.matrix import Case
from runner.model.records import BuildRecord, Cell, CellProbe, DamagedLine, EndRecord, OutputCheck, Record, TraceRecord

# Each job adds its records from a thread of its own.
_ADDING = threading.Lock()


class Visit(NamedTuple):
    """One round of a case, or one stretch."""

    round: int
    # Each cell's seconds per call, block by block.
    blocks: dict[Cell, "array[float]"]
    parent: int
    parent_offset: float
    process: int
    at_once: bool


@dataclass(slots=True)
class CaseSamples:
    probes: dict[Cell, CellProbe] | None = None
    outputs: dict[Pair, OutputCheck] = field(default_factory=dict)
    failures: dict[Cell, str] = field(default_factory=dict)
    visits: list[Visit] = field(default_factory=list)
    stretches: list[Visit] = field(default_factory=list)
    # The cells beside whose calls a thread or a child has run in a stretch.
    with_company: set[Cell] = field(default_factory=set)
    last_round: int = 0
    known_rounds: dict[Pair, Rounds] = field(default_factory=dict)

    @property
    def working_cells(self) -> list[Cell]:
        return [cell for cell in self.probes or () if cell not in self.failures]

    def is_probed(self, cells: Iterable[Cell]) -> bool:
        return self.probes is not None and all(cell in self.probes or cell in self.failures for cell in cells)

    def is_random(self, *cells: Cell) -> bool:
        return any(probe.generators for cell, probe in (self.probes or {}).items() if cell in cells)

    def has_a_stretch(self, cells: Iterable[Cell]) -> bool:
        return all(any(cell in stretch.blocks for stretch in self.stretches) for cell in cells)

    def seconds(self, cell: Cell) -> list[float]:
        """Per call: of each block, or of each stretch as a whole where only those have every cost in them."""
        stretches = [stretch.blocks[cell] for stretch in self.stretches if cell in stretch.blocks]
        stretches = stretches[1:] or stretches
        others = [other for other in self.probes or () if other != cell] if len(self.stretches) > 1 else []
        # A stretch's long blocks can each have their share of the slow calls.
        has_slow_calls = is_uneven(stretches, 1) or (bool(stretches) and is_uneven(self.blocks_by_round(cell)))
        if has_slow_calls or any(self.rounds_of(cell, other).are_stretches for other in others):
            return [sum(blocks) / len(blocks) for blocks in stretches]
        return list(itertools.chain.from_iterable(visit.blocks.get(cell, ()) for visit in self.visits))

    def blocks_by_round(self, cell: Cell) -> list[list[float]]:
        rounds = defaultdict[int, list[float]](list)
        for visit in self.visits:
            rounds[visit.round] += visit.blocks.get(cell, ())
        return [seconds for seconds in rounds.values() if seconds]

    def rounds(self, cell: Cell) -> int:
        return len({visit.round for visit in self.visits if cell in visit.blocks})

    def ran_at_once(self, *cells: Cell) -> bool:
        return any(visit.at_once and visit.blocks.keys() >= set(cells) for visit in self.visits)

    def judge(self, pair: Pair, threshold_percent: float, comparisons: int) -> Judgement:
        return judge(self.rounds_of(*pair), threshold_percent, comparisons)

    def rounds_of(self, base: Cell, head: Cell) -> Rounds:
        """There are none if a side has failed."""
        if base in self.failures or head in self.failures:
            return Rounds()
        if (base, head) not in self.known_rounds:
            self.known_rounds[base, head] = self._read_rounds(base, head)
        return self.known_rounds[base, head]

    def _read_rounds(self, base: Cell, head: Cell) -> Rounds:
        probes = [probe for cell, probe in (self.probes or {}).items() if cell in (base, head)]
        has_state = any(probe.changes_state for probe in probes)
        rounds, stretches = (_paired(own, base, head, has_state) for own in (self.visits, self.stretches))
        is_random = self.is_random(base, head)
        reads_a_clock = not is_random and any(probe.reads_a_clock for probe in probes)
        has_company = not self.with_company.isdisjoint((base, head))
        return read_unbroken(read_rounds(rounds, stretches, is_random), stretches, reads_a_clock, has_company)


def _paired(visits: Sequence[Visit], base: Cell, head: Cell, has_state: bool = False) -> list[Round]:
    rounds: dict[int, Round] = {}
    for number, blocks, parent, parent_offset, process, _ in visits:
        if base in blocks and head in blocks and len(blocks[base]) == len(blocks[head]):
            base_went_first = next(cell for cell in blocks if cell in (base, head)) == base
            paired = rounds.setdefault(number, Round(number, parent, parent_offset, process, []))
            paired.visits.append(Turns(blocks[base], blocks[head], base_went_first, has_state))
    return list(rounds.values())


class Samples:
    def __init__(
        self, records: Iterable[Record | DamagedLine] = (), store: Callable[[Record], None] = lambda record: None
    ) -> None:
        """`store` gets the records that are added later."""
        self._cases: dict[str, CaseSamples] = defaultdict(CaseSamples)
        self._cells: dict[Cell, Cell] = {}
        self._store = store
        self.on_added: Callable[[Record], None] = lambda record: None
        self.builds: list[BuildRecord] = []
        self.traces: list[TraceRecord] = []
        self.end: EndRecord | None = None
        self.last_round = self.last_parent = 0
        self.seconds = self.timed_seconds = 0.0
        self.has_other_outputs = False
        self.most_jobs = 1
        self.timed_blocks, self.throttled_blocks = 0, Counter[str]()
        # The budget that `resume` has set.
        self.granted_seconds: float | None = None
        # The journal's damaged lines, and those of them that have not been made up for.
        self.damaged_lines: list[int] = []
        self.lost_lines: list[int] = []
        for record in records:
            self._take_in(record)

    def __getitem__(self, case: Case) -> CaseSamples:
        return self._cases[case.id]

    def add(self, record: Record) -> None:
        with _ADDING:
            self._store(record)
            self._take_in(record)
            self.on_added(record)

    def _take_in(self, record: Record | DamagedLine) -> None:
        if record.type == "visit":
            blocks, timed, case = {}, 0.0, self._cases[record.case_id]
            for entry in record.blocks:
                scale = 1e-9 / entry.calls
                cell = self._cells.setdefault(entry.cell, entry.cell)  # one copy, not one a visit
                blocks[cell] = array("d", [value * scale for value in entry.nanoseconds])
                timed += sum(entry.nanoseconds) * 1e-9
                self.timed_blocks += len(entry.nanoseconds)
                if entry.has_company:
                    case.with_company.add(cell)
                if entry.throttled:
                    self.throttled_blocks.update(entry.throttled)
            process = 1 + record.seed if record.shares_processes else 0  # each setup has one seed
            visit = Visit(record.round, blocks, record.parent, record.parent_offset, process, record.at_once)
            if record.starts_over:
                case.stretches.clear()
            (case.stretches if record.is_stretch else case.visits).append(visit)
            case.last_round = max(case.last_round, record.round)
            case.known_rounds.clear()
            self.last_parent = max(self.last_parent, record.parent)
            self.timed_seconds += timed
            self.most_jobs = max(self.most_jobs, record.jobs)
            self.last_round, self.seconds = max(self.last_round, record.round), max(self.seconds, record.at)
        elif record.type == "probe":
            self._cases[record.case_id].probes = {probe.cell: probe for probe in record.cells}
            self._cases[record.case_id].outputs = {(check.base, check.head): check for check in record.outputs}
            self.has_other_outputs |= any(check.result == "differ" for check in record.outputs)
            self.seconds = max(self.seconds, record.at)
        elif record.type == "failure":
            self._cases[record.case_id].failures.setdefault(record.cell, record.cause)
        elif record.type == "build":
            self.builds.append(record)
        elif record.type == "trace":
            self.traces.append(record)
        elif record.type == "damaged":
            self.damaged_lines.append(record.number)
            self.lost_lines.append(record.number)
        elif record.type == "resume":
            self.end, self.granted_seconds = None, record.budget_seconds or self.granted_seconds
            self.lost_lines = [number for number in self.lost_lines if number not in record.replaced_lines]
        else:
            self.end = record

    @property
    def is_complete(self) -> bool:
        return self.end is not None and not self.lost_lines

    def comparisons_in_doubt(self, experiment: Experiment) -> int:
        rows = [self[case].rounds_of(*pair) for case in experiment.cases for pair in experiment.judged_pairs(case)]
        return comparisons_in_doubt(rows, experiment.options.threshold_percent, experiment.comparisons)

    def facts(self, build: int) -> BuildFacts | None:
        return next((record.facts for record in self.builds if record.build == build), None)
