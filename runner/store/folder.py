"""The run folder."""

import contextlib
import datetime
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from runner.errors import InputError
from runner.model.experiment import Experiment
from runner.model.records import CaseRecord, DamagedLine, Record, ResumeRecord
from runner.model.withholding import echoes_of, rewritten_record
from runner.scratch import write_atomically
from runner.store import journal, withheld
from runner.store.choices import NEWEST_FORMAT
from runner.store.migration import upgrade_experiment
from runner.store.versioned import dump_versioned, read_versioned
from runner.text import slug

EXPERIMENT, JOURNAL, SHARDS, BISECTION = "run.json", "samples.jsonl", "shards", "bisect.json"
_RESULTS = ("speedup.md", "report.json", "report.html", "base.pkl", "head.pkl")


def refuse_occupied(path: Path) -> None:
    """A folder in which a build failed before anything was measured may be used again."""
    if path.exists() and not path.is_dir():
        raise InputError(f"--out {path} is a file.", "Give a folder.")
    journals = [path / JOURNAL, *path.glob(f"{SHARDS}/*/{JOURNAL}")]
    has_samples = any(file.exists() and (file.stat().st_size or journal.is_in_use(file)) for file in journals)
    has_results = any((path / name).exists() for name in (EXPERIMENT, BISECTION, "profile.txt", *_RESULTS))
    if has_samples or (has_results and not (path / JOURNAL).exists()):
        remedy = f"Choose another --out, or finish an interrupted run with `runner resume {path}`."
        raise InputError(f"{path} already holds a run, and a run is never overwritten.", remedy)


def default_folder(matrix_files: list[str]) -> Path:
    """Makes it too, so that two runs that start in one second get a folder each."""
    stamp = datetime.datetime.now().strftime("%Y%m%d-%H%M%S")
    name = f"{stamp}-{slug('-'.join(Path(file).stem for file in matrix_files))}"
    for attempt in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (path := Path("results", name if attempt == 1 else f"{name}-{attempt}")).mkdir(parents=True)
            break
    return path


class RunFolder:
    def __init__(self, path: Path, experiment: Experiment) -> None:
        self.path, self.experiment = path, experiment
        # As `run.json` has it. `experiment` has the withheld values too, if the run is new or after `restore`.
        self.stored = experiment
        self.journal, self.logs = path / JOURNAL, path / "logs"

    @classmethod
    def create(cls, path: Path, experiment: Experiment) -> "RunFolder":
        refuse_occupied(path)
        folder = cls(path, experiment)
        (path if experiment.is_public else folder.logs).mkdir(parents=True, exist_ok=True)
        for change in filter(None, (build.change for build in experiment.builds)):
            write_atomically(path / change.file_name, change.file_content)
        folder.journal.touch()
        folder.update()
        return folder

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        if path.name in (EXPERIMENT, JOURNAL, *_RESULTS):
            path = path.parent
        if not (path / EXPERIMENT).is_file():
            cause = f"{path} holds no {EXPERIMENT}." if path.exists() else f"{path} does not exist."
            raise InputError(cause, "Give the folder of a run, such as one under results/.")
        return cls(path, read_versioned(path / EXPERIMENT, Experiment, upgrade_experiment, NEWEST_FORMAT))

    def update(self, **changes: object) -> None:
        self.experiment = self.experiment.replace(**changes)
        self.stored = withheld.concealed(self.experiment)
        write_atomically(self.path / EXPERIMENT, dump_versioned(self.stored))

    def restore(self) -> None:
        """Before anything is built or measured."""
        self.require_own_files()
        self.experiment = withheld.restored(self.experiment)

    def require_own_files(self) -> None:
        if self.experiment.is_public:
            cause = f"{self.path} is the public view of a run, which lacks its files and values and cannot be measured."
            raise InputError(cause, "Resume the run's own folder on the machine that measured it, or start a new run.")

    @contextlib.contextmanager
    def appending(self) -> Iterator[Callable[[Record], None]]:
        """What a record repeats of a withheld value is masked. The experiment must have those by the first record."""
        echoes = functools.cache(lambda: echoes_of(self.experiment))
        with journal.appending(self.journal) as store:
            yield lambda record: store(rewritten_record(record, echoes().masked, echoes().masked))

    def is_finished(self) -> bool:
        return journal.has_ended(self.journal)

    def is_whole(self) -> bool:
        """Finished, with no damaged line that is yet to be made up for. This reads all of the journal."""
        lost: set[int] = set()
        for record in self.records() if self.is_finished() else ():
            if isinstance(record, DamagedLine):
                lost.add(record.number)
            elif isinstance(record, ResumeRecord):
                lost -= set(record.replaced_lines)
        return self.is_finished() and not lost

    def records(self) -> Iterator[Record | DamagedLine]:
        """A line of format 1 gets its case's id here, so an old journal is never rewritten."""
        ids = {case.position: case.id for case in self.experiment.all_cases}
        known = set(ids.values())
        for record in journal.read_journal(self.journal):
            if isinstance(record, CaseRecord) and record.case_id not in known:
                if record.case_id or record.case not in ids:
                    cause = f"{self.journal} has samples of a case that {EXPERIMENT} does not list."
                    raise InputError(cause, "Use both files as the runner wrote them.")
                record = record.replace(case_id=ids[record.case])
            yield record
