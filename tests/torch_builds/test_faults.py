import signal
from pathlib import Path

import pytest

from support import faults
from support.command import finish, processes_with, runner, start, wait_for, write


def test_a_bad_case_is_a_failed_row_and_the_rest_go_on(spec, tmp_path):
    faults.check_that_faults_become_failed_rows(spec, tmp_path)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.alone
def test_a_signal_leaves_a_partial_report_and_no_worker(spec, tmp_path, number):
    faults.check_that_a_signal_leaves_a_partial_report(spec, tmp_path, number)
    assert processes_with(f"MARK={tmp_path}") == []


@pytest.mark.alone
def test_after_kill_9_no_worker_goes_on_and_the_next_run_clears_the_leftovers(spec, tmp_path, empty_cache):
    setup = f"import subprocess; subprocess.Popen(['sleep', '999']); open('{tmp_path}/began', 'w')"
    process = start("run", "--build", spec, "--setup", setup, "--stmt=while True: pass", f"--env=MARK={tmp_path}")
    wait_for((tmp_path / "began").exists)
    names = [Path(f"/proc/{pid}/comm").read_text().strip() for pid in processes_with(f"MARK={tmp_path}")]
    assert names.count("sleep") == 1
    assert names.count("python") >= 3  # the supervisor, the worker and its fork, and perhaps the first round's
    process.kill()
    finish(process, -signal.SIGKILL)
    wait_for(lambda: not processes_with(f"MARK={tmp_path}"), seconds=20)
    assert list(empty_cache.glob("scratch/*"))
    runner("build", spec)
    assert not list(empty_cache.glob("scratch/*"))


def test_an_interpreter_without_torch_is_named(tmp_path):
    python = write(tmp_path / "python", '#!/bin/sh\nexec python3 -S "$@"\n')
    python.chmod(0o755)
    assert "cannot start: ModuleNotFoundError" in runner("run", f"--build=python:{python}", "--stmt=1", code=3).err
