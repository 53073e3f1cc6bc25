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


@dataclass(frozen=True)
class _Rows:
    """Sets of rows, each as the bits of a number."""

    targets: int
    opposites: int
    undecided: int
    everything: int
    sizes: Sequence[float]

    def is_true_of(self, covered: int) -> bool:
        """An inconclusive row speaks neither for a rule nor against it, as long as most rows have a verdict."""
        hits, decided = (covered & self.targets).bit_count(), (covered & ~self.undecided).bit_count()
        return not covered & self.opposites and hits >= _LEAST_SHARE * decided and 2 * hits > covered.bit_count()

    def worth(self, covered: int, unexplained: int) -> float:
        """How much of the change a rule explains, less for every other row that it takes in."""
        explained = sum(self.sizes[position] for position in _positions(covered & self.targets & unexplained))
        return explained * math.sqrt((covered & self.targets).bit_count() / covered.bit_count())


def find_rules(
    rows: Sequence[Mapping[str, str]], verdicts: Sequence[str], sizes: Sequence[float], wanted: str, opposite: str
) -> list[Rule]:
    """A rule covers mostly `wanted` rows, no `opposite` row, and is unlikely to be chance."""
    targets, opposites, undecided = (
        _bits([position for position, verdict in enumerate(verdicts) if verdict == kind])
        for kind in (wanted, opposite, "inconclusive")
    )
    sets = _Rows(targets, opposites, undecided, (1 << len(rows)) - 1, sizes)
    positions = defaultdict(list)
    for position, row in enumerate(rows):
        for condition in row.items():
            positions[condition].append(position)
    masks = {condition: _bits(found) for condition, found in positions.items() if 1 < len(found) < len(rows)}
    rules: list[Rule] = []
    unexplained = sets.everything
    while len(rules) < _MOST_RULES and (best := _best_rule(masks, sets, unexplained)):
        conditions, covered = best
        hits = _positions(covered & targets)
        in_axis_order = tuple(condition for condition in rows[hits[0]].items() if condition in conditions)
        rules.append(Rule(in_axis_order, hits, covered.bit_count()))
        unexplained &= ~covered
    if not rules and len(rows) > 1 and not opposites and targets.bit_count() >= _LEAST_SHARE * len(rows):
        return [Rule((), _positions(targets), len(rows))]
    return rules


def _best_rule(masks: dict[Condition, int], sets: _Rows, unexplained: int) -> tuple[frozenset[Condition], int] | None:
    """A beam search, which adds one condition at a time."""
    accepted = []
    beam: list[tuple[frozenset[Condition], int]] = [(frozenset(), sets.everything)]
    seen = {sets.everything}
    targets = sets.targets & unexplained
    for length in range(1, _MOST_CONDITIONS + 1):
        scored = []
        for conditions, parent in beam:
            for condition, mask in masks.items():
                covered = parent & mask
                if covered in seen or (covered & targets).bit_count() < 2:
                    continue
                seen.add(covered)
                log_chance = _log_chance(covered & unexplained, targets, unexplained)
                scored.append((log_chance, conditions | {condition}, covered))
        for log_chance, conditions, covered in scored:
            # Corrected for every rule of this length that could have been tried.
            corrected = log_chance + math.log(math.comb(len(masks), length))
            explains_all = covered == sets.targets and length == 1
            if sets.is_true_of(covered) and (corrected < math.log(_CHANCE_OF_A_SPURIOUS_RULE) or explains_all):
                accepted.append((conditions, covered))
        beam = [entry[1:] for entry in sorted(scored, key=lambda entry: entry[0])[:_BEAM_WIDTH]]
    return max(accepted, key=lambda entry: sets.worth(entry[1], unexplained), default=None)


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


def _positions(bits: int) -> tuple[int, ...]:
    return tuple(position for position, digit in enumerate(reversed(f"{bits:b}")) if digit == "1")
