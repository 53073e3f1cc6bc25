"""The untimed first pass over a case: does it run, what does it give, and how long are its calls?"""

from pathlib import Path
from typing import Any

from runner.environments.replies import Calibration, CaseEnded, Prepared, Repeated
from runner.errors import listing
from runner.measure import generated_code
from runner.measure.checks.check import LATE_CALL, CaseCheck
from runner.measure.checks.memory import MemoryCheck
from runner.measure.checks.outcome import Outcome
from runner.measure.checks.results import Result, ResultReader
from runner.measure.processes.pool import WorkerSet
from runner.measure.timing import budget
from runner.model.experiment import Pair
from runner.model.matrix import Case
from runner.model.records import Cell, CellProbe, OutputCheck, ProbeRecord
from runner.worker import requests
from runner.worker.metrics import compile_time

# For the calls before a late one: of a stretch's time, and at most. A statement with state gets more.
_LATE_SHARE, _MOST_LATE_SECONDS, _FACTOR_FOR_STATE = 0.5, 0.4, 6
_SECONDS_OF_FAST_CALLS, _SECONDS_FOR_A_SUMMARY = 0.05, 0.00005
# Calls that have become so much slower have a state, although none can be seen.
_FACTOR_OF_A_TREND = 3
# What a stretch may leak. The later ones make four times the calls of the first.
_BYTES_FOR_A_STRETCH, _HARMLESS_BYTES = 256 << 20, 1 << 20


def probe_case(workers: WorkerSet, case: Case, cells: list[Cell], code_folder: Path | None = None) -> ProbeRecord:
    """Raises CellFailure for the first cell that fails."""
    return _FirstPass(workers, case, cells, code_folder).run()


def _with_changes(probe: CellProbe, ended: CaseEnded | None) -> CellProbe:
    changes = {"changes_process": ended is not None, "changes_globals": bool(ended and ended.has_changed_globals)}
    return probe.model_copy(update=changes)


class _FirstPass:
    def __init__(self, workers: WorkerSet, case: Case, cells: list[Cell], code_folder: Path | None) -> None:
        self._workers, self._case, self._cells, self._code_folder = workers, case, cells, code_folder
        self._experiment, self._reader = workers.launcher.experiment, ResultReader(workers, case)
        self._setups: dict[Cell, Prepared] = {}
        self._results: dict[Cell, Result] = {}

    def run(self) -> ProbeRecord:
        experiment, case, cells = self._experiment, self._case, self._cells
        self._call_all()
        pairs = experiment.pairs_across_builds(case, references=True) + experiment.pairs_within_builds(case, True)
        pairs = [pair for pair in pairs if set(pair) <= set(cells)]
        check = CaseCheck(self._reader, self._results, pairs, _FACTOR_FOR_STATE * self._late_seconds())
        calibrations = {cell: self._calibrate(cell) for cell in cells}
        probes = [self._probe(cell, found, self._repeat(cell, found)) for cell, found in calibrations.items()]
        subjects = {cell: own for cell, own in calibrations.items() if self._has_memory_verdict(cell, pairs)}
        memory = MemoryCheck(self._reader, self._results, subjects)
        check.look_again(self._calls_to_summarise(probes))
        checks = []
        for pair in pairs:
            found = self._as_check(pair, check.outcome(pair, max(calibrations[cell].seconds for cell in pair)))
            peak, growth = memory.figures(pair)
            checks.append(found.replace(peak=peak, growth=growth))
        changing = self._workers.end_case()
        probes = [_with_changes(probe, changing.get(probe.cell)) for probe in probes]
        return ProbeRecord(case=case.position, case_id=case.id, cells=tuple(probes), outputs=tuple(checks))

    def _call_all(self) -> None:
        self._workers.begin(self._case, self._cells)
        for cell in self._cells:
            if self._code_folder:
                generated_code.discard(self._workers, cell)
            self._setups[cell] = self._workers.prepare(self._case, cell)
            self._results[cell] = self._reader.call(cell, is_checked=True, watches_memory=True)
            if self._code_folder:
                generated_code.collect(self._workers, self._case, cell, self._code_folder)

    def _late_seconds(self, is_in_full: bool = False) -> float:
        has_state = any(result.content.changed_inputs for result in self._results.values())
        is_brief = not (is_in_full or has_state)
        return min(_LATE_SHARE * budget.stretch_seconds(self._experiment, is_brief), _MOST_LATE_SECONDS)

    def _calls_to_summarise(self, probes: list[CellProbe]) -> int:
        seconds = self._late_seconds(is_in_full=self._case.id in self._experiment.covering_ids)
        probes = [own for own in probes if self._case.behind(own.cell.variant) is self._case]
        slowest = max((own.seconds for own in probes if not self._case.variant(own.cell.variant).reference), default=1)
        limits = (probe.most_calls for probe in probes if probe.most_calls is not None)
        return min(LATE_CALL, int(seconds / (slowest + _SECONDS_FOR_A_SUMMARY)), *limits)

    def _has_memory_verdict(self, cell: Cell, pairs: list[Pair]) -> bool:
        variant = self._case.variant(cell.variant)
        return not (variant.once or variant.reference) and any(cell in pair for pair in pairs)

    def _calibrate(self, cell: Cell) -> Calibration:
        return self._workers.ask(cell, requests.Calibrate(self._case.variant(cell.variant).once), Calibration)

    def _repeat(self, cell: Cell, found: Calibration) -> Repeated:
        """Many calls in a row, after which a late one is checked and a leak has added up."""
        if self._case.variant(cell.variant).once or found.seconds > _MOST_LATE_SECONDS:
            return Repeated(calls=0, grown=0)
        calls = max(LATE_CALL, round(_SECONDS_OF_FAST_CALLS / found.seconds))
        return self._workers.ask(cell, requests.Repeat(calls, self._late_seconds()), Repeated)

    def _probe(self, cell: Cell, found: Calibration, repeated: Repeated) -> CellProbe:
        first, setup = self._results[cell].content, self._setups[cell]
        figures = {**found.metrics, compile_time.NAME: first.compile_seconds}
        metrics: dict[str, Any] = {metric.name: figures.get(metric.name) for metric in self._experiment.metrics}
        is_leaking = repeated.grown > _HARMLESS_BYTES
        return CellProbe(
            cell=cell,
            seconds=found.seconds,
            has_work_between=found.has_work_between,
            kernel_share=found.kernel_share,
            setup_seconds=max(setup.seconds - setup.starting_seconds, 0),
            generators=tuple(found.generators),
            check_failure=first.check_failure[:1000],
            first_seconds=first.seconds,
            first_setup_seconds=None if self._case.timing else setup.seconds,
            changes_state=bool(first.changed_inputs) or repeated.seconds > _FACTOR_OF_A_TREND * found.seconds,
            is_alone=found.is_alone,
            calls_ahead=found.calls_ahead,
            reads_a_clock=found.reads_a_clock,
            checks_a_clock=found.checks_a_clock,
            can_share_cpu=found.can_share_cpu,
            most_calls=repeated.calls * _BYTES_FOR_A_STRETCH // repeated.grown if is_leaking else None,
            is_filling=repeated.is_filling,
            processes=first.processes,
            **metrics,
        )

    def _as_check(self, pair: Pair, found: Outcome) -> OutputCheck:
        base, head = (self._results[cell].content for cell in pair)
        changed = sorted({*base.changed_inputs, *head.changed_inputs})
        unwatched = sorted({*base.unwatched, *head.unwatched})
        remarks = [
            f"not all changes to {listing(unwatched, 4)} could be compared" if unwatched else "",
            f"the statement changes its input ({listing(changed, 4)}), so later calls see other data"
            if changed
            else "",
        ]
        return OutputCheck(
            base=pair[0],
            head=pair[1],
            result=found.result,
            note="; ".join(filter(None, (found.note, *remarks))),
            max_error=found.known_error,
            accuracy=found.accuracy,
            is_exact=found.is_exact and found.result == "match",
        )
