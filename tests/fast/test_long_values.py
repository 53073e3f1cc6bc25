import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner import load_run
from runner.cases.ids import CaseIds
from runner.model.frozen import content_key
from support.command import DATA, ROOT, report_of, runner, runner_here, write

TEXT, NUMBERS = "x" * 500_000, list(range(60_000))
TEN_THOUSAND = f"a: {list(range(100))}, b: {list(range(100))}"
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda items: st.lists(items, max_size=3) | st.dictionaries(st.text(), items, max_size=3),
    max_leaves=5,
)


def within_a_gigabyte():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))


@given(st.text(), st.dictionaries(st.text(), VALUES, max_size=4), st.integers(1, 4096))
def test_an_id_is_what_it_has_always_been(name, values, threads):
    assert CaseIds(name).of(values, threads) == content_key(name, values, threads)[:16]


@pytest.mark.parametrize(
    ("values", "label", "words"),
    [
        ([TEXT], "", ()),
        ([NUMBERS], "label: '{big}{big} {a}'", ()),
        (["x" * 250_000 + end for end in "12"], "label: same", ("--set=b=" + ",".join(map(str, range(50))),)),
        ([1], "", ("--set=big=" + "x" * 120_000,)),
    ],
    ids=["text", "numbers in a label", "alike but for the end", "--set"],
)
def test_ten_thousand_cases_with_a_long_value_are_listed(values, label, words):
    write(Path("m.yaml"), f"axes: {{big: {json.dumps(values)}, {TEN_THOUSAND}}}\n{label}\nstmt: f()")
    result = runner("matrix", "m.yaml", "--json", *words, preexec_fn=within_a_gigabyte)
    cases = json.loads(result.out)
    assert (len(result.out) < 10 << 20, "cut short" in result.err) == (True, True)
    for field in ("label", "case", "case_id"):
        assert len({str(case[field]) for case in cases}) == 10_000
    if not words:
        assert cases[0]["case_id"] == content_key("m", {"big": values[0], "a": 0, "b": 0}, 1)[:16]


def test_a_long_value_in_few_cases_stays_whole():
    write(Path("m.yaml"), f"axes: {{big: [{TEXT}], a: [1, 2]}}\nstmt: f()")
    case = json.loads(runner_here("matrix", "m.yaml", "--json").out)[0]
    assert (case["case"]["big"], case["label"]) == (TEXT, f"big={TEXT} a=1")


RUN = """
import sys
from pathlib import Path
from support.simulation import simulated_run
simulated_run(Path("run"), Path("m.yaml").read_text(), lambda case, cell: 1e-4 * (1 + cell.build))
"""


def test_a_run_stores_a_long_value_once_and_its_cases_get_it_whole():
    write(Path("m.yaml"), f"axes: {{big: [{NUMBERS}], a: {list(range(400))}}}\nstmt: f()")
    env = {**os.environ, "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"}
    subprocess.run([sys.executable, "-c", RUN], env=env, check=True, preexec_fn=within_a_gigabyte)
    assert "only 100 rows got one" in runner("resume", "run", preexec_fn=within_a_gigabyte).err
    assert max(path.stat().st_size for path in Path("run").glob("*.*")) < 4 << 20
    assert [row["case"]["a"] for row in report_of("run")["rows"]] == list(range(400))
    assert "cut short" in report_of("run")["warnings"][-1]
    assert f"big = {NUMBERS}\na = 399\n" in runner_here("repro", "run", "--only=a=399").out


def test_format_3_gives_the_cases_of_format_2_and_is_refused_when_damaged(tmp_path):
    file = shutil.copytree(DATA / "format-2/run", tmp_path / "run") / "run.json"
    shutil.copy(DATA / "format-3/run.json", file)
    assert load_run("run").rows == load_run(DATA / "format-2/run").rows
    choices = (stored := json.loads(file.read_text()))["matrices"][0]["cases"][0]["choices"]
    choices.update(dict.fromkeys(choices, 99))
    file.write_text(json.dumps(stored))
    assert "is damaged" in runner_here("report", "run", code=2).err
