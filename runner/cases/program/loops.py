"""How a timing is measured, given what a trial has shown of the loop that repeats it."""

from collections.abc import Sequence
from typing import NamedTuple

from runner.model.program import Ending, Sighting, Trial

# A clock around other timings gets a row if one call of it takes no longer than this.
MOST_SECONDS_OF_AN_ENCLOSING_CALL = 5
# The check runs a loop several times, and every later timing's setup runs it once.
_MOST_SECONDS_TO_CHECK, _MOST_SECONDS_TO_REPLAY = 10, 2
# The check looks at the result of each call, which takes far longer than a tiny call does.
_MOST_PASSES_TO_CHECK = 10_000


class Listing(NamedTuple):
    """One run of a program in one build."""

    build: str
    sightings: dict[str, Sighting]
    ending: Ending
    trials: dict[str, Trial]


class Repetition(NamedTuple):
    # Each call then gets a process of its own.
    is_once: bool
    passes: int
    # Whether one call makes all the passes. Otherwise the results are compared after that many calls too.
    is_whole: bool = False
    is_too_long_to_check: bool = False


def needs_a_trial(sighting: Sighting, ending: Ending) -> bool:
    """A loop that leaves its data as it was makes the same call in every pass."""
    is_short = (sighting.seconds or 0) <= MOST_SECONDS_OF_AN_ENCLOSING_CALL
    may_differ = sighting.effect in ("changes", "loops") or (sighting.effect == "encloses" and is_short)
    return may_differ and ending.passes.get(sighting.key, 1) > 1 and not (sighting.error or sighting.once)


def repetition_of(key: str, listings: Sequence[Listing]) -> Repetition:
    having = [own for own in listings if key in own.sightings]
    counts = {own.ending.passes.get(key, 1) for own in having}
    passes = max(counts)
    trials = [own.trials[key] for own in having if key in own.trials]
    is_repeated = any(key in own.ending.repeated for own in having)
    sightings = [own.sightings[key] for own in having]
    is_cold = any(own.once == "first" or (own.effect == "encloses" and passes == 1) for own in sightings)
    cannot_repeat = any(own.once == "only" for own in sightings) or any(trial.differs for trial in trials)
    if cannot_repeat or (is_cold and not is_repeated):
        return Repetition(True, passes, is_whole=passes > 1)
    if len(counts) > 1 and any(own.times_its_loops for own in sightings):  # one build has more to do than another
        return Repetition(any(trial.has_state for trial in trials), passes, is_whole=True)
    if not any(trial.has_state for trial in trials):
        return Repetition(False, 1)
    is_too_long = passes > _MOST_PASSES_TO_CHECK or any(trial.seconds > _MOST_SECONDS_TO_CHECK for trial in trials)
    return Repetition(False, 1 if is_too_long else passes, is_too_long_to_check=is_too_long)


def loops_to_replay(listings: Sequence[Listing]) -> tuple[list[str], list[str]]:
    """Of those that the rest of the program depends on: the keys of those to run in full, and the others' lines."""
    keys, lines, seconds = list[str](), list[str](), 0.0
    for own in listings:
        for key, trial in own.trials.items():
            is_needed = key in own.ending.handed_on or own.ending.error
            if key in keys or not (is_needed and trial.has_state) or own.sightings[key].effect == "encloses":
                continue
            if trial.differs or seconds + trial.seconds <= _MOST_SECONDS_TO_REPLAY:
                keys.append(key)
                seconds += trial.seconds
            else:
                lines.append(own.sightings[key].line)
    return keys, list(dict.fromkeys(lines))
