"""The size at which a suspect's symptom begins, and a small size that shows a wrong result."""

import itertools
import math

from runner.cases.calls.variation import Change, Variation
from runner.workflows.explore.causes import Causes, Suspect

# Lengths past a boundary that must agree with it. Otherwise it may be about odd lengths, or a vector's tail.
_STEPS_TO_CHECK = (1, 2, 3, 5)
# A result that is wrong for one rare value begins at the size where that value is first drawn, which each seed moves.
_OTHER_SEEDS = range(1, 13)


def settle_size(causes: Causes, suspect: Suspect) -> None:
    variation = suspect.variation
    sized = next((own for own in variation.changes if own.at), None)
    changes = causes.screening.changes_for(variation.given)
    ladder = [own for own in changes if own.at and (own.target == sized.target if sized else own.aspect == "scale")]
    if not (ladder and (at := ladder[0].at)):
        return

    def has_it(length: int, again: bool = False) -> bool | None:
        """None where that cannot be told."""
        if not causes.has_time or (look := causes.look(variation.with_change(at(length)), again)).fate != "compared":
            return None
        return causes.shows(suspect.symptom, look, suspect.severity)

    rungs = {length: has_it(length) for length in sorted(own.length for own in ladder if own.length)}
    known = [(length, found) for length, found in rungs.items() if found is not None]
    flips = [(one, other) for one, other in itertools.pairwise(known) if one[1] != other[1]]
    showing = [length for length, found in known if found]
    if len(flips) == 1:
        (low, is_below), (high, _) = flips[0]
        while high - low > 1 and (found := has_it(middle := max(low + 1, math.isqrt(low * high)))) is not None:
            low, high = (middle, high) if found == is_below else (low, middle)
        showing += [] if is_below else [high]
        sides = [(low - step, is_below) for step in (0, *_STEPS_TO_CHECK) if low > step]
        sides += [(high + step, not is_below) for step in (0, *_STEPS_TO_CHECK)]
        if high - low == 1 and all(has_it(length, again=True) is expected for length, expected in sides):
            ends = [variation.with_change(at(length)) for length in ((low, high) if is_below else (high, low))]
            if suspect.symptom == "slower" or all(causes.screen.goes_wrong(ends[0].call, s) for s in _OTHER_SEEDS):
                suspect.boundary = _in_words(causes, suspect, ladder[0], ends, "up to" if is_below else "from")
    if suspect.symptom != "slower" and (smallest := min(showing, default=0)):
        look = causes.look(smaller := variation.with_change(at(smallest)))
        if smaller.call.elements < variation.call.elements and causes.shows(suspect.symptom, look, suspect.severity):
            suspect.variation, suspect.look = smaller, look


def _in_words(causes: Causes, suspect: Suspect, change: Change, ends: list[Variation], side: str) -> str:
    """`ends` are the neighbours with and without the symptom. Empty for a slowdown that only grows with the size."""
    inside, outside = map(causes.look, ends)
    if suspect.symptom == "slower" and inside.slowdown - outside.slowdown < suspect.severity / 3:
        return ""
    length = next(own.length for own in ends[0].changes if own.target == change.target)
    sizes = f"{ends[0].call.elements:,} elements, and not with {ends[1].call.elements:,}"
    return f"The screen saw it {side} {change.target}={length} (with {sizes})."
