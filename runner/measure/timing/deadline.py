"""A run's one deadline, and which of the open rows fit before it."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from runner.analysis.samples import Samples
from runner.measure.processes.launcher import Group
from runner.measure.timing import budget
from runner.measure.timing.executor import Executor
from runner.measure.timing.goals import Rank
from runner.measure.timing.needs import Need
from runner.model.experiment import Experiment
from runner.model.records import Cell

# For the reports: in all, and for each case.
_SECONDS_TO_REPORT, _SECONDS_TO_REPORT_A_CASE = 1, 0.002
# A row that has its verdict is measured on only for these seconds, or for this share of the time so far.
_SECONDS_FOR_PRECISION, _SHARE_FOR_PRECISION = 5, 0.2
# The default budget is exceeded up to this factor for a row that would otherwise keep the gate from an answer.
_FACTOR_FOR_EVIDENCE = 2


class Deadline:
    """Times count from the start of the run. `began` is the executor's time at which this sitting's wait began."""

    def __init__(self, experiment: Experiment, executor: Executor, samples: Samples, began: float) -> None:
        self._experiment = experiment
        self._executor = executor
        self._samples = samples
        self._origin = began - samples.seconds
        # Unlike the default deadline, it breaks off what has begun.
        self.cap = samples.granted_seconds or experiment.options.budget_seconds or math.inf
        # What comes on top of the default budget: the time before the timing, and the waits for failures.
        self.uncharged_seconds = 0.0
        self.starting_seconds = defaultdict[Group, float](float)
        # By the cases' ids.
        self.spent = defaultdict[str, float](float)
        self._usual_seconds: dict[tuple[str, tuple[Cell, ...]], float] = {}

    def elapsed(self) -> float:
        return self._executor.now() - self._origin

    def time(self) -> float:
        """Without a cap, it follows from what the rows have turned out to cost."""
        if math.isfinite(self.cap):
            return self.cap
        seconds = budget.default_seconds(sum(self._usual_seconds.values()), self._seconds_to_start_all())
        return self.uncharged_seconds + seconds / self._executor.lanes

    def seconds_left(self) -> float:
        return self._seconds_to(self.time())

    def seconds_to_the_cap(self) -> float:
        return self._seconds_to(self.cap)

    def seconds_for_evidence(self) -> float:
        return self._seconds_to(min(_FACTOR_FOR_EVIDENCE * self.time(), self.cap))

    def seconds_to_start(self, group: Group) -> float:
        known = (record.startup_seconds for record in self._samples.builds)
        return self.starting_seconds[group] or max(known, default=0)

    def learn(self, needs: Sequence[Need]) -> None:
        self._usual_seconds.update({(need.case.id, need.cells): need.usual_seconds for need in needs})

    def affordable(self, needs: Sequence[Need]) -> list[Need]:
        """The cheapest of each rank go first, and a row that cannot reach its goal in time is left."""
        left = self._executor.lanes * self.seconds_left()
        for_evidence = self._executor.lanes * self.seconds_for_evidence()
        for_precision = max(_SECONDS_FOR_PRECISION, _SHARE_FOR_PRECISION * self.elapsed())
        chosen, spent = [], 0.0
        for need in sorted(needs, key=lambda need: (need.goal.rank, need.seconds)):
            limit = for_evidence if need.goal.rank == Rank.EVIDENCE else left
            if need.goal.rank == Rank.PRECISION:
                for_precision -= need.seconds
            if spent + need.seconds <= limit and for_precision >= 0 and self._is_worth_waiting_for(need):
                chosen.append(need)
                spent += need.seconds
        return chosen

    def wanted_seconds(self, left: Sequence[Need], unreached: int, probing_seconds: Sequence[float]) -> float:
        """For the rows that are left open, and for so many cases that were not even checked."""
        # A row that no number of rounds would settle as it stands gets as long again, since its scatter may yet fall.
        wanted = sum(
            need.likely_seconds if math.isfinite(need.likely_seconds) else self.spent[need.case.id] for need in left
        )
        # A case that could not even be checked in the whole budget may need any time.
        checking = statistics.fmean(probing_seconds or [2 * self.time() / max(unreached, 1)])
        wanted += unreached * (budget.CHECKS_FOR_A_TIMING * checking + budget.SECONDS_FOR_A_ROW)
        return wanted + budget.USUAL_PARENTS * self._seconds_to_start_all()

    def _seconds_to(self, deadline: float) -> float:
        reserve = _SECONDS_TO_REPORT + _SECONDS_TO_REPORT_A_CASE * len(self._experiment.cases)
        return deadline - reserve - self.elapsed()

    def _seconds_to_start_all(self) -> float:
        return sum(map(self.seconds_to_start, set(map(Group.of, self._experiment.cases))))

    def _is_worth_waiting_for(self, need: Need) -> bool:
        if math.isfinite(self.cap) or need.goal.rank == Rank.EVIDENCE:
            return True
        allowed = budget.seconds_for_a_row(need.usual_seconds, len(self._experiment.cases), self.elapsed())
        return self.spent[need.case.id] + need.seconds <= allowed + self.seconds_to_start(Group.of(need.case))
