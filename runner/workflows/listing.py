"""`runner matrix`: the cases of a matrix, without running any of it."""

import json

from runner.cases.long_values import shortening_note, with_short_values
from runner.cases.matrix_file.keys import MatrixKeys
from runner.cases.matrix_file.load import shipped_matrices
from runner.cases.program.clocks import timed_lines
from runner.console import notice
from runner.model.values import strict_json
from runner.text import count, one_line
from runner.workflows.preview import outline_of
from runner.workflows.request import RunRequest

_LISTED = {"label", "threads", "variants"}


def list_cases(request: RunRequest, as_json: bool) -> str:
    if not request.sources:
        return json.dumps(list(shipped_matrices())) if as_json else "\n".join(shipped_matrices())
    (whole,), lines = request.matrices, []
    if whole.program:
        if not as_json:
            return "\n".join(outline_of(whole))
        return json.dumps([{"line": line, "code": code} for line, code in timed_lines(whole)], indent=1)
    if (matrix := with_short_values(whole)) is not whole:
        notice(shortening_note(matrix))
    shows_threads = len({case.threads for case in matrix.cases}) > 1
    for case in matrix.cases:
        details = [*case.variants] * (len(matrix.variants) > 1) + [count(case.threads, "thread")] * shows_threads
        fields = {"matrix": matrix.name, "case": strict_json(case.values), **case.model_dump(include=_LISTED)}
        text = one_line(case.label) + (f"  [{', '.join(details)}]" if details else "")
        lines.append(json.dumps({**fields, "case_id": case.id}) if as_json else text)
    if not as_json:
        notice(f"{matrix.name}: {count(len(lines), 'case')} on {request.device}")
    return "[\n" + ",\n".join(lines) + "\n]" if as_json else "\n".join(lines)


def matrix_schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | MatrixKeys.model_json_schema(), indent=1)
