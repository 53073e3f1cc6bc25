"""What a reader must know about one row's times, beyond its verdict."""

import math
from collections.abc import Iterator, Sequence

from runner.analysis.verdict import Judgement, Rounds
from runner.model.matrix import Variant
from runner.model.records import CellProbe
from runner.text import call_time, count

# A first call and a setup are seen once, and may have to read a library from the disk.
_ONE_OFF_FACTOR, _FACTOR_OF_UNEQUAL_CALLS = 4, 1.5
_LEAST_FIRST_CALL_SECONDS, _LEAST_SETUP_SECONDS = 0.1, 0.4
# Below this, the GPU waits for the host.
_LAUNCH_BOUND_SHARE = 0.8


def of_cell(probe: CellProbe | None, threads: int) -> Iterator[str]:
    if probe and probe.kernel_share is not None and probe.kernel_share < _LAUNCH_BOUND_SHARE:
        yield "it is launch-bound, so a faster or slower kernel may not show; --clock device times the kernels"
    if probe and probe.processes:
        yield (
            f"it starts processes, such as DataLoader workers, which share its {count(threads, 'CPU')} "
            "and are stopped between its blocks; --threads gives it more CPUs"
        )


def of_row(
    names: Sequence[str],
    probes: Sequence[CellProbe | None],
    threads: int,
    judgement: Judgement,
    rounds: Rounds,
    variant: Variant,
) -> Iterator[str]:
    own = [list(of_cell(probe, threads)) for probe in probes]
    yield from (note for note in own[0] if note in own[1])
    for name, notes, others in zip(names, own, own[::-1], strict=True):
        yield from (f"on {name}, {note}" for note in notes if note not in others)
    if judgement.is_withheld:
        yield (
            "some calls were far slower than the rest, by enough to change the verdict; "
            "the machine's stalls could not be told from a recurring cost, so there is none"
        )
    base, head = probes
    if not (base and head):
        return
    if rounds.are_stretches and rounds.must_be_unbroken:
        yield "a clock or a background task would run on during the other side's turns, so each side ran by itself"
    elif rounds.are_stretches:
        yield "a long run of calls gives another ratio than short ones, so the speed-up is that of long runs"
    elif rounds.counts_every_block and not (base.generators or head.generators):
        yield "slow calls come back in every round, so the speed-up is that of the total times"
    if base.cell.build != head.cell.build and not variant.reference:
        yield from _one_off_costs(names, base, head, variant)


def _one_off_costs(names: Sequence[str], base: CellProbe, head: CellProbe, variant: Variant) -> Iterator[str]:
    def told(what: str, one: float, other: float, remedy: str) -> str:
        return f"{what} took {call_time(one)} on {names[0]} and {call_time(other)} on {names[1]}, seen once; {remedy}"

    if not variant.once and base.first_seconds and head.first_seconds:
        # A call that is slower every time is slower the first time too.
        extra = [max(base.first_seconds - base.seconds, 0), max(head.first_seconds - head.seconds, 0)]
        usual = (base, head)[extra.index(max(extra))].seconds
        is_unequal = abs(math.log(base.first_seconds / head.first_seconds)) > math.log(_FACTOR_OF_UNEQUAL_CALLS)
        if is_unequal and _stand_apart(extra, max(_LEAST_FIRST_CALL_SECONDS, _ONE_OFF_FACTOR * usual)):
            yield told("the first call", base.first_seconds, head.first_seconds, "`once: true` measures that")
    setups = [base.first_setup_seconds or 0, head.first_setup_seconds or 0]
    if _stand_apart(setups, _LEAST_SETUP_SECONDS):
        yield told("the setup", setups[0], setups[1], "as a `stmt` with `once: true` it would be measured")


def _stand_apart(seconds: Sequence[float], least: float) -> bool:
    return max(seconds) > _ONE_OFF_FACTOR * min(seconds) and max(seconds) - min(seconds) > least
