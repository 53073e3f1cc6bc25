"""The suspects get an ordinary run, with fresh processes and samples of its own. What holds there is a finding."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from runner.analysis.comparison import Comparison
from runner.analysis.samples import Samples
from runner.cases.calls.code import whole_code
from runner.cases.calls.matrix import MEMORY_LIMIT, matrix_of
from runner.environments.backends import Backends
from runner.measure.screen import PAST_A_BOUND, is_the_heads_failure
from runner.model.call import Call
from runner.model.experiment import Experiment
from runner.model.matrix import Matrix
from runner.model.records import CaseRecord, Record
from runner.model.search import Finding
from runner.store.folder import RunFolder
from runner.workflows.explore.causes import Suspect
from runner.workflows.measuring import measure
from runner.workflows.publish import publish

_MOST_OF_A_SYMPTOM, _MOST_SLOWDOWNS = 4, 8
# Each round also starts its processes, which takes several times as long.
_SECONDS_FOR_A_CASE, _LEAST_SECONDS = 1.5, 8
# A wrong result needs no verdict on its time.
_SECONDS_FOR_OUTPUTS = 2
# How often the run goes on while an open timing is all that stands between the search and its verdict.
_MOST_EXTENSIONS = 4


class Confirmed(NamedTuple):
    findings: list[Finding]
    undecided: list[str]
    # With the findings as its cases, and their samples.
    matrix: Matrix
    records: list[Record]
    dropped: int


def chosen(suspects: Sequence[Suspect]) -> list[Suspect]:
    """The worst few of each symptom."""
    groups = itertools.groupby(suspects, lambda suspect: suspect.symptom)
    return [
        s for symptom, own in groups for s in [*own][: _MOST_SLOWDOWNS if symptom == "slower" else _MOST_OF_A_SYMPTOM]
    ]


def label_of(suspect: Suspect) -> str:
    call = suspect.variation.call
    words = suspect.variation.words
    words += ", backward" * (any(tensor.requires_grad for tensor in call.tensors) and "backward" not in words)
    threads = f", threads={call.threads}" * (call.threads > 1 and "threads=" not in words)
    return f"{call.operator} of {call.tensors[0].dtype} {list(call.tensors[0].shape)}: {words}{threads}"


def confirm(experiment: Experiment, suspects: Sequence[Suspect], backends: Backends, path: Path) -> Confirmed:
    """The experiment's one matrix gives the tolerance and the environment."""
    device, (like,) = experiment.options.device, experiment.matrices
    needs_limit = device == "cpu" and any(PAST_A_BOUND.search(suspect.look.cause) for suspect in suspects)
    like = like.replace(setup=MEMORY_LIMIT * needs_limit)
    labels, calls = _labelled(suspects, device)
    needs_times = any(suspect.symptom == "slower" for suspect in suspects)
    seconds = max(_LEAST_SECONDS, _SECONDS_FOR_A_CASE * len(calls))
    options = experiment.options.replace(budget_seconds=seconds if needs_times else _SECONDS_FOR_OUTPUTS)
    folder = RunFolder.create(path, experiment.replace(matrices=[matrix_of(calls, like, options)], options=options))
    measure(folder, backends, traces=False)
    comparison, findings, undecided = publish(folder), list[Finding](), list[str]()
    for _ in range(_MOST_EXTENSIONS):
        states = [(own.symptom, _holds(own, label, comparison)) for own, label in zip(suspects, labels, strict=True)]
        end = Samples(folder.records()).end
        if ("slower", None) not in states or any(holds for _, holds in states) or not (end and end.reason == "budget"):
            break
        measure(folder, backends, _LEAST_SECONDS, traces=False)
        comparison = publish(folder)
    groups: dict[tuple[str, str], list[Suspect]] = {}
    for suspect, label in zip(suspects, labels, strict=True):
        groups.setdefault((suspect.symptom, label), []).append(suspect)
    for (_, label), group in groups.items():
        suspect, members = group[0], [member for own in group for member in own.members]
        if (holds := _holds(suspect, label, comparison)) is None:
            undecided.append(f"{label} ({suspect.symptom})")
        elif holds:
            alike = dict.fromkeys(own.words for own in members if own.changes and own.words not in label)
            finding = Finding(symptom=suspect.symptom, label=label, code=whole_code(calls[label], device))
            variations = sum(own.variations for own in group)
            findings.append(finding.replace(alike=[*alike], variations=variations, boundary=suspect.boundary))
    kept = {finding.label: calls[finding.label] for finding in findings}
    matrix = matrix_of(kept, like, options) if kept else like.replace(cases=())
    return Confirmed(findings, undecided, matrix, [*_records_for(matrix, folder)], len(calls) - len(kept))


def _labelled(suspects: Sequence[Suspect], device: str) -> tuple[list[str], dict[str, Call]]:
    """Each suspect's label, and each label's call. Two suspects can be one call."""
    by_code, calls = dict[str, str](), dict[str, Call]()
    for suspect in suspects:
        if (code := whole_code(suspect.variation.call, device)) not in by_code:
            label = label_of(suspect)
            by_code[code] = f"{label} ({len(calls) + 1})" if label in calls else label
            calls[by_code[code]] = suspect.variation.call
    return [by_code[whole_code(suspect.variation.call, device)] for suspect in suspects], calls


def _holds(suspect: Suspect, label: str, comparison: Comparison) -> bool | None:
    """None if it is neither confirmed nor ruled out. Only a timing can have been chance."""
    row = next(row for row in comparison.rows if row.label == label)
    if suspect.symptom == "slower":
        is_within = row.low is not None and row.low * (1 + (comparison.threshold_percent or 0) / 100) >= 1
        return True if row.verdict == "slower" else False if is_within else None
    if suspect.symptom == "fails":
        return is_the_heads_failure(*(time.error or "" for time in comparison.times if time.label == label)) or None
    return row.has_other_outputs or (suspect.symptom == "less accurate" and row.less_accurate) or None


def _records_for(matrix: Matrix, folder: RunFolder) -> Iterable[Record]:
    places = {case.label: {"case": at, "case_id": case.id} for at, case in enumerate(matrix.cases)}
    labels = {case.id: case.label for case in folder.experiment.cases}
    for record in folder.records():
        if isinstance(record, CaseRecord) and labels[record.case_id] in places:
            yield record.replace(**places[labels[record.case_id]])
        elif record.type == "build":
            yield record
