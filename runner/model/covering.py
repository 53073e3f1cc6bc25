"""A few cases that stand for the others of their matrix, with which they share their code."""

from collections.abc import Hashable, Sequence

from runner.model.matrix import Case


def covering_cases(cases: Sequence[Case]) -> set[str]:
    """By their ids. Together they have each value of the longest axis, and each combination of the other axes."""
    traits = {case.id: _traits(case) for case in sorted(cases, key=lambda case: len(case.variants))}
    chosen: set[str] = set()
    seen: set[Hashable] = set()
    for is_wanted in (seen.isdisjoint, lambda own: not own <= seen):
        for case_id, own in traits.items():
            if is_wanted(own):
                chosen.add(case_id)
                seen.update(own)
    return chosen


def _traits(case: Case) -> set[Hashable]:
    matrix = case.matrix
    if matrix.program or not matrix.axes:  # each case may have code of its own
        return {case.id}
    longest = max(matrix.axes.values(), key=len)[0]
    code = matrix.name, case.threads, case.prelude, *(variant.name for variant in case.variants)
    size = {name: value for name, value in case.values.items() if name in longest}
    others = {name: value for name, value in case.values.items() if name not in longest}
    return {(matrix.name, repr(size)), (code, repr(others))}
