"""Exit 1 means a regression, whatever else goes wrong."""

import errno
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from runner.model.experiment import CommentTarget, Options
from runner.workflows import listing
from support.command import COMMAND, ROOT, runner_here, write
from support.simulation import simulated_run

GATE = {"options": Options(fail_on_regression=True), "comment": CommentTarget(repository="pytorch/pytorch", number=7)}


class Panic(BaseException):
    pass


@pytest.mark.parametrize("error", [KeyError("a key"), EOFError(), SystemExit(1), RecursionError(), Panic()])
def test_a_crash_exits_3_and_says_where_the_details_are(monkeypatch, tmp_path, error):
    def crashing_deep_inside():
        raise error

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(listing, "shipped_matrices", crashing_deep_inside)
    message = runner_here("matrix", code=3).err
    assert (len(message.splitlines()), type(error).__name__ in message) == (2, True)
    assert "crashing_deep_inside" in Path(re.search(r"details in (.*)", message)[1]).read_text()


@pytest.mark.parametrize("error", [BrokenPipeError(errno.EPIPE, "Broken pipe"), MemoryError()])
def test_a_pipe_that_breaks_inside_and_a_lack_of_memory_exit_3(monkeypatch, error):
    def failing():
        raise error

    monkeypatch.setattr(listing, "shipped_matrices", failing)
    runner_here("matrix", code=3)


def without_readers(how, *words):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        command = ["bash", "-c", f'exec "$@" {how.format(pipe=writing)}', "-", *COMMAND, *words]
        return subprocess.run(command, pass_fds=[pipe.fileno()], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("how", [">&{pipe}", "2>&{pipe}", ">&{pipe} 2>&1", "<&- >&- 2>&-", "2>/dev/full"])
@pytest.mark.parametrize(("head_seconds", "difference", "code"), [(1e-4, "", 0), (2e-4, "", 1), (1e-4, "off", 4)])
def test_a_closed_stream_changes_neither_the_code_nor_the_reports_nor_the_comment(
    github, tmp_path, how, head_seconds, difference, code
):
    def truth(case, cell):
        return head_seconds if cell.build else 1e-4

    report = (
        simulated_run(tmp_path / "run", "stmt: f()", truth, differing=lambda c: difference, **GATE).path / "speedup.md"
    )
    report.unlink()
    result = without_readers(how, "resume", "run")
    assert (result.returncode, report.exists(), len(github.comments)) == (code, True, 1), result.stderr
    assert "Error" not in result.stderr


@pytest.mark.parametrize(("words", "code"), [(("--help",), 0), (("matrix", "interp"), 0), (("a",), 2), (("ab",), 2)])
def test_a_closed_pipe_leaves_the_code_of_any_command(words, code):
    assert without_readers(">&{pipe} 2>&1", *words).returncode == code


def test_output_that_a_full_disk_cut_short_is_an_error_and_costs_no_comment(github, tmp_path):
    simulated_run(tmp_path / "run", "stmt: f()", lambda case, cell: 1e-4, **GATE)
    result = without_readers(">/dev/full", "resume", "run")
    assert (result.returncode, "The disk is full" in result.stderr, len(github.comments)) == (3, True, 1)


@pytest.mark.parametrize(
    ("ending", "summary", "code"),
    [
        *((f"touch $out/speedup.md; exit {code}", "summary", code) for code in (0, 1, 6)),
        ("touch $out/speedup.md; exit 0", "no/such/folder", 0),
        ("truncate -s 2M $out/speedup.md; exit 4", "summary", 4),
        ("exit 1", "summary", 3),
        ("kill -9 $$", "summary", 3),
    ],
)
def test_the_action_fails_with_the_runs_code_and_with_1_only_for_a_regression(tmp_path, ending, summary, code):
    script = f'#!/bin/bash\n[ "$4" = ab ] || exit 3\nout=${{@: -1}}; out=${{out#--out=}}\n{ending}\n'
    (python := write(tmp_path / "python", script)).chmod(0o755)
    variables = {"RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": "output", "GITHUB_STEP_SUMMARY": summary}
    start = f"import runpy, sys; sys.executable = {str(python)!r}; runpy.run_path(sys.argv[1], run_name='__main__')"
    command = [sys.executable, "-c", start, ROOT / "scripts/action.py"]
    assert subprocess.run(command, env={**os.environ, **variables}, check=False).returncode == code
    assert f"exit-code={code}\n" in Path("output").read_text()


def test_a_crash_of_the_action_is_no_regression():
    assert subprocess.run([sys.executable, ROOT / "scripts/action.py"], env={}, check=False).returncode == 3
