"""How much to time: the size of blocks, of visits and of the whole run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from runner.matrix.model import Case
from runner.store.records import Cell, CellProbe

# Short, so that the machine's speed is the same for both halves of a pair.
BLOCK_SECONDS = 0.001
# Untimed calls before a block. They refill the caches, and outlast the engine's relaying of the request.
_LEAD_IN_SECONDS = 0.00025
# Asking for a block and getting the answer.
_TURN_SECONDS = 0.0005
_CYCLES_PER_VISIT = 18
_SECONDS_PER_CELL_AND_VISIT = 0.04
# Slower calls get fewer cycles, but never fewer than these: (seconds per block, cycles).
_FEWEST_CYCLES = ((2.0, 1), (0.25, 2), (0.0, 4))
# Beside a call longer than this, filling the caches again costs little.
_LONGEST_CALL_WITH_LEAD_IN = 0.002
_FACTOR_BETWEEN_PEERS = 1.5
_MOST_CYCLES = 400
_SHORT_ROUNDS = 6
_LEAST_EFFORT = 0.3
# Of the default budget.
_SECONDS_PER_GROUP = 60
_SECONDS_PER_CELL = 0.48
_CALLS_TO_AFFORD = 200
_MOST_SECONDS_PER_CELL = 3.0
_ROUNDS_TO_AFFORD = 12
_SLOW_VISITS_TO_AFFORD = 9
_FIRST_STARTS_TO_AFFORD = 9
# A small matrix can be given more for each case, and still be quick.
_SMALL_RUN_FACTOR, _SMALL_RUN_SECONDS = 4, 160
# A report that is largely inconclusive would only be run again, so a noisy machine gets more time.
UNDECIDED_SHARE_TO_EXTEND, UNDECIDED_SHARE_TO_END = 0.25, 0.1
_EXTENSION_FACTOR, _LONGEST_EXTENDED_SECONDS = 2, 330


@dataclass(frozen=True)
class VisitPlan:
    calls: dict[Cell, int]
    lead_in: dict[Cell, int]
    warm_up: dict[Cell, int]
    generators: dict[Cell, tuple[str, ...]]
    # A cycle is one block of every cell.
    cycles: int
    cycle_seconds: float

    @property
    def seconds(self) -> float:
        return self.cycles * self.cycle_seconds

    def cycles_for(self, effort: float) -> int:
        return min(max(1, round(self.cycles * effort)), _MOST_CYCLES)


def plan_visit(probes: Sequence[CellProbe]) -> VisitPlan:
    generators = tuple(sorted({name for probe in probes for name in probe.generators}))
    calls, lead_in = {}, {}
    for peers in _peer_groups(probes):
        seconds = [probe.seconds for probe in peers]
        number = max(1, round(BLOCK_SECONDS / max(seconds)))
        untimed = max(1, round(_LEAD_IN_SECONDS / min(seconds))) if min(seconds) < _LONGEST_CALL_WITH_LEAD_IN else 0
        for probe in peers:
            calls[probe.cell] = number
            lead_in[probe.cell] = untimed
    blocks = [probe.seconds * (calls[probe.cell] + lead_in[probe.cell]) for probe in probes]
    fewest = next(cycles for seconds, cycles in _FEWEST_CYCLES if max(blocks) >= seconds)
    cycles = min(_CYCLES_PER_VISIT, max(fewest, round(_SECONDS_PER_CELL_AND_VISIT / max(blocks))))
    return VisitPlan(
        calls=calls,
        lead_in=lead_in,
        warm_up={probe.cell: 1 + (probe.seconds < 0.05) for probe in probes},
        generators={probe.cell: generators if probe.generators else () for probe in probes},
        cycles=cycles,
        cycle_seconds=sum(blocks) + _TURN_SECONDS * len(probes),
    )


def _peer_groups(probes: Sequence[CellProbe]) -> list[list[CellProbe]]:
    """Cells that get the same calls and the same lead-in.

    The first calls of a block find cold caches, so unequal blocks make equal code look unequal.
    Random cells must be peers to run the same draws. A far faster cell needs more calls to get as warm.
    """
    groups: list[list[CellProbe]] = []
    for probe in sorted((probe for probe in probes if not probe.generators), key=lambda probe: probe.seconds):
        if not groups or probe.seconds > _FACTOR_BETWEEN_PEERS * groups[-1][-1].seconds:
            groups.append([])
        groups[-1].append(probe)
    drawing = [probe for probe in probes if probe.generators]
    return [*groups, drawing] if drawing else groups


def setup_seconds(probes: Iterable[CellProbe]) -> float:
    """A guess at what a visit costs before its first block. A compile is cached after the first time."""
    return sum(probe.setup_seconds + probe.seconds + (probe.compile_seconds or 0) / 10 for probe in probes)


def case_allowance(case: Case, probes: Sequence[CellProbe]) -> float:
    references = {variant.name for variant in case.variants if variant.reference}
    subjects = [probe for probe in probes if probe.cell.variant not in references] or probes
    if not subjects:
        return 0.0
    visit = plan_visit(subjects).seconds + setup_seconds(subjects)
    calls = sum(
        min(max(_SECONDS_PER_CELL, _CALLS_TO_AFFORD * probe.seconds), _MOST_SECONDS_PER_CELL) for probe in subjects
    )
    return max(calls, _SLOW_VISITS_TO_AFFORD * visit)


def default_budget(case_seconds: float, groups: int, startup_seconds: float) -> float:
    # The first start is all there is to go by, and it is the slow one, which reads torch from disk.
    starting = groups * max(_SECONDS_PER_GROUP, _FIRST_STARTS_TO_AFFORD * startup_seconds)
    generous = min(starting + _SMALL_RUN_FACTOR * case_seconds, _SMALL_RUN_SECONDS)
    return max(starting + case_seconds, generous)


def expected_budget(cases: Sequence[Case], builds: int) -> float:
    """Before anything has been timed, so for calls that are short."""
    cells = builds * sum(not variant.reference for case in cases for variant in case.variants)
    return default_budget(cells * _SECONDS_PER_CELL, len({(case.matrix.name, case.threads) for case in cases}), 0)


def extended_budget(default_seconds: float) -> float:
    return max(default_seconds, min(_EXTENSION_FACTOR * default_seconds, _LONGEST_EXTENDED_SECONDS))


def round_effort(number: int, seconds_left: float, startup_seconds: float, plain_seconds: float) -> float:
    """How many plain visits each open case gets in a round.

    Enough that starting the processes is the smaller part of a round, but not so many that the
    budget ends before the rounds that a verdict needs. The first rounds stay short for the clear cases.
    """
    # A thin round has a noisy value, so the end of the budget goes into few whole rounds.
    whole_rounds = min(seconds_left // (startup_seconds + plain_seconds), 3)
    affordable = 0.95 * seconds_left / max(_ROUNDS_TO_AFFORD + 1 - number, whole_rounds, 1) - startup_seconds
    startups, most = (2, 4) if number <= _SHORT_ROUNDS else (4, 20)
    wanted = max(plain_seconds, startups * startup_seconds)
    return max(_LEAST_EFFORT, min(min(wanted, affordable) / plain_seconds, most))
