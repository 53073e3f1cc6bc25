"""A report's first line says whether the change is good or bad. See also test_evidence.py."""

import re

import pytest

from runner.analysis.compare import compare
from runner.analysis.samples import Samples
from runner.model.experiment import Options
from runner.report import html, markdown, terminal
from support.simulation import Noise, Work, experiment_of, release, simulate, simulated_run

FOUR = "axes: {n: [0, 1, 2, 3]}\nstmt: f()"
COSTLY = Work(lambda number, draw: 1e-4, setup_seconds=999)


def by_case(*heads):
    """A number is the head's speed-up."""

    def truth(case, cell):
        own = heads[case.position]
        if isinstance(own, tuple):
            return own[cell.build]
        return 1e-4 / own**cell.build

    return truth


@pytest.mark.parametrize(
    ("heads", "differs", "expected"),
    [
        ((1, 1, 1, 1), "", r"No change: the same within 3% in all 4 rows"),
        ((2, 1, 1, 1), "", r"Speed-up: faster in 1 of 4 rows \([12]\.\d\d×\)"),
        ((9, 9, 9, 0.5), "", r"Regression: slower in 1 of 4 rows \(0\.\d\d×\), faster in 3 \(up to [89]\.\d\d×\)"),
        ((2, 2, 2, 2), "wrong", r"Different results: outputs differ in all 4 rows, faster in 4 .*"),
        ((2, 2, 2, (1e-4, "crashed")), "", r"Failure: a failure in 1 of 4 rows, faster in 3 .*"),
        ((1, 1, 1, ("no such operator", 1e-4)), "", r"No change: .* in 3 of 4 rows, only the base fails in 1"),
        ([("no such operator", 1e-4)] * 4, "", r"Nothing compared: only the base fails in all 4 rows"),
        ((2, 2, 2, (COSTLY, COSTLY)), "", r"Incomplete: no timing for 1 of 4 rows, .* unchecked in 1, faster in 3 .*"),
    ],
)
def test_the_worst_finding_comes_first(tmp_path, heads, differs, expected):
    options = Options(budget_seconds=30)
    folder = simulated_run(tmp_path / "run", FOUR, by_case(*heads), differing=lambda case: differs, options=options)
    first_line = (folder.path / "speedup.md").read_text().splitlines()[0]
    assert re.match(rf"\*\*{expected}\*\* — ", first_line), first_line
    comparison = compare(folder.experiment, Samples(folder.records()))
    assert re.fullmatch(expected, " ".join(terminal.render(comparison).split("\n\n")[-1].split()))
    assert re.search(rf'class="headline \w+">{expected}</p>', html.render(comparison))


def test_noise_and_an_unfinished_run_are_not_called_no_change():
    experiment = experiment_of(FOUR, options=Options(budget_seconds=20))
    noisy, _ = simulate(experiment, by_case(1, 1, 1, 1), Noise(offset=0.3))
    assert markdown.render(compare(experiment, noisy)).startswith("**Inconclusive: ")
    unfinished, _ = simulate(experiment_of(FOUR), by_case(2, 2, 2, 2))
    unfinished.end = None
    assert markdown.render(compare(experiment, unfinished)).startswith("**Incomplete: faster in all 4 rows")


def test_each_head_gets_a_conclusion_of_its_own():
    experiment = experiment_of("stmt: f()", [release("2.0.1"), release("2.1.0"), release("2.2.0")])
    samples, _ = simulate(experiment, lambda case, cell: (2e-4, 1e-4, "crashed")[cell.build])
    assert re.findall(r"(?m)^\*\*([\w-]+): ", markdown.render(compare(experiment, samples))) == ["Speed-up", "Failure"]


def test_the_means_interval_holds_the_truth():
    experiment, found = experiment_of(FOUR), []
    for seed in range(40):
        samples, _ = simulate(experiment, by_case(4, 2, 1, 2), Noise(offset=0.05), seed)
        text = markdown.render(compare(experiment, samples))
        found.append(tuple(map(float, re.search(r"geometric mean \S+ \((\S+)–(\S+)\)", text).groups())))
    assert sum(low <= 2 <= high for low, high in found) >= 38
    assert all(1.05 < high / low < 1.5 for low, high in found)
