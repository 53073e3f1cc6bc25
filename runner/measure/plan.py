"""How much to time: the size of blocks and of visits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from runner.model.records import Cell, CellProbe
from runner.worker.metrics import compile_time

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
    return sum(probe.setup_seconds + probe.seconds + (probe.metric(compile_time.NAME) or 0) / 10 for probe in probes)
