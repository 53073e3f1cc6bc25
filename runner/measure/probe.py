"""The untimed first look at a case: does it run, what does it give, and how long is a call?"""

import functools
import time
from pathlib import Path

from runner.backends.replies import Calibration, FileNames, FirstCall, Piece
from runner.backends.worker import WorkerFailure
from runner.errors import listing
from runner.matrix.model import Case
from runner.measure.crew import Crew
from runner.measure.outputs import Difference, compare_outputs
from runner.store.ledger import Pair, pairs_across_builds
from runner.store.records import Cell, CellProbe, OutputCheck, ProbeRecord
from runner.text import slug


def probe_case(crew: Crew, case: Case, cells: list[Cell], code_folder: Path | None = None) -> ProbeRecord:
    """Raises CellFailure for the first cell that fails."""
    first_calls, setup_seconds = {}, {}
    for position, cell in enumerate(cells):
        started = time.monotonic()
        crew.prepare(case, cell, new_case=all(earlier.build != cell.build for earlier in cells[:position]))
        setup_seconds[cell] = time.monotonic() - started
        first_calls[cell] = _first_call(crew, case, cell)
        if code_folder:
            _collect_code(crew, case, cell, code_folder)
    # Before any further call, which could write into the outputs.
    differences = {pair: _compare(crew, case, pair, first_calls) for pair in _checked_pairs(crew, case, cells)}
    probes = {}
    for cell, first in first_calls.items():
        calibration = crew.ask(cell, "calibrate", Calibration, first_call_ns=first.nanoseconds)
        probes[cell] = CellProbe(
            cell=cell,
            seconds=calibration.seconds,
            setup_seconds=setup_seconds[cell],
            peak_bytes=calibration.peak_bytes,
            compile_seconds=first.nanoseconds / 1e9 if first.compiled else None,
            generators=tuple(calibration.generators),
            check_failure=first.check_failure[:1000],
        )
    checks = [_explained(crew, case, pair, found, first_calls, probes) for pair, found in differences.items()]
    return ProbeRecord(case=case.index, cells=tuple(probes.values()), outputs=tuple(checks))


def _first_call(crew: Crew, case: Case, cell: Cell) -> FirstCall:
    variant = next(variant for variant in case.variants if variant.name == cell.variant)
    return crew.ask(
        cell, "first_call", FirstCall, output=variant.output, check=variant.check, compiled=variant.compiled
    )


def _checked_pairs(crew: Crew, case: Case, cells: list[Cell]) -> list[Pair]:
    builds = len(crew.stage.builds)
    pairs = pairs_across_builds(case, builds, references=True)
    for pair in case.pairs:
        if pair.check_outputs:
            pairs += [(Cell(build, pair.base), Cell(build, pair.head)) for build in range(builds)]
    return [(base, head) for base, head in pairs if base in cells and head in cells]


def _compare(crew: Crew, case: Case, pair: Pair, first_calls: dict[Cell, FirstCall]) -> Difference:
    def read(cell: Cell, leaf: int, piece: int) -> Piece:
        return crew.ask(cell, "output_piece", Piece, leaf=leaf, piece=piece)

    base, head = pair
    readers = functools.partial(read, base), functools.partial(read, head)
    return compare_outputs(first_calls[base], first_calls[head], readers, case.matrix.tolerance)


def _explained(
    crew: Crew,
    case: Case,
    pair: Pair,
    found: Difference,
    first_calls: dict[Cell, FirstCall],
    probes: dict[Cell, CellProbe],
) -> OutputCheck:
    base, head = (first_calls[cell] for cell in pair)
    notes = [found.note] if found.note else []
    excuse = ""
    if found.result == "differ":
        shared = [name for name in base.inputs if name in head.inputs]
        if unequal := [name for name in shared if base.inputs[name] != head.inputs[name]]:
            excuse = f"the two sides were given different inputs ({listing(unequal, 4)})"
        elif probes[pair[0]].generators:
            excuse = "the statement is random, and two builds need not draw alike from one seed"
        elif not _repeats_itself(crew, case, pair[0], base):
            excuse = "the statement is random: the base does not repeat its own output"
    if excuse:
        notes.insert(0, excuse)
    if changed := sorted({*base.changed_inputs, *head.changed_inputs}):
        notes.append(f"the statement changes its input ({listing(changed, 4)}), so later calls see other data")
    return OutputCheck(
        base=pair[0],
        head=pair[1],
        result="unchecked" if excuse else found.result,
        note="; ".join(notes),
        max_error=found.max_error,
        is_excused=bool(excuse),
        changes_input=bool(changed),
    )


def _repeats_itself(crew: Crew, case: Case, cell: Cell, first: FirstCall) -> bool:
    """Asked of the base alone: a head that has stopped repeating itself is a head with a bug."""
    crew.prepare(case, cell, new_case=True)
    return _first_call(crew, case, cell).leaves == first.leaves


def _collect_code(crew: Crew, case: Case, cell: Cell, folder: Path) -> None:
    stage, worker = crew.stage, crew.worker(cell.build)
    source = f"{stage.sandboxes[cell.build].scratch}/code"
    target = folder / stage.roles[cell.build] / f"{case.index + 1:03}-{slug(case.label)}-{slug(cell.variant)}"
    try:
        for name in worker.ask("list_files", FileNames, stage.options.timeout_seconds, folder=source).names:
            # The names come from the build, so none of them may lead out of the folder.
            safe = [slug(part) for part in name.split("/")[-2:]]
            worker.take_file(f"{source}/{name}", target.joinpath(*safe), stage.options.timeout_seconds)
    except WorkerFailure as failure:
        raise crew.failed(cell, failure) from None
