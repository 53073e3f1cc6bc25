"""Keeping the labels of different cases apart."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from runner.model.values import canonical, show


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
            names = [n for n in cases[indices[0]] if len({canonical(cases[i][n]) for i in indices}) > 1]
            for index in indices:
                distinct[index] = f"{label} [{default_label({n: cases[index][n] for n in names})}]"
    taken: set[str] = set()
    for index, label in enumerate(distinct):
        while distinct[index] in taken:  # 1 and "1" print alike
            label = distinct[index] = f"{label} (case {index + 1})"
        taken.add(label)
    return distinct
