"""`--collect-code`: fetching what `torch.compile` has generated."""

import shutil
from pathlib import Path

from runner.environments.replies import FileNames
from runner.measure.processes.pool import WorkerSet
from runner.model.matrix import Case
from runner.model.records import Cell
from runner.text import slug
from runner.worker import requests


def _source(workers: WorkerSet, cell: Cell) -> str:
    return f"{workers.launcher.sandboxes[cell.build].scratch}/code"


def discard(workers: WorkerSet, cell: Cell) -> None:
    """What earlier setups have generated."""
    workers.ask(cell, requests.ListFiles(_source(workers, cell), removes=True), FileNames)


def collect(workers: WorkerSet, case: Case, cell: Cell, folder: Path) -> None:
    role = workers.launcher.experiment.roles[cell.build]
    label = workers.launcher.echoes.masked(case.label)
    target = folder / role / f"{case.position + 1:03}-{slug(label)}-{slug(cell.variant)}"
    shutil.rmtree(target, ignore_errors=True)  # of an attempt that had to begin again
    for name in workers.ask(cell, requests.ListFiles(_source(workers, cell)), FileNames).names:
        # The names come from the build, so none of them may lead out of the folder.
        workers.take_file(cell, f"{_source(workers, cell)}/{name}", target.joinpath(*map(slug, name.split("/")[-2:])))
