"""Gives the scripts and suites of an experiment their cases, which takes the builds."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from runner.cases.program.rows import selected, with_rows
from runner.console import notice
from runner.environments.backends import Backends
from runner.environments.base import Environment
from runner.environments.choice import timing_runtime
from runner.errors import InputError
from runner.measure.processes.cpus import cores_of
from runner.measure.processes.launcher import open_launcher
from runner.measure.survey import survey
from runner.model.echoes import Echoes
from runner.model.experiment import Experiment
from runner.model.frozen import content_key
from runner.model.matrix import ListedCase, Matrix
from runner.model.shell import THREAD_VARIABLES
from runner.model.withholding import echoes_of, repeats_a_value
from runner.settings import has_a_public_terminal
from runner.store import withheld
from runner.text import count, slug
from runner.workflows.operators import with_cases
from runner.workflows.public.view import PublicView

_WRITTEN = "script"


def listed(experiment: Experiment, environments: Sequence[Environment], backends: Backends, out: Path) -> Experiment:
    """`out` gets the logs, and the files that the programs write."""
    if experiment.is_listed:
        return _with_spans(experiment, environments, backends, out)
    if experiment.matrices[0].operators:
        return with_cases(experiment, environments, backends, out / "logs")
    usual = _usual_threads(experiment, backends)
    experiment = experiment.replace(matrices=[_with_threads(matrix, usual) for matrix in experiment.matrices])
    base = experiment.builds[0]
    differ_only_in_code = all((build.env, build.extras) == (base.env, base.extras) for build in experiment.builds)
    matrices = []
    with open_launcher(experiment, environments, backends, out / "logs") as launcher:
        for matrix in experiment.matrices:
            folder = out / _WRITTEN / (slug(matrix.name) if len(experiment.matrices) > 1 else "")
            listings, program = survey(launcher, matrix, folder)
            try:
                whole = with_rows(matrix.replace(program=program), listings, experiment.options, differ_only_in_code)
            except InputError as error:
                raise _masked(error, experiment, f" Its output is in {out / 'logs'}.") from None
            cases = [_with_safe_id(case, launcher.echoes) for case in whole.cases]
            matrices.append(whole.replace(cases=cases))
    try:
        experiment = experiment.replace(matrices=selected(matrices, experiment.options))
    except InputError as error:
        raise _masked(error, experiment) from None
    for matrix in experiment.matrices:
        threads = sorted({case.threads for case in matrix.cases})
        counts = f"{', '.join(map(str, threads))} thread{'s' * (threads != [1])}"
        notice(f"{matrix.file}: {count(len(matrix.cases), 'row')}" + f", on {counts}" * bool(threads))
    return experiment


def _with_spans(
    experiment: Experiment, environments: Sequence[Environment], backends: Backends, out: Path
) -> Experiment:
    """The migration of a script's run in format 4, which needs the builds. Its cases stay."""
    matrices = list(experiment.matrices)
    for position, matrix in enumerate(matrices):
        if matrix.program and matrix.program.modules and matrix.program.spans is None:
            with (
                open_launcher(experiment, environments, backends, out / "logs") as launcher,
                tempfile.TemporaryDirectory() as written,
            ):
                _, found = survey(launcher, matrix, Path(written, _WRITTEN))
            matrices[position] = matrix.replace(program=matrix.program.replace(spans=found.spans))
    return experiment.replace(matrices=matrices)


def _with_safe_id(case: ListedCase, echoes: Echoes) -> ListedCase:
    """An id is a plain hash of the values, from which a short withheld one could be guessed."""
    if not (echoes and repeats_a_value(case, echoes)):
        return case
    return case.replace(id=content_key(withheld.reference_to(case.id))[:16])


def _masked(error: InputError, experiment: Experiment, addition: str = "") -> InputError:
    """It quotes the program, and may end up in Slurm's files or in the log of a CI job."""
    mask = PublicView(experiment).message if has_a_public_terminal() else echoes_of(experiment).masked
    return InputError(mask(error.cause), (mask(error.remedy) + addition).strip())


def for_any_builds(experiment: Experiment) -> Experiment:
    """Without what the listing found out about its own builds. A timing that another lacks fails when it is sought."""
    matrices = [
        matrix.replace(
            cases=[
                case.replace(timing=case.timing and case.timing.replace(failures=()))
                for case in matrix.cases
                if not case.timing or case.timing.key
            ]
        )
        for matrix in experiment.matrices
    ]
    return experiment.replace(matrices=matrices)


def _usual_threads(experiment: Experiment, backends: Backends) -> int:
    """By itself a script has what the shell says, or all cores. Shards must agree, whatever their machines."""
    options = experiment.options
    stated = [int(text) for text in map(experiment.shell_env.get, THREAD_VARIABLES) if text]
    if options.threads or stated or experiment.shard:
        return max(options.threads or stated[:1] or (1,))
    return len(options.cpus or cores_of(timing_runtime(backends, experiment.builds).machine()))


def _with_threads(matrix: Matrix, usual: int) -> Matrix:
    assert matrix.program
    return matrix.replace(program=matrix.program.replace(threads=1 if matrix.program.kind == "operators" else usual))
