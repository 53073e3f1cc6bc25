"""Finds the rows of a script that differ only in their function or description, and so are compared with each other."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from runner.model.matrix import REFERENCE_VARIANT, SOLE_VARIANT, ListedCase
from runner.model.program import Sighting
from runner.model.values import canonical

# The labels of a Timer that choose a table and a line of torch's `Compare`. The description chooses the column.
_OTHER_LABELS = ("label", "sub_label", "env")
_LOOP = re.compile(r"(?m)^\s*(?:for .* in|while) (.*):")


class Candidate(NamedTuple):
    case: ListedCase
    sighting: Sighting

    @property
    def is_reference(self) -> bool:
        return self.case.variants == (REFERENCE_VARIANT,)

    @property
    def manner(self) -> Hashable:
        """One call is not set against a whole loop, nor a first call against a later one."""
        case, timing = self.case, self.case.timing
        assert timing
        variant = SOLE_VARIANT if self.is_reference else case.variants[0]
        return case.threads, variant, timing.passes_in_a_call, *_LOOP.findall(timing.stmt)

    @property
    def inputs(self) -> frozenset[str]:
        """The forms of the tensors that lie nearest. The others are weights, which belong to the function."""
        form = self.sighting.form
        nearest = min((path.count(".") for path in form), default=0)
        return frozenset(text for path, text in form.items() if path.count(".") == nearest)


_Identity = Callable[[Candidate], str | None]


def families_of(candidates: Sequence[Candidate]) -> dict[str, int]:
    """From the ids of the cases that have siblings to the numbers of their families."""
    working = [own for own in candidates if own.case.timing and not own.case.timing.failures]
    families = _families(working, _description, _OTHER_LABELS, needs_equal_inputs=False)
    described = {own.case.id for family in families for own in family}
    rest = [own for own in working if own.case.id not in described]
    families += _families(rest, _function, (), needs_equal_inputs=True)
    return {own.case.id: number for number, family in enumerate(families, 1) for own in family}


def _description(candidate: Candidate) -> str | None:
    return candidate.sighting.labels.get("description")


def _function(candidate: Candidate) -> str:
    return candidate.sighting.functions


def _families(
    candidates: Sequence[Candidate], identity: _Identity, must_be_equal: Sequence[str], needs_equal_inputs: bool
) -> list[list[Candidate]]:
    names = _axes_that_name(candidates, identity).difference(must_be_equal)
    groups = defaultdict[Hashable, list[list[Candidate]]](list)

    def may_join(own: Candidate, family: list[Candidate]) -> bool:
        # A reference has its data in a form of its own, such as an image.
        is_a_scale = own.is_reference and not family[0].is_reference
        has_the_inputs = is_a_scale or own.inputs == family[0].inputs or not needs_equal_inputs
        return has_the_inputs and identity(own) not in map(identity, family)

    for own in sorted(candidates, key=lambda own: own.is_reference):
        others = {name: value for name, value in own.case.values.items() if name not in names}
        families = groups[own.manner, canonical(others)]
        if family := next((family for family in families if may_join(own, family)), None):
            family.append(own)
        else:
            families.append([own])
    return [family for families in groups.values() for family in families if len(family) > 1]


def _axes_that_name(candidates: Sequence[Candidate], identity: _Identity) -> set[str]:
    """Those that have one text or flag for each identity, as `name` has in `for name, function in …`."""
    seen = defaultdict[tuple[str, str | None], set[str]](set)
    of_the_data = set()
    for own in candidates:
        for name, value in own.case.values.items():
            seen[name, identity(own)].add(canonical(value))
            if not isinstance(value, str | bool | None):
                of_the_data.add(name)
    of_the_data.update(name for (name, _), values in seen.items() if len(values) > 1)
    return {name for name, _ in seen} - of_the_data
