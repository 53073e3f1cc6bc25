"""Groups of rows that establish a change together, where none does alone. docs/method.md explains the choices."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from runner.analysis import verdict
from runner.analysis.comparison import Row, RowGroup, by_pairing
from runner.analysis.scatter import Scatter, scatter_of
from runner.model.values import canonical

_LEAST_ROWS = 3
_LEAST_SHARE_LEANING = 2 / 3


class _Candidate(NamedTuple):
    # One axis with its value. Empty for a whole matrix.
    where: dict[str, Any]
    rows: list[Row]


def unspent_level(all_rows: Sequence[Row], comparisons_in_doubt: int) -> float:
    """The part of the false-alarm rate that was set aside for looks which the rows never had."""
    # A changed row has passed its whole share on to the others.
    in_doubt = [row for row in all_rows if row.verdict not in (*verdict.CHANGED, "reference")]
    return sum(verdict.level_after(row.rounds or 0, comparisons_in_doubt) for row in in_doubt)


def find_groups(rows: list[Row], threshold_percent: float, level: float) -> list[RowGroup]:
    """The chance of any false one is `level`. None only repeats what another says."""
    families = [_candidates(members) for members in _by_matrix(rows)]
    tests = sum(map(len, families))
    groups = []
    for candidates in families:
        groups += _distinct_groups(candidates, threshold_percent, level / tests)
    return groups


def _by_matrix(rows: list[Row]) -> list[list[Row]]:
    """The rows of each matrix in each pairing, where they are enough for a group."""
    judged = [row for row in rows if row.verdict != "reference"]
    matrices = defaultdict(list)
    for pairing, members in by_pairing(judged).items():
        for row in members:
            matrices[pairing, row.matrix].append(row)
    return [members for members in matrices.values() if len(members) >= _LEAST_ROWS]


def _candidates(rows: list[Row]) -> list[_Candidate]:
    """They depend on the matrix alone. Choosing them by the times would hide how many were tried."""
    by_value: dict[tuple[str, str], _Candidate] = {}
    for row in rows:
        for axis, value in row.axes.items():
            candidate = by_value.setdefault((axis, canonical(value)), _Candidate({axis: value}, []))
            candidate.rows.append(row)
    distinct: dict[frozenset[tuple[str | None, str]], _Candidate] = {}
    for candidate in (_Candidate({}, rows), *by_value.values()):
        if len(candidate.rows) >= _LEAST_ROWS:
            distinct.setdefault(frozenset(row.key for row in candidate.rows), candidate)
    return list(distinct.values())


def _distinct_groups(candidates: list[_Candidate], threshold_percent: float, level: float) -> list[RowGroup]:
    """The strongest first. A later one is kept only if it stands without the rows of those before it."""
    established = []
    for candidate in candidates:
        group = _judge(candidate, threshold_percent, level)
        if group:
            established.append((group, candidate))
    established.sort(key=lambda entry: _strength(*entry), reverse=True)
    kept: list[RowGroup] = []
    for group, candidate in established:
        explained = {key for other in kept if other.verdict == group.verdict for key in other.members}
        rest = [row for row in candidate.rows if row.key not in explained]
        of_the_rest = _judge(_Candidate(candidate.where, rest), threshold_percent, level)
        if of_the_rest and of_the_rest.verdict == group.verdict:
            kept.append(group)
    return sorted(kept, key=lambda group: group.verdict != "slower")


def _strength(group: RowGroup, candidate: _Candidate) -> float:
    """It grows with each row that has changed, and shrinks with each other row that the name takes in."""
    return abs(math.log(group.speedup)) * group.rows / math.sqrt(len(candidate.rows))


def _judge(candidate: _Candidate, threshold_percent: float, level: float) -> RowGroup | None:
    rows = [row for row in candidate.rows if row.verdict in ("same", "inconclusive") and row.low is not None]
    if len(rows) < _LEAST_ROWS:
        return None
    means = [statistics.fmean(row.measured.values) for row in rows]
    mean = statistics.fmean(means)
    sign = math.copysign(1, mean)
    # The change must hold whether or not the slow blocks that are in doubt count.
    with_slow_blocks = mean + statistics.fmean(row.measured.doubt for row in rows)
    if min(sign * mean, sign * with_slow_blocks) <= math.log1p(threshold_percent / 100):
        return None
    leaning = sum(sign * own > 0 for own in means)
    rounds = statistics.median_low(len(row.measured.values) for row in rows)
    if leaning < _LEAST_SHARE_LEANING * len(rows) or rounds < verdict.rounds_needed(abs(mean)):
        return None
    if any(len(set(row.measured.parents)) < row.measured.parents_needed(abs(mean)) for row in rows):
        return None
    scatter = _scatter(rows, means, rounds)
    if abs(mean) <= scatter.margin(level):
        return None
    margin = scatter.margin(verdict.INTERVAL_LEVEL)
    return RowGroup(
        matrix=rows[0].matrix,
        where=candidate.where,
        base=rows[0].base,
        head=rows[0].head,
        build=rows[0].build,
        verdict="faster" if mean > 0 else "slower",
        speedup=math.exp(mean),
        low=math.exp(mean - margin),
        high=math.exp(mean + margin),
        rows=len(rows),
        leaning=leaning,
        rounds=rounds,
        members=frozenset(row.key for row in rows),
    )


def _scatter(rows: Sequence[Row], means: Sequence[float], rounds: int) -> Scatter:
    """Of the mean of the rows' means. Rows can err together, so their errors are added up by round and by parent."""
    by_round = defaultdict[int, float](float)
    by_parent = defaultdict[int, list[float]](list)
    for row, mean in zip(rows, means, strict=True):
        measured = row.measured
        count = len(measured.values)
        weight = 1 / (len(rows) * math.sqrt(count * (count - 1)))
        for number, parent, value in zip(measured.numbers, measured.parents, measured.values, strict=True):
            by_round[number] += weight * (value - mean)
            by_parent[parent].append(value - mean)
    errors = [error for own in by_parent.values() for error in own]
    shared = scatter_of(errors, [parent for parent, own in by_parent.items() for _ in own])
    return Scatter(
        rounds=rounds,
        deviation=math.hypot(*by_round.values()) * math.sqrt(rounds),
        parents=statistics.median(row.measured.scatter.parents for row in rows),
        expected_offset=statistics.median(row.measured.scatter.expected_offset for row in rows),
        seen_offset=shared.seen_offset,
    )
