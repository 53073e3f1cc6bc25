"""How far the mean of a row's rounds can be from the truth. docs/method.md explains the choices.

Each round has an error of its own, and the rounds of one pair of parents share a further one, their offset. A few
parents say little about its size, so an expected offset is added to what they show, and fades as they become more.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

# The expected offset counts as much as one that was seen with so many degrees of freedom.
_WEIGHT_OF_THE_EXPECTED = 3


class Scatter(NamedTuple):
    """Of log speed-ups."""

    rounds: int = 0
    # The standard deviation from round to round.
    deviation: float = 0
    # Parents with unequal shares of the rounds count as fewer.
    parents: float = 1
    expected_offset: float = 0
    seen_offset: float = 0
    shares_processes: bool = False

    def margin(self, level: float) -> float:
        """Half the width of an interval that misses the truth with this chance. Its freedom is Satterthwaite's."""
        of_the_rounds = self.deviation**2 / self.rounds
        freedom = _WEIGHT_OF_THE_EXPECTED + self.parents - 1
        squared_offset = self.expected_offset**2 * _WEIGHT_OF_THE_EXPECTED / freedom + self.seen_offset**2
        # Less what the rounds' own deviation has of it.
        of_the_parents = squared_offset * max(1 / self.parents - (1 - 1 / self.parents) / (self.rounds - 1), 0)
        variance = of_the_rounds + of_the_parents
        if not variance:
            return 0
        if self.shares_processes and self.seen_offset > self.expected_offset:
            freedom = self.parents  # a process can be off by far more than was expected, which then tells nothing
        together = variance**2 / (of_the_rounds**2 / (self.rounds - 1) + of_the_parents**2 / freedom)
        return t_quantile(level, 1 + round(together, 1)) * math.sqrt(variance)


def scatter_of(
    values: Sequence[float], parents: Sequence[int] = (), expected_offset: float = 0, processes: Sequence[int] = ()
) -> Scatter:
    """A round whose parent or process is 0, or is not given, shares that with no other."""
    if not values:
        return Scatter()
    mean = sum(values) / len(values)
    deviation = standard_deviation(values, mean)
    by_parent = _grouped(values, parents)
    effective = effective_parents([len(own) for own in by_parent])
    seen = _seen_offset(by_parent, mean)
    if any(processes):
        seen = max(seen, _seen_offset(_grouped(values, processes), mean))
    return Scatter(len(values), deviation, effective, expected_offset, seen, any(processes))


def _grouped(values: Sequence[float], keys: Sequence[int]) -> list[list[float]]:
    groups = defaultdict[int, list[float]](list)
    for position, value in enumerate(values):
        groups[keys[position] if keys and keys[position] else -1 - position].append(value)
    return [*groups.values()]


def effective_parents(rounds_under_each: Sequence[float]) -> float:
    return sum(rounds_under_each) ** 2 / sum(rounds**2 for rounds in rounds_under_each)


def _seen_offset(groups: Sequence[Sequence[float]], mean: float) -> float:
    """By an analysis of variance."""
    rounds = sum(map(len, groups))
    if not 1 < len(groups) < rounds:
        return 0
    means = [sum(own) / len(own) for own in groups]
    pairs = list(zip(groups, means, strict=True))
    between = sum(len(own) * (middle - mean) ** 2 for own, middle in pairs) / (len(groups) - 1)
    within = sum((value - middle) ** 2 for own, middle in pairs for value in own) / (rounds - len(groups))
    usual_size = (rounds - sum(len(own) ** 2 for own in groups) / rounds) / (len(groups) - 1)
    return math.sqrt(max(between - within, 0) / usual_size)


def standard_deviation(values: Sequence[float], mean: float) -> float:
    """Of a sample; 0 for one value. `statistics.stdev` works in exact fractions, which large reports cannot afford."""
    return math.sqrt(sum((value - mean) ** 2 for value in values) / max(len(values) - 1, 1))


@functools.lru_cache(maxsize=1 << 16)
def t_quantile(two_sided_level: float, rounds: float) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(rounds - 1, two_sided_level / 2))
