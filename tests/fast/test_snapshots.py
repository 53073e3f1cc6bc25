"""Whole reports of stored runs. If you mean to change them, renew them with `RENEW_SNAPSHOTS=1`."""

import os
import re
import shutil

import pytest

from support.command import DATA, ROOT, runner_here

SOURCES = {
    "run": [DATA / "format-1/run"],
    "patched": [DATA / "format-1/patched"],
    "troubled": [DATA / "format-2/run"],
    "pickles": [DATA / "legacy-pickles/pr.pkl", DATA / "legacy-pickles/nightly.pkl"],
}


def check(name, text):
    path = ROOT / "tests/snapshots" / name
    # The last digits of a float depend on the versions of libm and scipy.
    text = re.sub(r"\d+\.\d{8,}(e-?\d+)?", lambda number: f"{float(number[0]):.6g}", text)
    if os.environ.get("RENEW_SNAPSHOTS"):
        path.write_text(text)
    assert text == path.read_text()


@pytest.mark.parametrize("form", ["md", "text", "json", "csv", "html"])
@pytest.mark.parametrize("name", ["run", "troubled"])
def test_every_format_of_a_run(name, form):
    text = runner_here("report", *SOURCES[name], "--format", form).out
    check(f"{name}.{form}", re.sub(r"(?s)<(style|script)>.*?</\1>", r"<\1 />", text))


@pytest.mark.parametrize(("name", "form"), [("patched", "md"), ("pickles", "md"), ("pickles", "text")])
def test_a_patched_run_and_older_pickles(name, form):
    check(f"{name}.{form}", runner_here("report", *SOURCES[name], "--format", form).out)


def test_the_terminals_summary_and_a_repro_script(tmp_path):
    shutil.copytree(SOURCES["troubled"][0], tmp_path / "run")
    check("troubled.terminal", runner_here("resume", "run", code=4).out)
    check("troubled.repro", min(tmp_path.glob("run/repro/*.py")).read_text())
