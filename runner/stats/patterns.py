"""Short rules over the axes that say where the rows with one verdict are."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_MOST_RULES = 3
_MOST_CONDITIONS = 3
_BEAM_WIDTH = 12
_LEAST_SHARE = 0.8
_CHANCE_OF_A_SPURIOUS_RULE = 0.01

Condition = tuple[str, str]


@dataclass(frozen=True)
class Rule:
    # All must hold. With none, the rule is about every row.
    conditions: tuple[Condition, ...]
    # The positions of the rows that meet the conditions and have the verdict.
    hits: tuple[int, ...]
    total: int


def find_rules(rows: Sequence[Mapping[str, str]], verdicts: Sequence[str], wanted: str, opposite: str) -> list[Rule]:
    """A rule covers mostly `wanted` rows, no `opposite` row, and is unlikely to be chance."""
    everything = (1 << len(rows)) - 1
    targets, opposites = (_bits([i for i, v in enumerate(verdicts) if v == kind]) for kind in (wanted, opposite))
    if len(rows) > 1 and targets == everything:
        return [Rule((), tuple(range(len(rows))), len(rows))]
    positions = defaultdict(list)
    for position, row in enumerate(rows):
        for condition in row.items():
            positions[condition].append(position)
    masks = {condition: _bits(found) for condition, found in positions.items() if 1 < len(found) < len(rows)}
    rules: list[Rule] = []
    unexplained = everything
    while len(rules) < _MOST_RULES and (best := _best_rule(masks, targets, opposites, unexplained, everything)):
        conditions, covered = best
        hits = tuple(position for position in range(len(rows)) if (covered & targets) >> position & 1)
        in_axis_order = tuple(condition for condition in rows[hits[0]].items() if condition in conditions)
        rules.append(Rule(in_axis_order, hits, covered.bit_count()))
        unexplained &= ~covered
    return rules


def _best_rule(
    masks: dict[Condition, int], targets: int, opposites: int, unexplained: int, everything: int
) -> tuple[frozenset[Condition], int] | None:
    """A beam search, which adds one condition at a time."""
    accepted = []
    beam: list[tuple[frozenset[Condition], int]] = [(frozenset(), everything)]
    seen = {everything}
    for length in range(1, _MOST_CONDITIONS + 1):
        scored = []
        for conditions, parent in beam:
            for condition, mask in masks.items():
                covered = parent & mask
                if covered in seen or (covered & targets & unexplained).bit_count() < 2:
                    continue
                seen.add(covered)
                log_chance = _log_chance(covered & unexplained, targets & unexplained, unexplained)
                scored.append((log_chance, conditions | {condition}, covered))
        for log_chance, conditions, covered in scored:
            # Corrected for every rule of this length that could have been tried.
            corrected = log_chance + math.log(math.comb(len(masks), length))
            explains_all = covered == targets and covered.bit_count() > length
            is_true = not covered & opposites and (covered & targets).bit_count() >= _LEAST_SHARE * covered.bit_count()
            if is_true and (corrected < math.log(_CHANCE_OF_A_SPURIOUS_RULE) or (explains_all and length == 1)):
                accepted.append((corrected, conditions, covered))
        beam = [entry[1:] for entry in sorted(scored, key=lambda entry: entry[0])[:_BEAM_WIDTH]]
    return min(accepted, key=lambda entry: entry[0])[1:] if accepted else None


def _log_chance(covered: int, targets: int, population: int) -> float:
    """Fisher's exact test: that so many targets fall among the covered rows by luck."""
    size, marked, drawn = population.bit_count(), targets.bit_count(), covered.bit_count()
    hits = (covered & targets).bit_count()
    if hits * size <= marked * drawn:
        return 0.0
    first = _log_choose(marked, hits) + _log_choose(size - marked, drawn - hits) - _log_choose(size, drawn)
    term = tail = 1.0
    for more in range(hits, min(marked, drawn)):
        term *= (marked - more) * (drawn - more) / ((more + 1) * (size - marked - drawn + more + 1))
        tail += term
        if term < 1e-6:
            break
    return first + math.log(tail)


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _bits(positions: list[int]) -> int:
    return sum(1 << position for position in positions)
