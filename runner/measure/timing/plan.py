"""How much to time: the size of blocks, of rounds and of stretches."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy

from runner.analysis.rounds import least_gap_of_a_stretch
from runner.model.records import Cell, CellProbe
from runner.worker.requests import TimeBlock, unbroken_calls

# Short, so that the machine's speed is the same for both halves of a pair. A turn that the host gives costs more.
BLOCK_SECONDS, HOSTS_BLOCK_SECONDS = 0.0002, 0.001
_TURN_SECONDS, _HOSTS_TURN_SECONDS = 0.00004, 0.0005
# Untimed calls before a block refill the caches. Beside a longer call, that costs little.
_LEAD_IN_SHARE, _LONGEST_CALL_WITH_LEAD_IN, _FACTOR_TO_SHARE_A_LEAD_IN = 0.25, 0.002, 3
# Of the slowest cell's blocks.
_ROUND_SECONDS, _FEWEST_CYCLES, _MOST_CYCLES = 0.006, 4, 24
# The machine's speed changes within a longer call, so taking turns would pair nothing.
_LONG_CALL_SECONDS, _SECONDS_AT_ONCE = 0.02, 0.1
# Up to this factor between their times, cells get equal calls and can run at once.
_FACTOR_OF_LIKE_SPEED = 1.5
# A new seed makes the next draw about a microsecond slower.
_SHORTEST_CALL_WITH_ITS_OWN_SEED = 0.0001
# A stretch leaves out no call, so its blocks must be long: the last cache can take four calls to fill up again.
_FEWEST_CALLS_IN_A_BLOCK, _ENOUGH_CALLS_IN_A_BLOCK = 4, 12
_FEWEST_BLOCKS_IN_A_STRETCH, _MOST_BLOCKS_IN_A_STRETCH = 6, 100
# A stretch has at least so many calls if they fit into so many seconds. State is the likeliest cause of a period.
_LEAST_STRETCH, _LEAST_STRETCH_WITH_STATE = (8, 3), (110, 10)
_FACTOR_FOR_STATE = 3
_FEWEST_BLOCKS_TO_SHOW = 12
# It is long enough when it has both, which shows a cost on every thousandth call.
_SECONDS_OF_A_STRETCH, _CALLS_OF_A_STRETCH, _MOST_SECONDS_FOR_THOSE_CALLS = 0.25, 1100, 1.2
# Where a cost may be waiting for a count to be reached, for a buffer to be full, or for a time to come.
_SECONDS_FOR_A_PENDING_COST = 4


class Series(NamedTuple):
    """A cycle is one block of every cell."""

    blocks: dict[Cell, TimeBlock]
    cycles: int
    cycle_seconds: float
    # The cells that run at the same time, one group after the other. Empty where all take turns.
    at_once: Sequence[Sequence[Cell]] = ()

    @property
    def seconds(self) -> float:
        return self.cycles * self.cycle_seconds

    @property
    def shares_cpu(self) -> bool:
        return any(len(group) > 1 for group in self.at_once)


def plan_round(probes: Sequence[CellProbe], on_gpu: bool, may_share_cpu: bool, is_close: bool = True) -> Series:
    """`is_close` if some row's sides are of like speed. A large change needs less precision."""
    slowest = max(probe.seconds for probe in probes)
    if may_share_cpu and slowest >= _LONG_CALL_SECONDS and all(probe.can_share_cpu for probe in probes):
        return _at_once(probes)
    if any(probe.calls_ahead for probe in probes):
        return _unbroken(probes)
    is_direct = all(probe.is_alone for probe in probes)
    block_seconds = BLOCK_SECONDS if is_direct and not on_gpu else HOSTS_BLOCK_SECONDS
    if len(_of_like_speed(probes)) > 1:  # the faster cell takes as long as the other to fill the caches
        block_seconds = max(HOSTS_BLOCK_SECONDS, min(slowest, _LONGEST_CALL_WITH_LEAD_IN))
    blocks = _blocks(probes, on_gpu, block_seconds, has_lead_in=True)
    longest = max(probe.seconds * blocks[probe.cell].calls for probe in probes)
    fewest = _FEWEST_CYCLES * (2 if is_close else 1)
    fewest = min(fewest, math.ceil(_FEWEST_CYCLES * _SECONDS_AT_ONCE / longest))
    cycles = min(max(fewest, round(_ROUND_SECONDS / longest)), _MOST_CYCLES)
    return Series(blocks, cycles, _cycle_seconds(probes, blocks))


def plan_stretch(
    probes: Sequence[CellProbe], on_gpu: bool, may_share_cpu: bool, seconds: float, is_gated: bool = False
) -> Series | None:
    """`seconds` are the most that a cell may have. None if calls are too long for one."""
    if any(probe.calls_ahead for probe in probes):  # each of its rounds is one
        return None
    usual = plan_round(probes, on_gpu, may_share_cpu)
    slowest = max(probe.seconds for probe in probes)
    has_state = any(probe.changes_state for probe in probes)
    least_calls, most_seconds = _LEAST_STRETCH_WITH_STATE if has_state else _LEAST_STRETCH
    factor = _FACTOR_FOR_STATE if has_state else 1
    # A gate does not rely on seeing the state, which C++ can keep to itself.
    patience = _SECONDS_FOR_A_PENDING_COST if has_state or is_gated else _MOST_SECONDS_FOR_THOSE_CALLS
    enough = max(factor * _SECONDS_OF_A_STRETCH, min(_CALLS_OF_A_STRETCH * slowest, patience))
    if any(probe.is_filling or probe.checks_a_clock for probe in probes):
        enough = _SECONDS_FOR_A_PENDING_COST
    seconds = min(seconds, enough)
    if slowest * least_calls <= most_seconds or has_state:
        seconds = max(seconds, min(least_calls * slowest, most_seconds))
    few_calls = _FEWEST_CALLS_IN_A_BLOCK * min(slowest, _LONGEST_CALL_WITH_LEAD_IN)
    enough_calls = min(_ENOUGH_CALLS_IN_A_BLOCK * slowest, seconds / _FEWEST_BLOCKS_IN_A_STRETCH)
    block_seconds = max(HOSTS_BLOCK_SECONDS, few_calls, enough_calls, seconds / _MOST_BLOCKS_IN_A_STRETCH)
    blocks = usual.blocks if usual.shares_cpu else _blocks(probes, on_gpu, block_seconds, has_lead_in=False)
    cycles = round(seconds / max(probe.seconds * blocks[probe.cell].calls for probe in probes))
    for probe in probes:
        if probe.most_calls is not None:
            cycles = min(cycles, probe.most_calls // blocks[probe.cell].calls)
    if cycles < 2:
        return None
    blocks = {cell: replace(block, watches_company=True) for cell, block in blocks.items()}
    return Series(blocks, cycles, _cycle_seconds(probes, blocks), usual.at_once)


def in_one_block(stretch: Series, untimed_cycles: int, cycles: int) -> Series:
    """The calls of so many of its cycles, with no turn of another cell between them."""
    blocks = {
        cell: replace(block, calls=cycles * block.calls, lead_in=untimed_cycles * block.calls)
        for cell, block in stretch.blocks.items()
    }
    return Series(blocks, 1, (untimed_cycles + cycles) * stretch.cycle_seconds)


def blocks_to_show_the_ratio(times: Sequence[Sequence[int]]) -> int:
    """Given each cell's blocks in a stretch: after how many the ratios of the totals stayed where they ended."""
    totals = numpy.cumsum(times, axis=1, dtype=float)
    ratios = numpy.log(totals / totals[0])
    last = ratios[:, -1:]
    harmless = numpy.array([[least_gap_of_a_stretch(own)] for own in last[:, 0]])
    is_off = (abs(ratios - last) > harmless).any(axis=0)
    needed = 2 + max(numpy.flatnonzero(is_off), default=0)
    return int(min(max(needed, _FEWEST_BLOCKS_TO_SHOW), len(is_off)))


def warm_up_calls(probes: Iterable[CellProbe]) -> int:
    return 2 if max(probe.seconds for probe in probes) < 5 * _SECONDS_AT_ONCE else 1


def plan_first_calls(probes: Sequence[CellProbe], may_share_cpu: bool) -> Series:
    blocks = {probe.cell: TimeBlock(1) for probe in probes}
    at_once = plan_round(probes, False, may_share_cpu).at_once
    return Series(blocks, 1, _cycle_seconds(probes, blocks), at_once)


def _at_once(probes: Sequence[CellProbe]) -> Series:
    blocks = _blocks(probes, False, _SECONDS_AT_ONCE, has_lead_in=False)
    groups = [[probe.cell for probe in group] for group in _of_like_speed(probes)]
    return Series(blocks, 1, _cycle_seconds(probes, blocks), groups)


def _unbroken(probes: Sequence[CellProbe]) -> Series:
    """One long block each, after calls that use up what was fetched while the other side had its turn."""
    slowest = max(probe.seconds for probe in probes)
    calls = unbroken_calls(slowest)
    lead_in = max(probe.calls_ahead for probe in probes)
    generators = _generators_of(probes)
    blocks = {probe.cell: TimeBlock(calls, lead_in, generators) for probe in probes}
    return Series(blocks, 1, _cycle_seconds(probes, blocks))


def _blocks(probes: Sequence[CellProbe], on_gpu: bool, seconds: float, has_lead_in: bool) -> dict[Cell, TimeBlock]:
    # A side without a lead-in reads slower, and could be kept from getting one by that alone.
    warmed = (probe.seconds for probe in probes if probe.seconds < _LONGEST_CALL_WITH_LEAD_IN)
    longest_warmed = max(_LONGEST_CALL_WITH_LEAD_IN, _FACTOR_TO_SHARE_A_LEAD_IN * max(warmed, default=0))
    blocks = {}
    for group in _with_equal_calls(probes, on_gpu):
        fastest = min(probe.seconds for probe in group)
        slowest = max(probe.seconds for probe in group)
        calls = max(1, round(min(seconds / fastest, max(seconds, _LONG_CALL_SECONDS) / slowest)))
        lead_in = math.ceil(_LEAD_IN_SHARE * calls) if has_lead_in and fastest < longest_warmed else 0
        generators = _generators_of(group)
        seeds_each_call = bool(generators) and fastest >= _SHORTEST_CALL_WITH_ITS_OWN_SEED
        blocks.update({probe.cell: TimeBlock(calls, lead_in, generators, 0, seeds_each_call) for probe in group})
    return blocks


def _generators_of(probes: Sequence[CellProbe]) -> list[str]:
    return sorted({name for probe in probes for name in probe.generators})


def _with_equal_calls(probes: Sequence[CellProbe], on_gpu: bool) -> list[list[CellProbe]]:
    """The first calls of a block find cold caches, so unequal blocks make equal code look unequal.

    Only a far faster cell gets more calls. It cannot have them where calls draw random numbers or change a state, since
    those are not interchangeable. Nor on a GPU, where each block ends in a wait of several calls' time.
    """
    in_step = {probe.cell.variant for probe in probes if on_gpu or probe.generators or probe.changes_state}
    groups = _of_like_speed(probes)
    bound = [group for group in groups if any(probe.cell.variant in in_step for probe in group)]
    free = [group for group in groups if group not in bound]
    return [*free, [probe for group in bound for probe in group]] if bound else free


def _of_like_speed(probes: Sequence[CellProbe]) -> list[list[CellProbe]]:
    groups: list[list[CellProbe]] = []
    for probe in sorted(probes, key=lambda probe: probe.seconds):
        if not groups or probe.seconds > _FACTOR_OF_LIKE_SPEED * groups[-1][-1].seconds:
            groups.append([])
        groups[-1].append(probe)
    return groups


def are_close(one: CellProbe, other: CellProbe) -> bool:
    return len(_of_like_speed([one, other])) == 1


def _cycle_seconds(probes: Sequence[CellProbe], blocks: dict[Cell, TimeBlock]) -> float:
    turn = _TURN_SECONDS if all(probe.is_alone for probe in probes) else _HOSTS_TURN_SECONDS
    return sum(turn + probe.seconds * (blocks[probe.cell].calls + blocks[probe.cell].lead_in) for probe in probes)
