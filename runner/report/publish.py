"""Writes all that derives from the journal into the run folder, and gives the run its exit code."""

from runner.builds.resolve import role_names
from runner.errors import ExitCode
from runner.report.compare import column_heading, compare
from runner.report.formats import RENDERERS
from runner.report.model import Comparison, Row
from runner.report.repro import repro_script
from runner.scratch import write_atomically
from runner.store import pickles
from runner.store.folder import RunFolder
from runner.store.ledger import Ledger
from runner.store.manifest import Options
from runner.store.records import Cell
from runner.text import slug

_REPORTS = {"speedup.md": "md", "report.json": "json", "report.html": "html"}


def publish(folder: RunFolder) -> Comparison:
    ledger = folder.read_ledger()
    comparison = compare(folder, ledger)
    for name, format_name in _REPORTS.items():
        write_atomically(folder.path / name, RENDERERS[format_name](comparison).encode())
    for build, role in enumerate(role_names(len(folder.manifest.builds))):
        write_atomically(folder.path / f"{role}.pkl", pickles.dump(_results(folder, ledger, build)))
    _write_repro_scripts(folder, comparison)
    return comparison


def exit_code(comparison: Comparison, options: Options) -> ExitCode:
    has_wrong_output = any(row.outputs == "differ" for row in (*comparison.rows, *comparison.variant_rows))
    if (has_wrong_output or any(time.check_failure for time in comparison.times)) and not options.allow_output_changes:
        return ExitCode.OUTPUTS_DIFFER
    base = None if comparison.is_one_build else comparison.builds[0].name
    if any(time.error and time.build != base for time in comparison.times):
        return ExitCode.CASE_FAILED
    if options.fail_on_regression and any(row.verdict == "slower" for row in comparison.main_rows):
        return ExitCode.REGRESSION
    return ExitCode.DONE


def _results(folder: RunFolder, ledger: Ledger, build: int) -> pickles.Results:
    record = ledger.build_record(build)
    identity = record.identity if record else None
    measurements = []
    for case in folder.cases:
        entry = ledger.cases[case.index]
        for variant in case.variants:
            cell = Cell(build, variant.name)
            if cell not in entry.failures and (seconds := entry.seconds(cell)):
                column = column_heading(variant, folder.manifest.builds[build].name, identity)
                measurements.append(
                    pickles.Measurement(
                        case.matrix.name, case.label, column, case.threads, seconds, variant.stmt, variant.setup
                    )
                )
    return pickles.Results(
        torch_version=identity.torch_version if identity else "0",
        torch_config=identity.config if identity else "",
        threads=record.threads if record else 1,
        pil_version=identity.packages.get("pillow") if identity else None,
        measurements=measurements,
    )


def _write_repro_scripts(folder: RunFolder, comparison: Comparison) -> None:
    wanted: dict[tuple[int, str], list[Row]] = {}
    for row in (*comparison.rows, *comparison.variant_rows):
        is_main = comparison.is_one_build or row.build is None
        if (is_main and row.verdict == "slower") or row.outputs == "differ" or (row.build is None and row.error):
            wanted.setdefault((row.case_index, row.variant), []).append(row)
    cases = {(case.matrix.name, case.label, case.threads): case for case in folder.cases}
    for time in comparison.times:
        if time.error or time.check_failure:
            wanted.setdefault((cases[time.matrix, time.label, time.threads].index, time.variant), [])
    scripts = folder.path / "repro"
    for stale in scripts.glob("[0-9][0-9][0-9]*.py"):  # of a partial report
        stale.unlink()
    for (index, name), rows in wanted.items():
        case = folder.all_cases[index]
        variant = next(variant for variant in case.variants if variant.name == name)
        scripts.mkdir(exist_ok=True)
        path = scripts / f"{index + 1:03}-{slug(case.label)}-{slug(name, 20)}.py"
        path.write_text(repro_script(folder.manifest, case, variant, rows), encoding="utf-8")
