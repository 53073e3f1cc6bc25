"""All that is derived from a run folder: its reports, pickles and repro scripts, and its public copy."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from runner.analysis.compare import compare
from runner.analysis.comparison import Comparison, Row
from runner.analysis.legacy import compare_pickles
from runner.analysis.samples import Samples
from runner.cases.filters import Filter
from runner.cases.long_values import has_long_values, shortening_note, with_short_values
from runner.console import notice
from runner.errors import InputError, listing
from runner.model.echoes import REFERENCE
from runner.model.experiment import Experiment
from runner.model.harmless import HIDDEN
from runner.model.matrix import Matrix
from runner.model.withholding import with_stand_ins
from runner.report.formats import RENDERERS
from runner.report.measurements import results_of
from runner.report.repro import repro_script
from runner.scratch import write_atomically
from runner.store import pickles, withheld
from runner.store.folder import RunFolder
from runner.store.scripts import write_scripts
from runner.text import count, slug
from runner.workflows.public.export import write_public_folder
from runner.workflows.public.view import PublicView

_REPORTS = {"speedup.md": "md", "report.json": "json", "report.html": "html"}
_MOST_LONG_SCRIPTS = 100


def comparison_of(folder: RunFolder) -> Comparison:
    """Of the public view."""
    view = PublicView(folder.stored)
    return _compared(view.experiment, Samples(view.records(folder.records())))


def publish(folder: RunFolder) -> Comparison:
    """Writes the reports from the public view. What it gives has the errors and labels in full, for the user alone."""
    view = PublicView(folder.stored)
    comparison = _write_reports(folder, view)
    scripts = _repro_scripts(folder.stored, view.experiment, comparison)
    has_long_scripts = any(matrix.program or has_long_values(matrix) for matrix in folder.stored.matrices)
    most = _MOST_LONG_SCRIPTS if has_long_scripts else None
    write_scripts(folder.path, itertools.islice(scripts, most))
    if next(scripts, None):
        notice(f"The repro scripts are long, so only {most} rows got one. `runner repro` writes any other.")
    experiment = folder.experiment if folder.stored.is_public else withheld.restored_where_known(folder.experiment)
    pairs = zip(experiment.cases, view.experiment.cases, strict=True)
    if view.has_masked or any(own.label != public.label for own, public in pairs):
        return _compared(experiment, Samples(folder.records()))
    return comparison


def export(path: Path, out: Path) -> None:
    folder = RunFolder.open(path)
    if out.is_dir() and any(out.iterdir()):
        raise InputError(f"{out} is not empty, and what it holds might be published too.", "Give a new folder.")
    public = write_public_folder(folder, out)
    _write_reports(public, PublicView(public.stored))


def _write_reports(folder: RunFolder, view: PublicView) -> Comparison:
    experiment, samples = view.experiment, Samples(view.records(folder.records()))
    comparison = _compared(experiment, samples)
    for name, format_name in _REPORTS.items():
        write_atomically(folder.path / name, RENDERERS[format_name](comparison).encode())
    for build, role in enumerate(experiment.roles):
        write_atomically(folder.path / f"{role}.pkl", pickles.dump(results_of(experiment, samples, build)))
    return comparison


def _compared(experiment: Experiment, samples: Samples) -> Comparison:
    """Every format repeats a case's values in its rows."""
    if not (notes := [shortening_note(matrix) for matrix in experiment.matrices if has_long_values(matrix)]):
        return compare(experiment, samples)
    comparison = compare(experiment.replace(matrices=list(map(with_short_values, experiment.matrices))), samples)
    return replace(comparison, warnings=[*comparison.warnings, *notes])


def render(paths: Sequence[Path], format_name: str | None, columns: tuple[str | None, str | None, str | None]) -> str:
    """A run, or older pickles. `columns` has their head, their base and a heading for the ratio."""
    if len(paths) > 1 or (paths[0].is_file() and paths[0].suffix not in (".json", ".jsonl", ".md")):
        loaded = [(path, pickles.load(path)) for path in paths]
        return RENDERERS[format_name or "text"](compare_pickles(loaded, *columns))
    if any(columns):
        raise InputError("--col1, --col2 and --description are for pickles.", "Leave them out for a run.")
    return RENDERERS[format_name or "md"](comparison_of(RunFolder.open(paths[0])))


def script_for_one_row(path: Path, only: tuple[str, ...]) -> str:
    folder = RunFolder.open(path)
    own = withheld.restored_where_known(folder.experiment)
    wanted = Filter(only, own.matrices)
    cases = [
        case
        for case in own.cases
        if wanted.keeps(values := {"threads": case.threads, **case.values})
        and (not case.timing or wanted.keeps_wholly({**values, "variant": case.variants[0].name}))
    ]
    found = [(c, v) for c in cases for v in c.variants if v.name in wanted.variants(c.matrix, with_optional=True)]
    found = [pair for pair in found if not pair[1].reference] or found
    if len(found) != 1:
        names = listing((f"{case.label} [{variant.name}]" for case, variant in found), 3)
        raise InputError(f"{count(len(found), 'row')} of the run match, not one. {names}", "Choose with --only.")
    case, variant = folder.stored.all_cases[found[0][0].position], found[0][1]
    if not _is_whole(folder.stored, case.matrix):
        cause = f"{folder.path} is the public view of a run, and lacks files or values that this row needs."
        raise InputError(cause, "Use the run's own folder.")
    public_id = PublicView(folder.stored).experiment.all_cases[case.position].id
    rows = [row for row in comparison_of(folder).main_rows if (row.case_id, row.variant) == (public_id, variant.name)]
    experiment = with_stand_ins(folder.stored)
    shown = experiment.all_cases[case.position]
    if case.timing and shown.timing:
        shown = replace(shown, timing=shown.timing.replace(key=withheld.look_up("this row", case.timing.key)))
    return repro_script(experiment, shown, variant, rows)


def _is_whole(experiment: Experiment, matrix: Matrix) -> bool:
    is_cut = matrix.program or matrix.files_fingerprint or any(map(REFERENCE.fullmatch, matrix.env.values()))
    return not (experiment.is_public and is_cut)


def _repro_scripts(stored: Experiment, public: Experiment, comparison: Comparison) -> Iterator[tuple[str, str]]:
    """They stay on the machine, and have the files that they need. `comparison` is of the public view."""
    wanted: dict[tuple[str, str, int, str], list[Row]] = {}
    for row in (*comparison.rows, *comparison.variant_rows):
        is_main = comparison.is_one_build or row.build is None
        is_worse = row.verdict == "slower" or row.less_accurate or row.uses_more_memory
        if (is_main and is_worse) or row.outputs == "differ" or (row.build is None and row.error):
            wanted.setdefault((*row.case_key, row.variant), []).append(row)
    for time in comparison.times:
        if time.error or time.check_failure:
            wanted.setdefault((*time.case_key, time.variant), [])
    experiment = with_stand_ins(stored)
    for case, shown in zip(experiment.cases, public.cases, strict=True):
        # Such a timing is found by a hash of a withheld value, which only `runner repro` writes out.
        has_no_key = case.timing and (case.timing.key == HIDDEN or REFERENCE.fullmatch(case.timing.key))
        for variant in case.variants:
            rows = wanted.get((shown.matrix.name, shown.label, shown.threads, variant.name))
            if rows is not None and _is_whole(stored, case.matrix) and not has_no_key:
                name = f"{case.position + 1:03}-{slug(shown.label)}-{slug(variant.name, 20)}.py"
                yield name, repro_script(experiment, case, variant, rows)
