"""How much to time: the size of blocks and of visits."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runner.model.records import Cell, CellProbe

# Short, so that the machine's speed is the same for both halves of a pair.
BLOCK_SECONDS = 0.001
# Where calls must be equal, a far faster side gets a block of this length, as long as the slower one's stays bearable.
_SHORTEST_BLOCK_SECONDS, _LONGEST_BLOCK_SECONDS = 0.0002, 0.05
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
_FACTOR_TO_SHARE_A_LEAD_IN = 3
# A new seed makes the next draw about a microsecond slower.
_SHORTEST_CALL_WITH_ITS_OWN_SEED = 0.0001
_FACTOR_BETWEEN_PEERS = 1.5
_MOST_CYCLES = 400


class Block(NamedTuple):
    calls: int
    lead_in: int
    generators: tuple[str, ...] = ()
    seed: int = 0
    seeds_each_call: bool = False

    def in_cycle(self, number: int, visit_seed: int, is_shifted: bool) -> "Block":
        lead_in = self.lead_in and self.lead_in + is_shifted
        return Block(self.calls, lead_in, self.generators, visit_seed + number * self.calls, self.seeds_each_call)


@dataclass(frozen=True)
class Peers:
    """Cells that make the same calls, from the setup on."""

    cells: tuple[Cell, ...]
    block: Block
    warm_up: int
    # A block holds whole periods of this many calls.
    period: int
    # Also the warm-up must be equal, since a call's time can depend on how many came before it.
    change_state: bool
    # Whether fresh pages are the allocator's business, and not a cost of the statement's own.
    may_repeat_blocks: bool


@dataclass(frozen=True)
class VisitPlan:
    peers: dict[Cell, Peers]
    # A cycle is one block of every cell.
    cycles: int
    cycle_seconds: float
    # However short a visit is meant to be.
    least_cycles: int

    @property
    def seconds(self) -> float:
        return self.cycles_for(1) * self.cycle_seconds

    def cycles_for(self, effort: float) -> int:
        return min(max(1, self.least_cycles, round(self.cycles * effort)), _MOST_CYCLES)


def plan_visit(probes: Sequence[CellProbe], on_gpu: bool = False) -> VisitPlan:
    """On a GPU each block ends in a wait of several calls' time, so only equal blocks carry equal shares of that."""
    # A side without a lead-in reads slower, and could be kept from getting one by that alone.
    warmed = [probe.seconds for probe in probes if probe.seconds < _LONGEST_CALL_WITH_LEAD_IN]
    longest_warmed = max([_LONGEST_CALL_WITH_LEAD_IN, *(_FACTOR_TO_SHARE_A_LEAD_IN * seconds for seconds in warmed)])
    if on_gpu:
        groups = [_plan_for(list(probes), longest_warmed, BLOCK_SECONDS)]
    else:
        groups = [_plan_for(group, longest_warmed, _SHORTEST_BLOCK_SECONDS) for group in _peer_groups(probes)]
    peers = {cell: group for group in groups for cell in group.cells}
    blocks = [probe.seconds * (peers[probe.cell].block.calls + peers[probe.cell].block.lead_in) for probe in probes]
    fewest = next(cycles for seconds, cycles in _FEWEST_CYCLES if max(blocks) >= seconds)
    cycles = min(_CYCLES_PER_VISIT, max(fewest, round(_SECONDS_PER_CELL_AND_VISIT / max(blocks))))
    spanning = max(math.ceil(probe.span / peers[probe.cell].block.calls) for probe in probes)
    return VisitPlan(peers, cycles, sum(blocks) + _TURN_SECONDS * len(probes), spanning)


def _plan_for(probes: list[CellProbe], longest_warmed: float, shortest_block: float) -> Peers:
    fastest, slowest = min(probe.seconds for probe in probes), max(probe.seconds for probe in probes)
    long_enough = min(shortest_block / fastest, _LONGEST_BLOCK_SECONDS / slowest)
    periods = [probe.period or 1 for probe in probes]
    period = math.lcm(*periods) if math.lcm(*periods) <= 3 * max(periods) else max(periods)
    calls = period * max(1, round(max(BLOCK_SECONDS / slowest, long_enough) / period))
    lead_in = min(max(1, round(_LEAD_IN_SECONDS / fastest)), calls) if fastest < longest_warmed else 0
    generators = tuple(sorted({name for probe in probes for name in probe.generators}))
    seeds_each_call = bool(generators) and fastest >= _SHORTEST_CALL_WITH_ITS_OWN_SEED
    change_state = any(probe.changes_state for probe in probes)
    return Peers(
        cells=tuple(probe.cell for probe in probes),
        block=Block(calls, lead_in, generators, seeds_each_call=seeds_each_call),
        warm_up=max(1 + (slowest < 0.05), *(probe.settling_calls for probe in probes)),
        period=period,
        change_state=change_state,
        may_repeat_blocks=period == 1 and (bool(generators) or not change_state),
    )


def _peer_groups(probes: Sequence[CellProbe]) -> list[list[CellProbe]]:
    """The first calls of a block find cold caches, so unequal blocks make equal code look unequal.

    A far faster cell needs more calls to get as warm. It cannot have them where its variant draws random numbers,
    changes its state or has a period, in any build: those calls are not interchangeable.
    """
    in_step = {probe.cell.variant for probe in probes if probe.generators or probe.changes_state or probe.period}
    groups: list[list[CellProbe]] = []
    for probe in sorted((probe for probe in probes if probe.cell.variant not in in_step), key=lambda p: p.seconds):
        if not groups or probe.seconds > _FACTOR_BETWEEN_PEERS * groups[-1][-1].seconds:
            groups.append([])
        groups[-1].append(probe)
    if not (together := [probe for probe in probes if probe.cell.variant in in_step]):
        return groups
    low = min(probe.seconds for probe in together) / _FACTOR_BETWEEN_PEERS
    high = max(probe.seconds for probe in together) * _FACTOR_BETWEEN_PEERS
    near = [group for group in groups if any(low <= probe.seconds <= high for probe in group)]
    return [*(group for group in groups if group not in near), [*together, *(p for group in near for p in group)]]


def setup_seconds(probes: Iterable[CellProbe]) -> float:
    """A guess at what a visit takes of the budget before its first block."""
    return sum(probe.setup_seconds + probe.seconds * max(1, probe.settling_calls, probe.period / 2) for probe in probes)
