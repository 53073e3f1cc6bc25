"""From an experiment and its samples to its comparison."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from runner.analysis import description, reach, timing_notes
from runner.analysis.comparison import Comparison, Row, RowGroup, RowVerdict, Time
from runner.analysis.groups import find_groups, unspent_level
from runner.analysis.rates import RATE_METRICS, rates
from runner.analysis.rounds import is_uneven
from runner.analysis.samples import CaseSamples, Samples
from runner.analysis.scatter import standard_deviation
from runner.analysis.search import command_for_the_rows, reported_search
from runner.analysis.timed_code import timed_code
from runner.analysis.verdict import CHANGED, Judgement
from runner.analysis.warnings import package_differences, warnings_for
from runner.model.experiment import Experiment, Metric, Pair, shard_of, worker_log_name
from runner.model.facts import BuildFacts
from runner.model.matrix import Case, Variant
from runner.model.records import Cell

# Of two sides together, so a time by itself has none.
FLOAT64_ERROR = Metric(name="float64_error", title="Error against float64", unit="count")


def compare(experiment: Experiment, samples: Samples) -> Comparison:
    all_facts = [samples.facts(build) for build in range(len(experiment.builds))]
    machines, in_doubt = description.machine_names(experiment), samples.comparisons_in_doubt(experiment)
    rows, variant_rows, times = list[Row](), list[Row](), list[Time]()
    failures = _failures_as_siblings(experiment, samples)
    for case in experiment.cases:
        machine = machines[shard_of(case.position, len(machines)) - 1] if machines else None
        reader = _CaseReader(experiment, case, samples[case], all_facts, machine, in_doubt, failures[case.id])
        rows += [reader.row(*pair) for pair in experiment.pairs_across_builds(case, references=True)]
        variant_rows += [reader.row(*pair) for pair in experiment.pairs_within_builds(case)]
        times += [time for cell, time in reader.times.items() if case.behind(cell.variant) is case]
    groups = []
    if not experiment.search:  # its rows were picked for how they looked
        main_rows = rows if len(experiment.builds) > 1 else variant_rows
        level = unspent_level([*rows, *variant_rows], in_doubt)
        groups = find_groups(main_rows, experiment.options.threshold_percent, level)
    changed_files = reach.changed_files(samples.traces, [build.name for build in experiment.builds])
    programs = [matrix.program for matrix in experiment.matrices if matrix.program]
    return Comparison(
        builds=[
            description.summarize_build(build, role, facts, experiment.builds[0])
            for build, role, facts in zip(experiment.builds, experiment.roles, all_facts, strict=True)
        ],
        rows=rows,
        variant_rows=variant_rows,
        times=times,
        metrics=[*experiment.metrics, *RATE_METRICS, *[FLOAT64_ERROR] * (len(experiment.builds) > 1)],
        threshold_percent=experiment.options.threshold_percent,
        measure_seconds=samples.seconds,
        timed_seconds=round(samples.timed_seconds, 3),
        allocator=experiment.options.allocator,
        device=experiment.options.device,
        is_partial=not samples.is_complete,
        warnings=warnings_for(experiment, samples, all_facts, rows or variant_rows),
        machines=description.describe_machines(experiment, samples),
        package_differences=package_differences(experiment.builds, all_facts),
        method=description.describe_method(experiment, samples),
        command=command_for_the_rows(experiment),
        search=reported_search(experiment),
        changed_files=reach.doubted(changed_files, _differing_heads(rows, times, groups)),
        choice=[line for matrix in experiment.matrices for line in matrix.choice],
        code=timed_code(experiment),
        groups=groups,
        dropped_timings=[place for program in programs for place in program.dropped],
        fail_on_regression=experiment.options.fail_on_regression,
        allow_output_changes=experiment.options.allow_output_changes,
    )


def _failures_as_siblings(experiment: Experiment, samples: Samples) -> defaultdict[str, dict[Cell, str]]:
    """By the ids of the cases. A crash that comes only now and then may have come only beside another case."""
    failures = defaultdict[str, dict[Cell, str]](dict)
    for case in experiment.cases:
        for cell, cause in samples[case].failures.items():
            if (sibling := case.behind(cell.variant)) is not case:
                failures[sibling.id][Cell(cell.build, sibling.variants[0].name)] = cause
    return failures


def _differing_heads(rows: list[Row], times: list[Time], groups: list[RowGroup]) -> set[str]:
    """Those that have been seen to behave otherwise than the base."""
    failing = {(time.case_key, time.variant, time.build) for time in times if time.error or time.check_failure}
    heads = {group.head for group in groups}
    for row in rows:
        fails_on_head = (row.case_key, row.variant, row.head) in failing
        fails_on_base = (row.case_key, row.variant, row.base) in failing
        has_other_results = row.has_other_outputs or row.less_accurate or (fails_on_head and not fails_on_base)
        has_other_costs = row.verdict in CHANGED or row.memory_verdict in ("more", "less")
        if has_other_results or has_other_costs:
            heads.add(row.head)
    return heads


def column_heading(variant: Variant, build_name: str, facts: BuildFacts | None) -> str:
    """As the older pickles have it: `torch (2.1.0+cu121) PR`, or `Pillow (9.5.0)`."""
    package = variant.name.lower()
    version = facts.packages.get(package) if facts else None
    if version is None:
        return f"{variant.name} ({facts.torch_version if facts else 'unknown'}) {build_name}"
    name = variant.name
    if package == "pillow":
        name = "Pillow-SIMD" if ".post" in version else "Pillow"
    return f"{name} ({version})" if variant.reference else f"{name} ({version}) {build_name}"


@dataclass
class _CaseReader:
    experiment: Experiment
    case: Case
    entry: CaseSamples
    all_facts: Sequence[BuildFacts | None]
    machine: str | None
    in_doubt: int
    failures_as_a_sibling: dict[Cell, str]

    def __post_init__(self) -> None:
        self._failures = self.failures_as_a_sibling | self.entry.failures
        self._judged: dict[Pair, Judgement] = {}
        self.times: dict[Cell, Time] = {}
        for cell in self.experiment.cells(self.case):
            self.times[cell] = self._time(cell, self.experiment.builds[cell.build].name)

    def _judge(self, base: Cell, head: Cell) -> Judgement:
        if (base, head) not in self._judged:
            self._judged[base, head] = self.entry.judge(
                (base, head), self.experiment.options.threshold_percent, self.in_doubt
            )
        return self._judged[base, head]

    def _counts_every_block(self, cell: Cell) -> bool:
        pairs = (pair for pair in self.experiment.judged_pairs(self.case) if cell in pair)
        is_in_such_a_row = any(self.entry.rounds_of(*pair).counts_every_block for pair in pairs)
        return is_in_such_a_row or self.entry.is_random(cell) or is_uneven(self.entry.blocks_by_round(cell))

    def _place(self, cell: Cell) -> tuple[str, dict[str, Any], str, str, int]:
        case = self.case.behind(cell.variant)
        return case.matrix.name, case.values, case.label, self.case.variant(cell.variant).name, case.threads

    def _time(self, cell: Cell, build: str) -> Time:
        entry, variant = self.entry, self.case.variant(cell.variant)
        blocks = [] if cell in entry.failures else entry.seconds(cell)
        seconds = deviation = None
        if blocks:
            mean = sum(blocks) / len(blocks)
            seconds = mean if self._counts_every_block(cell) else statistics.median(blocks)
            deviation = standard_deviation(blocks, mean)
        base = Cell(0, cell.variant)
        if cell != base:
            seconds = _at_the_speed_of(self.times[base].seconds, self._judge(base, cell)) or seconds
        probe = (entry.probes or {}).get(cell)
        metrics = {m.name: probe.metric(m.name) if probe else None for m in self.experiment.metrics}
        return Time(
            *self._place(cell),
            build=build,
            column=column_heading(variant, build, self.all_facts[cell.build]),
            seconds=seconds,
            deviation_seconds=deviation,
            metrics=metrics | self._rates(cell, seconds),
            error=self._failures.get(cell),
            check_failure=(probe.check_failure if probe else None) or None,
            is_reference=variant.reference,
            timing_note="; ".join(timing_notes.of_cell(probe, self.case.threads)) or None,
            log=self._log(cell) if cell in self._failures else "",
        )

    def _rates(self, cell: Cell, seconds: float | None) -> dict[str, float | None]:
        return rates(self.case.amounts.get(cell.variant, {}), seconds)

    def _log(self, cell: Cell) -> str:
        shards = len(self.experiment.shard_machines)
        place = f" of shard {shard_of(self.case.position, shards)}" if shards else ""
        return f"logs/{worker_log_name(self.experiment.roles[cell.build])}{place}"

    def row(self, base: Cell, head: Cell) -> Row:
        is_within_a_build = base.build == head.build
        judgement = self._judge(base, head)
        sides = self.times[base], self.times[head]
        names = [side.build for side in sides]
        if is_within_a_build:
            names = [self.case.name_in_a_pair(cell.variant) for cell in (base, head)]
        named = list(zip(names, sides, strict=True))
        errors = [f"{name}: {side.error}" for name, side in named if side.error]
        verdict: RowVerdict = judgement.verdict
        if errors:
            verdict = "failed"
        elif sides[1].is_reference and not is_within_a_build:
            verdict = "reference"
        check = self.entry.outputs.get((base, head))
        notes = [f"the check failed on {name}: {side.check_failure}" for name, side in named if side.check_failure]
        rounds, probes = self.entry.rounds_of(base, head), [(self.entry.probes or {}).get(c) for c in (base, head)]
        remarks = timing_notes.of_row(
            names, probes, self.case.threads, judgement, rounds, self.case.variant(head.variant)
        )
        reason = check.note if check else "" if errors or is_within_a_build else "the case never ran"
        head_seconds = _at_the_speed_of(sides[0].seconds, judgement) or sides[1].seconds
        head_metrics = sides[1].metrics | self._rates(head, head_seconds)
        metrics = {name: (value, head_metrics[name]) for name, value in sides[0].metrics.items()}
        own = check.accuracy if check else None
        metrics[FLOAT64_ERROR.name] = (_short(own.base_error), _short(own.head_error)) if own else (None, None)
        outputs = "differ" if notes else check.result if check else "unchecked"
        peak = check.peak if check else None
        growth = check.growth if check else None
        # Two variants have no record where the matrix says not to compare them.
        is_to_be_compared = check is not None or not is_within_a_build
        return Row(
            *self._place(head),
            base=names[0],
            head=names[1],
            base_seconds=sides[0].seconds,
            head_seconds=head_seconds,
            speedup=judgement.speedup,
            low=judgement.low,
            high=judgement.high,
            verdict=verdict,
            outputs=outputs,
            error="; ".join(errors) or None,
            build=sides[0].build if is_within_a_build else None,
            outputs_note="; ".join(filter(None, [*notes, reason])) or None,
            max_error=check.max_error if check else None,
            metrics=metrics,
            samples=tuple(round(math.exp(value), 5) for value in rounds.values),
            machine=self.machine,
            spread=judgement.spread,
            check=check,
            case_id=self.case.id,
            rounds=len(rounds.values),
            check_failure="; ".join(notes) or None,
            timing_note="; ".join(remarks) or None,
            less_accurate=bool(check and check.is_less_accurate),
            outputs_exact=bool(outputs == "match" and check and check.is_exact),
            memory_verdict=check.memory_verdict if check else None,
            base_memory_peak_bytes=peak.base if peak else None,
            head_memory_peak_bytes=peak.head if peak else None,
            base_memory_growth_bytes=growth.base if growth else None,
            head_memory_growth_bytes=growth.head if growth else None,
            method=None if not rounds.values else "at once" if self.entry.ran_at_once(base, head) else "turns",
            measured=rounds,
            lacks_a_check=outputs == "unchecked" and is_to_be_compared and not self.case.variant(head.variant).check,
        )


def _short(error: float) -> float:
    return float(f"{error:.2g}")


def _at_the_speed_of(base_seconds: float | None, judgement: Judgement) -> float | None:
    """The head's time. Its own median would bring back the drift that pairing took out of the ratio."""
    return base_seconds / judgement.speedup if base_seconds and judgement.speedup else None
