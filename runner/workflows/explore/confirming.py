"""The suspects and the given cases get an ordinary run, with samples of its own. What holds there is a finding."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar, get_args

from runner.analysis.comparison import Comparison, Row
from runner.cases.calls.code import whole_code
from runner.cases.calls.matrix import MEMORY_LIMIT, matrix_of
from runner.environments.backends import Backends
from runner.measure.screen import PAST_A_BOUND, is_the_heads_failure
from runner.model.call import Call
from runner.model.experiment import Experiment
from runner.model.matrix import SOLE_VARIANT, Case, Matrix
from runner.model.records import CaseRecord, Record
from runner.model.search import Finding, Symptom
from runner.store.folder import RunFolder
from runner.workflows.explore.causes import Suspect
from runner.workflows.explore.given import GivenLooks, GivenRow, GivenSuspect
from runner.workflows.measuring import measure
from runner.workflows.publish import publish

_AnySuspect = TypeVar("_AnySuspect", Suspect, "_Claim")
# A case's matrix, label and threads. The id of a variation's case depends on the others in its matrix.
_CaseKey = tuple[str, str, int]
# With a variant.
_RowKey = tuple[_CaseKey, str]
_MOST_OF_A_SYMPTOM, _MOST_SLOWDOWNS = 4, 8


class Confirmed(NamedTuple):
    findings: list[Finding]
    undecided: list[str]
    # With the findings as their cases: that of the variations, which may have none, and then the given ones.
    matrices: list[Matrix]
    records: list[Record]
    dropped: int
    # Findings in given cases beyond the worst few of their kind.
    lesser: int = 0


class _Claim(NamedTuple):
    """What is reported if the run bears it out."""

    finding: Finding
    row: _RowKey
    # For when it stays open.
    name: str
    # Whether a quick look has shown it.
    is_suspected: bool = True

    @property
    def symptom(self) -> Symptom:
        return self.finding.symptom


def chosen(suspects: Sequence[_AnySuspect]) -> list[_AnySuspect]:
    """The worst few of each symptom."""
    worst: list[_AnySuspect] = []
    for symptom in get_args(Symptom):
        most = _MOST_SLOWDOWNS if symptom == "slower" else _MOST_OF_A_SYMPTOM
        worst += [own for own in suspects if own.symptom == symptom][:most]
    return worst


def label_of(suspect: Suspect) -> str:
    call = suspect.variation.call
    words = suspect.variation.words
    words += ", backward" * (any(tensor.requires_grad for tensor in call.tensors) and "backward" not in words)
    threads = f", threads={call.threads}" * (call.threads > 1 and "threads=" not in words)
    return f"{call.operator} of {call.tensors[0].dtype} {list(call.tensors[0].shape)}: {words}{threads}"


def confirm(
    experiment: Experiment,
    suspects: Sequence[Suspect],
    backends: Backends,
    path: Path,
    given: GivenLooks,
) -> Confirmed:
    """The experiment's one matrix gives the variations their tolerance and their environment.

    All rows are in one run, so that they share one chance of a false alarm.
    """
    device = experiment.options.device
    labels, calls = _labelled(suspects, device)
    like = _template(experiment, suspects, given.rows)
    matrices = [matrix_of(calls, like, experiment.options)] if calls else []
    matrices += _matrices_of(given.rows)
    options = experiment.options.replace(budget_seconds=None)
    folder = RunFolder.create(path, experiment.replace(matrices=matrices, options=options))
    claims = _claims_of(suspects, labels, like.name, device)
    claims += _claims_of_the_given(given)
    measure(folder, backends, is_a_step=True, traces=bool(given.suspects))
    states = _states(folder, claims)
    all_held = [claim for claim, holds in zip(claims, states, strict=True) if holds]
    held = [claim for claim in all_held if not claim.finding.is_given]
    held += chosen([claim for claim in all_held if claim.finding.is_given])
    still_open = [claim for claim, holds in zip(claims, states, strict=True) if holds is None]
    kept_calls = {own.finding.label: calls[own.finding.label] for own in held if not own.finding.is_given}
    kept_rows = {claim.row for claim in held}
    kept_given = [own for own in given.rows if _row_of(own) in kept_rows]
    varied = matrix_of(kept_calls, like, experiment.options) if kept_calls else like
    result = experiment.replace(matrices=[varied, *_matrices_of(kept_given)])
    rows = _rows_of(result)
    findings = [claim.finding.replace(row=rows.index(claim.row)) for claim in held]
    return Confirmed(
        findings=sorted(findings, key=lambda own: get_args(Symptom).index(own.symptom)),
        undecided=[f"{claim.name} ({claim.finding.symptom})" for claim in still_open],
        matrices=[*result.matrices],
        records=[*_records_for(result.cases, folder, with_traces=bool(kept_given))],
        dropped=folder.experiment.comparisons - result.comparisons,
        lesser=len(all_held) - len(held),
    )


def _template(experiment: Experiment, suspects: Sequence[Suspect], given: Sequence[GivenRow]) -> Matrix:
    """The variations' matrix, without cases."""
    (like,) = experiment.matrices
    is_past_a_bound = any(PAST_A_BOUND.search(suspect.look.cause) for suspect in suspects)
    setup = MEMORY_LIMIT if is_past_a_bound and experiment.options.device == "cpu" else ""
    # The given matrix can be the findings of an earlier search.
    name = like.name
    while any(own.case.matrix.name == name for own in given):
        name = f"New {name.lower()}"
    return like.replace(name=name, setup=setup, cases=())


def _key_of(case: Case) -> _CaseKey:
    return case.matrix.name, case.label, case.threads


def _row_of(given: GivenRow | GivenSuspect) -> _RowKey:
    return _key_of(given.case), given.variant


def _rows_of(experiment: Experiment) -> list[_RowKey]:
    """In the order of the report."""
    return [(_key_of(case), variant.name) for case in experiment.cases for variant in case.variants]


def _matrices_of(given: Sequence[GivenRow]) -> list[Matrix]:
    """Each with only these cases and variants."""
    rows = set(map(_row_of, given))
    matrices = {own.case.matrix.name: own.case.matrix for own in given}
    return [_restricted(matrix, rows) for matrix in matrices.values()]


def _restricted(matrix: Matrix, rows: Collection[_RowKey]) -> Matrix:
    cases = []
    for case in matrix.cases:
        key = matrix.name, case.label, case.threads
        if variants := [name for name in case.variants if (key, name) in rows]:
            cases.append(case.replace(variants=variants, family=0))
    return matrix.replace(cases=cases, pairs=(), choice=())


def _claims_of(suspects: Sequence[Suspect], labels: Sequence[str], matrix: str, device: str) -> list[_Claim]:
    """One for all the suspects that have one call and one symptom."""
    groups: dict[tuple[Symptom, str], list[Suspect]] = {}
    for suspect, label in zip(suspects, labels, strict=True):
        groups.setdefault((suspect.symptom, label), []).append(suspect)
    claims = []
    for (symptom, label), group in groups.items():
        call = group[0].variation.call
        members = [member for own in group for member in own.members]
        finding = Finding(
            symptom=symptom,
            label=label,
            code=whole_code(call, device),
            alike=tuple(dict.fromkeys(own.words for own in members if own.changes and own.words not in label)),
            variations=sum(own.variations for own in group),
            boundary=group[0].boundary,
            worst=group[0].worst,
        )
        claims.append(_Claim(finding, ((matrix, label, call.threads), SOLE_VARIANT), label))
    # This run measures the memory of every row, also where the screen has not suspected it.
    hungry = {own.row for own in claims if own.symptom == "more memory"}
    for claim in {own.row: own for own in claims if own.row not in hungry}.values():
        finding = Finding(symptom="more memory", label=claim.finding.label, code=claim.finding.code)
        claims.append(claim._replace(finding=finding, is_suspected=False))
    return claims


def _claims_of_the_given(given: GivenLooks) -> list[_Claim]:
    """Every symptom in every row, with the worst suspects first."""
    ranks = {(own.symptom, _row_of(own)): rank for rank, own in enumerate(given.suspects)}
    claims = []
    for own in given.rows:
        row = _row_of(own)
        for symptom in get_args(Symptom):
            claims.append(_Claim(Finding(symptom=symptom, is_given=True), row, own.name, (symptom, row) in ranks))
    return sorted(claims, key=lambda claim: ranks.get((claim.symptom, claim.row), len(ranks)))


def _states(folder: RunFolder, claims: Sequence[_Claim]) -> list[bool | None]:
    """Gives whether each claim holds."""
    comparison = publish(folder)
    # By position, since the comparison may be of the public view, whose labels can be others.
    rows = dict(zip(_rows_of(folder.experiment), comparison.rows, strict=True))
    return [_holds(claim, rows[claim.row], comparison) for claim in claims]


def _labelled(suspects: Sequence[Suspect], device: str) -> tuple[list[str], dict[str, Call]]:
    """Each suspect's label, and each label's call. Two suspects can be one call."""
    by_code, calls = dict[str, str](), dict[str, Call]()
    for suspect in suspects:
        if (code := whole_code(suspect.variation.call, device)) not in by_code:
            label = label_of(suspect)
            by_code[code] = f"{label} ({len(calls) + 1})" if label in calls else label
            calls[by_code[code]] = suspect.variation.call
    return [by_code[whole_code(suspect.variation.call, device)] for suspect in suspects], calls


def _holds(claim: _Claim, row: Row, comparison: Comparison) -> bool | None:
    """None if it is neither confirmed nor ruled out. Only a timing can have been chance."""
    if _shows(claim.symptom, row, comparison):
        return True
    if claim.symptom == "slower":
        is_within = row.low is not None and row.low * (1 + (comparison.threshold_percent or 0) / 100) >= 1
        # The failure is the finding, and leaves nothing to time.
        is_moot = claim.finding.is_given and _shows("fails", row, comparison)
        return False if is_within or is_moot else None
    if claim.symptom == "less accurate" and row.outputs == "differ":
        return not claim.finding.is_given  # a given case has a claim of its own for that
    return None if claim.is_suspected else False


def _shows(symptom: Symptom, row: Row, comparison: Comparison) -> bool:
    if symptom == "slower":
        return row.verdict == "slower"
    if symptom == "more memory":
        return row.uses_more_memory
    if symptom == "less accurate":
        return row.less_accurate
    if symptom == "wrong":
        return row.outputs == "differ"
    if not row.error:
        return False
    sides = [time for time in comparison.times if (time.case_key, time.variant) == (row.case_key, row.variant)]
    return is_the_heads_failure(*(time.error or "" for time in sides))


def _records_for(cases: Sequence[Case], folder: RunFolder, with_traces: bool) -> Iterator[Record]:
    by_key = {_key_of(case): case for case in cases}
    kept = {case.id: by_key.get(_key_of(case)) for case in folder.experiment.cases}
    for record in folder.records():
        if isinstance(record, CaseRecord) and (case := kept[record.case_id]):
            yield record.replace(case=case.position, case_id=case.id)
        elif record.type == "build" or (record.type == "trace" and with_traces):
            yield record
