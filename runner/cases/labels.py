"""The labels of cases: short enough for their number, and different from each other."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from runner.cases.long_values import once_per_value, room_for_each, shortened
from runner.model.values import canonical, show

# A label in parts, each a value or the text between two, so that a long one need not be joined.
Pieces = Sequence[str]
_Values = Mapping[str, Any]
_LONGEST_SHORTENED_LABEL = 900


class Labeller:
    def __init__(self, cases: int) -> None:
        self._room = room_for_each(cases)
        self._show, self._canonical = once_per_value(show), once_per_value(canonical)
        self._short: Callable[[str], str] = once_per_value(shortened)

    def default(self, values: _Values) -> str:
        pieces = [piece for name, value in values.items() for piece in (" ", name, "=", self._show(value))]
        return self.joined(pieces[1:])

    def joined(self, pieces: Pieces) -> str:
        if sum(map(len, pieces)) <= self._room:
            return "".join(pieces)
        return shortened("".join(map(self._short, pieces)), _LONGEST_SHORTENED_LABEL)

    def distinct(self, labels: Sequence[str], cases: Sequence[_Values]) -> list[str]:
        """Where cases share a label, appends the values in which they differ."""
        sharing: dict[str, list[int]] = defaultdict(list)
        for index, label in enumerate(labels):
            sharing[label].append(index)
        distinct = list(labels)
        for label, indices in sharing.items():
            if len(indices) > 1:
                names = [n for n in cases[indices[0]] if len({self._canonical(cases[i][n]) for i in indices}) > 1]
                for index in indices:
                    distinct[index] = f"{label} [{self.default({n: cases[index][n] for n in names})}]"
        taken: set[str] = set()
        for index, label in enumerate(distinct):
            while distinct[index] in taken:  # 1 and "1" print alike
                label = distinct[index] = f"{label} (case {index + 1})"
            taken.add(label)
        return distinct
