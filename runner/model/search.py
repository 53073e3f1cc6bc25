"""What `runner explore` has tried and found. It is part of `run.json`, whose cases are the confirmed findings."""

from typing import Literal

from runner.model.frozen import Frozen

# From the worst down.
Symptom = Literal["fails", "wrong", "less accurate", "more memory", "slower"]
# What became of a variation. `rejected` is by the base, and `unchecked` ran but gave nothing to compare.
Fate = Literal["compared", "unchecked", "rejected", "too large", "not reached"]
RAN: tuple[Fate, ...] = ("compared", "unchecked")
FINDINGS = "Findings"


class WorstSize(Frozen):
    """Where the screen saw a slowdown at its worst."""

    # Of the call's tensors.
    shapes: tuple[tuple[int, ...], ...]
    base_seconds: float
    speedup: float


class Finding(Frozen):
    symptom: Symptom
    # Both are stored empty for a given case, whose texts may be private.
    label: str = ""
    code: str = ""
    # Its position among the run's rows. An older search has only the label.
    row: int | None = None
    is_given: bool = False
    # Other changes that have the same effect, and how many variations showed it in all.
    alike: tuple[str, ...] = ()
    variations: int = 1
    boundary: str = ""
    worst: WorstSize | None = None


class Coverage(Frozen):
    operator: str
    fates: dict[Fate, int]
    # For each kind of change, how many of the variations that ran on both sides had one.
    aspects: dict[str, int]

    @property
    def has_run(self) -> bool:
        return any(self.fates.get(fate) for fate in RAN)


class Search(Frozen):
    seed: int
    seconds: float
    # The command that repeats it.
    command: str
    coverage: tuple[Coverage, ...]
    # What became of the given cases themselves.
    given: dict[Fate, int] = {}
    # Whether they all got an ordinary run. In an older search only the suspects did.
    has_judged_the_given: bool = False
    findings: tuple[Finding, ...] = ()
    # Suspects that were measured in fresh processes and are no rows. They still share the chance of a false alarm.
    dropped: int = 0
    # Suspects that were neither confirmed nor ruled out.
    undecided: tuple[str, ...] = ()
    # The cases and calls that could not be varied, and why.
    gaps: tuple[str, ...] = ()
    # Whether one of those has work that the search has not looked at.
    has_passed_over: bool = False
    # The least slowdown of a variation that the screen would have seen despite its noise. None if that is not known.
    visible_slowdown_percent: int | None = None

    def total(self, *fates: Fate) -> int:
        return sum(own.fates.get(fate, 0) for own in self.coverage for fate in fates)

    @property
    def is_complete(self) -> bool:
        """Whether every single change was tried, and every given case and call has run."""
        is_cut_short = self.total("not reached") or self.given.get("not reached")
        return all(own.has_run for own in self.coverage) and not (is_cut_short or self.has_passed_over)
