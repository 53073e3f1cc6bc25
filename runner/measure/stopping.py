"""Which cases need another round."""

from collections.abc import Iterable

from runner.analysis.samples import Samples
from runner.analysis.verdict import FIRST_LOOK, Judgement, leaves_slowdown_open
from runner.model.experiment import Experiment
from runner.model.matrix import Case
from runner.model.records import Cell

OpenCases = list[tuple[Case, list[Cell]]]
# One whose interval leaves out 1 tells its reader something, and often lies so near the threshold that time is wasted.
_WEIGHT_OF_A_LEANING_ROW = 2 / 3


def open_cases(experiment: Experiment, samples: Samples, cases: Iterable[Case]) -> OpenCases:
    """Each with the cells that are still to be timed."""
    options, in_doubt, found = experiment.options, samples.comparisons_in_doubt(experiment), []
    for case in cases:
        entry = samples[case]
        working = entry.working_cells
        wanted = {cell for cell in working if entry.rounds(cell) < max(FIRST_LOOK, options.min_rounds)}
        for pair in filter(set(working).issuperset, experiment.judged_pairs(case)):
            if not entry.judge(pair, options.threshold_percent, in_doubt).is_settled:
                wanted.update(pair)
        found += [(case, [cell for cell in working if cell in wanted])] if wanted else []
    return found


def undecided_rows(experiment: Experiment, samples: Samples) -> tuple[float, int]:
    """How many, and of how many."""
    judged = _judgements(experiment, samples)
    leans = [not (j.low or 1) <= 1 <= (j.high or 1) for j in judged if j.verdict == "inconclusive"]
    return len(leans) - sum(leans) * (1 - _WEIGHT_OF_A_LEANING_ROW), len(judged)


def may_hide_a_slowdown(experiment: Experiment, samples: Samples) -> bool:
    """Whether an inconclusive row would keep the run from passing."""
    threshold = experiment.options.threshold_percent
    undecided = (own for own in _judgements(experiment, samples) if own.verdict == "inconclusive")
    return any(leaves_slowdown_open(own.low, threshold) for own in undecided)


def _judgements(experiment: Experiment, samples: Samples) -> list[Judgement]:
    """Of the rows that the run was started for, as far as they have been timed."""
    threshold, in_doubt = experiment.options.threshold_percent, samples.comparisons_in_doubt(experiment)
    pairs_of = experiment.pairs_across_builds if len(experiment.builds) > 1 else experiment.pairs_within_builds
    rows = ((samples[case], pair) for case in experiment.cases for pair in pairs_of(case))
    return [entry.judge(pair, threshold, in_doubt) for entry, pair in rows if entry.round_values(*pair)]
