"""The formats of `run.json` after the second. A run gets the oldest that holds it, so that older releases can read it.

Format 3 is for values that are too long to repeat: a case has their positions on the axes instead. Format 4 has
fields that an older release would pass over, and then measure something else: programs, preludes, libraries,
CI's wheels, a chosen GCC, the device's clock and a search. Format 5 has references in place of withheld values, a
script's clocks, loops and siblings as its run has shown them, or is a public view.
"""

from typing import Any

from runner.cases.long_values import has_long_values, once_per_value
from runner.model.build import Build
from runner.model.experiment import Experiment
from runner.model.matrix import Matrix, values_by_name
from runner.model.values import canonical
from runner.model.withholding import withheld_in
from runner.worker.programs.folder import FROM_PYTHONPATH, FROM_THE_PROJECT
from runner.worker.programs.reading import notebook

FORMAT, NEWEST_FORMAT = 3, 5
_FORMAT_OF_PROGRAMS = 4


def is_a_newer_build(build: Build) -> bool:
    return bool(build.libraries or build.ci_wheel or (build.recipe and build.recipe.gcc))


def needs_format_4(experiment: Experiment) -> bool:
    has_newer_builds = any(map(is_a_newer_build, experiment.builds))
    has_code = any(m.program or m.operators or any(case.prelude for case in m.cases) for m in experiment.matrices)
    return has_newer_builds or has_code or experiment.search is not None or experiment.options.clock != "wall"


def _has_a_newer_program(matrix: Matrix) -> bool:
    if not matrix.program:
        return False
    has_newer_cases = any(case.family or (case.timing and case.timing.passes > 1) for case in matrix.cases)
    has_found_modules = any(
        name.partition("/")[0] in (FROM_PYTHONPATH, FROM_THE_PROJECT) for name in matrix.files_base64
    )
    has_newer_timings = matrix.program.spans or matrix.program.apart
    return bool(has_newer_timings or has_newer_cases or has_found_modules or notebook.is_a_notebook(matrix.file))


def dump_experiment(experiment: Experiment) -> dict[str, Any]:
    if experiment.is_public or withheld_in(experiment) or any(map(_has_a_newer_program, experiment.matrices)):
        experiment = experiment.model_copy(update={"format": NEWEST_FORMAT})
    elif needs_format_4(experiment):
        experiment = experiment.model_copy(update={"format": _FORMAT_OF_PROGRAMS})
    if not any(map(has_long_values, experiment.matrices)):
        return experiment.model_dump()
    matrices = list(map(_with_choices, experiment.matrices))
    stated = max(FORMAT, experiment.format)
    return {**experiment.model_dump(exclude={"matrices"}), "format": stated, "matrices": matrices}


def restore_values(content: dict[str, Any]) -> None:
    for matrix in content["matrices"]:
        known = values_by_name(matrix["axes"])
        for case in (case for case in matrix["cases"] if "choices" in case):
            case["values"] = {name: known[name][position] for name, position in case.pop("choices").items()}


def _with_choices(matrix: Matrix) -> dict[str, Any]:
    text, known = once_per_value(canonical), values_by_name(matrix.axes)
    positions = {name: {text(value): at for at, value in enumerate(values)} for name, values in known.items()}
    cases = [
        {**case.model_dump(exclude={"values"}), "choices": {n: positions[n][text(v)] for n, v in case.values.items()}}
        for case in matrix.cases
    ]
    return {**matrix.model_dump(exclude={"cases"}), "cases": cases}
