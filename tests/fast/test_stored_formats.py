"""What a released version stored must open in every later one. Never rewrite these samples; add new ones."""

import json
import shutil

import pytest

from runner.diagnose.bisect import BISECTION_FORMAT, Bisection
from runner.store import pickles
from runner.store.folder import read_versioned
from runner.store.pins import read_pins
from support.command import DATA, report_of, runner_here

SAMPLES = DATA / "format-1"


def test_a_run_gives_the_report_that_it_gave_then(tmp_path):
    shutil.copytree(SAMPLES / "run", tmp_path / "run")
    assert "damaged" not in runner_here("resume", "run").err
    then, now = report_of(SAMPLES / "run"), report_of("run")
    assert set(then) <= set(now)
    for name in ("builds", "rows", "variant_rows"):
        assert then[name]
        for old, new in zip(then[name], now[name], strict=True):
            for field, value in old.items():
                assert new[field] == (pytest.approx(value) if isinstance(value, float) else value), field


def test_its_pickles_hold_every_block():
    lines = map(json.loads, (SAMPLES / "run/samples.jsonl").read_text().splitlines())
    blocks = [entry for line in lines if line["type"] == "visit" for entry in line["blocks"] if entry["cell"][0] == 1]
    measurements = pickles.load(SAMPLES / "run/head.pkl").measurements
    assert sum(len(m.seconds) for m in measurements) == sum(len(entry["nanoseconds"]) for entry in blocks) > 0


def test_a_matrix_with_every_key_gives_the_cases_that_it_gave_then():
    listed = json.loads(runner_here("matrix", SAMPLES / "matrix.yaml", "--json").out)
    rows = [row for row in report_of(SAMPLES / "run")["rows"] if row["variant"] == "pad"]
    assert [(case["label"], case["case"]) for case in listed] == [(row["label"], row["case"]) for row in rows]


def test_pins_and_a_bisection_open():
    assert [build.recipe.torch for build in read_pins(SAMPLES / "pins.json").builds] == ["torch==2.0.1", "torch==2.1.0"]
    state = read_versioned(SAMPLES / "bisect.json", Bisection, BISECTION_FORMAT)
    assert ("2.1.0", "bad") in [(step.build, step.finding) for step in state.steps]
