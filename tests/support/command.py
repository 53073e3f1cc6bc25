"""The `runner` command, as a user runs it."""

import contextlib
import io
import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
COMMAND = (sys.executable, "-m", "runner")
STARTED = []
# Not an option of the command. Among a test's words, it makes the run check its cases and time none.
UNTIMED = "--untimed"
_AFFORDABLE = "runner.measure.timing.schedule.Scheduler._affordable"
_UNTIMED_MAIN = f"""
from unittest import mock
from runner.cli.main import main
with mock.patch({_AFFORDABLE!r}, return_value=[]):
    main()
"""


@dataclass
class Result:
    code: int
    out: str
    err: str

    def expect(self, code):
        assert "Traceback" not in self.err, self.err
        assert code in (None, self.code), f"exit code {self.code}\n{self.out}\n{self.err}"
        return self


def _arguments(words):
    return [str(word) for word in words if word != UNTIMED]


def start(*words, env=None, **options):
    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = (sys.executable, "-c", _UNTIMED_MAIN) if UNTIMED in words else COMMAND
    STARTED.append(subprocess.Popen([*command, *_arguments(words)], env=environment, text=True, **pipes, **options))
    return STARTED[-1]


def finish(process, code=0):
    try:
        out, err = process.communicate(timeout=1500)
    finally:
        process.kill()
    return Result(process.returncode, out, err).expect(code)


def runner(*words, code=0, **options):
    return finish(start(*words, **options), code)


def runner_here(*words, code=0):
    """In this process, which saves a second of imports."""
    from runner.cli.main import main

    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["runner", *_arguments(words)]),
        mock.patch(_AFFORDABLE, return_value=[]) if UNTIMED in words else contextlib.nullcontext(),
        mock.patch.object(signal, "signal"),
        mock.patch.dict(os.environ),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            return Result(stop.code, out.getvalue(), err.getvalue()).expect(code)


def short_watch():
    """For calls that are all alike. The first pass makes many before it checks a late one, however short they are."""
    return mock.patch("runner.measure.first_pass._SECONDS_OF_FAST_CALLS", 0.005)


def runner_for_one_round(*words, code=0):
    """For a test that reads no verdict. Later rounds do the same in new processes."""
    from runner.measure.timing.needs import Needs

    def until_timed(needs, *more):
        untimed = (own for own in all_needs(needs, *more) if not all(map(needs._samples[own.case].rounds, own.cells)))
        return [own._replace(rounds=1, stretches=0) for own in untimed]

    all_needs = Needs.of
    with mock.patch.object(Needs, "of", until_timed), short_watch():
        return runner_here(*words, code=code)


def steps_begun(err, title):
    """A step's first line. One that takes long repeats its title, followed by the time so far."""
    lines = (line for line in err.splitlines() if line.startswith(title))
    return [line for line in lines if not re.search(r" \([\d.]+ (s|min|h)(, about .* left)?\)(:|$)", line)]


def report_of(folder):
    return json.loads((Path(folder) / "report.json").read_text())


def rows_by(axis, folder, kind="rows"):
    return {row["case"][axis]: row for row in report_of(folder)[kind]}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def wait_for(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "what was waited for did not happen"
        time.sleep(0.05)
    return value


def visits_in(folder):
    journal = Path(folder) / "samples.jsonl"
    lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
    return [line for line in lines if '"type":"visit"' in line]


def processes_with(marker):
    """The ids of the live processes that have this text in their environment."""
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if marker.encode() in environment.read_bytes():
                found.append(int(environment.parent.name))
    return found
