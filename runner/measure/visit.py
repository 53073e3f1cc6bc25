"""A visit: one setup of a case in each build, and then its blocks in turns."""

import itertools
import random
import statistics
from collections import Counter
from collections.abc import Callable, Sequence

from runner.analysis.samples import Samples
from runner.measure import plan
from runner.measure.executor import Workers
from runner.model.experiment import Options
from runner.model.matrix import Case
from runner.model.records import Blocks, Cell, CellProbe, VisitRecord
from runner.worker.metrics import compile_time

_LARGEST_PADDINGS = (512, 8192, 1 << 18)
# The chance that a lead-in gets one more call. With a fixed stride, every second call might never be timed.
_CHANCE_OF_A_SHIFT = 1 / 3
_SHARE_OF_A_CACHED_COMPILE = 0.2
_MOST_REPEATS_OF_A_CYCLE = 2
_LONGEST_RELAYED_CYCLE_SECONDS = 0.1


class Visitor:
    """`effort` is a visit's length, in plain visits. All seconds are those that count against the budget."""

    def __init__(self, samples: Samples, now: Callable[[], float], chance: random.Random, options: Options) -> None:
        self._samples, self._now, self._random = samples, now, chance
        self._has_untimed_work = options.cold_l2 or options.clock == "device"
        self._on_gpu = options.device == "cuda"
        self._setup_seconds: dict[str, float] = {}

    def probes(self, case: Case, cells: Sequence[Cell] | None = None) -> list[CellProbe]:
        """With the times of the last visit, so that one unlucky first guess does not shape every round."""
        entry = self._samples[case]
        # Flushing a cache or holding a stream takes time too, which only the first pass has seen.
        last = entry.visits[-1][1] if entry.visits and not self._has_untimed_work else {}
        probes = []
        for cell, probe in (entry.probes or {}).items():
            if cells is None or cell in cells:
                if cell in last and not probe.has_work_between:
                    is_uneven = probe.generators or probe.span or probe.changes_state
                    seconds = statistics.fmean(entry.seconds(cell)) if is_uneven else statistics.median(last[cell])
                    probe = probe.model_copy(update={"seconds": seconds})
                probes.append(probe)
        return probes

    def seconds(self, case: Case, cells: list[Cell], effort: float = 1) -> float:
        if not (repeated := _repeated(case, cells)):
            return self._setup_cost(case, cells)
        visit = self._plan(case, repeated)
        return self._setup_cost(case, cells) + visit.cycles_for(effort) * visit.cycle_seconds

    def split(self, case: Case, cells: list[Cell], effort: float) -> list[float]:
        """Several visits where the setup is cheap, since each lays the data out anew. Else one long one."""
        if len(_repeated(case, cells)) < len(cells) or case.matrix.keeps_its_order:
            return [effort]
        compiling = sum(probe.metric(compile_time.NAME) or 0 for probe in self.probes(case, cells))
        setup = self._setup_cost(case, cells) + compiling * _SHARE_OF_A_CACHED_COMPILE
        setups_per_visit = setup / self._plan(case, cells).seconds
        visits = max(1, round(effort**0.5))
        return [effort * min(setups_per_visit, 16) ** 0.5] if setups_per_visit > 1 else [effort / visits] * visits

    def visit(
        self, workers: Workers, number: int, effort: float, are_starts_free: bool, case: Case, cells: list[Cell]
    ) -> VisitRecord:
        arrived = self._now()
        workers.begin(case, cells, {probe.cell: probe.footprint for probe in self.probes(case, cells)})
        began, starting, seed = self._now(), workers.starting_seconds, self._random.randrange(2**31)

        def spent() -> float:
            return max(self._now() - began - (workers.starting_seconds - starting), 0)

        # One random order for the whole visit, so that each block lies between two of the other side.
        order = self._random.sample(cells, len(cells))
        repeated = _repeated(case, order)
        blocks = [
            Blocks(cell=cell, calls=1, nanoseconds=(workers.time_once(case, cell, self._padding()).nanoseconds,))
            for cell in order
            if cell not in repeated
        ]
        sizes = self._plan(case, repeated) if repeated else None
        if sizes:
            self._warm_up(workers, case, repeated, sizes)
        self._setup_seconds[case.id] = spent()
        if sizes:
            blocks += self._take_turns(workers, repeated, sizes, sizes.cycles_for(effort), seed)
        seconds = spent() if are_starts_free or len(repeated) == len(cells) else self._now() - arrived
        return VisitRecord(
            case=case.position,
            case_id=case.id,
            round=number,
            at=round(self._now(), 3),
            seed=seed,
            blocks=tuple(blocks),
            seconds=round(seconds, 5),
        )

    def _plan(self, case: Case, cells: list[Cell]) -> plan.VisitPlan:
        return plan.plan_visit(self.probes(case, cells), self._on_gpu)

    def _padding(self) -> list[int]:
        return padding(self._random)

    def _warm_up(self, workers: Workers, case: Case, cells: list[Cell], sizes: plan.VisitPlan) -> None:
        # The blocks may begin anywhere in a period.
        least = {peers: peers.warm_up + self._random.randrange(peers.period) for peers in sizes.peers.values()}
        made = {cell: workers.prepare(case, cell, self._padding(), least[sizes.peers[cell]]).calls for cell in cells}
        for cell in cells:
            peers = sizes.peers[cell]
            if peers.change_state and (missing := max(made[peer] for peer in peers.cells) - made[cell]):
                workers.time(cell, plan.Block(missing, 0))

    def _take_turns(
        self, workers: Workers, cells: list[Cell], sizes: plan.VisitPlan, cycles: int, seed: int
    ) -> list[Blocks]:
        planned, timed = [self._cycle(cells, sizes, seed, cycle) for cycle in range(cycles)], []
        may_repeat = [sizes.peers[cell].may_repeat_blocks for cell in cells]
        for repeats_left in reversed(range(1 + _MOST_REPEATS_OF_A_CYCLE)):
            turns = list(itertools.chain(*planned))
            is_short = sizes.cycle_seconds < _LONGEST_RELAYED_CYCLE_SECONDS
            timings = iter(workers.take_turns(turns) if is_short else [*itertools.starmap(workers.time, turns)])
            done, planned = [(cycle, [next(timings) for _ in cycle]) for cycle in planned], []
            # The steady allocator pays for a page once. All sides repeat such a cycle, so that their calls stay equal.
            for cycle, own in done:
                if repeats_left and any(timing.has_grown_heap for timing in itertools.compress(own, may_repeat)):
                    planned.append(cycle)
                else:
                    timed.append(own)
            if not planned:
                break
        by_cell = zip(cells, zip(*timed, strict=True), strict=True)
        return [
            Blocks(
                cell=cell,
                calls=sizes.peers[cell].block.calls,
                nanoseconds=tuple(timing.nanoseconds for timing in own),
                throttled=Counter(timing.throttled_by for timing in own if timing.throttled_by),
            )
            for cell, own in by_cell
        ]

    def _cycle(self, cells: list[Cell], sizes: plan.VisitPlan, seed: int, number: int) -> list[tuple[Cell, plan.Block]]:
        shift = self._random.random() < _CHANCE_OF_A_SHIFT
        return [(cell, sizes.peers[cell].block.in_cycle(number, seed, shift)) for cell in cells]

    def _setup_cost(self, case: Case, cells: list[Cell]) -> float:
        return self._setup_seconds.get(case.id) or plan.setup_seconds(self.probes(case, cells))


def padding(chance: random.Random) -> list[int]:
    return [chance.randrange(1, largest) for largest in _LARGEST_PADDINGS]


def _repeated(case: Case, cells: list[Cell]) -> list[Cell]:
    """Those that are called again and again, and not once in each process."""
    return [cell for cell in cells if not case.variant(cell.variant).once]
