"""The journal in memory, arranged by case. The scheduler and the reports read the same one."""

import itertools
import threading
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from runner.analysis.rounds import Rounds, read_rounds
from runner.analysis.verdict import Judgement, Turns, comparisons_in_doubt, judge
from runner.model.experiment import Experiment, Pair
from runner.model.facts import BuildFacts
from runner.model.matrix import Case
from runner.model.records import BuildRecord, Cell, CellProbe, DamagedLine, EndRecord, OutputCheck, Record, TraceRecord

# Each job adds its records from a thread of its own.
_ADDING = threading.Lock()


@dataclass(slots=True)
class CaseSamples:
    probes: dict[Cell, CellProbe] | None = None
    outputs: dict[Pair, OutputCheck] = field(default_factory=dict)
    failures: dict[Cell, str] = field(default_factory=dict)
    # For each visit its round, and each cell's seconds per call, block by block.
    visits: list[tuple[int, dict[Cell, "array[float]"]]] = field(default_factory=list)
    spent_seconds: float = 0
    known_rounds: dict[Pair, Rounds] = field(default_factory=dict)

    @property
    def working_cells(self) -> list[Cell]:
        return [cell for cell in self.probes or () if cell not in self.failures]

    def is_probed(self, cells: Iterable[Cell]) -> bool:
        return self.probes is not None and all(cell in self.probes or cell in self.failures for cell in cells)

    def is_random(self, *cells: Cell) -> bool:
        return any(probe.generators for cell, probe in (self.probes or {}).items() if cell in cells)

    def seconds(self, cell: Cell) -> list[float]:
        return list(itertools.chain.from_iterable(blocks.get(cell, ()) for _, blocks in self.visits))

    def blocks_by_round(self, cell: Cell) -> list[list[float]]:
        rounds = defaultdict[int, list[float]](list)
        for number, blocks in self.visits:
            rounds[number] += blocks.get(cell, ())
        return [seconds for seconds in rounds.values() if seconds]

    def rounds(self, cell: Cell) -> int:
        return len({number for number, blocks in self.visits if cell in blocks})

    def round_values(self, base: Cell, head: Cell) -> list[float]:
        """One log speed-up a round, and none if a side has failed."""
        return self.rounds_of(base, head).values

    def judge(self, pair: Pair, threshold_percent: float, comparisons: int) -> Judgement:
        rounds = self.rounds_of(*pair)
        return judge(rounds.values, threshold_percent, comparisons, rounds.doubt)

    def rounds_of(self, base: Cell, head: Cell) -> Rounds:
        if base in self.failures or head in self.failures:
            return Rounds([])
        if (base, head) not in self.known_rounds:
            rounds: dict[int, list[Turns]] = {}
            for number, blocks in self.visits:
                if base in blocks and head in blocks and len(blocks[base]) == len(blocks[head]):
                    base_went_first = next(cell for cell in blocks if cell in (base, head)) == base
                    rounds.setdefault(number, []).append(Turns(blocks[base], blocks[head], base_went_first))
            read = read_rounds(list(rounds.values()), self.is_random(base, head))
            self.known_rounds[base, head] = read._replace(numbers=tuple(rounds))
        return self.known_rounds[base, head]


class Samples:
    def __init__(
        self, records: Iterable[Record | DamagedLine] = (), store: Callable[[Record], None] = lambda record: None
    ) -> None:
        """`store` gets the records that are added later."""
        self._cases: dict[str, CaseSamples] = defaultdict(CaseSamples)
        self._cells: dict[Cell, Cell] = {}
        self._store = store
        self.builds: list[BuildRecord] = []
        self.traces: list[TraceRecord] = []
        self.end: EndRecord | None = None
        self.last_round, self.seconds, self.timed_seconds = 0, 0.0, 0.0
        self.most_jobs = 1
        self.timed_blocks, self.throttled_blocks = 0, Counter[str]()
        # What the visits have taken of the budget, and the budget that `resume` has set.
        self.spent_seconds = 0.0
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

    def _take_in(self, record: Record | DamagedLine) -> None:
        if record.type == "visit":
            blocks, timed, case = {}, 0.0, self._cases[record.case_id]
            for entry in record.blocks:
                scale = 1e-9 / entry.calls
                cell = self._cells.setdefault(entry.cell, entry.cell)  # one copy, not one a visit
                blocks[cell] = array("d", [value * scale for value in entry.nanoseconds])
                timed += sum(entry.nanoseconds) * 1e-9
                self.timed_blocks += len(entry.nanoseconds)
                if entry.throttled:
                    self.throttled_blocks.update(entry.throttled)
            case.visits.append((record.round, blocks))
            case.known_rounds.clear()
            case.spent_seconds += record.seconds or timed
            self.spent_seconds += record.seconds or timed
            self.timed_seconds += timed
            self.most_jobs = max(self.most_jobs, record.jobs)
            self.last_round, self.seconds = max(self.last_round, record.round), max(self.seconds, record.at)
        elif record.type == "probe":
            self._cases[record.case_id].probes = {probe.cell: probe for probe in record.cells}
            self._cases[record.case_id].outputs = {(check.base, check.head): check for check in record.outputs}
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
        values = [self[case].round_values(*pair) for case in experiment.cases for pair in experiment.judged_pairs(case)]
        return comparisons_in_doubt(values, experiment.options.threshold_percent, experiment.comparisons)

    def facts(self, build: int) -> BuildFacts | None:
        return next((record.facts for record in self.builds if record.build == build), None)
