"""Results as they come: differing outputs and failures at once, and rows as they settle."""

from collections.abc import Sequence

from runner.analysis.samples import Samples
from runner.analysis.verdict import CHANGED
from runner.console import Progress, notice
from runner.model.experiment import Experiment
from runner.model.matrix import Case
from runner.model.records import Cell, FailureRecord, ProbeRecord, Record
from runner.model.withholding import echoes_of
from runner.report.findings import ratio
from runner.settings import has_a_public_terminal
from runner.text import one_line

# Past these, only the summary at the end has them.
_MOST_PROBLEMS, _MOST_UNCHANGED_ROWS = 30, 200


class LiveResults:
    def __init__(self, experiment: Experiment, samples: Samples, progress: Progress) -> None:
        self._experiment = experiment
        self._samples = samples
        self._progress = progress
        self._echoes = echoes_of(experiment)
        self._problems = self._unchanged_rows = 0

    def show_problems(self, record: Record) -> None:
        if isinstance(record, FailureRecord):
            self._tell("Failed", record.case, record.cell, record.cause)
        if isinstance(record, ProbeRecord):
            for check in record.outputs:
                if check.result == "differ":
                    self._tell("Outputs differ", record.case, check.head, check.note)
            for probe in record.cells:
                if probe.check_failure:
                    self._tell("The check failed", record.case, probe.cell, probe.check_failure)

    def show_rows(self, cases: Sequence[Case]) -> None:
        """Of cases that get no further round."""
        experiment = self._experiment
        in_doubt = self._samples.comparisons_in_doubt(experiment) if cases else 0
        for case in cases:
            for base, head in experiment.judged_pairs(case):
                found = self._samples[case].judge((base, head), experiment.options.threshold_percent, in_doubt)
                self._unchanged_rows += found.verdict not in CHANGED
                if found.low and (found.verdict in CHANGED or self._unchanged_rows <= _MOST_UNCHANGED_ROWS):
                    figures = f"{ratio(found.speedup):>6}× ({ratio(found.low)} to {ratio(found.high)})"
                    self._progress.add_row(f"{found.verdict:<12} {figures}  {self._name(case, head, base)}")

    def _tell(self, what: str, position: int, cell: Cell, cause: str) -> None:
        self._problems += 1
        if self._problems <= _MOST_PROBLEMS:
            detail = "" if has_a_public_terminal() else f": {one_line(self._echoes.masked(cause), 300)}"
            notice(f"{what} in {self._name(self._experiment.all_cases[position], cell)}{detail}")

    def _name(self, case: Case, cell: Cell, base: Cell | None = None) -> str:
        """A label or a cause can be private, and only the public view of the whole run tells."""
        if has_a_public_terminal():
            return f"case {case.position + 1}"
        details = []
        if base and base.variant != cell.variant:
            details.append(f"{case.name_in_a_pair(base.variant)} → {case.name_in_a_pair(cell.variant)}")
        elif len(case.variants) > 1:
            details.append(cell.variant)
        if not base or base.build == cell.build or len(self._experiment.builds) > 2:
            details.append(self._experiment.builds[cell.build].name)
        label = case.behind(cell.variant).label
        name = f"{label} [{', '.join(details)}]" if details else label
        return one_line(self._echoes.masked(name), 200)
