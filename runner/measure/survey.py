"""Lists a program's timings: one run of it in each build, in which every timed call is made once."""

import base64
import contextlib
import shutil
from pathlib import Path

from runner.cases.program.rows import Listing
from runner.console import Progress
from runner.environments.replies import Piece, Step
from runner.environments.worker import Worker, WorkerFailure
from runner.errors import InputError
from runner.measure.processes.launcher import Group, WorkerLauncher
from runner.model.echoes import Echoes
from runner.model.matrix import MAX_CASES, Matrix
from runner.model.program import Ending, Sighting
from runner.store.masking import mask_text_file
from runner.text import count, slug
from runner.worker.requests import NextTiming, TakeFilePiece

_MOST_WRITTEN_BYTES = 512 << 20
_ABOUT_THE_FILES = (
    "The program wrote these files while its timings were being listed, one folder for each build.\n"
    "The times in them are stand-ins, the same for all builds. The measured ones are in the run's reports.\n"
)


def survey(launcher: WorkerLauncher, matrix: Matrix, folder: Path) -> tuple[list[Listing], dict[str, float]]:
    """Also gives the time of each first call in the first build that made it, which all builds are told."""
    builds, listings, seconds = launcher.builds, [], dict[str, float]()
    with contextlib.ExitStack() as stack, Progress(f"Listing what {matrix.file} times") as progress:
        workers = stack.enter_context(launcher.workers(Group(matrix.name, 1), range(len(builds))))
        for build, role, worker in zip(builds, launcher.experiment.roles, workers, strict=True):
            sightings: dict[str, Sighting] = {}
            step = _next(worker, seconds, launcher, None)
            while step.timing:
                if len(sightings) >= MAX_CASES:
                    raise InputError(f"{matrix.file} makes more than the limit of {MAX_CASES:,} timings.")
                # A test is reported again if it fails after its timing, and a call if it is slow again.
                first = sightings.get(step.timing.key, step.timing)
                sightings[first.key] = first.replace(error=first.error or step.timing.error, once=step.timing.once)
                progress.update(f"{count(len(sightings), 'timing')} on {build.name}", None)
                step = _next(worker, {}, launcher, step.timing)
            seconds = {**{key: s.seconds for key, s in sightings.items() if s.seconds}, **seconds}
            listings.append(Listing(build.name, sightings, step.end))
            with contextlib.suppress(WorkerFailure):
                _fetch(worker, step.end, folder / role, launcher.options.timeout_seconds, launcher.echoes)
    return listings, seconds


def _next(worker: Worker, seconds: dict[str, float], launcher: WorkerLauncher, last: Sighting | None) -> Step:
    try:
        step = worker.ask(NextTiming(seconds), Step, launcher.options.timeout_seconds)
    except WorkerFailure as failure:
        return Step(end=Ending(error=f"{f'after {last.line}' if last else 'before its first timing'}: {failure.cause}"))
    if "it exited with" in step.end.error and (complaint := worker.last_complaint()):
        return Step(end=step.end.replace(error=f"{step.end.error} ({complaint})"))
    return step


def _fetch(worker: Worker, ending: Ending, target: Path, timeout: float, echoes: Echoes) -> None:
    shutil.rmtree(target, ignore_errors=True)  # of an attempt that was interrupted
    room = _MOST_WRITTEN_BYTES
    for name in ending.written:
        # The names come from the build, so none of them may lead out of the folder.
        path = target.joinpath(*(slug(part, 200) for part in name.split("/")))
        with contextlib.suppress(FileExistsError, NotADirectoryError, IsADirectoryError):
            path.parent.mkdir(parents=True, exist_ok=True)
            (target.parent / "README.txt").write_text(_ABOUT_THE_FILES)
            with path.open("wb") as stream:
                while room > 0 and (
                    data := worker.ask(TakeFilePiece(f"{ending.folder}/{name}", stream.tell()), Piece, timeout).data
                ):
                    room -= stream.write(base64.b64decode(data))
            mask_text_file(path, echoes)
