"""Lists a program's timings. A rehearsal finds a script's clocks, and a run in each build makes each call once."""

import base64
import contextlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from runner.cases.program.loops import Listing, loops_to_replay, needs_a_trial
from runner.console import Progress
from runner.environments.replies import Piece, Prepared, Step
from runner.environments.worker import Worker, WorkerFailure
from runner.errors import InputError
from runner.measure.processes.launcher import Group, WorkerLauncher, close_all
from runner.model.echoes import Echoes
from runner.model.matrix import MAX_CASES, Matrix
from runner.model.program import Ending, Program, Sighting, Trial
from runner.store.masking import mask_text_file
from runner.text import count, slug
from runner.worker.requests import FindClocks, NextTiming, Prepare, TakeFilePiece, TryLoop

_MOST_WRITTEN_BYTES = 512 << 20
_ABOUT_THE_FILES = (
    "The program wrote these files while its timings were being listed, one folder for each build.\n"
    "The times in them are stand-ins, the same for all builds. The measured ones are in the run's reports.\n"
)
# A script without these is not rehearsed. If it has a clock after all, it is only listed more slowly.
_GETS_A_CLOCK = re.compile(rb"(?m)^\s*(from|import) .*\b(time|datetime)\b|default_timer|elapsed_time")
_MOST_RUNS = 6


def survey(launcher: WorkerLauncher, matrix: Matrix, folder: Path) -> tuple[list[Listing], Program]:
    """The program then has its spans, and the time of each first call in the first build that made it."""
    group = Group(matrix.name, 1)
    with Progress(f"Listing what {matrix.file} times") as progress:
        parents = launcher.start_parents(group, range(len(launcher.builds)))
        try:
            surveyor = _Surveyor(launcher, matrix, parents, folder, progress)
            return surveyor.run(), surveyor.program
        finally:
            close_all(parents)


class _Surveyor:
    def __init__(
        self, launcher: WorkerLauncher, matrix: Matrix, parents: list[Worker], folder: Path, progress: Progress
    ) -> None:
        assert matrix.program
        self._launcher, self._matrix, self._parents = launcher, matrix, parents
        self._folder, self._progress = folder, progress
        self._timeout = launcher.options.timeout_seconds
        self.program = matrix.program.replace(spans=(), apart=(), seconds={}, effects={})
        self._trials: dict[tuple[int, str], Trial] = {}

    def run(self) -> list[Listing]:
        if any(_GETS_A_CLOCK.search(self._matrix.files[name]) for name in self.program.modules):
            with self._worker(0) as worker, contextlib.suppress(WorkerFailure):  # the listing will meet that too
                self._learn_spans(worker.ask(FindClocks(), Step, self._timeout).end)
        for _ in range(_MOST_RUNS):
            listings = list(map(self._list, range(len(self._parents))))
            endings = [own.ending for own in listings]
            if self._learn_spans(*endings) or self._learn_varied_places(endings):
                continue
            listings = [self._with_trials(build, own) for build, own in enumerate(listings)]
            known = self.program.effects
            if not (more := [key for key in loops_to_replay(listings)[0] if key not in known]):
                return listings
            self.program = self.program.replace(effects={**known, **dict.fromkeys(more, "loops")})
        cause = f"{self._matrix.file} has taken another path in each of {_MOST_RUNS} runs."
        raise InputError(cause, "Give each of its experiments a script of its own.")

    def _learn_spans(self, *endings: Ending) -> bool:
        known = set(self.program.spans or ())
        new = {span for ending in endings for span in ending.spans if span[0] in self.program.modules} - known
        if new:
            self._start_over(spans=sorted(known | new), apart=())
        return bool(new)

    def _learn_varied_places(self, endings: list[Ending]) -> bool:
        new = {place for ending in endings for place in ending.varied} - set(self.program.apart)
        if new:
            self._start_over(apart=sorted({*self.program.apart, *new}))
        return bool(new)

    def _start_over(self, **learnt: object) -> None:
        """With fields of the program that may change the keys of all its timings."""
        self.program = self.program.replace(seconds={}, effects={}, **learnt)
        self._trials.clear()

    @contextlib.contextmanager
    def _worker(self, build: int, program: Program | None = None) -> Iterator[Worker]:
        worker = self._launcher.fork(self._parents[build], Group(self._matrix.name, 1), build, program or self.program)
        with contextlib.closing(worker):
            yield worker

    def _list(self, build: int) -> Listing:
        name, sightings = self._launcher.builds[build].name, dict[str, Sighting]()
        with self._worker(build) as worker:
            step = self._next(worker, None)
            while step.timing:
                if len(sightings) >= MAX_CASES:
                    raise InputError(f"{self._matrix.file} makes more than the limit of {MAX_CASES:,} timings.")
                # A test is reported again if it fails after its timing, and a call if it is slow again.
                first = sightings.get(step.timing.key, step.timing)
                sightings[first.key] = first.replace(error=first.error or step.timing.error, once=step.timing.once)
                self._progress.update(f"{count(len(sightings), 'timing')} on {name}", None)
                step = self._next(worker, step.timing)
            with contextlib.suppress(WorkerFailure):
                target = self._folder / self._launcher.experiment.roles[build]
                _fetch(worker, step.end, target, self._timeout, self._launcher.echoes)
        seconds = {key: own.seconds for key, own in sightings.items() if own.seconds and self.program.kind == "script"}
        self.program = self.program.replace(seconds={**seconds, **self.program.seconds})
        return Listing(name, sightings, step.end, {})

    def _next(self, worker: Worker, last: Sighting | None) -> Step:
        try:
            step = worker.ask(NextTiming(), Step, self._timeout)
        except WorkerFailure as failure:
            place = f"after {last.line}" if last else "before its first timing"
            return Step(end=Ending(error=f"{place}: {failure.cause}"))
        if "it exited with" in step.end.error and (complaint := worker.last_complaint()):
            return Step(end=step.end.replace(error=f"{step.end.error} ({complaint})"))
        return step

    def _with_trials(self, build: int, listing: Listing) -> Listing:
        program = self.program.replace(effects={key: own.effect for key, own in listing.sightings.items()})
        trials = {}
        for key, sighting in listing.sightings.items():
            if needs_a_trial(sighting, listing.ending):
                self._progress.update(f"trying the loop at {sighting.line} on {listing.build}", None)
                known = self._trials.get((build, key))
                trials[key] = self._trials[build, key] = known or self._try(build, program, key, listing.ending)
        return listing._replace(trials=trials)

    def _try(self, build: int, program: Program, key: str, ending: Ending) -> Trial:
        with self._worker(build, program) as worker:
            try:
                worker.ask(
                    Prepare("", {}, [], "", [], timing={"key": key, "form": {}, "passes": 1}), Prepared, self._timeout
                )
                return worker.ask(TryLoop(ending.passes[key]), Trial, self._timeout)
            except WorkerFailure:  # its row will say what fails
                return Trial(differs=True, has_state=False, seconds=0)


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
