"""A visit: one setup of a case in each build, and then its blocks in turns."""

import itertools
import random
import statistics
from collections.abc import Callable, Sequence

from runner.analysis.samples import Samples
from runner.measure import plan
from runner.measure.executor import Workers
from runner.model.matrix import Case
from runner.model.records import Blocks, Cell, CellProbe, VisitRecord

_LARGEST_PADDINGS = (512, 8192, 1 << 18)


class Visitor:
    """`effort` is a visit's length, in plain visits."""

    def __init__(self, samples: Samples, now: Callable[[], float], chance: random.Random, flushes_cache: bool) -> None:
        self._samples, self._now, self._random, self._flushes_cache = samples, now, chance, flushes_cache
        self._setup_seconds: dict[str, float] = {}

    def probes(self, case: Case, cells: Sequence[Cell] | None = None) -> list[CellProbe]:
        """With the times of the last visit, so that one unlucky first guess does not shape every round."""
        entry = self._samples[case]
        # Seeding and flushing take time too, which only the first pass has seen.
        last = entry.visits[-1][1] if entry.visits and not self._flushes_cache else {}
        return [
            p.model_copy(update={"seconds": statistics.median(last[cell])}) if cell in last and not p.generators else p
            for cell, p in (entry.probes or {}).items()
            if cells is None or cell in cells
        ]

    def seconds(self, case: Case, cells: list[Cell], effort: float = 1) -> float:
        visit = plan.plan_visit(self.probes(case, cells))
        return self._setup_cost(case, cells) + visit.cycles_for(effort) * visit.cycle_seconds

    def split(self, case: Case, cells: list[Cell], effort: float) -> list[float]:
        """Several visits where the setup is cheap, since each lays the data out anew. Else one long one."""
        setups_per_visit = self._setup_cost(case, cells) / plan.plan_visit(self.probes(case, cells)).seconds
        visits = max(1, round(effort**0.5))
        return [effort * min(setups_per_visit, 16) ** 0.5] if setups_per_visit > 1 else [effort / visits] * visits

    def visit(self, workers: Workers, number: int, effort: float, case: Case, cells: list[Cell]) -> VisitRecord:
        sizes, seed = plan.plan_visit(self.probes(case, cells)), self._random.randrange(2**31)
        # One random order for the whole visit, so that each block lies between two of the other side.
        order, before = self._random.sample(cells, len(cells)), self._now()
        for position, cell in enumerate(order):
            padding = [self._random.randrange(1, largest) for largest in _LARGEST_PADDINGS]
            new_case = all(earlier.build != cell.build for earlier in order[:position])
            workers.prepare(case, cell, new_case, padding, sizes.warm_up[cell])
        self._setup_seconds[case.id] = self._now() - before
        times: dict[Cell, list[int]] = {cell: [] for cell in order}
        for cycle, cell in itertools.product(range(sizes.cycles_for(effort)), order):
            calls, lead_in, generators = sizes.calls[cell], sizes.lead_in[cell], sizes.generators[cell]
            times[cell].append(workers.time(cell, calls, lead_in, generators, seed + cycle * calls))
        blocks = tuple(Blocks(cell=cell, calls=sizes.calls[cell], nanoseconds=tuple(times[cell])) for cell in order)
        at = round(self._now(), 3)
        return VisitRecord(case=case.position, case_id=case.id, round=number, at=at, seed=seed, blocks=blocks)

    def _setup_cost(self, case: Case, cells: list[Cell]) -> float:
        return self._setup_seconds.get(case.id) or plan.setup_seconds(self.probes(case, cells))
