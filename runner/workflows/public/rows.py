"""A matrix's cases as they may be published."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

from runner.model.frozen import content_key
from runner.model.harmless import HIDDEN
from runner.model.matrix import ListedCase, Matrix
from runner.model.program import Timing
from runner.model.values import canonical
from runner.model.withholding import Rewrite, rewritten
from runner.workflows.public.words import WordFilter


def with_public_values(matrix: Matrix, code: Rewrite) -> Matrix:
    """For cases that the user has written down."""
    code = functools.cache(code)
    if canonical(rewritten(matrix.axes, code)) == canonical(matrix.axes):
        return matrix
    cases = [case.replace(label=code(case.label), prelude=code(case.prelude)) for case in matrix.cases]
    return _with_cases(matrix, cases, lambda value: rewritten(value, code))


def with_public_timings(matrix: Matrix, labels: WordFilter, statement: Rewrite, message: Rewrite) -> Matrix:
    """For cases that a program has given at run time. A timing's key and form are only needed to find it again."""
    cases = []
    for number, case in enumerate(matrix.cases, 1):
        timing = case.timing and Timing(
            key=str(number) if case.timing.key else "",
            line=case.timing.line,
            stmt=statement(case.timing.stmt),
            setup=statement(case.timing.setup),
            failures=tuple(map(message, case.timing.failures)),
        )
        label = case.label
        for text in sorted(_hidden_texts(case.values, labels), key=len, reverse=True):
            label = label.replace(text, HIDDEN)
        cases.append(case.replace(label=labels.text(label), timing=timing))
    return _with_cases(matrix, cases, lambda value: rewritten(value, labels.value))


def _hidden_texts(values: dict[str, Any], labels: WordFilter) -> set[str]:
    hidden = set()

    def note(text: str) -> str:
        if labels.value(text) != text:
            hidden.add(text)
        return text

    rewritten(values, note)
    return hidden


def _with_cases(matrix: Matrix, cases: list[ListedCase], shown: Callable[[Any], Any]) -> Matrix:
    """Rows that differ only in what is hidden get numbers. An id is a hash of the values, so it changes with them."""
    values, times_seen, public = _PublicValues(shown), Counter[tuple[str, int]](), []
    axes = {}
    for axis, choices in matrix.axes.items():
        axes[values.name(axis)] = [values.of(choice) for choice in choices]
    for case, given in zip(cases, matrix.cases, strict=True):
        times_seen[case.label, case.threads] += 1
        number = times_seen[case.label, case.threads]
        label = case.label if number == 1 or HIDDEN not in case.label else f"{case.label} ({number})"
        case = case.replace(values=values.of(case.values), label=label)
        if canonical(case.values) != canonical(given.values):
            case = case.replace(id=content_key(matrix.name, case.values, case.threads)[:16])
        public.append(case)
    return matrix.replace(cases=public, axes=axes)


class _PublicValues:
    """Keeps those apart that differ."""

    def __init__(self, shown: Callable[[Any], Any]) -> None:
        self._shown, self._known, self._times_seen = shown, dict[str, Any](), Counter[str]()

    def of(self, values: dict[str, Any]) -> dict[str, Any]:
        return {self.name(name): self._value(name, value) for name, value in values.items()}

    def name(self, name: str) -> str:
        return str(self._value("", name))

    def _value(self, axis: str, value: Any) -> Any:
        key = canonical([axis, value])
        if key not in self._known:
            public = self._shown(value)
            self._times_seen[public_key := canonical([axis, public])] += 1
            number = self._times_seen[public_key]
            self._known[key] = public if number == 1 or public_key == key else f"{public} ({number})"
        return self._known[key]
