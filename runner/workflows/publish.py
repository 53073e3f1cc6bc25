"""All that is derived from a run folder: its reports, pickles and repro scripts."""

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
from runner.model.experiment import Experiment
from runner.report.formats import RENDERERS
from runner.report.measurements import results_of
from runner.report.repro import repro_script
from runner.scratch import write_atomically
from runner.store import pickles
from runner.store.folder import RunFolder
from runner.store.scripts import write_scripts
from runner.text import count, slug

_REPORTS = {"speedup.md": "md", "report.json": "json", "report.html": "html"}
_MOST_LONG_SCRIPTS = 100


def comparison_of(folder: RunFolder) -> Comparison:
    return _compared(folder.experiment, Samples(folder.records()))


def publish(folder: RunFolder) -> Comparison:
    experiment, samples = folder.experiment, Samples(folder.records())
    comparison = _compared(experiment, samples)
    for name, format_name in _REPORTS.items():
        write_atomically(folder.path / name, RENDERERS[format_name](comparison).encode())
    for build, role in enumerate(experiment.roles):
        write_atomically(folder.path / f"{role}.pkl", pickles.dump(results_of(experiment, samples, build)))
    scripts = _repro_scripts(experiment, comparison)
    most = _MOST_LONG_SCRIPTS if any(m.program or has_long_values(m) for m in experiment.matrices) else None
    write_scripts(folder.path, itertools.islice(scripts, most))
    if next(scripts, None):
        notice(f"The repro scripts are long, so only {most} rows got one. `runner repro` writes any other.")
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
    wanted = Filter(only, folder.experiment.matrices)
    cases = [
        case
        for case in folder.experiment.cases
        if wanted.keeps(values := {"threads": case.threads, **case.values})
        and (not case.timing or wanted.keeps_wholly({**values, "variant": case.variants[0].name}))
    ]
    found = [(c, v) for c in cases for v in c.variants if v.name in wanted.variants(c.matrix, with_optional=True)]
    found = [pair for pair in found if not pair[1].reference] or found
    if len(found) != 1:
        names = listing((f"{case.label} [{variant.name}]" for case, variant in found), 3)
        raise InputError(f"{count(len(found), 'row')} of the run match, not one. {names}", "Choose with --only.")
    case, variant = found[0]
    rows = [row for row in comparison_of(folder).main_rows if (row.case_id, row.variant) == (case.id, variant.name)]
    return repro_script(folder.experiment, case, variant, rows)


def _repro_scripts(experiment: Experiment, comparison: Comparison) -> Iterator[tuple[str, str]]:
    wanted: dict[tuple[str, str, int, str], list[Row]] = {}
    for row in (*comparison.rows, *comparison.variant_rows):
        is_main = comparison.is_one_build or row.build is None
        is_worse = row.verdict == "slower" or row.less_accurate
        if (is_main and is_worse) or row.outputs == "differ" or (row.build is None and row.error):
            wanted.setdefault((*row.case_key, row.variant), []).append(row)
    for time in comparison.times:
        if time.error or time.check_failure:
            wanted.setdefault((*time.case_key, time.variant), [])
    for case, variant in ((c, v) for c in experiment.cases for v in c.variants):
        if (rows := wanted.get((case.matrix.name, case.label, case.threads, variant.name))) is not None:
            name = f"{case.position + 1:03}-{slug(case.label)}-{slug(variant.name, 20)}.py"
            yield name, repro_script(experiment, case, variant, rows)
