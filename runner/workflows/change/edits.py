"""The files in which a head differs from the base: by their commits, or else as they are installed."""

from runner.analysis.diffs import withheld_paths
from runner.analysis.edits import Edit
from runner.builds.patch.selection import Unpatchable, relevant_changes
from runner.builds.patch.tree import SourceTree
from runner.console import notice
from runner.environments.provision import restore_change
from runner.environments.replies import SourceText
from runner.environments.worker import WorkerFailure
from runner.errors import RunnerError
from runner.measure.processes.launcher import Group, WorkerLauncher, imported_packages
from runner.model.build import Build
from runner.model.facts import BuildFacts
from runner.services.repository import Repository
from runner.worker.requests import Describe, ReadSource

# Past this, two builds are no longer one with a change.
MOST_FILES = 200
_SECONDS_TO_READ = 120


def has_a_change(base: Build, head: Build) -> bool:
    return bool(head.changed_since or _are_a_developers(base, head) or _differ_in_a_library(base, head))


def edits_of(launcher: WorkerLauncher, head: int) -> list[Edit]:
    edits = [*committed_edits(launcher.builds[head]), *_installed_edits(launcher, head)]
    return [edit for edit in edits if edit.hunks] if len(edits) <= MOST_FILES else []


def committed_edits(head: Build) -> list[Edit]:
    """A file that is gone has nothing left to run."""
    if not (head.changed_since and head.recipe and (source := head.recipe.torch_source)):
        return []
    try:
        restore_change(head)
        repository = Repository(source.repository)
        since, commit = repository.resolve(head.changed_since), repository.resolve(source.commit)
        paths = [path for path in relevant_changes(repository, since, commit) if path not in head.left_out]
        if len(paths) > MOST_FILES:
            return []
        old, new = (SourceTree(repository, own).read(paths) for own in (since, commit))
    except (RunnerError, Unpatchable) as error:  # a machine can have the build and not reach its repository
        notice(f"Warning: the change of {head.name} cannot be read. {str(error).splitlines()[0]}")
        return []
    before = {path: old.get(path, b"").decode(errors="replace") for path in new}
    private = withheld_paths(head.change) if head.change else set()
    return [Edit(path, before[path], text.decode(errors="replace"), path in private) for path, text in new.items()]


def _are_a_developers(base: Build, head: Build) -> bool:
    return bool(base.target and head.target and base.target != head.target)


def _differ_in_a_library(base: Build, head: Build) -> bool:
    codes = {library.name: library.code for library in base.libraries}
    return any(codes.get(library.name) != library.code for library in head.libraries)


def _installed_edits(launcher: WorkerLauncher, head: int) -> list[Edit]:
    builds, experiment = (launcher.builds[0], launcher.builds[head]), launcher.experiment
    if not (_are_a_developers(*builds) or _differ_in_a_library(*builds)):
        return []
    packages = [name for name in imported_packages(experiment) if name != "torch" or _are_a_developers(*builds)]
    with launcher.workers(Group.of(experiment.cases[0]), [0, head]) as workers:
        try:
            known = {record.build: record.facts.files for record in launcher.records.values()}
            old, new = (
                known[build] or worker.ask(Describe([], False, packages), BuildFacts, _SECONDS_TO_READ).files
                for build, worker in zip((0, head), workers, strict=True)
            )
            if len(paths := [path for path in new if old.get(path) != new[path]]) > MOST_FILES:
                return []
            texts = {
                path: [own.ask(ReadSource(path), SourceText, _SECONDS_TO_READ).text for own in workers]
                for path in paths
            }
        except WorkerFailure:  # the run itself will say what is wrong with that build
            return []
    # A compiled file has no text, and counts as changed as a whole.
    sides = {path: own if path.endswith(".py") else ["", path] for path, own in texts.items()}
    # A new module in torch's folder may be a private draft.
    return [
        Edit(path, old, new, is_private=not (old and path.startswith("torch/"))) for path, (old, new) in sides.items()
    ]
