"""Whole runs with real workers, of statements that take a known time and so need no more than the miniature torch."""

import json
import sys

import pytest

from support.command import report_of, rows_by, runner_here, visits_in, write

SPEC = f"python:{sys.executable}"


@pytest.fixture(autouse=True)
def _on_the_miniature(miniature, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", miniature["PYTHONPATH"])


def ab(matrix, *options, code=0):
    sides = "--base", SPEC, "--head", SPEC, "--head-env=HEAD=1"
    result = runner_here("ab", *sides, "--matrix", matrix, "--out=run", *options, code=code)
    return report_of("run")["rows"], result.out


FIRST_CALLS = """
setup: |
  import functools, os, time
  @functools.cache
  def start_up(): time.sleep(0.6 if "HEAD" in os.environ else 0.05)
variants:
  first: {stmt: start_up(), once: true}
  later: start_up()
"""


def test_a_one_off_cost_is_noted_and_once_gives_it_a_verdict(tmp_path):
    (first, later), summary = ab(write(tmp_path / "m.yaml", FIRST_CALLS), "--threshold=50")
    assert (first["verdict"], first["head_seconds"] > 0.5, first["timing_note"]) == ("slower", True, None)
    assert (later["verdict"], "the first call took" in later["timing_note"]) == ("same", True)
    assert "once: true" in summary


SPEEDS = """
axes: {seconds: [0, 0.3]}
setup: import time
variants:
  once: {stmt: seconds and time.sleep(seconds)}
  twice: {stmt: "seconds and time.sleep(2 * seconds)"}
"""


def test_variants_of_one_build_are_compared_in_blocks_that_suit_their_calls(tmp_path):
    words = "--matrix", write(tmp_path / "m.yaml", SPEEDS), "--threshold=30", "--allocator=system", "--out=run"
    runner_here("run", "--build", SPEC, *words)
    rows = rows_by("seconds", "run", "variant_rows")
    assert (report_of("run")["rows"], report_of("run")["allocator"]) == ([], "system")
    assert (rows[0.3]["base"], rows[0.3]["head"], rows[0.3]["verdict"]) == ("once", "twice", "slower")
    visits = [json.loads(line) for line in visits_in("run")]
    calls = [
        {blocks["calls"] for visit in visits if visit["case"] == case for blocks in visit["blocks"]} for case in (0, 1)
    ]
    assert (min(calls[0]) > 500, calls[1]) == (True, {1})


def test_resume_goes_on_from_the_samples_and_makes_up_for_a_damaged_line(tmp_path):
    setup = "import os, time; time.sleep(0.3 * n); seconds = 0.003 if 'HEAD' in os.environ else 0.001"
    matrix = f"axes: {{n: [0, 1]}}\nsetup: {setup}\nstmt: time.sleep(seconds) or 1"
    ab(write(tmp_path / "m.yaml", matrix), "--budget=0.5", code=6)
    before = visits_in("run")
    runner_here("resume", "run", code=6)
    assert visits_in("run") == before
    runner_here("resume", "run", "--budget=30")
    assert visits_in("run")[: len(before)] == before
    assert {row["verdict"] for row in rows_by("n", "run").values()} == {"slower"}

    journal = tmp_path / "run/samples.jsonl"
    lines = journal.read_text().splitlines(True)
    lost = [next(n for n, line in enumerate(lines) if f'"type":"{kind}"' in line) for kind in ("probe", "visit")]
    journal.write_text("".join("\0\n" if number in lost else line for number, line in enumerate(lines)))
    named = f"Lines {lost[0] + 1}, {lost[1] + 1} of samples.jsonl are damaged"
    assert named in runner_here("report", "run").out
    visits = len(visits_in("run"))
    runner_here("resume", "run")
    assert (len(visits_in("run")) > visits, report_of("run")["partial"]) == (True, False)
    assert [row["outputs"] for row in report_of("run")["rows"]] == ["match"] * 2
    assert any(named in warning and "measured again" in warning for warning in report_of("run")["warnings"])
