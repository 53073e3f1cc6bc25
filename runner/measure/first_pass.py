"""The untimed first pass over a case: does it run, what does it give, and how long is a call?"""

import time
from functools import partial
from pathlib import Path

from runner.environments.replies import Calibration, FileNames, FirstOutput, Piece
from runner.errors import listing
from runner.measure.outputs import Difference, compare_outputs
from runner.measure.workers import WorkerSet
from runner.model.experiment import Pair
from runner.model.matrix import Case
from runner.model.records import Cell, CellProbe, OutputCheck, ProbeRecord
from runner.text import slug
from runner.worker import requests


def probe_case(workers: WorkerSet, case: Case, cells: list[Cell], code_folder: Path | None = None) -> ProbeRecord:
    """Raises CellFailure for the first cell that fails."""
    outputs, setup_seconds, experiment = {}, {}, workers.launcher.experiment
    for position, cell in enumerate(cells):
        started = time.monotonic()
        workers.prepare(case, cell, new_case=all(earlier.build != cell.build for earlier in cells[:position]))
        setup_seconds[cell] = time.monotonic() - started
        outputs[cell] = _first_call(workers, case, cell)
        if code_folder:
            _collect_code(workers, case, cell, code_folder)
    pairs = experiment.pairs_across_builds(case, references=True) + experiment.pairs_within_builds(case, True)
    # Before any further call, which could write into the outputs.
    differences = {pair: _compare(workers, case, pair, outputs) for pair in pairs if set(pair) <= set(cells)}
    probes = {}
    for cell, output in outputs.items():
        found = workers.ask(cell, requests.Calibrate(cell.variant), Calibration)
        probes[cell] = CellProbe(
            cell=cell,
            seconds=found.seconds,
            setup_seconds=setup_seconds[cell],
            generators=tuple(found.generators),
            check_failure=output.check_failure[:1000],
            **{metric.name: found.metrics.get(metric.name) for metric in experiment.metrics},
        )
    checks = []
    for pair, difference in differences.items():
        base, head = outputs[pair[0]], outputs[pair[1]]
        excuse = _excuse(workers, case, probes[pair[0]], base, head) if difference.result == "differ" else ""
        checks.append(_check(pair, difference, excuse, sorted({*base.changed_inputs, *head.changed_inputs})))
    return ProbeRecord(case=case.position, case_id=case.id, cells=tuple(probes.values()), outputs=tuple(checks))


def _first_call(workers: WorkerSet, case: Case, cell: Cell) -> FirstOutput:
    variant = case.variant(cell.variant)
    request = requests.FirstCall(variant.name, variant.output, variant.check, variant.compiled)
    return workers.ask(cell, request, FirstOutput)


def _compare(workers: WorkerSet, case: Case, pair: Pair, outputs: dict[Cell, FirstOutput]) -> Difference:
    def read(cell: Cell, leaf: int, piece: int) -> Piece:
        return workers.ask(cell, requests.OutputPiece(cell.variant, leaf, piece), Piece)

    readers = partial(read, pair[0]), partial(read, pair[1])
    return compare_outputs(outputs[pair[0]], outputs[pair[1]], readers, case.matrix.tolerance)


def _excuse(workers: WorkerSet, case: Case, probe: CellProbe, base: FirstOutput, head: FirstOutput) -> str:
    """Why a difference cannot be laid on the code under test, if it cannot. `probe` is the base's."""
    if unequal := [name for name, digest in base.inputs.items() if head.inputs.get(name, digest) != digest]:
        return f"the two sides were given different inputs ({listing(unequal, 4)})"
    if probe.generators:
        return "the statement is random, and two builds need not draw alike from one seed"
    # Asked of the base alone: a head that has stopped repeating itself is a head with a bug.
    workers.prepare(case, probe.cell, new_case=True)
    repeats = _first_call(workers, case, probe.cell).leaves == base.leaves
    return "" if repeats else "the statement is random: the base does not repeat its own output"


def _check(pair: Pair, found: Difference, excuse: str, changed: list[str]) -> OutputCheck:
    remark = f"the statement changes its input ({listing(changed, 4)}), so later calls see other data"
    return OutputCheck(
        base=pair[0],
        head=pair[1],
        result="unchecked" if excuse else found.result,
        note="; ".join(filter(None, (excuse, found.note, remark if changed else ""))),
        max_error=found.max_error,
        is_excused=bool(excuse),
        changes_input=bool(changed),
    )


def _collect_code(workers: WorkerSet, case: Case, cell: Cell, folder: Path) -> None:
    source = f"{workers.launcher.sandboxes[cell.build].scratch}/code"
    role = workers.launcher.experiment.roles[cell.build]
    target = folder / role / f"{case.position + 1:03}-{slug(case.label)}-{slug(cell.variant)}"
    for name in workers.ask(cell, requests.ListFiles(source), FileNames).names:
        # The names come from the build, so none of them may lead out of the folder.
        workers.take_file(cell, f"{source}/{name}", target.joinpath(*map(slug, name.split("/")[-2:])))
