"""The untimed first pass over a case: does it run, what does it give, and how long are its calls?"""

import contextlib
from pathlib import Path
from typing import Any

from runner.environments.replies import Calibration, Prepared, Watched
from runner.errors import listing
from runner.measure import generated_code
from runner.measure.budget import watch_seconds
from runner.measure.checks.check import CaseCheck
from runner.measure.checks.memory import MemoryCheck
from runner.measure.checks.outcome import Outcome
from runner.measure.checks.results import Result, ResultReader
from runner.measure.rhythm import Rhythm, find_rhythm, find_rhythm_amid_work
from runner.measure.workers import CellFailure, WorkerSet
from runner.model.experiment import Pair
from runner.model.matrix import Case
from runner.model.records import Cell, CellProbe, OutputCheck, ProbeRecord
from runner.worker import requests
from runner.worker.metrics import compile_time

# A watch is long enough when it has seen both, which shows a cost on every thousandth call.
_CALLS_TO_WATCH, _SECONDS_TO_WATCH = 1100, 0.25
# A statement that changes its state is the likeliest to have a period, such as that of gradient accumulation.
_FACTOR_FOR_STATE, _CALLS_FOR_STATE = 3, 34


def probe_case(workers: WorkerSet, case: Case, cells: list[Cell], code_folder: Path | None = None) -> ProbeRecord:
    """Raises CellFailure for the first cell that fails."""
    return _FirstPass(workers, case, cells, code_folder).run()


class _FirstPass:
    def __init__(self, workers: WorkerSet, case: Case, cells: list[Cell], code_folder: Path | None) -> None:
        self._workers, self._case, self._cells, self._code_folder = workers, case, cells, code_folder
        self._experiment, self._reader = workers.launcher.experiment, ResultReader(workers, case)
        self._setups: dict[Cell, Prepared] = {}
        self._results: dict[Cell, Result] = {}
        # Of a cell that had to begin again, and then found its code compiled.
        self._compile_seconds: dict[Cell, float | None] = {}

    def run(self) -> ProbeRecord:
        experiment, case, cells = self._experiment, self._case, self._cells
        while not self._call_all():
            pass
        pairs = experiment.pairs_across_builds(case, references=True) + experiment.pairs_within_builds(case, True)
        pairs = [pair for pair in pairs if set(pair) <= set(cells)]
        check = CaseCheck(self._reader, self._results, pairs, _FACTOR_FOR_STATE * watch_seconds(experiment))
        watched = {cell: self._watch(cell) for cell in cells}
        calibrations = {cell: self._calibrate(cell) for cell in cells}
        subjects = {cell: own for cell, own in calibrations.items() if self._has_memory_verdict(cell, pairs)}
        memory = MemoryCheck(self._reader, self._results, subjects)
        check.look_again()
        # From here on a setup runs again, which ends the other variants in its process.
        probes = [self._probe(c, found, self._rhythm(c, watched[c], found)) for c, found in calibrations.items()]
        checks = []
        for pair in pairs:
            found = self._as_check(pair, check.outcome(pair, max(calibrations[cell].seconds for cell in pair)))
            peak, growth = memory.figures(pair)
            checks.append(found.replace(peak=peak, growth=growth))
        return ProbeRecord(case=case.position, case_id=case.id, cells=tuple(probes), outputs=tuple(checks))

    def _call_all(self) -> bool:
        """False if a cell turns out to need a process that no other has left anything in."""
        self._workers.begin(self._case, self._cells, {})
        for cell in self._cells:
            if self._code_folder:
                generated_code.discard(self._workers, cell)
            self._setups[cell] = self._workers.prepare(self._case, cell)
            result = self._results[cell] = self._reader.call(cell, is_checked=True, watches_memory=True)
            self._compile_seconds.setdefault(cell, result.content.compile_seconds)
            if self._code_folder:
                generated_code.collect(self._workers, self._case, cell, self._code_folder)
            if not self._workers.has_run_cleanly(cell, result.content.footprint):
                return False
        return True

    def _has_memory_verdict(self, cell: Cell, pairs: list[Pair]) -> bool:
        variant = self._case.variant(cell.variant)
        return not (variant.once or variant.reference) and any(cell in pair for pair in pairs)

    def _watch(self, cell: Cell) -> Watched | None:
        first, variant = self._results[cell].content, self._case.variant(cell.variant)
        seconds, call_seconds = watch_seconds(self._experiment), first.seconds - first.starting_seconds
        if first.changed_inputs:
            seconds = max(_FACTOR_FOR_STATE * seconds, _CALLS_FOR_STATE * call_seconds)
        seconds = min(seconds, self._workers.launcher.patience_seconds)
        if variant.once or (call_seconds > max(seconds / 2, 1) and not first.changed_inputs):
            return None
        request = requests.Watch(cell.variant, [*first.draws], 0, 0, _CALLS_TO_WATCH, _SECONDS_TO_WATCH, seconds)
        return self._workers.ask(cell, request, Watched)

    def _calibrate(self, cell: Cell) -> Calibration:
        return self._workers.ask(
            cell, requests.Calibrate(cell.variant, self._case.variant(cell.variant).once), Calibration
        )

    def _rhythm(self, cell: Cell, watched: Watched | None, found: Calibration) -> Rhythm:
        generators: list[str] = [*self._results[cell].content.draws]
        limit = 3 * self._workers.launcher.patience_seconds

        def replay(batch: int, calls: int) -> Watched:
            self._workers.prepare_again(self._case, cell)
            return self._workers.ask(cell, requests.Watch(cell.variant, generators, 1, batch, calls, 0, limit), Watched)

        with contextlib.suppress(CellFailure):  # a setup need not be able to run twice in one process
            if watched and found.has_work_between:
                return find_rhythm_amid_work(watched, replay, found.seconds)
            if watched:
                return find_rhythm(watched, replay)
        return Rhythm()

    def _probe(self, cell: Cell, found: Calibration, rhythm: Rhythm) -> CellProbe:
        first, setup = self._results[cell].content, self._setups[cell]
        figures = {**found.metrics, compile_time.NAME: self._compile_seconds[cell]}
        metrics: dict[str, Any] = {metric.name: figures.get(metric.name) for metric in self._experiment.metrics}
        return CellProbe(
            cell=cell,
            seconds=rhythm.seconds or found.seconds,
            has_work_between=found.has_work_between,
            kernel_share=found.kernel_share,
            setup_seconds=max(setup.seconds - setup.starting_seconds, 0),
            generators=tuple(found.generators),
            check_failure=first.check_failure[:1000],
            first_seconds=first.seconds,
            first_setup_seconds=None if self._case.timing else setup.seconds,
            changes_state=bool(first.changed_inputs) or rhythm.has_trend,
            period=rhythm.period,
            span=rhythm.span,
            settling_calls=rhythm.settling_calls,
            footprint=first.footprint,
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
