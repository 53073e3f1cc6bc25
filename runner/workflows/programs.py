"""Gives the scripts and suites of an experiment their cases, which takes the builds."""

from collections.abc import Sequence
from pathlib import Path

from runner.cases.program.rows import selected, with_rows
from runner.console import notice
from runner.environments.backends import Backends
from runner.environments.base import Environment
from runner.environments.choice import timing_runtime
from runner.errors import InputError
from runner.measure.cpus import cores_of
from runner.measure.launcher import open_launcher
from runner.measure.survey import survey
from runner.model.experiment import Experiment
from runner.model.matrix import Matrix
from runner.text import count, slug
from runner.workflows.operators import with_cases

_WRITTEN = "script"


def listed(experiment: Experiment, environments: Sequence[Environment], backends: Backends, out: Path) -> Experiment:
    """`out` gets the logs, and the files that the programs write."""
    if experiment.is_listed:
        return experiment
    if experiment.matrices[0].operators:
        return with_cases(experiment, environments, backends, out / "logs")
    usual = _usual_threads(experiment, backends)
    experiment = experiment.replace(matrices=[_with_threads(matrix, usual) for matrix in experiment.matrices])
    matrices = []
    with open_launcher(experiment, environments, backends, out / "logs") as launcher:
        for matrix in experiment.matrices:
            folder = out / _WRITTEN / (slug(matrix.name) if len(experiment.matrices) > 1 else "")
            listings, seconds = survey(launcher, matrix, folder)
            try:
                whole = with_rows(matrix, listings, experiment.options)
            except InputError as error:
                raise InputError(error.cause, f"{error.remedy} Its output is in {out / 'logs'}.".strip()) from None
            assert whole.program
            told = seconds if whole.program.kind == "script" else {}
            matrices.append(whole.replace(program=whole.program.replace(seconds=told)))
    experiment = experiment.replace(matrices=selected(matrices, experiment.options))
    for matrix in experiment.matrices:
        threads = sorted({case.threads for case in matrix.cases})
        counts = f"{', '.join(map(str, threads))} thread{'s' * (threads != [1])}"
        notice(f"{matrix.file}: {count(len(matrix.cases), 'row')}" + f", on {counts}" * bool(threads))
    return experiment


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
    """By itself a script has all cores. Shards must agree on their cases, whatever their machines."""
    options = experiment.options
    if options.threads or experiment.shard:
        return max(options.threads or (1,))
    return len(options.cpus or cores_of(timing_runtime(backends, experiment.builds).machine()))


def _with_threads(matrix: Matrix, usual: int) -> Matrix:
    assert matrix.program
    return matrix.replace(program=matrix.program.replace(threads=1 if matrix.program.kind == "operators" else usual))
