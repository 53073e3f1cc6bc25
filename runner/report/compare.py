"""From a run folder to its comparison."""

import math
import statistics
from collections.abc import Sequence

from runner.backends.replies import Identity
from runner.matrix.model import Case, Variant
from runner.report import context
from runner.report.model import Comparison, Row, RowVerdict, Time
from runner.report.warnings import warnings_for
from runner.stats.verdict import Judgement, comparisons_in_doubt, judge, standard_deviation
from runner.store.folder import RunFolder
from runner.store.ledger import CaseLedger, Ledger, cells_of, pairs_across_builds, pairs_within_builds
from runner.store.manifest import shard_of
from runner.store.records import Cell


def compare(folder: RunFolder, ledger: Ledger) -> Comparison:
    manifest = folder.manifest
    identities = [record.identity if (record := ledger.build_record(i)) else None for i in range(len(manifest.builds))]
    machine_of_shard = context.machine_names(manifest)
    values = ledger.judged_values(folder.cases, len(manifest.builds))
    in_doubt = comparisons_in_doubt(values, manifest.options.threshold_percent, folder.comparisons)
    rows, variant_rows = [], []
    times: list[Time] = []
    for case in folder.cases:
        machine = machine_of_shard[shard_of(case.index, len(machine_of_shard)) - 1] if machine_of_shard else None
        reader = _CaseReader(folder, case, ledger.cases[case.index], identities, machine, in_doubt)
        rows += [reader.row(*pair) for pair in pairs_across_builds(case, len(manifest.builds), references=True)]
        variant_rows += [reader.row(*pair) for pair in pairs_within_builds(case, len(manifest.builds))]
        times += reader.times.values()
    return Comparison(
        builds=[context.summarize_build(*pair) for pair in zip(manifest.builds, identities, strict=True)],
        rows=rows,
        variant_rows=variant_rows,
        times=times,
        threshold_percent=manifest.options.threshold_percent,
        measure_seconds=ledger.seconds,
        timed_seconds=round(ledger.timed_seconds, 3),
        allocator=manifest.options.allocator,
        is_partial=ledger.end is None,
        warnings=warnings_for(folder, ledger, identities, rows or variant_rows),
        machines=context.describe_machines(manifest, ledger),
        method=context.describe_method(folder, ledger),
        command=context.repeat_command(manifest),
    )


def column_heading(variant: Variant, build_name: str, identity: Identity | None) -> str:
    """As the older pickles have it: `torch (2.1.0+cu121) PR`, or `Pillow (9.5.0)`."""
    package = variant.name.lower()
    version = identity.packages.get(package) if identity else None
    if version is None:
        return f"{variant.name} ({identity.torch_version if identity else 'unknown'}) {build_name}"
    name = variant.name
    if package == "pillow":
        name = "Pillow-SIMD" if ".post" in version else "Pillow"
    return f"{name} ({version})" if variant.reference else f"{name} ({version}) {build_name}"


class _CaseReader:
    def __init__(
        self,
        folder: RunFolder,
        case: Case,
        entry: CaseLedger,
        identities: Sequence[Identity | None],
        machine: str | None,
        in_doubt: int,
    ) -> None:
        self._case, self._entry, self._machine = case, entry, machine
        self._threshold, self._in_doubt = folder.manifest.options.threshold_percent, in_doubt
        self._names = [build.name for build in folder.manifest.builds]
        self._variants = {variant.name: variant for variant in case.variants}
        self._judged: dict[tuple[Cell, Cell], tuple[list[float], Judgement]] = {}
        self.times: dict[Cell, Time] = {}
        for cell in cells_of(case, len(self._names)):
            self.times[cell] = self._time(cell, identities[cell.build])

    def _judge(self, base: Cell, head: Cell) -> tuple[list[float], Judgement]:
        if (base, head) not in self._judged:
            values = self._entry.round_values(base, head)
            self._judged[base, head] = values, judge(values, self._threshold, self._in_doubt)
        return self._judged[base, head]

    def _time(self, cell: Cell, identity: Identity | None) -> Time:
        entry, variant = self._entry, self._variants[cell.variant]
        blocks = [] if cell in entry.failures else entry.seconds(cell)
        seconds = deviation = None
        if blocks:
            mean = sum(blocks) / len(blocks)
            seconds = mean if entry.is_random(cell) else statistics.median(blocks)
            deviation = standard_deviation(blocks, mean)
        base = Cell(0, cell.variant)
        if cell != base:
            seconds = _at_the_speed_of(self.times[base].seconds, self._judge(base, cell)[1]) or seconds
        probe = (entry.probes or {}).get(cell)
        return Time(
            matrix=self._case.matrix.name,
            case=self._case.values,
            label=self._case.label,
            variant=cell.variant,
            threads=self._case.threads,
            build=self._names[cell.build],
            column=column_heading(variant, self._names[cell.build], identity),
            seconds=seconds,
            deviation_seconds=deviation,
            peak_bytes=probe.peak_bytes if probe else None,
            compile_seconds=probe.compile_seconds if probe else None,
            error=entry.failures.get(cell),
            check_failure=(probe.check_failure if probe else None) or None,
            is_reference=variant.reference,
        )

    def row(self, base: Cell, head: Cell) -> Row:
        is_within_a_build = base.build == head.build
        values, judgement = self._judge(base, head)
        sides = self.times[base], self.times[head]
        names = [side.variant if is_within_a_build else side.build for side in sides]
        errors = [f"{name}: {side.error}" for name, side in zip(names, sides, strict=True) if side.error]
        verdict: RowVerdict = judgement.verdict
        if errors:
            verdict = "failed"
        elif sides[1].is_reference and not is_within_a_build:
            verdict = "reference"
        check = self._entry.outputs.get((base, head))
        notes = [
            f"the check failed on {n}: {s.check_failure}" for n, s in zip(names, sides, strict=True) if s.check_failure
        ]
        return Row(
            matrix=self._case.matrix.name,
            case=self._case.values,
            label=self._case.label,
            variant=head.variant,
            threads=self._case.threads,
            base=names[0],
            head=names[1],
            base_seconds=sides[0].seconds,
            head_seconds=_at_the_speed_of(sides[0].seconds, judgement) or sides[1].seconds,
            speedup=judgement.speedup,
            low=judgement.low,
            high=judgement.high,
            verdict=verdict,
            outputs="differ" if notes else check.result if check else "unchecked",
            error="; ".join(errors) or None,
            build=sides[0].build if is_within_a_build else None,
            outputs_note="; ".join([*notes, *([check.note] if check and check.note else [])]) or None,
            max_error=check.max_error if check else None,
            base_peak_bytes=sides[0].peak_bytes,
            head_peak_bytes=sides[1].peak_bytes,
            base_compile_seconds=sides[0].compile_seconds,
            head_compile_seconds=sides[1].compile_seconds,
            samples=tuple(round(math.exp(value), 5) for value in values),
            machine=self._machine,
            spread=judgement.spread,
            check=check,
            case_index=self._case.index,
        )


def _at_the_speed_of(base_seconds: float | None, judgement: Judgement) -> float | None:
    """The head's time. Its own median would bring back the drift that pairing took out of the ratio."""
    return base_seconds / judgement.speedup if base_seconds and judgement.speedup else None
