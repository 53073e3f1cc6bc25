"""Label templates, and keeping the labels of different cases apart."""

import re
import string
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from runner.errors import suggest
from runner.matrix.document import Scalar
from runner.matrix.values import identity, show

# No attributes and no long widths: `str.format` would follow the first and allocate the second.
_FIELD = re.compile(r"(\w+)(\[\w+\])*")
_FORMAT_SPEC = re.compile(r"(?!.*[0-9]{3})[^{}]*")


@dataclass(frozen=True)
class LabelTemplate:
    source: Scalar

    @classmethod
    def parse(cls, source: Scalar, names: Collection[str]) -> "LabelTemplate":
        try:
            parts = list(string.Formatter().parse(source.text))
        except ValueError as error:
            raise source.error(f"`label` is not a valid template: {error}.", "Double a literal brace.") from None
        for _, field, spec, _ in parts:
            if field is None:
                continue
            match = _FIELD.fullmatch(field)
            if not match or not _FORMAT_SPEC.fullmatch(spec or ""):
                raise source.error(f"`label` cannot hold {{{field}}}.", "Use {name}, {name[0]} or {name:.2f}.")
            if match[1] not in names:
                raise source.error(f"`label` uses the unknown name '{match[1]}'.", suggest(match[1], names))
        return cls(source)

    def render(self, variables: Mapping[str, Any]) -> str:
        try:
            return self.source.text.strip().format_map(variables)
        except (TypeError, ValueError, LookupError) as error:
            raise self.source.error(f"`label` fails for {dict(variables)}: {error}.") from None


def default_label(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={show(value)}" for name, value in values.items())


def make_distinct(labels: Sequence[str], cases: Sequence[Mapping[str, Any]]) -> list[str]:
    """Where cases share a label, appends the values in which they differ."""
    sharing: dict[str, list[int]] = defaultdict(list)
    for index, label in enumerate(labels):
        sharing[label].append(index)
    distinct = list(labels)
    for label, indices in sharing.items():
        if len(indices) > 1:
            names = [n for n in cases[indices[0]] if len({identity(cases[i][n]) for i in indices}) > 1]
            for index in indices:
                distinct[index] = f"{label} [{default_label({n: cases[index][n] for n in names})}]"
    taken: set[str] = set()
    for index, label in enumerate(distinct):
        while distinct[index] in taken:  # 1 and "1" print alike
            label = distinct[index] = f"{label} (case {index + 1})"
        taken.add(label)
    return distinct
