"""The size at which a slowdown is worst. Its simplest case can make it look harmless."""

import math

from runner.cases.calls.variation import Change, Variation
from runner.measure.screen import Look
from runner.model.search import WorstSize
from runner.workflows.explore.causes import Causes, Suspect

_LENGTHS = tuple(8**power for power in range(8))
# A dimension that got shorter leaves room for another to grow.
_PASSES = 2
# Logarithms of how much worse a size must be: to go on from it, and to be reported.
_WORSE, _CLEARLY_WORSE = math.log(1.15), math.log(1.5)
# The next length would take the head many seconds.
_LONGEST_CALL_SECONDS = 0.1


def find_worst_size(causes: Causes, suspect: Suspect) -> WorstSize | None:
    """Tries one dimension after the other, each from the worst size so far."""
    changes = causes.screening.changes_for(suspect.variation.given)
    dimensions = {own.target: own for own in changes if own.aspect == "size" and own.at}
    worst, look = suspect.variation, suspect.look
    for dimension in [*dimensions.values()] * _PASSES:
        worst, look = _worst_along(causes, dimension, worst, look)
    if look.slowdown < suspect.severity + _CLEARLY_WORSE:
        return None
    # The worst of many looks is partly luck, so a second one has to agree.
    look = min(look, causes.look(worst, again=True), key=lambda own: own.slowdown)
    if look.slowdown < suspect.severity + _CLEARLY_WORSE:
        return None
    shapes = tuple(tensor.shape for tensor in worst.call.tensors)
    return WorstSize(shapes=shapes, base_seconds=look.seconds, speedup=float(f"{math.exp(-look.slowdown):.3g}"))


def _worst_along(causes: Causes, dimension: Change, worst: Variation, worst_look: Look) -> tuple[Variation, Look]:
    assert dimension.at
    for length in _LENGTHS:
        if not causes.has_time:
            break
        variation = worst.with_change(dimension.at(length))
        look = causes.look(variation)
        if look.slowdown > worst_look.slowdown + _WORSE:
            worst, worst_look = variation, look
        if look.fate == "too large" or look.seconds * math.exp(look.slowdown) > _LONGEST_CALL_SECONDS:
            break
    return worst, worst_look
