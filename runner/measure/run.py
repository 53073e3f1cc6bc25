"""Carries a run folder to its end: builds what is missing, then measures what is missing."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from runner.backends.base import Environment
from runner.backends.choose import Backends
from runner.builds.model import Build
from runner.builds.provision import provision
from runner.builds.resolve import role_names
from runner.console import Progress
from runner.errors import InputError
from runner.matrix.model import Case
from runner.measure.crew import Crew
from runner.measure.probe import probe_case
from runner.measure.schedule import Goal, Scheduler
from runner.measure.stage import Group, Stage, open_stage
from runner.store import journal
from runner.store.folder import RunFolder
from runner.store.ledger import Ledger
from runner.store.records import BuildRecord, Cell, EndRecord, ProbeRecord, Record
from runner.text import count


def provision_all(builds: Sequence[Build], backends: Backends, logs: Path) -> list[Environment]:
    roles = role_names(len(builds))
    return [
        provision(b, backends[b.backend], logs / f"{role}-build.log") for b, role in zip(builds, roles, strict=True)
    ]


def measure(folder: RunFolder, backends: Backends) -> None:
    with journal.appending(folder.journal) as store:
        if folder.is_finished():
            return
        ledger = folder.read_ledger()
        _claim_machine(folder, backends, has_begun=bool(ledger.builds))
        if not folder.cases:  # more shards than cases
            store(EndRecord(reason="settled", budget_seconds=0))
            return
        environments = provision_all(folder.manifest.builds, backends, folder.logs)
        if not ledger.builds:
            folder.update(builds=with_environments(folder.manifest.builds, environments))
        builds, options = folder.manifest.builds, folder.manifest.options
        goal = Goal(
            len(builds),
            options.threshold_percent,
            folder.comparisons,
            options.budget_seconds,
            options.min_rounds,
            options.cold_l2,
        )
        with (
            open_stage(builds, environments, folder.cases, options, backends, folder.logs) as stage,
            Progress(f"Measuring {count(len(folder.cases), 'case')}") as progress,
        ):
            bench = _LiveBench(stage, folder, ledger, store)
            Scheduler(folder.cases, goal, bench, ledger, store, progress.update).run()


def _claim_machine(folder: RunFolder, backends: Backends, has_begun: bool) -> None:
    machine, earlier = backends.timing_on(folder.manifest.builds).machine(), folder.manifest.machine
    if not (has_begun and earlier):
        folder.update(machine=machine)
    elif earlier.id != machine.id:
        raise InputError(
            f"{folder.path} was measured on another machine, and times from two cannot be mixed.",
            "Resume it there, or start a new run here.",
        )


def with_environments(builds: Sequence[Build], environments: Sequence[Environment]) -> tuple[Build, ...]:
    return tuple(map(_as_made, builds, environments))


def _as_made(build: Build, environment: Environment) -> Build:
    # An image's name can move on; its id cannot.
    target = environment.reference if build.route == "image" else build.target
    if build.recipe and build.recipe.recompiled:
        return build  # it was made, and marked, while its route was being settled
    return build.model_copy(update={"target": target, "from_cache": bool(build.recipe) and not environment.is_new})


class _LiveBench:
    def __init__(self, stage: Stage, folder: RunFolder, ledger: Ledger, store: Callable[[Record], None]) -> None:
        self._stage, self._folder, self._ledger, self._store = stage, folder, ledger, store
        stage.records.update({(record.build, record.threads): record for record in ledger.builds})
        stage.on_first_start = self._note_build

    def now(self) -> float:
        return time.monotonic()

    @contextlib.contextmanager
    def probing(self, group: Group) -> Iterator[tuple[Crew, Callable[[Case, list[Cell]], ProbeRecord]]]:
        """In processes that time nothing, so that no check or profiler leaves a trace in a timing."""
        collects = self._stage.options.collect_code
        # A cache hit would skip the very files that are wanted.
        env = {"TORCH_COMPILE_DEBUG": "1", "TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
        with contextlib.closing(Crew(self._stage, group, env if collects else {})) as crew:
            yield (
                crew,
                functools.partial(probe_case, crew, code_folder=self._folder.path / "code" if collects else None),
            )

    def timing(self, group: Group) -> contextlib.closing[Crew]:
        return contextlib.closing(Crew(self._stage, group))

    def _note_build(self, record: BuildRecord) -> None:
        shard = self._folder.manifest.shard
        record = record.model_copy(update={"shard": shard.index if shard else 0})
        self._store(record)
        self._ledger.add(record)
