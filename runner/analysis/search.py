"""A stored search, joined with the cases that are its findings."""

from runner.analysis.repeat import repeat_command, search_command
from runner.model.experiment import Experiment
from runner.model.matrix import Case, Variant
from runner.model.search import Finding, Search


def reported_search(experiment: Experiment) -> Search | None:
    """A given case gets its label and its code only here, so a public view gives its own."""
    if not experiment.search:
        return None
    rows = [(case, variant) for case in experiment.cases for variant in case.variants]
    findings = [_with_its_row(finding, rows) for finding in experiment.search.findings]
    return experiment.search.replace(command=search_command(experiment), findings=findings)


def command_for_the_rows(experiment: Experiment) -> str:
    """No one command of `ab` runs both a script and the findings' matrix, so given cases have only the search's."""
    search = experiment.search
    if search and (not experiment.all_cases or any(finding.is_given for finding in search.findings)):
        return ""
    return repeat_command(experiment)


def _with_its_row(finding: Finding, rows: list[tuple[Case, Variant]]) -> Finding:
    if finding.row is None or finding.row >= len(rows):
        return finding.replace(row=next((at for at, (case, _) in enumerate(rows) if case.label == finding.label), None))
    if not finding.is_given:
        return finding
    case, variant = rows[finding.row]
    return finding.replace(label=case.label, code=(case.timing.stmt if case.timing else variant.stmt).strip())
