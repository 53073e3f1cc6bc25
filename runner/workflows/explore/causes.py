"""From the variations that looked bad to a few suspects: each is shrunk, and those with one cause become one."""

import time
from dataclasses import dataclass, field
from typing import get_args

from runner.cases.calls.code import whole_code
from runner.cases.calls.variation import Change, Variation
from runner.measure.screen import CRASH, Look
from runner.model.search import Symptom, WorstSize
from runner.workflows.explore.screening import Looker, Screening

# A simpler case stands for another if it keeps this share of how bad that is.
_SHARE_TO_KEEP: dict[Symptom, float] = {"fails": 1, "wrong": 0.1, "less accurate": 0, "more memory": 0.5, "slower": 0.5}


@dataclass
class Suspect:
    symptom: Symptom
    variation: Variation
    look: Look
    # The simplest variations that have this cause, and how many of the screened ones it explains.
    members: dict[Variation, float] = field(default_factory=dict)
    variations: int = 0
    boundary: str = ""
    worst: WorstSize | None = None

    @property
    def severity(self) -> float:
        return self.look.symptoms[self.symptom]


class Causes:
    def __init__(self, screen: Looker, screening: Screening, seconds: float) -> None:
        screen.close()  # what was only the luck of one pair of processes does not come back in the next
        self.screen, self.screening, self._deadline = screen, screening, time.monotonic() + seconds
        self._looks: dict[str, Look] = {}
        self._suspects: dict[object, Suspect] = {}
        # The head crashed or gave another result once, and then did not.
        self.unrepeated: list[tuple[Symptom, Variation]] = []

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def find(self) -> list[Suspect]:
        """The worst first."""
        seen = [(symptom, own, look) for own, look in self.screening.looks.items() for symptom in look.symptoms]
        # The simplest first, since those explain the others without a further look.
        seen.sort(key=lambda entry: (len(entry[1].changes), -entry[2].symptoms[entry[0]]))
        for symptom, variation, look in seen:
            if suspect := self._explaining(symptom, variation, look) or self._inquire(symptom, variation, look):
                suspect.variations += 1
        return sorted(self._suspects.values(), key=lambda own: (get_args(Symptom).index(own.symptom), -own.severity))

    def look(self, variation: Variation, again: bool = False) -> Look:
        if (code := whole_code(variation.call, "cpu")) not in self._looks or again:
            self._looks[code] = self.screening.look_within_bounds(variation)
        return self._looks[code]

    def shows(self, symptom: Symptom, look: Look, severity: float) -> bool:
        return symptom in look.symptoms and look.symptoms[symptom] >= _SHARE_TO_KEEP[symptom] * severity

    def _explaining(self, symptom: Symptom, variation: Variation, look: Look) -> Suspect | None:
        least = _SHARE_TO_KEEP[symptom] * look.symptoms[symptom]
        for suspect in (own for own in self._suspects.values() if own.symptom == symptom):
            for member, severity in suspect.members.items():
                if member.given == variation.given and {*member.changes} <= {*variation.changes} and severity >= least:
                    return suspect
        return None

    def _inquire(self, symptom: Symptom, variation: Variation, first: Look) -> Suspect | None:
        look = self.look(variation) if self.has_time else first
        if symptom == "wrong" and self._is_the_bases_doing(variation, first, look):
            self.screening.looks[variation] = first._replace(fate="unchecked")
            return None
        if symptom not in look.symptoms:
            if symptom == "wrong" or CRASH.match(first.cause):
                self.unrepeated.append((symptom, variation))
            return None
        severity = min(look.symptoms[symptom], first.symptoms[symptom])
        for change in reversed(variation.changes):
            if self.has_time and self.shows(
                symptom, found := self.look(simpler := variation.without(change)), severity
            ):
                variation, look = simpler, found
        return self._file(symptom, variation, look)

    def _is_the_bases_doing(self, variation: Variation, first: Look, second: Look) -> bool:
        """It races, or reads what nobody wrote. That can give one result twice, so a lone difference is tested."""
        is_gone = "wrong" not in second.symptoms
        return second.digest != first.digest or (is_gone and self.screen.reads_unwritten(variation.call))

    def _file(self, symptom: Symptom, variation: Variation, look: Look) -> Suspect:
        """Changes of the same kinds, to one function, count as one cause."""
        key = symptom, variation.given.function, frozenset(map(_kind_of, variation.changes))
        suspect = self._suspects.setdefault(key, Suspect(symptom, variation, look))
        suspect.members[variation] = look.symptoms[symptom]
        worst = max(suspect.members.values())
        is_telling = self.shows(symptom, look, worst)
        if not self.shows(symptom, suspect.look, worst) or (
            is_telling and self._rank(variation) < self._rank(suspect.variation)
        ):
            suspect.variation, suspect.look = variation, look
        return suspect

    def _rank(self, variation: Variation) -> list[int]:
        """The changes are listed with the most ordinary of each kind first."""
        return [self.screening.changes_for(variation.given).index(change) for change in variation.changes]


def _kind_of(change: Change) -> str:
    """A memory format and a view lead to different code, and so does each flag."""
    if change.aspect == "layout":
        return change.target.partition(" ")[0]
    return change.target if change.aspect == "flag" else change.aspect.replace("scale", "size")
