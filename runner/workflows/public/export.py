"""A run folder that holds only the public view. It is written anew, so no file of the run can slip into it."""

from pathlib import Path

from runner.cases.long_values import once_per_value
from runner.model.build import Build, without_place
from runner.model.experiment import Experiment
from runner.model.frozen import content_key
from runner.model.harmless import shown_env
from runner.model.matrix import Matrix
from runner.model.records import BuildRecord, DamagedLine
from runner.model.values import canonical
from runner.model.withholding import exchanged
from runner.store import withheld
from runner.store.folder import RunFolder
from runner.workflows.public.view import PublicView


def write_public_folder(folder: RunFolder, path: Path) -> RunFolder:
    """Without its reports."""
    view = PublicView(folder.stored)
    public = RunFolder.create(path, view.experiment if folder.stored.is_public else _to_be_merged(folder.stored, view))
    with public.journal.open("wb") as stream:
        lines = 0
        for record in view.records(folder.records()):
            if isinstance(record, BuildRecord):
                record = record.replace(facts=record.facts.replace(location=""))
            # Other records name a damaged line by its number.
            blanks = max(0, record.number - lines - 1) if isinstance(record, DamagedLine) else 0
            stream.write(b"\n" * blanks + record.model_dump_json().encode() + b"\n")
            lines += blanks + 1
    return public


def _to_be_merged(given: Experiment, view: PublicView) -> Experiment:
    """With fingerprints of what is left out, by which `merge` tells whether two shards had the same."""
    public = view.experiment
    referring = exchanged(given, lambda what, value: withheld.as_reference(value))
    pairs = zip(referring.builds, public.builds, strict=True)
    builds = [_without_its_checkout(own).replace(change=shown.change) for own, shown in pairs]
    matrices = []
    for own, shown in zip(referring.matrices, public.matrices, strict=True):
        if own.program and shown.program:
            shown = shown.replace(program=shown.program.replace(arguments=own.program.arguments))
        is_whole = (own.files_base64, own.setup, own.variants) == (shown.files_base64, shown.setup, shown.variants)
        code = [own.files_base64, own.setup, [variant.model_dump() for variant in own.variants]]
        fingerprint = "" if is_whole else withheld.reference_to(content_key(code))
        env = shown_env(own.env, withheld.as_reference)
        matrices.append(_without_unused_parts(shown).replace(env=env, files_fingerprint=fingerprint))
    return public.replace(builds=builds, build_env=referring.build_env, matrices=matrices)


def _without_its_checkout(build: Build) -> Build:
    if not (recipe := build.recipe):
        return build
    parts = {name: without_place(part) for name, part in recipe.from_repositories.items()}
    return build.replace(recipe=recipe.replace(**parts))


def _without_unused_parts(matrix: Matrix) -> Matrix:
    """Variants and values that no case has are source, and not timed code."""
    names = {name for case in matrix.cases for name in case.variants}
    text = once_per_value(canonical)
    used = {(name, text(value)) for case in matrix.cases for name, value in case.values.items()}
    axes = {}
    for axis, choices in matrix.axes.items():
        if kept := [own for own in choices if all((name, text(value)) in used for name, value in own.items())]:
            axes[axis] = kept
    variants = [variant for variant in matrix.variants if variant.name in names]
    pairs = [pair for pair in matrix.pairs if {pair.base, pair.head} <= names]
    return matrix.replace(variants=variants, pairs=pairs, axes=axes)
