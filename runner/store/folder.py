"""The run folder."""

import datetime
import itertools
import json
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from runner.errors import InputError
from runner.matrix.expand import expand
from runner.matrix.load import restore_matrix, with_distinct_names
from runner.matrix.model import Case
from runner.scratch import write_atomically
from runner.store import journal
from runner.store.ledger import Ledger, judged_pairs
from runner.store.manifest import RUN_FORMAT, Manifest, shard_of
from runner.text import slug

MANIFEST, JOURNAL, SHARDS, BISECTION = "run.json", "samples.jsonl", "shards", "bisect.json"
_RESULTS = ("speedup.md", "report.json", "report.html", "base.pkl", "head.pkl")
Stored = TypeVar("Stored", bound=BaseModel)


def read_versioned(path: Path, model: type[Stored], newest_format: int) -> Stored:
    try:
        content = json.loads(path.read_bytes())
        found = content["format"]
        if isinstance(found, int) and found > newest_format:
            remedy = "Upgrade torch-ab-runner."
            raise InputError(f"{path} has format {found}, and this release reads up to {newest_format}.", remedy)
        return model.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, KeyError, TypeError, RecursionError):
        reason = "it is not JSON with a `format`"
    raise InputError(f"{path} is damaged or of another kind ({reason}).", "Use the file as the runner wrote it.")


def refuse_occupied(path: Path) -> None:
    """A folder in which a build failed before anything was measured may be used again."""
    if path.exists() and not path.is_dir():
        raise InputError(f"--out {path} is a file.", "Give a folder.")
    journals = [path / JOURNAL, *path.glob(f"{SHARDS}/*/{JOURNAL}")]
    has_samples = any(file.exists() and (file.stat().st_size or journal.is_in_use(file)) for file in journals)
    if has_samples or (
        not (path / JOURNAL).exists()
        and any((path / n).exists() for n in (MANIFEST, BISECTION, "profile.txt", *_RESULTS))
    ):
        raise InputError(
            f"{path} already holds a run, and a run is never overwritten.",
            f"Choose another --out, or finish an interrupted run with `runner resume {path}`.",
        )


def default_folder(matrix_files: list[str]) -> Path:
    """Makes it too, so that two runs that start in one second get a folder each."""
    stamp = datetime.datetime.now().strftime("%Y%m%d-%H%M%S")
    name = f"{stamp}-{slug('-'.join(Path(file).stem for file in matrix_files))}"
    for attempt in itertools.count(1):
        path = Path("results", name if attempt == 1 else f"{name}-{attempt}")
        try:
            path.mkdir(parents=True)
            break
        except FileExistsError:
            continue
    return path


class RunFolder:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest
        self.journal = path / JOURNAL
        self.logs = path / "logs"

    @classmethod
    def create(cls, path: Path, manifest: Manifest) -> "RunFolder":
        refuse_occupied(path)
        folder = cls(path, manifest)
        folder.logs.mkdir(parents=True, exist_ok=True)
        for build in manifest.builds:
            if build.change:
                write_atomically(path / build.change.file_name, build.change.file_content)
        folder.journal.touch()
        folder.update()
        return folder

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        if path.name in (MANIFEST, JOURNAL, *_RESULTS):
            path = path.parent
        if not (path / MANIFEST).is_file():
            cause = f"{path} holds no {MANIFEST}." if path.exists() else f"{path} does not exist."
            raise InputError(cause, "Give the folder of a run, such as one under results/.")
        return cls(path, read_versioned(path / MANIFEST, Manifest, RUN_FORMAT))

    def update(self, **changes: object) -> None:
        self.manifest = self.manifest.model_copy(update=changes)
        write_atomically(self.path / MANIFEST, self.manifest.model_dump_json(indent=1).encode() + b"\n")

    def is_finished(self) -> bool:
        return journal.has_ended(self.journal)

    def read_ledger(self) -> Ledger:
        return Ledger(journal.read_journal(self.journal))

    @cached_property
    def all_cases(self) -> list[Case]:
        matrices = with_distinct_names([restore_matrix(stored.source) for stored in self.manifest.matrices])
        return expand(matrices, self.manifest.options.selection)

    @cached_property
    def cases(self) -> list[Case]:
        shard = self.manifest.shard
        return [case for case in self.all_cases if not shard or shard_of(case.index, shard.count) == shard.index]

    @cached_property
    def comparisons(self) -> int:
        """Counted over all shards, so that each one already holds the whole report's false-alarm rate."""
        return sum(len(judged_pairs(case, len(self.manifest.builds))) for case in self.all_cases)
