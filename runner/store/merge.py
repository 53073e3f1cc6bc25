"""Joining the shards of one run."""

from collections.abc import Sequence

from runner.console import notice
from runner.errors import InputError, listing
from runner.model.build import Build
from runner.model.echoes import REFERENCE
from runner.model.experiment import Experiment
from runner.model.facts import BuildFacts
from runner.model.frozen import content_key
from runner.model.matrix import Matrix
from runner.model.program import Timing
from runner.model.records import BuildRecord, DamagedLine, EndRecord, ResumeRecord
from runner.model.withholding import echoes_of, rewritten_record, withheld_in
from runner.store import journal, withheld
from runner.store.folder import RunFolder

# These may differ between machines without changing what is measured.
_LOCAL_OPTIONS = {"cpus", "jobs", "budget_seconds", "timeout_seconds", "collect_code"}


def check_shards(folders: Sequence[RunFolder]) -> list[RunFolder]:
    """One finished run for each shard, in order."""
    first, total = folders[0], 0
    by_index: dict[int, RunFolder] = {}
    builds: dict[int, BuildFacts] = {}
    for folder in folders:
        if (shard := folder.experiment.shard) is None:
            raise InputError(f"{folder.path} is not a shard.", "Only runs that were made with --shard can be merged.")
        one, other = withheld.concealed(first.stored), withheld.concealed(folder.stored)
        if len(withheld.keys_of([*_references_in(one), *_references_in(other)])) > 1:
            cause = f"{folder.path} and {first.path} have values that were withheld under different keys."
            remedy = f"{withheld.SHARE_A_KEY} Then run them again."
            raise InputError(f"{cause} So it cannot be told whether those were equal.", remedy)
        if difference := _difference(one, other) or _difference_in_files(one, other, folder):
            remedy = "Run every shard with the same options, and pin the builds for all with `runner pin`."
            raise InputError(f"{folder.path} and {first.path} are not shards of one run: {difference}.", remedy)
        if earlier := by_index.get(shard.index):
            notice(f"Shard {shard.index} is given twice; {earlier.path} counts and {folder.path} does not.")
            continue
        if not folder.is_whole():
            cause = f"Shard {shard.index} " + (
                "has a damaged line in its journal." if folder.is_finished() else "did not finish."
            )
            raise InputError(cause, f"Finish it with `runner resume {folder.path}`.")
        for record in (record for record in folder.records() if isinstance(record, BuildRecord)):
            if not builds.setdefault(record.build, record.facts).is_same_build(record.facts, on_one_machine=False):
                name = folder.experiment.builds[record.build].name
                raise InputError(f"In {folder.path}, {name} is another build than in {first.path}.", "Run it again.")
        by_index[shard.index], total = folder, shard.count
    if missing := [f"{index}/{total}" for index in range(1, total + 1) if index not in by_index]:
        remedy = "Run them with --shard, and give their folders too."
        raise InputError(f"These shards are missing: {listing(missing, 50)}.", remedy)
    return [by_index[index] for index in sorted(by_index)]


def merge_into(folder: RunFolder, shards: Sequence[RunFolder]) -> None:
    """Its journal appears whole or not at all."""
    machines = tuple(shard.experiment.machine for shard in shards if shard.experiment.machine)
    first = shards[0].experiment  # it has a program's cases, which the folder of a Slurm run lacks
    folder.update(shard=None, machine=first.machine, shard_machines=machines, matrices=first.matrices)
    unfinished = folder.journal.with_name(f".{folder.journal.name}.partial")
    unfinished.unlink(missing_ok=True)
    echoes = echoes_of(first)  # a shard of an earlier format has the values themselves
    ends: dict[int, EndRecord] = {}
    with journal.appending(unfinished) as store:
        for number, record in ((number, record) for number, shard in enumerate(shards) for record in shard.records()):
            if isinstance(record, EndRecord):
                ends[number] = record
            elif not isinstance(record, DamagedLine | ResumeRecord):
                store(rewritten_record(record, echoes.masked, echoes.masked))
        last = max(ends.values(), key=lambda end: (end.reason == "budget", end.budget_seconds))
        store(last.replace(wanted_seconds=sum(end.wanted_seconds or 0 for end in ends.values()) or None))
    unfinished.replace(folder.journal)


def _difference(one: Experiment, other: Experiment) -> str:
    if one.shard and other.shard and one.shard.count != other.shard.count:
        return f"they are of {other.shard.count} and of {one.shard.count} shards"
    options = [experiment.options.model_dump(exclude=_LOCAL_OPTIONS) for experiment in (one, other)]
    if names := [name for name in options[0] if options[0][name] != options[1][name]]:
        return f"their options differ ({listing(names)})"
    if _references_in(one) != _references_in(other):
        return "their withheld values differ"
    matrices = [list(map(_content_of, side.matrices)) for side in (one, other)]
    if matrices[0] != matrices[1]:
        return "their matrices differ"
    if list(map(_essence, one.builds)) == list(map(_essence, other.builds)):
        return ""
    specs = dict.fromkeys(listing(build.pinned_spec for build in side.builds) for side in (other, one))
    if len(specs) == 1:
        return "their builds' packages or settings differ"
    return f"their builds differ ({' against '.join(specs)})"


def _references_in(experiment: Experiment) -> list[str]:
    """In a public view, a matrix's variables have them too."""
    values = [value for matrix in experiment.matrices for value in matrix.env.values()]
    # With --pins, only the builds have the flags.
    values += withheld_in(experiment.replace(slurm=None, build_env={}))
    return sorted(filter(REFERENCE.fullmatch, values))


def _difference_in_files(one: Experiment, other: Experiment, folder: RunFolder) -> str:
    """Of public views, whose files have the same names and sizes."""
    for first, second in zip(one.matrices, other.matrices, strict=True):
        if len(withheld.keys_of([first.files_fingerprint, second.files_fingerprint])) > 1:
            notice(f"Warning: in {folder.path}, the files of {second.file} are compared only by their sizes.")
            notice(f"To compare their contents: {withheld.SHARE_A_KEY}")
        elif first.files_fingerprint != second.files_fingerprint:
            return f"the files of {first.file} differ"
    return ""


def _content_of(matrix: Matrix) -> str:
    # The ids stand for the values, which may be long.
    cases = [case.replace(values={}, timing=case.timing and Timing(key=case.timing.key)) for case in matrix.cases]
    program = matrix.program and matrix.program.replace(seconds={}, effects={}, notes=(), own_names=(), spans=())
    return content_key(matrix.replace(typed="", arguments=(), files_fingerprint="", cases=cases, program=program))


def _essence(build: Build) -> object:
    # A local path may differ between machines; what such a build reports of itself is compared instead.
    torch = build.recipe.without_locations() if build.recipe else build.public_spec or build.target
    return torch, build.route, build.env
