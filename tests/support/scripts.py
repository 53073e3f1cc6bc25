"""Scripts that run in a worker, on the miniature torch. Most runs have no budget, and so only list and check."""

import sys
import textwrap

from support.command import UNTIMED, report_of, runner_here, short_watch, write

SPEC = f"python:{sys.executable}"
IMPORTS = "import os, time, timeit, numpy as np, torch\nHEAD = 'HEAD' in os.environ\n"
NO_EVIDENCE = 6


def rows_of_a_script(folder, sides, code, *options, code_is=NO_EVIDENCE, budget=None):
    """By their labels, or the message of an input that is refused."""
    script = write(folder / "bench.py", IMPORTS + textwrap.dedent(code).lstrip("\n"))
    words = "--script", script, "--out=run", f"--budget={budget}" if budget else UNTIMED, *options
    with short_watch():
        result = runner_here("ab", *sides, *words, code=code_is)
    return {row["label"]: row for row in report_of("run")["rows"]} if code_is != 2 else result.err


def equal_sides(miniature):
    return "--base", SPEC, "--head", SPEC, f"--env=PYTHONPATH={miniature['PYTHONPATH']}"
