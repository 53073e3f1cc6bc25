"""`runner.compare` and `runner.load_run`."""

import inspect
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

import runner
from runner.cli.measuring import ab
from support.command import DATA, ROOT, report_of, write

PYTHON = f"python:{sys.executable}"


def test_compare_has_a_keyword_for_every_option_of_ab():
    flags = {option.opts[0].removeprefix("--").replace("-", "_") for option in ab.params} - {"dry_run"}
    assert {name.removesuffix("_") for name in inspect.signature(runner.compare).parameters} == flags


def test_compare_measures_from_any_thread_and_load_run_gives_the_same_result(miniature, tmp_path, capsys):
    matrix = write(tmp_path / "m.yaml", "axes: {n: [1, 2]}\nsetup: import os\nstmt: torch.work(); os.environ['A']")
    options = {"env": {**miniature, "A": "a"}, "head_env": {"A": "-b c"}, "only": "n=2", "threads": [1], "budget": 4.5}
    with ThreadPoolExecutor() as pool:
        result = pool.submit(
            runner.compare, base=PYTHON, head=PYTHON, matrix=matrix, out=tmp_path / "r", **options
        ).result()
    (row,) = result.rows
    assert (row.case, row.outputs, row.outputs_note, result.exit_code) == ({"n": 2}, "differ", "'a' against '***'", 4)
    assert "--budget 4.5" in result.markdown
    assert result == runner.load_run(str(tmp_path / "r"))
    assert capsys.readouterr().out == ""


def test_rows_have_the_fields_of_report_json_and_are_frozen(resize_run):
    result, report = runner.load_run(resize_run), report_of(resize_run)
    assert [row.model_dump(mode="json") for row in result.rows] == report["rows"]
    assert [row.model_dump(mode="json") for row in result.variant_rows] == report["variant_rows"]
    assert result.markdown == (resize_run / "speedup.md").read_text()
    with pytest.raises(pydantic.ValidationError):
        result.rows[0].verdict = "faster"


def test_an_unfinished_run_never_looks_like_a_pass_and_is_not_changed(tmp_path):
    folder = shutil.copytree(DATA / "format-1/interrupted-shard", tmp_path / "run")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = runner.load_run(folder)
    assert (result.partial, result.exit_code) == (True, 130)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"base": "2.0"}, "as in 2.0.0"),
        ({"head": []}, "A build is missing"),
        ({"budget": 0}, "not a duration"),
        ({"threads": [0]}, "thread counts"),
        ({"backend": "podman"}, "podman"),
        ({"fail_on": "slower"}, "regression"),
        ({"stmt": ["a", "b"]}, "stmt=.* is not valid"),
        ({"env": {"A": None}}, "env=.* is not valid"),
        ({"matrix": "~nobody-of-that-name/m.yaml"}, "neither a file nor"),
        ({"with_": "--help"}, "is not a requirement"),
    ],
)
def test_bad_input_raises_the_commands_error(options, words):
    with pytest.raises(runner.RunnerError, match=words) as error:
        runner.compare(**{"base": "2.0.1", "head": "2.1.0", "matrix": "interp", **options})
    assert error.value.exit_code == 2


def test_the_example_of_the_docs_passes_a_type_checker_and_a_typo_does_not(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    script = write(tmp_path / "use.py", f"{example}result.rows[0].speed_up\nrunner.compare(matrics='interp')\n")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-error-summary", script]
    errors = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    assert re.findall(r"error: .*?\"(speed_up|matrics)\"|error:", errors) == ["speed_up", "matrics"], errors
