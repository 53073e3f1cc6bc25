"""The title and the exit code go by one rule: a pass needs evidence."""

import csv
import io
import json
from dataclasses import replace

import pytest

import runner
from runner.analysis.compare import compare
from runner.analysis.gate import exit_code
from runner.analysis.samples import Samples
from runner.model.experiment import Options
from runner.model.records import Accuracy, EndRecord, FailureRecord, MemoryFigure, TracedFile, TraceRecord
from runner.report import terminal
from runner.report.conclusion import conclude
from runner.report.formats import RENDERERS
from runner.store import journal
from runner.store.folder import RunFolder
from runner.workflows.publish import publish
from support.recorded import BASE, HEAD, compared, records_of, rounds_of, words_of
from support.simulation import Noise, experiment_of, numbered_cases, release, simulate

SAME, MUCH_FASTER = rounds_of(1), rounds_of(23)
JUST_SLOWER, JUST_FASTER = rounds_of(0.9699, 0.003), rounds_of(1.031, 0.003)
KIB, MIB, GIB = 2**10, 2**20, 2**30
PEAK_GREW = MemoryFigure(base=MIB, head=GIB, verdict="more")
PEAK_FELL = MemoryFigure(base=GIB, head=MIB, verdict="less")
LEAK = MemoryFigure(base=0, head=4 * KIB, verdict="more")
NO_LEAK = MemoryFigure(base=0, head=0, verdict="same")


def title_of(comparison):
    return conclude(comparison, comparison.main_rows).title


@pytest.mark.parametrize(
    ("speedups", "threshold", "title", "code"),
    [
        ([SAME, SAME], 3, "No change", 0),
        ([MUCH_FASTER, rounds_of(1, 0.05)], 3, "Speed-up", 0),
        ([MUCH_FASTER, rounds_of(1, 0.12)], 3, "Inconclusive", 6),
        ([MUCH_FASTER, rounds_of(1, 0.12)], 20, "Speed-up", 0),
        ([MUCH_FASTER, rounds_of(1, 0.3)], 20, "Inconclusive", 6),
        ([MUCH_FASTER, rounds_of(2, count=2)], 3, "Inconclusive", 6),
        ([SAME, rounds_of(0.33, count=3)], 3, "Inconclusive", 6),
        ([rounds_of(0.5), rounds_of(1, 0.12)], 3, "Regression", 1),
        ([MUCH_FASTER, JUST_SLOWER], 3, "Speed-up", 1),
        ([SAME, JUST_SLOWER], 3, "Inconclusive", 1),
        ([SAME, JUST_FASTER], 3, "Inconclusive", 0),
        ([JUST_SLOWER, JUST_SLOWER], 3, "Regression", 1),
        ([JUST_FASTER, JUST_FASTER], 3, "Speed-up", 0),
    ],
)
def test_the_times_give_one_title_with_and_without_the_gate(speedups, threshold, title, code):
    gated = compared(numbered_cases(2, fail_on_regression=True, threshold_percent=threshold), speedups)
    plain = compared(numbered_cases(2, threshold_percent=threshold), speedups)
    assert (title_of(gated), exit_code(gated)) == (title, code)
    assert (title_of(plain), exit_code(plain)) == (title, 0)
    assert ("exits 6" in terminal.render(gated)) == (code == 6)
    assert "exits 6" not in terminal.render(plain)


def test_a_row_on_the_threshold_is_still_told():
    comparison = compared(numbered_cases(2), [MUCH_FASTER, JUST_SLOWER])
    told = "faster in 1 of 2 rows (23.00×), slower in 1 (0.97×, perhaps within the threshold)"
    assert conclude(comparison, comparison.rows).findings == told


@pytest.mark.parametrize(("wobble", "is_blamed"), [(0.003, False), (0.03, True)])
def test_the_budget_is_not_blamed_for_a_row_that_was_stopped_on_the_threshold(wobble, is_blamed):
    end = EndRecord(reason="budget", budget_seconds=500)
    comparison = compared(numbered_cases(1), [rounds_of(0.973, wobble, count=6)], more_records=[end])
    assert comparison.rows[0].verdict == "inconclusive"
    assert any("too few rounds" in warning for warning in comparison.warnings) == is_blamed


def test_the_terminal_names_the_undecided_row_and_the_remedy():
    comparison = compared(numbered_cases(2, fail_on_regression=True), [SAME, rounds_of(1, 0.12)])
    expected = "no evidence: n=1: a slowdown of over 10% is not ruled out; measure on with runner resume RUN --budget"
    assert expected in words_of(terminal.render(comparison))


@pytest.mark.parametrize(
    ("check", "is_allowed", "title", "code"),
    [("", False, "Inconclusive", 6), ("check: assert x", False, "Speed-up", 0), ("", True, "Speed-up", 0)],
)
def test_something_must_answer_for_unchecked_outputs(check, is_allowed, title, code):
    options = Options(fail_on_regression=True, allow_output_changes=is_allowed)
    comparison = compared(experiment_of(f"stmt: f()\n{check}", options=options), [MUCH_FASTER], {"result": "unchecked"})
    assert (title_of(comparison), exit_code(comparison)) == (title, code)
    assert "outputs are unchecked in" in conclude(comparison, comparison.rows).findings
    assert ("or pass --allow-output-changes" in words_of(terminal.render(comparison))) == (code == 6)


@pytest.mark.parametrize("builds", [1, 2])
def test_references_uncompared_variants_and_failures_of_the_base_need_no_evidence(builds):
    text = "axes: {n: [0, 1]}\nvariants: {a: f(), b: g(), c: {stmt: h(), reference: true}}"
    experiment = experiment_of(text, [release("2.0.1"), release("2.1.0")][-builds:], Options(fail_on_regression=True))

    def truth(case, cell):
        return "no such operator" if (builds, case.position, cell.build) == (2, 0, 0) else 1e-4

    comparison = compare(experiment, simulate(experiment, truth)[0])
    assert (title_of(comparison), exit_code(comparison)) == ("No change", 0)


def test_the_default_budget_goes_on_for_one_row_that_leaves_a_slowdown_open():
    experiment = numbered_cases(40, fail_on_regression=True)

    def truth(case, cell):
        is_noisy = (case.position, cell.build) == (0, 1)
        return 1e-4 * (1.3 ** (-1) ** samples.last_round if is_noisy else 1)

    samples = Samples()
    simulate(experiment, truth, Noise(), samples=samples)
    assert exit_code(compare(experiment, samples)) == 0


@pytest.mark.parametrize(
    ("check", "verdict", "title", "words"),
    [
        ({}, None, "Speed-up", ""),
        ({"growth": NO_LEAK}, "same", "Speed-up", ""),
        ({"peak": PEAK_GREW, "growth": NO_LEAK}, "more", "Regression", "the peak grew from 1 MiB to 1 GiB"),
        ({"peak": PEAK_FELL, "growth": LEAK}, "more", "Regression", "each call keeps 4 KiB"),
        ({"peak": PEAK_FELL, "growth": NO_LEAK}, "less", "Speed-up", "the peak fell from 1 GiB to 1 MiB"),
    ],
)
def test_memory_has_a_verdict_in_every_format(check, verdict, title, words):
    comparison = compared(numbered_cases(1, fail_on_regression=True), [MUCH_FASTER], check)
    assert (title_of(comparison), exit_code(comparison)) == (title, int(verdict == "more"))
    assert (f"{verdict} memory in" in conclude(comparison, comparison.rows).findings) == bool(words)
    for render in (terminal.render, RENDERERS["md"], RENDERERS["html"], RENDERERS["text"]):
        assert words in words_of(render(comparison))
    assert json.loads(RENDERERS["json"](comparison))["rows"][0]["memory_verdict"] == verdict
    (line,) = csv.DictReader(io.StringIO(RENDERERS["csv"](comparison)))
    assert line["memory_verdict"] == (verdict or "")


def test_many_rows_with_less_memory_share_one_line():
    comparison = compared(numbered_cases(20), [MUCH_FASTER] * 20, {"peak": PEAK_FELL, "growth": NO_LEAK})
    rows = [
        replace(row, check=row.check.replace(peak=PEAK_FELL.replace(base=GIB * (2 + n))))
        for n, row in enumerate(comparison.rows)
    ]
    assert RENDERERS["md"](replace(comparison, rows=rows)).count("**less memory**") == 1


def test_more_memory_gets_a_repro_script_and_its_figures_in_python(tmp_path):
    experiment = numbered_cases(1)
    folder = RunFolder.create(tmp_path / "run", experiment)
    with journal.appending(folder.journal) as store:
        for record in records_of(experiment, [SAME], {"peak": PEAK_GREW, "growth": LEAK, "is_exact": True}):
            store(record)
    publish(folder)
    (script,) = folder.path.glob("repro/*.py")
    assert "# more memory: the peak grew from 1 MiB to 1 GiB; each call keeps 4 KiB" in script.read_text()
    (row,) = runner.load_run(folder.path).rows
    assert (row.memory_verdict, row.outputs_exact) == ("more", True)
    assert (row.base_memory_peak_bytes, row.head_memory_peak_bytes) == (MIB, GIB)
    assert (row.base_memory_growth_bytes, row.head_memory_growth_bytes) == (0, 4 * KIB)


@pytest.mark.parametrize(
    ("first", "second", "sentence"),
    [
        ({"is_exact": True}, {"is_exact": True}, "Outputs match bit for bit in all 2 rows."),
        ({"is_exact": True}, {}, "memory format), and bit for bit in 1."),
        ({}, {}, "Outputs match in all 2 rows (values, shape, dtype, memory format)."),
        ({"is_exact": True}, {"is_exact": True, "result": "differ"}, "Outputs: 1 match (1 bit for bit), 1 differ,"),
    ],
)
def test_bit_for_bit_is_said_where_it_is_so(first, second, sentence):
    experiment = numbered_cases(2)
    first_probe = next(records_of(experiment, [SAME, SAME], first))
    assert sentence in terminal.render(compared(experiment, [SAME, SAME], second, [first_probe]))


NOT_RUN = TraceRecord(build=1, files=[TracedFile(path="torch/a.py", lines=[3])])
MUCH_WORSE = Accuracy.model_construct(base_error=1e-7, head_error=1e-5, is_much_worse=True)


@pytest.mark.parametrize(
    ("speedups", "check", "failing", "state"),
    [
        (SAME, {}, [], "not run"),
        (SAME, {}, [BASE, HEAD], "not run"),
        (SAME, {}, [HEAD], "unknown"),
        (MUCH_FASTER, {}, [], "unknown"),
        (JUST_SLOWER, {}, [], "unknown"),
        (SAME, {"result": "differ"}, [], "unknown"),
        (SAME, {"accuracy": MUCH_WORSE}, [], "unknown"),
        (SAME, {"peak": PEAK_FELL}, [], "unknown"),
    ],
)
def test_a_change_that_shows_is_never_called_not_run(speedups, check, failing, state):
    experiment = numbered_cases(1)
    failures = [FailureRecord(case=0, case_id=experiment.cases[0].id, cell=cell, cause="crashed") for cell in failing]
    comparison = compared(experiment, [speedups], check, [NOT_RUN, *failures])
    assert [file.state for file in comparison.changed_files] == [state]
    assert ("no case ran" in conclude(comparison, comparison.rows).findings) == (state == "not run")
