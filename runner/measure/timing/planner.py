"""The plans and the costs of a case's next visit, from its probes and from what its earlier visits have shown."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from runner.analysis.samples import Samples
from runner.measure.timing import budget, plan
from runner.measure.timing.budget import Costs
from runner.measure.timing.plan import Series
from runner.model.experiment import Experiment, Pair
from runner.model.matrix import Case
from runner.model.records import Cell, CellProbe, VisitRecord

# A later stretch is this many times as long as the first, and begins after more than the first one's calls.
LATER_STRETCH = 2
_FORK_SECONDS = 0.02
# After a longer setup a visit has several rounds.
_LONGEST_SETUP_TO_REPEAT = 0.25


@dataclass
class _Learnt:
    """What the visits to one case have shown."""

    setup_seconds: dict[Cell, float] = field(default_factory=dict)
    # Of a usual call.
    seconds: dict[Cell, float] = field(default_factory=dict)
    # Of the first stretch: the calls that each cell needed to show its ratio, and the average seconds of one.
    first_stretch: dict[Cell, tuple[int, float]] = field(default_factory=dict)
    # Until it has failed that way.
    may_share_cpu: bool = True
    # Its stretches were brief, and another case of its matrix has shown that this is not enough.
    lacks_a_full_stretch: bool = False


class Planner:
    def __init__(self, experiment: Experiment, samples: Samples) -> None:
        self._experiment = experiment
        self._samples = samples
        self._on_gpu = experiment.options.device == "cuda"
        self._learnt = defaultdict[str, _Learnt](_Learnt)
        # By their ids: the cases that can do with a brief stretch, if they leave no trace of their calls.
        self._covered = {case.id: case for case in experiment.cases if case.id not in experiment.covering_ids}

    def learn_setup(self, case: Case, cells: Sequence[Cell], seconds: float) -> None:
        self._learnt[case.id].setup_seconds.update(dict.fromkeys(cells, seconds / len(cells)))

    def learn_round(self, record: VisitRecord) -> None:
        for own in record.blocks:
            self._learnt[record.case_id].seconds[own.cell] = statistics.median(own.nanoseconds) / own.calls / 1e9

    def learn_first_stretch(self, record: VisitRecord) -> None:
        learnt = self._learnt[record.case_id]
        learnt.lacks_a_full_stretch = False
        needed = plan.blocks_to_show_the_ratio([own.nanoseconds for own in record.blocks])
        for own in record.blocks:
            seconds = statistics.fmean(own.nanoseconds) / own.calls / 1e9
            learnt.first_stretch[own.cell] = own.calls * needed, seconds

    def uncover(self, cases: Sequence[Case]) -> list[Case]:
        """Where one of these has a rare cost, no stretch of its matrix may be brief. Gives the cases whose were."""
        names = {case.matrix.name for case in cases if self._has_a_rare_cost(case)}
        brief = [case for case in self._covered.values() if case.matrix.name in names and self._is_brief(case)]
        for case in brief:
            del self._covered[case.id]
            self._learnt[case.id].first_stretch.clear()
            self._learnt[case.id].lacks_a_full_stretch = bool(self._samples[case].stretches)
        return [case for case in brief if self._samples[case].stretches]

    def _has_a_rare_cost(self, case: Case) -> bool:
        """Not that of fresh pages, which any stretch shows."""
        rows = (self._samples[case].rounds_of(*pair) for pair in self._experiment.judged_pairs(case))
        return any(own.has_a_hidden_cost or own.must_be_unbroken for own in rows) and not self.may_pay_for_pages(case)

    def _is_brief(self, case: Case) -> bool:
        probes = (self._samples[case].probes or {}).values()
        return case.id in self._covered and not any(probe.leaves_a_trace for probe in probes)

    def has_a_stretch(self, case: Case, cells: Iterable[Cell]) -> bool:
        return self._samples[case].has_a_stretch(cells) and not self.lacks_a_full_stretch(case)

    def lacks_a_full_stretch(self, case: Case) -> bool:
        return self._learnt[case.id].lacks_a_full_stretch

    def stop_sharing_the_cpu(self, case: Case) -> None:
        self._learnt[case.id].may_share_cpu = False

    def may_pay_for_pages(self, case: Case) -> bool:
        """Whether one side takes more memory, for whose pages a plain process may pay in every call."""
        peaks = (check.peak for check in self._samples[case].outputs.values())
        return not self._on_gpu and any(peak and peak.verdict != "same" for peak in peaks)

    def must_be_unbroken(self, case: Case) -> bool:
        pairs = self._experiment.judged_pairs(case)
        return any(self._samples[case].rounds_of(*pair).must_be_unbroken for pair in pairs)

    def costs(self, case: Case, cells: Sequence[Cell]) -> Costs:
        probes = self.probes(case, cells)
        known = self._learnt[case.id].setup_seconds
        calls = plan.warm_up_calls(probes)
        setup = sum(known.get(own.cell, _guess_setup(own, calls)) for own in probes)
        if any(case.variant(cell.variant).once for cell in cells):
            return Costs(setup, sum(probe.seconds for probe in probes), 0, False)
        stretch = self.plan_stretch(case, cells)
        length = 1.25 + LATER_STRETCH if self.has_a_stretch(case, cells) else 1
        stretch_seconds = length * stretch.seconds if stretch else 0
        return Costs(setup, self.plan_round(case, cells).seconds, stretch_seconds, setup > _LONGEST_SETUP_TO_REPEAT)

    def plan_first_calls(self, case: Case, cells: Sequence[Cell]) -> Series:
        return plan.plan_first_calls(self.probes(case, cells), self._learnt[case.id].may_share_cpu)

    def plan_round(self, case: Case, cells: Sequence[Cell]) -> Series:
        learnt = self._learnt[case.id]
        is_close = bool(self.close_pairs(case, cells))
        series = plan.plan_round(self.probes(case, cells), self._on_gpu, learnt.may_share_cpu, is_close)
        # This balances the noise of blocks against that of processes, of which a costly setup allows fewer.
        setup = sum(learnt.setup_seconds.get(cell, 0) for cell in cells)
        scale = math.sqrt(min(setup, _LONGEST_SETUP_TO_REPEAT) / series.seconds) if is_close else 1
        return series._replace(cycles=max(series.cycles, int(scale * series.cycles)))

    def close_pairs(self, case: Case, cells: Sequence[Cell]) -> list[Pair]:
        probes = {probe.cell: probe for probe in self.probes(case, cells)}
        pairs = (pair for pair in self._experiment.judged_pairs(case) if probes.keys() >= set(pair))
        return [(base, head) for base, head in pairs if plan.are_close(probes[base], probes[head])]

    def plan_stretch(self, case: Case, cells: Sequence[Cell]) -> Series | None:
        learnt = self._learnt[case.id]
        judged = {cell for pair in self._experiment.judged_pairs(case) for cell in pair}
        subjects = [cell for cell in cells if cell in judged or not case.variant(cell.variant).reference]
        if not subjects:
            return None
        probes = self.probes(case, subjects)
        most_seconds = budget.stretch_seconds(self._experiment, self._is_brief(case))
        is_gated = self._experiment.options.fail_on_regression
        series = plan.plan_stretch(probes, self._on_gpu, learnt.may_share_cpu, most_seconds, is_gated)
        first = learnt.first_stretch
        if not (series and first.keys() >= set(subjects)):
            return series
        # The later ones must begin after as many calls as the first has needed, however slow those have turned out.
        cycles = min(math.ceil(first[cell][0] / block.calls) for cell, block in series.blocks.items())
        seconds = sum(first[cell][1] * block.calls for cell, block in series.blocks.items())
        return series._replace(cycles=cycles, cycle_seconds=max(seconds, series.cycle_seconds))

    def probes(self, case: Case, cells: Sequence[Cell]) -> list[CellProbe]:
        """With the times of the last visit, so that one unlucky first guess does not shape every round."""
        options = self._experiment.options
        seconds = self._learnt[case.id].seconds
        probes = []
        for cell, probe in (self._samples[case].probes or {}).items():
            # Flushing a cache or holding a stream takes time too, which only the first pass has seen.
            has_untimed_work = probe.has_work_between or options.cold_l2 or options.clock == "device"
            if cell in cells:
                is_known = cell in seconds and not (has_untimed_work or probe.generators)
                probes.append(probe.model_copy(update={"seconds": seconds[cell]}) if is_known else probe)
        return probes


def _guess_setup(probe: CellProbe, warm_up_calls: int) -> float:
    return probe.setup_seconds + warm_up_calls * probe.seconds + (_FORK_SECONDS if probe.changes_process else 0)
