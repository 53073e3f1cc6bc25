"""How large a slowdown must be for the screen to see it, on this machine and at this time."""

import math
import random
import statistics
import time

from runner.workflows.explore.screening import Screening

_MOST_REPEATS, _FEWEST_REPEATS = 30, 10


def visible_slowdown_percent(screening: Screening, threshold_percent: float, seconds: float) -> int | None:
    """Times some variations again, which must be in fresh processes. None if too few could be.

    Two timings of one variation differ only by noise, whatever the head has changed.
    """
    deadline = time.monotonic() + seconds
    timed = [variation for variation, look in screening.looks.items() if look.seconds]
    errors = []
    for variation in random.Random(0).sample(timed, min(len(timed), _MOST_REPEATS)):
        if time.monotonic() > deadline:
            break
        again = screening.look_within_bounds(variation)
        if again.seconds:
            errors.append(abs(again.slowdown - screening.looks[variation].slowdown))
    if len(errors) < _FEWEST_REPEATS:
        return None
    # A suspect must pass the threshold in several timings. Normal noise takes one in a hundred down by this much.
    margin = statistics.quantiles(errors, n=10, method="inclusive")[-1]
    return math.ceil((100 + threshold_percent) * math.exp(margin) - 100)
